"""Converters for products, convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ...lang.compute import compute, reduce
from ...lang.kernel.definitions import call
from ...lang.scalar import Scalar
from ...lang.tensor import Tensor
from ...ops.shapes import flat_position, require_broadcast_to, require_equal
from ...ops.windows import Window, pool, windows_over
from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes.layouts import row_major
from . import kernels, quantized
from .elementwise import as_dtype
from .node import Node, Table
from .windows import conv_options, window_options

table = Table(Einsum=lambda node: ops.einsum(node.attribute("equation"), *node.inputs))


@table.converts("MatMul")
def matmul(node: Node) -> Tensor:
    pair = quantized.factors(node, -1)
    return quantized.product(*pair) if pair else ops.matmul(node[0], node[1])


@table.converts("Gemm")
def gemm(node: Node) -> Tensor:
    a, b, c = node[0], node[1], node.optional(2)
    if b.ndim != 2 or (a.ndim != 2 and node.opset < 29):
        raise CompileError(f"Gemm takes two matrices, not {a} and {b}")
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    flips = bool(node.attribute("transA", 0)) and a.ndim > 1, bool(node.attribute("transB", 0))
    if pair := quantized.factors(node, -1, flips):
        result = quantized.product(*pair)
    else:
        result = (ops.swapaxes(a, -1, -2) if flips[0] else a) @ (b.T if flips[1] else b)
    result = result if alpha == 1 else result * alpha
    if c is not None and beta != 0:
        require_broadcast_to(c.shape, result.shape)
        result = result + (c if beta == 1 else c * beta)
    return as_dtype(result, a.dtype)


@table.converts("Conv")
def conv(node: Node) -> Tensor:
    bias, options = node.optional(2), conv_options(node, node[1])
    if not (pair := quantized.factors(node, 0)):
        return ops.conv(node[0], node[1], bias, **options)
    result = quantized.convolution(*pair, options)
    return result if bias is None else result + quantized.per_channel(bias, result.ndim)


@table.converts("ConvTranspose")
def conv_transpose(node: Node) -> Tensor:
    x, weight, mode = node[0], node[1], node.attribute("auto_pad", "NOTSET")
    options, rank = conv_options(node, weight), x.ndim - 2
    extras = node.attribute("output_padding", [0] * rank)
    shape = node.attribute("output_shape", None)
    if shape is None and mode.startswith("SAME"):
        shape = [n * stride for n, stride in zip(x.shape[2:], options["stride"], strict=True)]
    if shape is not None:
        windows = windows_over(x, weight.shape[2:], options["stride"], 0, options["dilation"])
        full = (
            (w.extent - 1) * w.stride + w.span + n for w, n in zip(windows, extras, strict=True)
        )
        totals = [size - wanted for size, wanted in zip(full, shape[-rank:], strict=True)]
        before = [sizes.maximum(n // 2 if mode == "SAME_UPPER" else n - n // 2, 0) for n in totals]
        options["padding"] = [(n, total - n) for n, total in zip(before, totals, strict=True)]
    return ops.conv_transpose(x, weight, node.optional(2), output_padding=extras, **options)


def _pool_options(node: Node) -> tuple[tuple[int, ...], dict[str, Any]]:
    taps = tuple(node.attribute("kernel_shape"))
    return taps, window_options(node, taps) | {"ceil_mode": bool(node.attribute("ceil_mode", 0))}


@table.converts("AveragePool")
def average_pool(node: Node) -> Tensor:
    (taps, options), counted = _pool_options(node), bool(node.attribute("count_include_pad", 0))
    if counted and options["ceil_mode"] and node.attribute("pads", None) is None:
        reason = "with no pads, runtimes disagree on a last window that is partial; give pads"
        for window in windows_over(
            node[0], taps, options["stride"], options["padding"], options["dilation"]
        ):
            require_equal(window.count(ceil_mode=True), window.count(ceil_mode=False), reason)
    return ops.avg_pool(node[0], taps, count_include_pad=counted, **options)


@table.converts("LpPool")
def lp_pool(node: Node) -> Tensor:
    (taps, options), order = _pool_options(node), node.attribute("p", 2)
    ceil_mode, powers = options.pop("ceil_mode"), abs(node[0]) ** order
    return pool("sum", powers, windows_over(powers, taps, **options), ceil_mode, 0) ** (1 / order)


@table.converts("MaxPool")
def max_pool(node: Node) -> Sequence[Tensor]:
    x = node[0]
    (taps, options) = _pool_options(node)
    by_columns = node.attribute("storage_order", 0)
    largest = ops.max_pool(x, taps, **options)
    if node.first_output_only:
        return [largest]
    del options["ceil_mode"]
    windows, extents = windows_over(x, taps, **options), x.shape[2:]
    strides = row_major(extents[::-1])[::-1] if by_columns else row_major(extents)

    def first_tap(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        def candidate(*point: Scalar) -> Scalar:
            places = [*map(Window.position, windows, at, point)]
            value = x.get((n, channel, *places), 0)
            is_best = (value == largest[(n, channel, *at)]) | (value != value)
            for place, extent in zip(places, extents, strict=True):
                is_best &= (place >= 0) & (place < extent)
            return ops.where(is_best, flat_position(point, row_major(taps)), math.prod(taps))

        return reduce("min", taps, candidate)

    def position(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        number = chosen[(n, channel, *at)]
        point = (number // step % size for step, size in zip(row_major(taps), taps, strict=True))
        start = (n * x.shape[1] + channel) * math.prod(extents)
        return start + flat_position(map(Window.position, windows, at, point), strides)

    chosen = compute(largest.shape, first_tap)
    return largest, compute(largest.shape, position)


@table.converts("LRN")
def local_response_normalization(node: Node) -> Tensor:
    x, size = node[0], node.attribute("size")

    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        return reduce("sum", size, lambda k: x.get((n, channel + k - (size - 1) // 2, *at), 0) ** 2)

    scaled = compute(x.shape, body) * (node.attribute("alpha", 1e-4) / size)
    return x / (node.attribute("bias", 1.0) + scaled) ** node.attribute("beta", 0.75)


@table.converts("Det")
def determinant(node: Node) -> Tensor:
    x = node[0]
    matrices = x.reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))
    _, results = call(kernels.eliminator(x.dtype), out=(matrices, x.dtype[matrices.shape[0]]))
    return results.reshape(x.shape[:-2])
