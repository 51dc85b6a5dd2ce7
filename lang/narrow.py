"""Conversions to the narrow dtypes: the 16-bit floats and the 4-bit integers."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..dialects.compute.expressions import Apply, Literal, apply
from ..dialects.primitives import SELECT, TRUNCF, TRUNCI
from ..support.dtypes import DType

if TYPE_CHECKING:
    from .scalar import Scalar


def _select(test: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return replace(b, expr=apply(SELECT, test.expr, a.expr, b.expr))


def to_half(x: Scalar, dtype: DType) -> Scalar:
    """Converts any other dtype to the nearest 16-bit float, with ties to even."""
    if x.dtype is DType.f64:
        x = _rounded_to_odd(x)
    elif x.dtype.kind in "iu" and x.dtype.bits > 16 and dtype is DType.bf16:
        x = _integer_rounded_to_odd(x)  # for float16, what float32 would round is infinite anyway
    return replace(
        x, expr=Apply(dtype, TRUNCF, (x.astype(DType.f32).expr,)), dtype=dtype, weak=False
    )


def to_nibble(x: Scalar, dtype: DType) -> Scalar:
    """Converts any other dtype to a 4-bit integer. An integer wraps, and a float saturates."""
    whole = x.astype(DType.i32)
    if x.dtype.kind == "f":
        lowest, highest = (replace(whole, expr=Literal.of(n, DType.i32)) for n in dtype.limits)
        whole = _select(whole < lowest, lowest, _select(whole > highest, highest, whole))
    return replace(whole, expr=Apply(DType.i4, TRUNCI, (whole.expr,)), dtype=dtype)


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
