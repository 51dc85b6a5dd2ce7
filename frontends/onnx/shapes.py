"""Converters for the nodes that make, measure or rearrange tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...lang.tracer import Tracer
from ...ops.shapes import broadcast_shapes, normalize_axes, normalize_axis, require_equal
from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes import Size
from .node import Node, Table

table = Table(
    Size=lambda node: ops.asarray(node[0].size),
    Transpose=lambda node: ops.transpose(node[0], node.attribute("perm", None)),
    Concat=lambda node: ops.concatenate(node.inputs, node.attribute("axis")),
    Unsqueeze=lambda node: ops.expand_dims(node[0], node.sizes("axes", 1, since=13)),
    Squeeze=lambda node: ops.squeeze(
        node[0], node.sizes("axes", 1, since=13, default=None) or None
    ),
    GatherND=lambda node: ops.gather_nd(node[0], node[1], node.attribute("batch_dims", 0)),
)


@table.converts("Constant")
def constant(node: Node) -> Tensor:
    forms = {"value": None, "value_int": np.int64, "value_ints": np.int64}
    forms |= {"value_float": np.float32, "value_floats": np.float32}
    for name, dtype in forms.items():
        if (value := node.attribute(name, None)) is not None:
            return Tensor(Tracer.current().constant(np.asarray(value, dtype)))
    raise CompileError("a Constant must hold dense numbers")


@table.converts("Shape")
def shape(node: Node) -> Tensor:
    kept = node[0].shape[node.attribute("start", 0) : node.attribute("end", None)]
    return ops.asarray(np.array(kept, object))


@table.converts("ConstantOfShape")
def constant_of_shape(node: Node) -> Tensor:
    value = node.attribute("value", np.zeros(1, np.float32))
    return ops.full(node.values(0), value.item(), value.dtype)


@table.converts("Range")
def arange(node: Node) -> Tensor:
    node.ignore("stash_type")  # it concerns only 16-bit floats
    return ops.arange(node.scalar(0), node.scalar(1), node.scalar(2), node[0].dtype)


@table.converts("Reshape")
def reshape(node: Node) -> Tensor:
    x, wanted = node[0], node.sizes("shape", 1, since=5)
    if not node.attribute("allowzero", 0):
        wanted = [x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    return ops.reshape(x, wanted)


@table.converts("Flatten")
def flatten(node: Node) -> Tensor:
    x, axis = node[0], node.attribute("axis", 1)
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@table.converts("Expand")
def expand(node: Node) -> Tensor:
    return ops.broadcast_to(node[0], broadcast_shapes(node[0].shape, tuple(node.values(1))))


@table.converts("Tile")
def tile(node: Node) -> Tensor:
    if len(repeats := node.values(1)) != node[0].ndim:
        raise CompileError(f"Tile of {node[0]} needs a count for each axis, not {repeats}")
    return ops.tile(node[0], repeats)


@table.converts("Slice")
def slice_(node: Node) -> Tensor:
    x = node[0]
    starts, ends = node.sizes("starts", 1, since=10), node.sizes("ends", 2, since=10)
    axes = node.sizes("axes", 3, since=10, default=list(range(len(starts))))
    steps = node.sizes("steps", 4, since=10, default=[1] * len(starts))
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        normalize_axes(axes, x.ndim), starts, ends, steps, strict=True
    ):
        if step < 0:  # a start before the beginning is the first element here, and nothing in NumPy
            start = sizes.maximum(start, -x.shape[axis])
        key[axis] = slice(start, end, step)
    return x[tuple(key)]


@table.converts("Split")
def split(node: Node) -> Sequence[Tensor]:
    x = node[0]
    axis = normalize_axis(node.attribute("axis", 0), x.ndim)
    extent, parts = x.shape[axis], node.attribute("num_outputs", node.output_count)
    lengths: list[Size] | None = node.sizes("split", 1, since=13, default=None)
    if not lengths:
        if node.opset < 18:
            return ops.split(x, parts, axis)
        longest = sizes.ceildiv(extent, parts)
        lengths = [*[longest] * (parts - 1), extent - longest * (parts - 1)]
    require_equal(sum(lengths), extent, f"the lengths {lengths} must add up to axis {axis} of {x}")
    starts = itertools.accumulate(lengths, initial=0)
    return [
        ops.narrow(x, axis, start, length) for length, start in zip(lengths, starts, strict=False)
    ]


@table.converts("Gather")
def gather(node: Node) -> Tensor:
    single = node.known(1) if node[1].ndim == 0 else None
    return ops.take(node[0], single[0] if single else node[1], node.attribute("axis", 0))


@table.converts("GatherElements")
def gather_elements(node: Node) -> Tensor:
    x, indices = node[0], node[1]
    axis = normalize_axis(node.attribute("axis", 0), x.ndim)
    for other, size in enumerate(indices.shape):  # they may be shorter here, and never broadcast
        if other != axis and size != x.shape[other]:
            x = ops.narrow(x, other, 0, size)
    return ops.take_along_axis(x, indices, axis)


@table.converts("Pad")
def pad(node: Node) -> Tensor:
    x, pads, mode = node[0], node.sizes("pads", 1, since=11), node.attribute("mode", "constant")
    axes = normalize_axes(None if node.optional(3) is None else node.values(3), x.ndim)
    widths: list[Any] = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        cut = [sizes.maximum(-width, 0) for width in (before, after)]
        if cut != [0, 0] and mode != "constant":  # what is cut off is not mirrored or wrapped
            x = ops.narrow(x, axis, cut[0], x.shape[axis] - sum(cut))
            before, after = before + cut[0], after + cut[1]
        widths[axis] = (before, after)
    if node.optional(2) is None or mode != "constant":
        return ops.pad(x, widths, mode, node.attribute("value", 0))
    if known := node.known(2):
        return ops.pad(x, widths, mode, known[0])
    return ops.where(ops.pad(ops.full(x.shape, True), widths), ops.pad(x, widths), node[2])


@table.converts("Trilu")
def trilu(node: Node) -> Tensor:
    diagonal = 0 if node.optional(1) is None else node.scalar(1)
    return (ops.triu if node.attribute("upper", 1) else ops.tril)(node[0], diagonal)
