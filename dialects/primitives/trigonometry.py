"""The circular functions and their inverses, each with a form that vectorizes."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
from xdsl.dialects import math as upstream

from ...support.dtypes import DType
from .floats import SQRT
from .forms import Approximation, Arithmetic
from .library import library_function
from .record import FLOAT_DTYPES
from .series import (
    Scalar,
    bits_of,
    fma,
    horner,
    in_parts,
    nearest_whole,
    negligible,
    series,
    with_sign,
)

_QUARTER_TURN = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
_PART_BITS = 32
_MAX_ANGLE = 2.0**20
"""Up to here, the number of quarter turns times a part of one is exact."""
_TAN_EIGHTH = math.tan(math.pi / 8)


def _is_huge(x: Scalar) -> Scalar:
    return abs(x) > _MAX_ANGLE


def _reduced(m: Arithmetic, x: Scalar) -> tuple[Scalar, Scalar]:
    """`(r, n)` with `x == r + n * pi / 2`, and `r` as small as it can be."""
    wide = x.astype(DType.f64)
    whole, turns = nearest_whole(m, wide, float(1 / _QUARTER_TURN))
    if x.dtype is DType.f32:
        high, low = in_parts(_QUARTER_TURN, _PART_BITS, 2)
        rest = fma(m, whole, -low, fma(m, whole, -high, wide))
        return rest.astype(DType.f32), turns.astype(DType.i32)
    first, second, third, fourth = in_parts(_QUARTER_TURN, _PART_BITS, 4)
    coarse, step = fma(m, whole, -first, x), whole * second
    rest = coarse - step
    lost = (coarse - rest) - step
    return fma(m, whole, -fourth, rest + fma(m, whole, -third, lost)), turns


def _alternating(m: Arithmetic, square: Scalar, first: int) -> Scalar:
    """`1 / first! - square / (first + 2)! + ...`, for the square of a reduced angle."""
    error = negligible(square.dtype)
    terms = series(lambda n: (-1) ** n / math.factorial(first + 2 * n), (math.pi / 4) ** 2, error)
    return horner(m, square, terms)


def _sine_and_cosine(m: Arithmetic, x: Scalar) -> tuple[Scalar, Scalar]:
    rest, turns = _reduced(m, abs(x))
    square = rest * rest
    sine = fma(m, -rest * square, _alternating(m, square, 3), rest)
    cosine = fma(m, -square, _alternating(m, square, 2), 1.0)
    is_odd = (turns & 1).astype(DType.bool)
    sine, cosine = m.where(is_odd, cosine, sine), m.where(is_odd, sine, cosine)
    to_sign = x.dtype.bits - 2  # the second bit of the count says which half of the circle it is
    return _flipped(sine, (turns << to_sign) ^ bits_of(x)), _flipped(cosine, (turns + 1) << to_sign)


def _flipped(x: Scalar, sign: Scalar) -> Scalar:
    """`x`, negated where the integer `sign` is negative."""
    return (bits_of(x) ^ (sign & -(1 << (x.dtype.bits - 1)))).bitcast(x.dtype)


def _sin(m: Arithmetic, x: Scalar) -> Scalar:
    return _sine_and_cosine(m, x)[0]


def _cos(m: Arithmetic, x: Scalar) -> Scalar:
    return _sine_and_cosine(m, x)[1]


def _tan(m: Arithmetic, x: Scalar) -> Scalar:
    sine, cosine = _sine_and_cosine(m, x)
    return sine / cosine


def _small_asin(m: Arithmetic, size: Scalar) -> Scalar:
    """`asin(size)` up to 1/2. Above that it is `acos(size) / 2`, whose sine is below 1/2."""
    square = m.where(size > 0.5, 0.5 - 0.5 * size, size * size)
    sine = m.where(size > 0.5, m.floating(SQRT, square), size)
    terms = series(
        lambda n: math.comb(2 * n + 2, n + 1) / 4 ** (n + 1) / (2 * n + 3),
        0.25,
        4 * negligible(size.dtype),
    )
    return fma(m, sine * square, horner(m, square, terms), sine)


def _asin(m: Arithmetic, x: Scalar) -> Scalar:
    angle = _small_asin(m, abs(x))
    return with_sign(m, m.where(abs(x) > 0.5, fma(m, angle, -2.0, math.pi / 2), angle), x)


def _acos(m: Arithmetic, x: Scalar) -> Scalar:
    angle = _small_asin(m, abs(x))
    outer = m.where(x < 0, math.pi - 2.0 * angle, 2.0 * angle)
    return m.where(abs(x) > 0.5, outer, math.pi / 2 - with_sign(m, angle, x))


def _angle_of(m: Arithmetic, slope: Scalar) -> Scalar:
    """The arctangent of a slope that is not negative, from the nearest eighth of a turn."""
    is_steep, is_flat = slope > 1 / _TAN_EIGHTH, slope < _TAN_EIGHTH
    rise = m.where(is_flat, slope, m.where(is_steep, -1.0, slope - 1.0))
    rest = rise / m.where(is_flat, 1.0, m.where(is_steep, slope, slope + 1.0))
    square, error = rest * rest, 4 * negligible(slope.dtype)
    terms = series(lambda n: (-1) ** (n + 1) / (2 * n + 3), _TAN_EIGHTH**2, error)
    angle = fma(m, rest * square, horner(m, square, terms), rest)
    return m.where(is_flat, angle, angle + m.where(is_steep, slope.dtype(math.pi / 2), math.pi / 4))


def _atan(m: Arithmetic, x: Scalar) -> Scalar:
    return with_sign(m, _angle_of(m, abs(x)), x)


def _atan2(m: Arithmetic, y: Scalar, x: Scalar) -> Scalar:
    # The quotient of two zeros, or of two infinities, would be NaN.
    slope = m.where(abs(y) == abs(x), m.where(y == 0, y.dtype(0), 1.0), abs(y / x))
    angle = _angle_of(m, slope)
    return with_sign(m, m.where(bits_of(x) < 0, math.pi - angle, angle), y)


SIN = library_function(upstream.SinOp, np.sin, Approximation(_sin, FLOAT_DTYPES, _is_huge))
COS = library_function(upstream.CosOp, np.cos, Approximation(_cos, FLOAT_DTYPES, _is_huge))
TAN = library_function(upstream.TanOp, np.tan, Approximation(_tan, fails=_is_huge))
ASIN = library_function(upstream.AsinOp, np.arcsin, Approximation(_asin), is_steep=True)
ACOS = library_function(upstream.AcosOp, np.arccos, Approximation(_acos), is_steep=True)
ATAN = library_function(upstream.AtanOp, np.arctan, Approximation(_atan))
ATAN2 = library_function(upstream.Atan2Op, np.arctan2, Approximation(_atan2), is_steep=True)
