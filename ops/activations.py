"""Activation functions, under PyTorch's names."""

from __future__ import annotations

import math
from typing import Any

from ..lang.scalar import Scalar
from ..support.errors import CompileError
from .elementwise import absolute, clip, elementwise, erf, exp, expm1, log1p, maximum, where
from .precision import rounding_once


@elementwise
def relu(x: Any) -> Scalar:
    """`max(x, 0)`."""
    return maximum(x, 0)


@elementwise
@rounding_once
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Scalar:
    """`x`, times `negative_slope` where it is negative."""
    return where(x < 0, x * negative_slope, x)


@elementwise
@rounding_once
def elu(x: Any, alpha: float = 1.0) -> Scalar:
    """`x`, or `alpha * (exp(x) - 1)` where it is negative."""
    return where(x < 0, alpha * expm1(x), x)


@elementwise
@rounding_once
def sigmoid(x: Any) -> Scalar:
    """`1 / (1 + exp(-x))`."""
    small = exp(-absolute(x * 1.0))  # never overflows, so tiny results keep their digits
    return where(x < 0, small, 1) / (1 + small)


@elementwise
@rounding_once
def silu(x: Any) -> Scalar:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


@elementwise
@rounding_once
def softplus(x: Any) -> Scalar:
    """`log(1 + exp(x))`, in a form that does not overflow."""
    return maximum(x, 0) + log1p(exp(-absolute(x * 1.0)))


@elementwise
@rounding_once
def hardsigmoid(x: Any) -> Scalar:
    """`x / 6 + 0.5`, clipped to lie between 0 and 1."""
    return clip(x / 6 + 0.5, 0, 1)


@elementwise
@rounding_once
def hardswish(x: Any) -> Scalar:
    """`x * hardsigmoid(x)`."""
    return x * hardsigmoid(x)


@elementwise
@rounding_once
def gelu(x: Any, approximate: str = "none") -> Scalar:
    """`x` times the normal distribution at `x`. `approximate="tanh"` gives the cheaper form."""
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 * u)
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    if approximate != "none":
        raise CompileError(f"gelu's approximate is 'none' or 'tanh', not {approximate!r}")
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
