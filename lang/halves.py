"""Conversions of 16-bit floats, in integer arithmetic, which every target has and vectorizes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..dialects.compute.expressions import Literal, apply
from ..dialects.primitives import SELECT
from ..support.dtypes import DType

if TYPE_CHECKING:
    from .scalar import Scalar

_REBIAS = (127 - 15) << 23
"""From float16's exponent to float32's."""


def _select(test: Scalar, a: Scalar | int, b: Scalar) -> Scalar:
    chosen = Literal.of(a, b.dtype) if isinstance(a, int) else a.expr
    return replace(b, expr=apply(SELECT, test.expr, chosen, b.expr))


def widened(x: Scalar) -> Scalar:
    """Converts a 16-bit float to float32, exactly."""
    bits = x.bitcast(DType.u16).astype(DType.i32)
    if x.dtype is DType.bf16:
        return (bits << 16).bitcast(DType.f32)
    size = bits & 0x7FFF
    normal = (size << 13) + _REBIAS
    subnormal = (size.astype(DType.f32) * 2.0**-24).bitcast(DType.i32)
    result = _select(size < 0x400, subnormal, _select(size >= 0x7C00, normal + _REBIAS, normal))
    return (result | ((bits & 0x8000) << 16)).bitcast(DType.f32)


def narrowed(x: Scalar, dtype: DType) -> Scalar:
    """Converts any other dtype to the nearest 16-bit float, with ties to even."""
    if x.dtype is DType.f64:
        x = _rounded_to_odd(x)
    elif x.dtype.kind in "iu" and x.dtype.bits > 16 and dtype is DType.bf16:
        x = _integer_rounded_to_odd(x)  # for float16, what float32 would round is infinite anyway
    x = x.astype(DType.f32)
    bits = x.bitcast(DType.i32)
    size = bits & 0x7FFFFFFF
    is_nan = size > 0x7F800000
    if dtype is DType.bf16:
        result = _select(is_nan, 0x7FC0, (size + 0x7FFF + ((size >> 16) & 1)) >> 16)
    else:
        normal = (size - _REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13
        subnormal = (abs(x) + 0.5).bitcast(DType.i32) - 0x3F000000  # the sum does the rounding
        finite = _select(size < 0x38800000, subnormal, normal)
        result = _select(is_nan, 0x7E00, _select(size >= 0x47800000, 0x7C00, finite))
    return (result | ((bits >> 16) & 0x8000)).astype(DType.i16).bitcast(dtype)


def _rounded_to_odd(x: Scalar) -> Scalar:
    """Rounds a float64 to float32 so that rounding again to 16 bits equals rounding only once."""
    nearest = x.astype(DType.f32)
    bits = nearest.bitcast(DType.i32) - (abs(nearest) > abs(x)).astype(DType.i32)
    return (bits | ((nearest < x) | (nearest > x)).astype(DType.i32)).bitcast(DType.f32)


def _integer_rounded_to_odd(x: Scalar) -> Scalar:
    """Converts an integer as `_rounded_to_odd` does a float, and uses no float64.

    If any of the bits that float32 would lose is set, the lowest bit that is kept is set instead.
    """
    size = (
        abs(x.astype(DType.i64)).astype(DType.u64) if x.dtype.kind == "i" else x.astype(DType.u64)
    )
    for start in (24, 36, 48, 60):  # from 2^start on, it keeps at least 12 bits, and at most 24
        low = (1 << (start - 12)) - 1
        size = _select(size >= 1 << start, (size | ((size & low) + low)) & (2**64 - 1 - low), size)
    return _select(x < 0, -size.astype(DType.f32), size.astype(DType.f32))
