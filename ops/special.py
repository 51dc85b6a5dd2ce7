"""Special functions, under SciPy's and PyTorch's names.

The gamma functions use Stirling's series, in float64. The others use Chebyshev series, which are
fitted on first use to slow and exact definitions, and cut off at the precision of the dtype.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from ..lang.scalar import Scalar, promote, where
from ..support.dtypes import DType
from .elementwise import copysign, elementwise, exp, floor, log, minimum, rint, sin, sqrt, tan
from .precision import rounding_once

_NODES = 48


@cache
def _series(function: Callable[[float], float], low: float, high: float) -> tuple[float, ...]:
    """The coefficients of the Chebyshev series that meets `function` at `_NODES` points."""

    def cosine(multiple: int) -> float:  # the angle is reduced exactly, which keeps every digit
        return math.cos(
            math.pi * abs((multiple + 2 * _NODES) % (4 * _NODES) - 2 * _NODES) / (2 * _NODES)
        )

    odd = range(1, 2 * _NODES, 2)
    with localcontext(Context(prec=40)):
        values = {k: function((low + high + (high - low) * cosine(k)) / 2) for k in odd}
    sums = (math.fsum(value * cosine(n * k) for k, value in values.items()) for n in range(_NODES))
    return tuple(total * (2 if n else 1) / _NODES for n, total in enumerate(sums))


def _fitted(function: Callable[[float], float], x: Scalar, low: float, high: float) -> Scalar:
    """`function(x)` for `x` between `low` and `high`, by Clenshaw's recurrence."""
    first, *rest = _series(function, low, high)
    least = abs(first) * float(np.finfo(x.dtype.numpy).eps) / 4
    while abs(rest[-1]) < least:
        rest.pop()
    t = x * (2 / (high - low)) - (high + low) / (high - low)
    total, before = rest.pop(), 0.0
    for coefficient in reversed(rest):
        total, before = (t + t) * total + (coefficient - before), total
    return t * total + (first - before)


def _as_float(x: Any) -> Scalar:
    return promote(x, at_least=np.float32)[0]


def _scaled_erfc(u: float) -> float:
    """`erfc(x) * exp(x * x) / u`, where `u` is `4 / (4 + x)`."""
    x = 4 / u - 4
    return float(Decimal(math.erfc(x)) * (Decimal(x) ** 2).exp() / Decimal(u))


@elementwise
@rounding_once
def erfc(x: Any) -> Scalar:
    """`1 - erf(x)`, with all its digits where that is small."""
    size = minimum(abs(x := _as_float(x)), 27.5)
    u, head = 4 / (4 + size), floor(size * 64) / 64  # the square of `head` is exact
    tail = u * _fitted(_scaled_erfc, u, 4 / 30.5, 1) * exp((head - size) * (head + size))
    tail = tail * exp(-head * head)
    return where(x < 0, 2 - tail, tail)


def _erfinv_ratio(w: float) -> float:
    """`erfinv(x) / x`, where `w` is `-log(1 - x * x)`."""
    x = math.sqrt(-math.expm1(-w))
    rest = math.exp(-w) / (1 + x)
    y = -NormalDist().inv_cdf(rest / 2) / math.sqrt(2)
    error = math.erf(y) - x if x < 0.5 else rest - math.erfc(y)
    return (y - error * math.sqrt(math.pi) / 2 * math.exp(y * y)) / x


def _erfinv_tail(root: float) -> float:
    return _erfinv_ratio(root * root)


@elementwise
@rounding_once
def erfinv(x: Any) -> Scalar:
    """The inverse of `erf`."""
    x = _as_float(x)
    w, last = -log((1 - x) * (1 + x)), 4.0 if x.dtype is DType.f32 else 6.1
    near, far = _fitted(_erfinv_ratio, w, 0, 5), _fitted(_erfinv_tail, sqrt(w), math.sqrt(5), last)
    return x * where(abs(x) == 1, math.inf, where(w < 5, near, far))


def _exact_i1e(x: float) -> float:
    half = Decimal(x) / 2
    term = total = half
    for k in itertools.count(1):
        term *= half * half / (k * (k + 1))
        if total == (total := total + term):
            break
    return float(total * (-Decimal(x)).exp())


def _i1e_near(x: float) -> float:
    return _exact_i1e(x) / x * (1 + x)


def _i1e_far(inverse: float) -> float:
    return _exact_i1e(1 / inverse) / math.sqrt(inverse)


@elementwise
@rounding_once
def i1e(x: Any) -> Scalar:
    """The modified Bessel function of the first kind and order 1, times `exp(-abs(x))`."""
    size = abs(x := _as_float(x))
    near = size / (1 + size) * _fitted(_i1e_near, size, 0, 8)
    return copysign(where(size <= 8, near, _fitted(_i1e_far, 1 / size, 0, 1 / 8) / sqrt(size)), x)


_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""The numbers of even index, from 2."""
_SHIFT = 9
"""From here on, Stirling's series has the precision of float64."""


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _reflected(x: Any) -> tuple[Scalar, Scalar, Scalar]:
    """In float64: `x`; whichever of `x` and `1 - x` is larger; and that, raised past `_SHIFT`."""
    x = x.astype(DType.f64)
    z = where(x < 0.5, 1 - x, x)
    return x, z, where(z < _SHIFT, z + _SHIFT, z)


@elementwise
@rounding_once
def lgamma(x: Any) -> Scalar:
    """The logarithm of the magnitude of the gamma function."""
    dtype = (x := _as_float(x)).dtype
    x, z, y = _reflected(x)
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    result = (y - 0.5) * (log(y) - 1) + (math.log(2 * math.pi) - 1) / 2
    result = result - where(z < _SHIFT, log(math.prod(z + k for k in range(_SHIFT))), 0)
    result = where((z == 1) | (z == 2), 0, result + _polynomial(1 / (y * y), terms) / y)
    mirrored = math.log(math.pi) - log(sin(math.pi * abs(x - rint(x)))) - result
    return where(abs(x) == math.inf, math.inf, where(x < 0.5, mirrored, result)).astype(dtype)


@elementwise
@rounding_once
def digamma(x: Any) -> Scalar:
    """The derivative of `lgamma`. It is NaN at the poles."""
    dtype = (x := _as_float(x)).dtype
    x, z, y = _reflected(x)
    terms = [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))]
    steps = where(z < _SHIFT, sum(1 / (z + k) for k in reversed(range(_SHIFT))), 0)
    result = log(y) - 0.5 / y - _polynomial(1 / (y * y), terms) - steps
    mirrored = where(x == rint(x), math.nan, result - math.pi / tan(math.pi * (x - rint(x))))
    return where(x < 0.5, mirrored, result).astype(dtype)
