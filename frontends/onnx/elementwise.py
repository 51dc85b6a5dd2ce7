"""Converters for the nodes that work on each element alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...ops.precision import as_dtype
from ...support.dtypes import DType
from .activations import SELU_ALPHA, SELU_GAMMA
from .files import read_dtype
from .node import Converter, Node, Table
from .precision import Unrounded

_DIRECT = {
    "Add": ops.add,
    "Sub": ops.subtract,
    "Mul": ops.multiply,
    "Div": ops.truncating_divide,
    "Neg": ops.negative,
    "Abs": ops.absolute,
    "Sign": ops.sign,
    "Reciprocal": ops.reciprocal,
    "Floor": ops.floor,
    "Ceil": ops.ceil,
    "Round": ops.rint,
    "Sqrt": ops.sqrt,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Log1p": ops.log1p,
    "Sin": ops.sin,
    "Cos": ops.cos,
    "Tan": ops.tan,
    "Asin": ops.arcsin,
    "Acos": ops.arccos,
    "Atan": ops.arctan,
    "Sinh": ops.sinh,
    "Cosh": ops.cosh,
    "Tanh": ops.tanh,
    "Asinh": ops.arcsinh,
    "Acosh": ops.arccosh,
    "Atanh": ops.arctanh,
    "Equal": ops.equal,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "And": ops.logical_and,
    "Or": ops.logical_or,
    "Xor": ops.logical_xor,
    "Not": ops.logical_not,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "BitwiseNot": ops.invert,
    "IsNaN": ops.isnan,
    "Where": ops.where,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Softplus": ops.softplus,
    "HardSwish": ops.hardswish,
}


def bit_cast(x: Tensor, dtype: DType) -> Tensor:
    """A bool takes a byte."""
    if DType.bool in (x.dtype, dtype) and x.dtype.itemsize == dtype.itemsize:
        return as_dtype(x, dtype)
    return ops.bitcast(x, dtype)


def _direct(operator: Callable[..., Tensor]) -> Converter:
    return lambda node: operator(*node.inputs)


def _folded(operator: Callable[..., Tensor]) -> Converter:
    return lambda node: functools.reduce(operator, node.inputs)


table = Table(
    {kind: _direct(operator) for kind, operator in _DIRECT.items()},
    Sum=_folded(ops.add),
    Min=_folded(ops.minimum),
    Max=_folded(ops.maximum),
    Mean=lambda node: functools.reduce(ops.add, node.inputs) / len(node.inputs),
    Identity=lambda node: node.operands[:1],
    BitCast=lambda node: bit_cast(node[0], read_dtype(node.attribute("to"))),
    Erf=lambda node: as_dtype(ops.erf(node[0]), node[0].dtype),
    Mod=lambda node: (ops.fmod if node.attribute("fmod", 0) else ops.remainder)(*node.inputs),
    LeakyRelu=lambda node: ops.leaky_relu(node[0], node.attribute("alpha", 0.01)),
    PRelu=lambda node: ops.where(node[0] < 0, node[0] * node[1], node[0]),
    Elu=lambda node: ops.elu(node[0], node.attribute("alpha", 1.0)),
    Gelu=lambda node: ops.gelu(node[0], node.attribute("approximate", "none")),
    Softsign=lambda node: node[0] / (1 + abs(node[0])),
    Mish=lambda node: node[0] * ops.tanh(ops.softplus(node[0])),
    ThresholdedRelu=lambda node: ops.where(node[0] > node.attribute("alpha", 1.0), node[0], 0),
)


@table.converts("Cast", "CastLike")
def cast(node: Node) -> Tensor:
    node.ignore("saturate", "round_mode")  # they concern only 8-bit floats
    dtype = read_dtype(node.attribute("to")) if node.kind == "Cast" else node[1].dtype
    if dtype is node[0].dtype:  # as on ONNX Runtime, it does not round either
        return node[0]
    x = node.scope.model.unwrapped(node[0], dtype) if dtype.kind == "f" else node[0]
    x = x.single if isinstance(x, Unrounded) else x
    if dtype.is_nibble and x.dtype.kind == "f":  # the standard's tests expect 0 out of range
        x = ops.where((x > dtype.limits[0] - 1) & (x < dtype.limits[1] + 1), x, 0)
    return as_dtype(x, dtype)


@table.converts("Pow")
def power(node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    known = node.known(1) if exponent.size == 1 and exponent.ndim <= base.ndim else None
    if base.dtype.kind == "f" and known and isinstance(known[0], int | float):
        return ops.power(base, known[0])
    if exponent.dtype.kind == "f":
        return as_dtype(ops.power(base, exponent), base.dtype)
    # Promotion would go to float64, which loses an int64's digits, and which many GPUs lack.
    if base.dtype.kind != "f":
        signed = exponent.astype(DType.i64) if exponent.dtype is DType.u64 else exponent
        return as_dtype(ops.power(base, signed), base.dtype)
    result = ops.power(base, exponent.astype(base.dtype))
    return ops.where((base < 0) & (exponent & 1 == 1), -abs(result), result)  # a large one rounds


@table.converts("BitShift")
def bit_shift(node: Node) -> Tensor:
    shifts = {"LEFT": ops.left_shift, "RIGHT": ops.right_shift}
    return shifts[node.attribute("direction")](*node.inputs)


@table.converts("IsInf")
def is_inf(node: Node) -> Tensor:
    positive = ops.equal(node[0], math.inf) & bool(node.attribute("detect_positive", 1))
    return positive | (ops.equal(node[0], -math.inf) & bool(node.attribute("detect_negative", 1)))


@table.converts("Clip")
def clip(node: Node) -> Tensor:
    if node.opset >= 11:
        return ops.clip(node[0], node.optional(1), node.optional(2))
    largest: Any = float(np.finfo(np.float32).max)
    return ops.clip(node[0], node.attribute("min", -largest), node.attribute("max", largest))


@table.converts("HardSigmoid")
def hard_sigmoid(node: Node) -> Tensor:
    return ops.clip(node[0] * node.attribute("alpha", 0.2) + node.attribute("beta", 0.5), 0, 1)


@table.converts("Selu")
def selu(node: Node) -> Tensor:
    alpha = node.attribute("alpha", SELU_ALPHA)
    return ops.elu(node[0], alpha) * node.attribute("gamma", SELU_GAMMA)


@table.converts("Celu")
def celu(node: Node) -> Tensor:
    x, alpha = node[0], node.attribute("alpha", 1.0)
    return ops.maximum(x, 0) + ops.minimum(alpha * ops.expm1(x / alpha), 0)


@table.converts("Shrink")
def shrink(node: Node) -> Tensor:
    x, limit, bias = node[0], node.attribute("lambd", 0.5), node.attribute("bias", 0.0)
    if x.dtype.kind == "f":
        return ops.where(x < -limit, x + bias, ops.where(x > limit, x - bias, 0))
    # In integers, which keeps every digit. A fraction in the result is cut off towards 0.
    wide = x if x.dtype is DType.u64 else x.astype(DType.i64)

    def shifted(amount: float) -> Tensor:
        whole = math.floor(amount)
        result = wide + whole if whole >= 0 else wide - -whole
        return result if whole == amount else ops.where(result < 0, result + 1, result)

    above = ops.where(wide > math.floor(limit), shifted(-bias), 0)
    return ops.where(wide < math.ceil(-limit), shifted(bias), above).astype(x.dtype)
