"""Converters for products, convolution, pooling and normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from ...lang.tracer import known_facts
from ...ops.shapes import normalize_axis, require_broadcast_to, require_equal
from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes import Size
from .elementwise import as_dtype
from .files import read_dtype
from .node import Node, Table

table = Table(MatMul=lambda node: ops.matmul(node[0], node[1]))


@table.converts("Gemm")
def gemm(node: Node) -> Tensor:
    a, b, c = node[0], node[1], node.optional(2)
    if b.ndim != 2 or (a.ndim != 2 and node.opset < 29):
        raise CompileError(f"Gemm takes two matrices, not {a} and {b}")
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    if node.attribute("transA", 0) and a.ndim > 1:
        a = ops.swapaxes(a, -1, -2)
    result = a @ (b.T if node.attribute("transB", 0) else b)
    result = result if alpha == 1 else result * alpha
    if c is not None and beta != 0:
        require_broadcast_to(c.shape, result.shape)
        result = result + (c if beta == 1 else c * beta)
    return as_dtype(result, a.dtype)


def _window(node: Node, taps: Sequence[Size]) -> dict[str, Any]:
    """The stride, padding and dilation of a node that slides a window."""
    extents, rank = node[0].shape[2:], len(taps)
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads, mode = node.attribute("pads", [0] * 2 * rank), node.attribute("auto_pad", "NOTSET")
    if mode in ("NOTSET", ""):
        padding = list(zip(pads[:rank], pads[rank:], strict=True))
    elif mode == "VALID":
        padding = [(0, 0)] * rank
    elif mode in ("SAME_UPPER", "SAME_LOWER"):
        padding = []
        for extent, size, stride, dilation in zip(extents, taps, strides, dilations, strict=True):
            covered = (sizes.ceildiv(extent, stride) - 1) * stride + (size - 1) * dilation + 1
            total = known_facts().simplify(sizes.maximum(covered - extent, 0))
            halves = (total // 2, total - total // 2)
            padding.append(halves if mode == "SAME_UPPER" else halves[::-1])
    else:
        raise CompileError(f"auto_pad cannot be {mode!r}")
    return {"stride": strides, "padding": padding, "dilation": dilations}


@table.converts("Conv")
def conv(node: Node) -> Tensor:
    taps = node[1].shape[2:]
    for given, size in zip(node.attribute("kernel_shape", taps), taps, strict=True):
        require_equal(given, size, f"kernel_shape must match the weight, {node[1]}")
    groups = node.attribute("group", 1)
    return ops.conv(node[0], node[1], node.optional(2), groups=groups, **_window(node, taps))


@table.converts("MaxPool", "AveragePool")
def pool(node: Node) -> Tensor:
    taps = node.attribute("kernel_shape")
    options = _window(node, taps) | {"ceil_mode": bool(node.attribute("ceil_mode", 0))}
    if node.kind == "MaxPool":
        node.ignore("storage_order")  # it concerns only the indices
        return ops.max_pool(node[0], taps, **options)
    counted = bool(node.attribute("count_include_pad", 0))
    return ops.avg_pool(node[0], taps, count_include_pad=counted, **options)


@table.converts("BatchNormalization")
def batch_normalization(node: Node) -> Tensor:
    node.ignore("momentum")
    if (
        node.attribute("training_mode", 0)
        or not node.attribute("spatial", 1)
        or not node.first_output_only
    ):
        raise CompileError("BatchNormalization is supported only for inference, by channel")
    x, scale, bias, mean, variance = node.inputs
    result = ops.batch_norm(x, mean, variance, scale, bias, node.attribute("epsilon", 1e-5))
    return as_dtype(result, x.dtype)


@table.converts("InstanceNormalization")
def instance_normalization(node: Node) -> Tensor:
    x, scale, bias = node.inputs
    return ops.group_norm(x, x.shape[1], scale, bias, node.attribute("epsilon", 1e-5))


@table.converts("LayerNormalization")
def layer_normalization(node: Node) -> Sequence[Tensor]:
    x, epsilon = node[0], node.attribute("epsilon", 1e-5)
    axes = range(normalize_axis(node.attribute("axis", -1), x.ndim), x.ndim)
    stash = read_dtype(node.attribute("stash_type", 1))
    result = ops.layer_norm(x, x.shape[axes.start :], node[1], node.optional(2), epsilon)
    if node.first_output_only:
        return [result]
    mean, variance = ops.mean(x, axes, keepdims=True), ops.var(x, axes, keepdims=True)
    return result, as_dtype(mean, stash), as_dtype(ops.rsqrt(variance + epsilon), stash)
