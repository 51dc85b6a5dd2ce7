"""Converters for the nodes that make, measure or rearrange tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...lang.tracer import Tracer, known_facts, require
from ...ops.shapes import broadcast_shapes, normalize_axes, normalize_axis, require_equal
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.facts import at_most
from .files import read_dtype
from .node import Node, Table, measured

table = Table(
    Size=lambda node: ops.asarray(node[0].size),
    Transpose=lambda node: ops.transpose(node[0], node.attribute("perm", None)),
    Concat=lambda node: ops.concatenate(node.inputs, node.attribute("axis")),
    Unsqueeze=lambda node: ops.expand_dims(node[0], node.listed("axes", 1, since=13)),
    Trilu=lambda node: (ops.triu if node.attribute("upper", 1) else ops.tril)(
        node[0], 0 if node.optional(1) is None else node.extent(1, signed=True)
    ),
)


@table.converts("Constant")
def constant(node: Node) -> Tensor:
    forms = {"value": None, "value_int": np.int64, "value_ints": np.int64}
    forms |= {"value_float": np.float32, "value_floats": np.float32, "sparse_value": None}
    for name, dtype in forms.items():
        if (value := node.attribute(name, None)) is not None:
            return Tensor(Tracer.current().constant(np.asarray(value, dtype)))
    raise CompileError("a Constant must hold numbers; strings are out of scope")


@table.converts("Shape")
def shape(node: Node) -> Tensor:
    kept = node[0].shape[node.attribute("start", 0) : node.attribute("end", None)]
    return ops.asarray(np.array(kept, object))


@table.converts("Squeeze")
def squeeze(node: Node) -> Tensor:
    x = node[0]
    if axes := node.listed("axes", 1, since=13, default=None):
        return ops.squeeze(x, axes)
    # Every size above 1 gives the same answer, and so shares one program.
    capped = (known_facts().simplify(sizes.minimum(size, 2)) for size in x.shape)
    found = [*map(node.scope.model.questions.size, capped)]
    return ops.squeeze(x, None if None in found else [n for n, k in enumerate(found) if k == 1])


@table.converts("ConstantOfShape")
def constant_of_shape(node: Node) -> Tensor:
    value = node.attribute("value", np.zeros(1, np.float32))
    return ops.full(node.extents(0), value.item(), value.dtype)


_LAST_EXACT = {DType.f32: 2**24, DType.f64: 2**53}


@table.converts("Range")
def arange(node: Node) -> Tensor:
    node.ignore("stash_type")  # 16-bit floats are widened anyway
    dtype, known = node[0].dtype, [node.known(n) for n in range(3)]
    if all(known) and isinstance(node.scalar(2), int | float):
        return ops.arange(*map(node.scalar, range(3)), dtype)
    if dtype.kind != "f" and known[2] and isinstance(step := node.scalar(2), int):
        return ops.arange(node.extent(0, signed=True), node.extent(1, signed=True), step, dtype)
    if None not in (whole := [_whole_number(node, n) for n in range(3)]):
        if isinstance(whole[2], int) and whole[2]:
            for end in whole[:2]:
                reason = (
                    f"the end of a Range of {dtype} over a size is at most {_LAST_EXACT[dtype]}"
                )
                require(at_most(sizes.maximum(end, -end), _LAST_EXACT[dtype]), reason)
            return ops.arange(*whole, dtype)
    return ops.dynamic_arange(*node.inputs)


def _whole_number(node: Node, position: int) -> Any:
    """An input of floats as an integer or a size, if it is a small constant or a cast of a size."""
    if node[position].dtype not in _LAST_EXACT or node[position].size != 1:
        return None
    is_cast = (cast := node.maker(position, "Cast")) and cast[0].dtype.kind == "i"
    (value,) = (cast.known(0) if cast and is_cast else node.known(position)) or [None]
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**16 else None
    return value


@table.converts("Reshape")
def reshape(node: Node) -> Tensor:
    x, wanted, keeps = node[0], node.partly_known(1), not node.attribute("allowzero", 0)
    if keeps:
        wanted = [x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    if None not in wanted:
        return ops.reshape(x, wanted)
    given = node[1].reshape(-1)
    old = np.array((*x.shape, *[0] * len(wanted))[: len(wanted)], object)
    given = ops.where(given == 0, ops.asarray(old), given) if keeps else given
    given = ops.where(given == -1, x.size // -ops.prod(given), given)
    return ops.reshape(x, measured(wanted, given))


@table.converts("Flatten")
def flatten(node: Node) -> Tensor:
    x, axis = node[0], node.attribute("axis", 1)
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@table.converts("Expand")
def expand(node: Node) -> Tensor:
    return ops.broadcast_to(node[0], broadcast_shapes(node[0].shape, tuple(node.extents(1))))


@table.converts("Tile")
def tile(node: Node) -> Tensor:
    if len(repeats := node.extents(1)) != node[0].ndim:
        raise CompileError(f"Tile of {node[0]} needs a count for each axis, not {repeats}")
    return ops.tile(node[0], repeats)


@table.converts("Slice")
def slice_(node: Node) -> Tensor:
    x = node[0]
    starts = node.listed("starts", 1, since=10, read=node.offsets)
    ends = node.listed("ends", 2, since=10, read=node.offsets)
    axes = node.listed("axes", 3, since=10, default=list(range(len(starts))))
    steps = node.listed("steps", 4, since=10, default=[1] * len(starts))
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
    lengths: list[Size] | None = node.listed("split", 1, since=13, default=None, read=node.extents)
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


@table.converts("Pad")
def pad(node: Node) -> Tensor:
    x = node[0]
    pads = node.listed("pads", 1, since=11, read=node.offsets)
    mode = node.attribute("mode", "constant")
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


@table.converts("CenterCropPad")
def center_crop_pad(node: Node) -> Tensor:
    x = node[0]
    axes = normalize_axes(node.attribute("axes", None), x.ndim)
    widths: list[Any] = [(0, 0)] * x.ndim
    for axis, size in zip(axes, node.extents(1), strict=True):
        added = size - x.shape[axis]
        before = sizes.maximum(added, 0) // 2 - sizes.maximum(-added, 0) // 2
        widths[axis] = (before, added - before)
    return ops.pad(x, widths)


@table.converts("EyeLike")
def eye_like(node: Node) -> Tensor:
    (rows, columns), code = node[0].shape, node.attribute("dtype", None)
    dtype = node[0].dtype if code is None else read_dtype(code)
    return ops.eye(rows, columns, node.attribute("k", 0), dtype)


@table.converts("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> Tensor:
    move = ops.depth_to_space if node.kind == "DepthToSpace" else ops.space_to_depth
    return move(node[0], node.attribute("blocksize"), node.attribute("mode", "DCR"))
