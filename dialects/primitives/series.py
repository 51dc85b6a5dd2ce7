"""What the approximations of the math library share: power series, and constants in parts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ...support.dtypes import DType
from .floats import COPYSIGN, FMA
from .forms import Arithmetic

Scalar = Any
"""A value of the `Arithmetic`, with Python's operators, `dtype`, `astype` and `bitcast`."""


def fma(m: Arithmetic, a: Any, b: Any, c: Any) -> Scalar:
    return m.floating(FMA, a, b, c)


def with_sign(m: Arithmetic, size: Scalar, sign: Scalar) -> Scalar:
    return m.floating(COPYSIGN, size, sign)


def at_most(m: Arithmetic, x: Scalar, limit: float) -> Scalar:
    """`min(x, limit)` in one instruction, where `minimum` needs several to handle a NaN limit."""
    return m.where(x > limit, limit, x)


def horner(m: Arithmetic, x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """A polynomial in `x`, given its coefficients from the highest power down."""
    first, second, *rest = coefficients
    total = fma(m, x, first, second)
    for coefficient in rest:
        total = fma(m, total, x, coefficient)
    return total


def series(coefficient: Callable[[int], float], radius: float, error: float) -> list[float]:
    """The terms of a power series that exceed `error` within `radius`, for `horner`."""
    powers = itertools.takewhile(
        lambda n: abs(coefficient(n)) * radius**n > error, itertools.count()
    )
    return [*map(coefficient, powers)][::-1]


def negligible(dtype: DType) -> float:
    """A relative error that is well below a rounding's."""
    return float(np.finfo(dtype.numpy).eps) / 16


def in_parts(value: Fraction, bits: int, count: int) -> list[float]:
    """Floats whose sum is `value`. Each but the last holds the next `bits` binary places.

    The product of such a part and a small whole number is exact, even with no fused multiply-add.
    """
    parts = list[float]()
    for n in range(1, count):
        parts.append(round(value * 2 ** (n * bits)) / 2 ** (n * bits))
        value -= Fraction(parts[-1])
    return [*parts, float(value)]


def mantissa_bits(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).nmant)


def bits_of(x: Scalar) -> Scalar:
    return x.bitcast(DType[f"i{x.dtype.bits}"])


def nearest_whole(m: Arithmetic, x: Scalar, scale: float) -> tuple[Scalar, Scalar]:
    """The whole number nearest to a moderate `x * scale`, as a float and as an integer."""
    rounder = 1.5 * 2.0 ** mantissa_bits(x.dtype)  # a sum with it has the number in its low bits
    shifted = fma(m, x, scale, rounder)
    return shifted - rounder, bits_of(shifted) - pattern_of(rounder, x.dtype)


def pattern_of(value: float, dtype: DType) -> int:
    """The bits of a float."""
    return np.array(value, dtype.numpy).view(f"i{dtype.itemsize}").item()
