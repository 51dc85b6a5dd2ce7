"""Exponentials, logarithms and the functions made of them, each with a form that vectorizes.

The tables are minimax fits of relative error for float32, on the intervals named. Each function
stays within its range, is exact at its limits, and passes NaN through.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from xdsl.dialects import math as upstream

from ...support.dtypes import DType
from .floats import FLOOR, SQRT
from .forms import Approximation, Arithmetic
from .library import library_function
from .record import FLOAT_DTYPES
from .series import (
    Scalar,
    at_most,
    bits_of,
    fma,
    horner,
    in_parts,
    mantissa_bits,
    nearest_whole,
    negligible,
    pattern_of,
    series,
    with_sign,
)

_F32, _F64 = DType.f32, DType.f64
_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_LN2_PARTS = {_F32: in_parts(_LN2, 9, 2), _F64: in_parts(_LN2, 32, 2)}
_EXP_LIMITS = {_F32: (-104.0, 90.0), _F64: (-746.0, 711.0)}
"""Beyond these, even half of an exponential is 0 or infinite."""
_WIDE_ERROR = 1e-11
"""The error of the steps that a float32 function takes in float64."""
_HUGE = 2.0**30
"""From here on, 1 is nothing beside a float32."""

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


# Exponentials


def _power_of_two(exponent: Scalar) -> Scalar:
    dtype = DType[f"f{exponent.dtype.bits}"]
    bias = np.finfo(dtype.numpy).maxexp - 1
    return ((exponent + bias) << mantissa_bits(dtype)).bitcast(dtype)


def _reduced(m: Arithmetic, x: Scalar) -> tuple[Scalar, Scalar]:
    """`(r, n)` with `x == r + n * log(2)`, and `r` as small as it can be."""
    (whole, exponent), (high, low) = nearest_whole(m, x, float(1 / _LN2)), _LN2_PARTS[x.dtype]
    return fma(m, whole, -low, fma(m, whole, -high, x)), exponent


def _exp_terms(error: float, skipped: int = 0) -> Sequence[float]:
    return series(lambda n: 1 / math.factorial(n + skipped), float(_LN2 / 2), error)


def _moderate_exp(m: Arithmetic, x: Scalar, terms: Sequence[float] = _EXP_TERMS) -> Scalar:
    """`exp(x)`, where the result is a normal number."""
    rest, exponent = _reduced(m, x)
    return horner(m, rest, terms) * _power_of_two(exponent)


def _exp(m: Arithmetic, x: Scalar, *, halved: bool = False) -> Scalar:
    lowest, highest = _EXP_LIMITS[x.dtype]
    rest, exponent = _reduced(m, at_most(m, x, highest))
    mantissa = horner(m, rest, _EXP_TERMS if x.dtype is _F32 else _exp_terms(negligible(_F64)))
    exponent = exponent - 1 if halved else exponent
    # A plain zero spares the slow underflow that every masked score in a softmax would cause.
    mantissa = m.where(x < lowest, 0.0, mantissa)
    if (result := m.ldexp(mantissa, exponent)) is not None:
        return result
    exponent = m.where(x < lowest, 0, exponent)
    half = exponent >> 1  # two steps reach the subnormals and infinity
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


def _expm1(m: Arithmetic, x: Scalar) -> Scalar:
    # The exponent is one less than it should be, so that its power of two is always finite.
    highest = math.log(np.finfo(x.dtype.numpy).max) + 0.25
    rest, exponent = _reduced(m, at_most(m, m.where(x < -40.0, -40.0, x), highest))
    small = fma(m, rest * rest, horner(m, rest, _exp_terms(4 * negligible(x.dtype), 2)), rest)
    half = _power_of_two(exponent - 1)
    return with_sign(m, m.where(exponent == 0, small, 2.0 * fma(m, half, small, half - 0.5)), x)


def _wide_exp(m: Arithmetic, x: Scalar) -> Scalar:
    """The exponential of a float64, as a float32."""
    limited = at_most(m, m.where(x < -110.0, -110.0, x), 110.0)
    return _moderate_exp(m, limited, _exp_terms(_WIDE_ERROR)).astype(_F32)


# Logarithms


def _split(x: Scalar) -> tuple[Scalar, Scalar]:
    """`(f, n)` with a normal `x == (1 + f) * 2**n`, and `1 + f` between sqrt(1/2) and sqrt(2)."""
    bits, shift = bits_of(x), mantissa_bits(x.dtype)
    exponent = (bits - pattern_of(math.sqrt(0.5), x.dtype)) >> shift
    return (bits - (exponent << shift)).bitcast(x.dtype) - 1.0, exponent


def _log_beyond_linear(m: Arithmetic, f: Scalar, error: float) -> Scalar:
    """`log(1 + f) - f`, by the series of `2 * atanh(f / (2 + f))`."""
    ratio = f / (2.0 + f)
    square = ratio * ratio
    terms = series(lambda n: 2 / (2 * n + 3), 0.0295, 64 * error)
    return ratio * fma(m, square, horner(m, square, terms), -f)


def _log_at_limits(m: Arithmetic, x: Scalar, result: Scalar) -> Scalar:
    """`result` where `x` is positive and finite, and elsewhere the logarithm."""
    undefined = m.where(x == 0, x.dtype(-math.inf), math.nan)
    return m.where(x > 0, m.where(x < math.inf, result, x), undefined)


def _log(m: Arithmetic, x: Scalar) -> Scalar:
    shift, (high, low) = mantissa_bits(x.dtype), _LN2_PARTS[x.dtype]
    subnormal = x < float(np.finfo(x.dtype.numpy).smallest_normal)
    f, exponent = _split(m.where(subnormal, x * 2.0**shift, x))
    whole = m.where(subnormal, exponent - shift, exponent).astype(DType.i32).astype(x.dtype)
    if x.dtype is _F32:
        small = fma(m, f * f, horner(m, f, _LOG_TERMS), whole * low)
    else:
        small = fma(m, whole, low, _log_beyond_linear(m, f, negligible(_F64)))
    return _log_at_limits(m, x, fma(m, whole, high, f + small))


def _log1p(m: Arithmetic, x: Scalar) -> Scalar:
    total = 1.0 + x
    lost = m.where((total > 0) & (total < math.inf), (x - (total - 1.0)) / total, 0.0)
    return with_sign(m, _log(m, total) + lost, x)


def _wide_log(m: Arithmetic, x: Scalar) -> Scalar:
    """The logarithm of a float32, as a float64."""
    f, exponent = _split(wide := x.astype(_F64))
    whole = exponent.astype(DType.i32).astype(_F64)
    result = fma(m, whole, float(_LN2), f + _log_beyond_linear(m, f, _WIDE_ERROR))
    return _log_at_limits(m, wide, result)


def _log_to_base(base: float) -> Approximation:
    return Approximation(lambda m, x: (_wide_log(m, x) * (1 / math.log(base))).astype(_F32))


# Powers


def _exp2(m: Arithmetic, x: Scalar) -> Scalar:
    return _wide_exp(m, x.astype(_F64) * float(_LN2))


def _cbrt(m: Arithmetic, x: Scalar) -> Scalar:
    return with_sign(m, _wide_exp(m, _wide_log(m, abs(x)) * (1 / 3)), x)


def _power(m: Arithmetic, x: Scalar, y: Scalar) -> Scalar:
    size = _wide_exp(m, _wide_log(m, abs(x)) * y.astype(_F64))
    size = m.where((abs(x) == 1) | (y == 0), 1.0, size)
    is_whole = m.floating(FLOOR, y) == y
    is_odd = is_whole & (m.floating(FLOOR, y * 0.5) != y * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return m.where(is_complex, math.nan, m.where(is_odd, with_sign(m, size, x), size))


# Hyperbolic functions, and erf


def _sinh(m: Arithmetic, x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    terms = series(lambda n: 1 / math.factorial(2 * n + 3), 1, negligible(_F32))
    near, half = fma(m, size * square, horner(m, square, terms), size), _exp(m, size, halved=True)
    return with_sign(m, m.where(size < 1, near, half - 0.25 / half), x)


def _cosh(m: Arithmetic, x: Scalar) -> Scalar:
    half = _exp(m, abs(x), halved=True)
    return half + 0.25 / half


def _tanh(m: Arithmetic, x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    if x.dtype is _F64:
        grown = _expm1(m, 2.0 * at_most(m, size, 20.0))
        return with_sign(m, grown / (grown + 2.0), x)
    near = fma(m, size * square, horner(m, square, _TANH_TERMS), size)
    far = 1.0 - 2.0 / (_moderate_exp(m, 2.0 * at_most(m, size, 10.0)) + 1.0)
    return with_sign(m, m.where(size < 0.625, near, far), x)


def _log1p_unless_huge(m: Arithmetic, x: Scalar, moderate: Scalar) -> Scalar:
    """`log1p(moderate)`, or `log(2 * x)` if `x` is huge."""
    result = _log1p(m, m.where(x > _HUGE, x, moderate))
    return m.where(x > _HUGE, result + float(_LN2), result)


def _asinh(m: Arithmetic, x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    moderate = size + square / (1.0 + m.floating(SQRT, 1.0 + square))
    return with_sign(m, _log1p_unless_huge(m, size, moderate), x)


def _acosh(m: Arithmetic, x: Scalar) -> Scalar:
    above = x - 1.0
    moderate = above + m.floating(SQRT, above * (above + 2.0))
    return m.where(x < 1, math.nan, _log1p_unless_huge(m, x, moderate))


def _atanh(m: Arithmetic, x: Scalar) -> Scalar:
    size = abs(x)
    return with_sign(m, 0.5 * _log1p(m, 2.0 * size / (1.0 - size)), x)


def _erf(m: Arithmetic, x: Scalar) -> Scalar:
    size = at_most(m, abs(x), 4.0)
    near = fma(m, size, horner(m, size * size, _ERF_NEAR), size)
    far = 1.0 - _moderate_exp(m, size * horner(m, size, _ERF_FAR))
    return with_sign(m, m.where(size < 0.925, near, far), x)


EXP = library_function(upstream.ExpOp, np.exp, Approximation(_exp, FLOAT_DTYPES))
EXPM1 = library_function(upstream.ExpM1Op, np.expm1, Approximation(_expm1, FLOAT_DTYPES))
EXP2 = library_function(upstream.Exp2Op, np.exp2, Approximation(_exp2))

LOG = library_function(upstream.LogOp, np.log, Approximation(_log, FLOAT_DTYPES), is_steep=True)
LOG1P = library_function(
    upstream.Log1pOp, np.log1p, Approximation(_log1p, FLOAT_DTYPES), is_steep=True
)
LOG2 = library_function(upstream.Log2Op, np.log2, _log_to_base(2), is_steep=True)
LOG10 = library_function(upstream.Log10Op, np.log10, _log_to_base(10), is_steep=True)

CBRT = library_function(upstream.CbrtOp, np.cbrt, Approximation(_cbrt), is_steep=True)
POWF = library_function(
    upstream.PowFOp, np.power, Approximation(_power), symbol="pow", is_steep=True
)

SINH = library_function(upstream.SinhOp, np.sinh, Approximation(_sinh))
COSH = library_function(upstream.CoshOp, np.cosh, Approximation(_cosh))
TANH = library_function(upstream.TanhOp, np.tanh, Approximation(_tanh, FLOAT_DTYPES))
ASINH = library_function(upstream.AsinhOp, np.arcsinh, Approximation(_asinh))
ACOSH = library_function(upstream.AcoshOp, np.arccosh, Approximation(_acosh), is_steep=True)
ATANH = library_function(upstream.AtanhOp, np.arctanh, Approximation(_atanh), is_steep=True)
ERF = library_function(
    upstream.ErfOp, np.vectorize(math.erf, otypes=[np.float64]), Approximation(_erf)
)
