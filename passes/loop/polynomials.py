"""`loop-expand-math`: writes float32 exp, log, tanh and erf as arithmetic, which vectorizes.

The coefficients are minimax fits of relative error on the intervals named. Each function stays
within its range, is exact at its limits, and passes NaN through.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.compute.expressions import Given
from ...dialects.loop import bodies
from ...lang.scalar import Scalar, floating, where
from ...support.dtypes import DType
from ..rewriting import apply_patterns

_LN2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, and leaves that in the low bits
_MANTISSA_BITS = 23
_BIAS = 127

_EXP = (0.001381456, 0.008368736, 0.04166839, 0.16666521, 0.49999994, 1.0, 1.0)
"""exp(r), for |r| <= ln(2) / 2."""
_LOG = (
    *(-0.076345034, 0.12761587, -0.13160186, 0.14201757, -0.16623357),
    *(0.20001227, -0.2500082, 0.3333333, -0.5),
)
"""(log(1 + f) - f) / f^2, for 1 + f between sqrt(1/2) and sqrt(2)."""
_TANH = (-0.0057049827, 0.020639084, -0.053739715, 0.13331442, -0.3333328)
"""(tanh(x) / x - 1) / x^2 in x^2, for |x| <= 0.625."""
_ERF_NEAR = (-0.0005953757, 0.0049859444, -0.026761724, 0.112816826, -0.3761248, 0.12837915)
"""erf(x) / x - 1 in x^2, for |x| <= 0.93."""
_ERF_FAR = (
    *(-1.1428569e-05, 0.00032458937, -0.0036490385, 0.023774704),
    *(-0.10625024, -0.63514394, -1.1286502),
)
"""log(1 - erf(x)) / x, for x from 0.92 to 4."""


def _fma(a: Any, b: Any, c: Any) -> Scalar:
    return floating("fma", a, b, c)


def _horner(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    first, second, *rest = coefficients
    total = _fma(x, first, second)
    for coefficient in rest:
        total = _fma(total, x, coefficient)
    return total


def _at_most(x: Scalar, limit: float) -> Scalar:
    """One instruction, where `minimum` takes several to pass on a NaN from either side."""
    return where(x > limit, limit, x)


def _power_of_two(exponent: Scalar) -> Scalar:
    return ((exponent + _BIAS) << _MANTISSA_BITS).bitcast(DType.f32)


def _reduced_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """`(m, n)` with `exp(x) == m * 2**n`."""
    shifted = _fma(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = _fma(whole, -_LN2_LOW, _fma(whole, -_LN2_HIGH, x))
    return _horner(rest, _EXP), shifted.bitcast(DType.i32) - 0x4B400000


def _moderate_exp(x: Scalar) -> Scalar:
    """For |x| < 87, where the result is a normal number."""
    mantissa, exponent = _reduced_exp(x)
    return mantissa * _power_of_two(exponent)


def _exp(x: Scalar) -> Scalar:
    mantissa, exponent = _reduced_exp(_at_most(where(x < -104.0, -104.0, x), 89.0))
    # Scaling in two steps reaches the subnormals and infinity. A plain zero factor spares the
    # slow underflow that every masked score in a softmax would cause.
    half = exponent >> 1
    return mantissa * _power_of_two(half) * where(x < -104.0, 0.0, _power_of_two(exponent - half))


def _log(x: Scalar) -> Scalar:
    subnormal = x < 2.0**-126
    bits = where(subnormal, x * 2.0**_MANTISSA_BITS, x).bitcast(DType.i32)
    exponent = (bits - 0x3F3504F3) >> _MANTISSA_BITS  # the bits of sqrt(1/2)
    fraction = (bits - (exponent << _MANTISSA_BITS)).bitcast(DType.f32) - 1.0
    whole = where(subnormal, exponent - _MANTISSA_BITS, exponent).astype(DType.f32)
    small = _fma(fraction * fraction, _horner(fraction, _LOG), whole * _LN2_LOW)
    result = _fma(whole, _LN2_HIGH, fraction + small)
    undefined = where(x == 0, DType.f32(-math.inf), math.nan)  # two plain numbers would be float64
    return where(x > 0, where(x < math.inf, result, x), undefined)


def _tanh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    near = _fma(size * square, _horner(square, _TANH), size)
    far = 1.0 - 2.0 / (_moderate_exp(2.0 * _at_most(size, 10.0)) + 1.0)
    return floating("copysign", where(size < 0.625, near, far), x)


def _erf(x: Scalar) -> Scalar:
    size = _at_most(abs(x), 4.0)
    near = _fma(size, _horner(size * size, _ERF_NEAR), size)
    far = 1.0 - _moderate_exp(size * _horner(size, _ERF_FAR))
    return floating("copysign", where(size < 0.925, near, far), x)


_EXPANSIONS: Mapping[str | None, Callable[[Scalar], Scalar]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}


class ExpandMath(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        expansion = _EXPANSIONS.get(bodies.primitive_of(op))
        if expansion is None or op.results[0].type != f32:
            return
        block = Block()
        result = bodies.emit(
            expansion(Scalar(Given(DType.f32, op.operands[0]), DType.f32)).expr, block
        )
        rewriter.replace(op, [block.detach_op(each) for each in list(block.ops)], [result])


@dataclass(frozen=True)
class ExpandMathPass(ModulePass):
    """Replaces float32 exp, log, tanh and erf by polynomials, which vectorize."""

    name = "loop-expand-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, ExpandMath(), repeat=False)
