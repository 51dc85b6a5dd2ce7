"""Converters for quantized nodes, in the three forms that ONNX Runtime's quantizer writes.

In the QDQ form, a product or a convolution of dequantized tensors reads the integers behind them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ...lang.control import cond
from ...lang.tensor import Tensor, value_of
from ...lang.tracer import known_facts
from ...ops.quantized import greatest_depth
from ...ops.shapes import normalize_axis, replaced
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.facts import at_most
from .elementwise import as_dtype
from .files import read_dtype
from .node import Converter, Node, Table
from .precision import declared_as, widened
from .windows import conv_options, window_options

table = Table()
_CONTRIB = "com.microsoft."


@dataclass(frozen=True)
class Quantized:
    """The scale and the zero point broadcast against the values."""

    values: Tensor
    scale: Tensor
    zero: Tensor | None

    @staticmethod
    def at(node: Node, position: int, axis: int = -1) -> Quantized:
        """Three inputs in a row. A vector of parameters lies along `axis`."""
        x = node[position]
        scale, zero = (_along(node.optional(position + n), x, axis) for n in (1, 2))
        assert scale is not None
        return Quantized(x, scale, _unless_zero(zero))

    @property
    def real(self) -> Tensor:
        return ops.dequantize(self.values, self.scale, 0 if self.zero is None else self.zero)

    def varies_only_along(self, axis: int | None) -> bool:
        kept = None if axis is None else axis % self.values.ndim - self.values.ndim
        shapes = (x.shape for x in (self.scale, self.zero) if x is not None)
        return all(size == 1 or n == kept for x in shapes for n, size in enumerate(x, -len(x)))

    @property
    def transposed(self) -> Quantized:
        def swapped(x: Any) -> Any:
            if x is None or not x.ndim:
                return x
            return ops.swapaxes(x if x.ndim > 1 else x[None], -1, -2)

        return Quantized(swapped(self.values), swapped(self.scale), swapped(self.zero))


def _along(parameter: Tensor | None, x: Tensor, axis: int, block: int = 0) -> Any:
    if parameter is None:
        return None
    if block:
        return ops.take(parameter, ops.arange(x.shape[axis]) // block, axis)
    if parameter.size == 1 and parameter.ndim <= 1:
        return parameter.reshape(())
    if parameter.ndim > 1:
        return parameter
    return parameter.reshape(replaced([1] * x.ndim, normalize_axis(axis, x.ndim), -1))


def _unless_zero(point: Tensor | None) -> Tensor | None:
    known = None if point is None else value_of(point).known
    return None if known is not None and not known.any() else point


def per_channel(x: Tensor, rank: int) -> Tensor:
    return x.reshape((-1, *[1] * (rank - 2)))


def factors(
    node: Node, axis: int, flips: Sequence[bool] = (False, False)
) -> tuple[Quantized, Quantized] | None:
    """The bytes behind its first two inputs, if their sums can stand for the sums of floats.

    Only the second may have a scale for each output, along `axis`.
    """
    a, b = (node.scope.model.quantized.get(node[n]._value) for n in (0, 1))
    if a is None or b is None or b.values.ndim < 2:
        return None
    a, b = (x.transposed if flip else x for x, flip in zip((a, b), flips, strict=True))
    if axis == 0 and _is_too_deep(_filter_size(b.values)):
        return None  # a convolution in float32 is faster than one in int64
    return (a, b) if a.varies_only_along(None) and b.varies_only_along(axis) else None


def _inner_size(a: Tensor, b: Tensor) -> Size:
    return sizes.minimum(a.shape[-1], b.shape[-min(b.ndim, 2)])


def _filter_size(weight: Tensor) -> Size:
    return math.prod(weight.shape[1:])


@dataclass(frozen=True)
class _Sums:
    """The integer sums of a product or a convolution, not yet computed."""

    compute: Callable[..., Tensor]
    """It takes the sums' `dtype`."""
    depth: Size
    """The terms in each."""

    def then(self, finish: Callable[[Tensor], Tensor]) -> Tensor:
        """`finish` of the exact sums: int32 where that surely holds them, and otherwise int64."""

        def narrow() -> Tensor:
            return finish(self.compute())

        def wide() -> Tensor:
            return finish(self.compute(dtype=DType.i64))

        if _fits(self.depth):
            return narrow()
        if _is_too_deep(self.depth):
            return wide()
        return cond(ops.asarray(np.array(self.depth, object)) <= greatest_depth(), narrow, wide)


def _fits(depth: Size, offset: int = 0) -> bool:
    return known_facts().proves(at_most(depth, greatest_depth(offset)))


def _is_too_deep(depth: Size) -> bool:
    return known_facts().refutes(at_most(depth, greatest_depth()))


def _widened_for(total: Tensor, bias: Tensor, depth: Size) -> Tensor:
    """The sums, in a dtype that can take a bias. A quantizer lets one reach the limits of int32."""
    known = bias._value.known
    largest = 2**31 if known is None else int(abs(known.astype(np.int64)).max(initial=0))
    return total if _fits(depth, largest) else as_dtype(total, DType.i64)


def _integer_product(a: Quantized, b: Quantized) -> tuple[_Sums, Tensor]:
    """The sums, and their scale."""
    scale = as_dtype(a.scale, DType.f32) * as_dtype(b.scale, DType.f32)
    summing = partial(ops.matmul_integer, a.values, b.values, a.zero, b.zero)
    ranks = a.values.ndim, b.values.ndim
    rank = max(ranks) if min(ranks) > 1 else max(ranks) - 1
    scale = scale if scale.ndim <= rank else scale.reshape(scale.shape[scale.ndim - rank :])
    return _Sums(summing, _inner_size(a.values, b.values)), scale


def product(a: Quantized, b: Quantized) -> Tensor:
    sums, scale = _integer_product(a, b)
    return sums.then(lambda total: ops.dequantize(total, scale))


def _integer_convolution(
    x: Quantized, weight: Quantized, options: Mapping[str, Any]
) -> tuple[_Sums, Tensor]:
    """The sums, and their scale."""
    summing = partial(ops.conv_integer, x.values, weight.values, x.zero, weight.zero, **options)
    scale = x.scale * per_channel(weight.scale, x.values.ndim)
    return _Sums(summing, _filter_size(weight.values)), scale


def convolution(x: Quantized, weight: Quantized, options: Mapping[str, Any]) -> Tensor:
    sums, scale = _integer_convolution(x, weight, options)
    return sums.then(lambda total: ops.dequantize(total, scale))


def _requantized(x: Tensor, node: Node, position: int, dtype: DType) -> Tensor:
    """By the scale and zero point at this position."""
    if (zero := node.optional(position + 1)) is None:
        return ops.quantize(x, node[position].reshape(()), 0, dtype)
    return ops.quantize(x, node[position].reshape(()), zero.reshape(()), zero.dtype)


def _parameters(node: Node) -> list[Any]:
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)
    return [_along(widened(node.optional(n)), node[0], axis, block) for n in (1, 2)]


@table.converts("QuantizeLinear", _CONTRIB + "QuantizeLinear")
def quantize_linear(node: Node) -> Tensor:
    node.ignore("saturate")  # it concerns only 8-bit floats
    (scale, zero), code = _parameters(node), node.attribute("output_dtype", 0)
    dtype = read_dtype(code) if code else DType.u8 if zero is None else zero.dtype
    working = read_dtype(code) if (code := node.attribute("precision", 0)) else DType.f32
    x, scale = as_dtype(widened(node[0]), working), as_dtype(scale, working)
    return ops.quantize(x, scale, 0 if zero is None else zero, dtype)


@table.converts("DequantizeLinear", _CONTRIB + "DequantizeLinear")
def dequantize_linear(node: Node) -> Tensor:
    (scale, zero), code = _parameters(node), node.attribute("output_dtype", 0)
    source = Quantized(node.scope.model.unwrapped(node[0], DType.i64), scale, _unless_zero(zero))
    result = source.real
    if node[0].dtype.bits == 8:
        node.scope.model.quantized[result._value] = source
    return declared_as(result, read_dtype(code) if code else node[1].dtype)


@table.converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> Sequence[Tensor]:
    x = node[0]
    last = [-1] * (x.ndim > 1)  # rows first, which the threads can share
    low, high = ops.minimum(ops.min(ops.min(x, last)), 0), ops.maximum(ops.max(ops.max(x, last)), 0)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero = ops.quantize(-low, scale)
    return ops.quantize(x, scale, zero), scale, zero


def _wrapping(node: Node, sums: _Sums) -> Tensor:
    """The int32 result of a node. What turns it into floats gets the sums before they wrap."""
    total = sums.compute()
    if not _fits(sums.depth):
        node.scope.model.exact_sums[total._value] = sums.then
    return total


@table.converts("MatMulInteger")
def matmul_integer(node: Node) -> Tensor:
    zeros = (_along(node.optional(2 + n), node[n], axis) for n, axis in enumerate((-2, -1)))
    summing = partial(ops.matmul_integer, node[0], node[1], *map(_unless_zero, zeros))
    return _wrapping(node, _Sums(summing, _inner_size(node[0], node[1])))


@table.converts("ConvInteger")
def conv_integer(node: Node) -> Tensor:
    zeros = (_unless_zero(node.optional(position)) for position in (2, 3))
    summing = partial(ops.conv_integer, node[0], node[1], *zeros, **conv_options(node, node[1]))
    return _wrapping(node, _Sums(summing, _filter_size(node[1])))


def _rescaled(total: Tensor, scale: Tensor, node: Node, position: int) -> Tensor:
    """With one multiplication for each element."""
    steps = ops.dequantize(total, scale / as_dtype(node[position], DType.f32).reshape(()))
    return ops.quantize(steps, 1.0, node[position + 1].reshape(()), node[position + 1].dtype)


@table.converts("QLinearMatMul")
def qlinear_matmul(node: Node) -> Tensor:
    sums, scale = _integer_product(Quantized.at(node, 0, -2), Quantized.at(node, 3))
    return sums.then(lambda total: _rescaled(total, scale, node, 6))


@table.converts("QLinearConv")
def qlinear_conv(node: Node) -> Tensor:
    options, bias = conv_options(node, node[3]), node.optional(8)
    sums, scale = _integer_convolution(Quantized.at(node, 0), Quantized.at(node, 3, 0), options)

    def finish(total: Tensor) -> Tensor:
        if bias is not None:
            total = _widened_for(total, bias, sums.depth) + per_channel(bias, total.ndim)
        return _rescaled(total, scale, node, 6)

    return sums.then(finish)


@table.converts(_CONTRIB + "QGemm")
def qgemm(node: Node) -> Tensor:
    flips = node.attribute("transA", 0), node.attribute("transB", 0)
    a, b = Quantized.at(node, 0), Quantized.at(node, 3, 0 if flips[1] else 1)
    sums, scale = _integer_product(a.transposed if flips[0] else a, b.transposed if flips[1] else b)
    scale, bias = scale * node.attribute("alpha", 1.0), node.optional(6)

    def finish(total: Tensor) -> Tensor:
        total = total if bias is None else _widened_for(total, bias, sums.depth) + bias
        is_real = node.optional(7) is None
        return ops.dequantize(total, scale) if is_real else _rescaled(total, scale, node, 7)

    return sums.then(finish)


def _through_floats(function: Callable[..., Tensor], operands: int = 1) -> Converter:
    """Its inputs are a triple for each operand, and then the result's scale and zero point."""

    def convert(node: Node) -> Tensor:
        result = function(node, *(Quantized.at(node, 3 * n).real for n in range(operands)))
        return _requantized(result, node, 3 * operands, node[0].dtype)

    return convert


def _average_pool(node: Node, x: Tensor) -> Tensor:
    if node.attribute("channels_last", 0):
        raise ValueError("channels_last is not supported")
    if node.kind == "QLinearGlobalAveragePool":
        return ops.mean(x, range(2, x.ndim), keepdims=True)
    taps, flags = node.attribute("kernel_shape"), ("ceil_mode", "count_include_pad")
    options = {name: bool(node.attribute(name, 0)) for name in flags}
    return ops.avg_pool(x, taps, **options, **window_options(node, taps))


def _softmax(node: Node, x: Tensor) -> Tensor:
    axis = normalize_axis(node.attribute("axis", -1), x.ndim)
    return ops.softmax(x, axis if node.attribute("opset") >= 13 else range(axis, x.ndim))


for _kind, _converter in {
    "Add": _through_floats(lambda _, a, b: a + b, operands=2),
    "Mul": _through_floats(lambda _, a, b: a * b, operands=2),
    "Sigmoid": _through_floats(lambda _, x: ops.sigmoid(x)),
    "LeakyRelu": _through_floats(lambda node, x: ops.leaky_relu(x, node.attribute("alpha", 0.01))),
    "Softmax": _through_floats(_softmax),
    "AveragePool": _through_floats(_average_pool),
    "GlobalAveragePool": _through_floats(_average_pool),
}.items():
    table[f"{_CONTRIB}QLinear{_kind}"] = _converter


@table.converts(_CONTRIB + "QLinearConcat")
def qlinear_concat(node: Node) -> Tensor:
    parts = [Quantized.at(node, position).real for position in range(2, len(node.operands), 3)]
    return _requantized(ops.concatenate(parts, node.attribute("axis")), node, 0, node[2].dtype)


@table.converts(_CONTRIB + "QLinearWhere")
def qlinear_where(node: Node) -> Tensor:
    chosen = ops.where(node[0], Quantized.at(node, 1).real, Quantized.at(node, 4).real)
    return _requantized(chosen, node, 7, node[1].dtype)
