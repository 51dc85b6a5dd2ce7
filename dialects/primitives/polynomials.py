"""exp, log, tanh and erf, which for float32 are polynomials, so that they vectorize.

The coefficients are minimax fits of relative error on the intervals named. Each function stays
within its range, is exact at its limits, and passes NaN through.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.math import ErfOp, ExpOp, LogOp, TanhOp

from ...support.dtypes import DType
from .floats import COPYSIGN, FMA
from .forms import Arithmetic
from .library import library_function

Scalar = Any
"""A value of the `Arithmetic`, with Python's operators, `astype` and `bitcast`."""

_LN2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, and leaves that in the low bits
_MANTISSA_BITS = 23
_BIAS = 127

_EXP_TERMS = (0.001381456, 0.008368736, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0)
"""exp(r), for |r| <= ln(2) / 2."""
_LOG_TERMS = (
    *(-0.076345034, 0.12761587, -0.13160186, 0.14201757, -0.16623357),
    *(0.20001227, -0.2500082, 0.3333333, -0.5),
)
"""(log(1 + f) - f) / f^2, for 1 + f between sqrt(1/2) and sqrt(2)."""
_TANH_TERMS = (-0.0057049827, 0.020639084, -0.053739715, 0.13331442, -0.3333328)
"""(tanh(x) / x - 1) / x^2 in x^2, for |x| <= 0.625."""
_ERF_NEAR = (-0.0005953757, 0.0049859444, -0.026761724, 0.112816826, -0.3761248, 0.12837915)
"""erf(x) / x - 1 in x^2, for |x| <= 0.93."""
_ERF_FAR = (
    *(-1.1428569e-05, 0.00032458937, -0.0036490385, 0.023774704),
    *(-0.10625024, -0.63514394, -1.1286502),
)
"""log(1 - erf(x)) / x, for x from 0.92 to 4."""


def _fma(m: Arithmetic, a: Any, b: Any, c: Any) -> Scalar:
    return m.floating(FMA, a, b, c)


def _horner(m: Arithmetic, x: Scalar, coefficients: Sequence[float]) -> Scalar:
    first, second, *rest = coefficients
    total = _fma(m, x, first, second)
    for coefficient in rest:
        total = _fma(m, total, x, coefficient)
    return total


def _at_most(m: Arithmetic, x: Scalar, limit: float) -> Scalar:
    """`min(x, limit)` in one instruction, where `minimum` needs several to handle a NaN limit."""
    return m.where(x > limit, limit, x)


def _power_of_two(exponent: Scalar) -> Scalar:
    return ((exponent + _BIAS) << _MANTISSA_BITS).bitcast(DType.f32)


def _reduced_exp(m: Arithmetic, x: Scalar) -> tuple[Scalar, Scalar]:
    """`(m, n)` with `exp(x) == m * 2**n`."""
    shifted = _fma(m, x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = _fma(m, whole, -_LN2_LOW, _fma(m, whole, -_LN2_HIGH, x))
    return _horner(m, rest, _EXP_TERMS), shifted.bitcast(DType.i32) - 0x4B400000


def _moderate_exp(m: Arithmetic, x: Scalar) -> Scalar:
    """`exp(x)` for |x| < 87, where the result is a normal number."""
    mantissa, exponent = _reduced_exp(m, x)
    return mantissa * _power_of_two(exponent)


def _exp(m: Arithmetic, x: Scalar) -> Scalar:
    mantissa, exponent = _reduced_exp(m, _at_most(m, m.where(x < -104.0, -104.0, x), 89.0))
    # Scaling in two steps reaches the subnormals and infinity. A plain zero factor spares the
    # slow underflow that every masked score in a softmax would cause.
    half = exponent >> 1
    return mantissa * _power_of_two(half) * m.where(x < -104.0, 0.0, _power_of_two(exponent - half))


def _log(m: Arithmetic, x: Scalar) -> Scalar:
    subnormal = x < 2.0**-126
    bits = m.where(subnormal, x * 2.0**_MANTISSA_BITS, x).bitcast(DType.i32)
    exponent = (bits - 0x3F3504F3) >> _MANTISSA_BITS  # the bits of sqrt(1/2)
    fraction = (bits - (exponent << _MANTISSA_BITS)).bitcast(DType.f32) - 1.0
    whole = m.where(subnormal, exponent - _MANTISSA_BITS, exponent).astype(DType.f32)
    small = _fma(m, fraction * fraction, _horner(m, fraction, _LOG_TERMS), whole * _LN2_LOW)
    result = _fma(m, whole, _LN2_HIGH, fraction + small)
    undefined = m.where(
        x == 0, DType.f32(-math.inf), math.nan
    )  # two plain numbers would be float64
    return m.where(x > 0, m.where(x < math.inf, result, x), undefined)


def _tanh(m: Arithmetic, x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    near = _fma(m, size * square, _horner(m, square, _TANH_TERMS), size)
    far = 1.0 - 2.0 / (_moderate_exp(m, 2.0 * _at_most(m, size, 10.0)) + 1.0)
    return m.floating(COPYSIGN, m.where(size < 0.625, near, far), x)


def _erf(m: Arithmetic, x: Scalar) -> Scalar:
    size = _at_most(m, abs(x), 4.0)
    near = _fma(m, size, _horner(m, size * size, _ERF_NEAR), size)
    far = 1.0 - _moderate_exp(m, size * _horner(m, size, _ERF_FAR))
    return m.floating(COPYSIGN, m.where(size < 0.925, near, far), x)


EXP = library_function(ExpOp, np.exp, approximation=_exp)
LOG = library_function(LogOp, np.log, approximation=_log, is_steep=True)
TANH = library_function(TanhOp, np.tanh, approximation=_tanh)
ERF = library_function(ErfOp, np.vectorize(math.erf, otypes=[np.float64]), approximation=_erf)
