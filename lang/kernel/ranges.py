"""`range(start, stop, step)` as a count of iterations, and the value that each one has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import LIMIT, Size
from ...support.sizes.facts import less
from ...support.sizes.magnitudes import wrapped
from ..scalar import Scalar, absolute, as_scalar, where
from .emitter import Emitter
from .numbers import as_weak
from .sums import is_index_like, split_sum

_TOO_LONG = "a range's length is too large for a size"
_NO_STEP = "a range's step cannot be 0"


@dataclass(frozen=True)
class Range:
    start: Scalar
    step: Scalar
    count: Size
    is_cut: bool = False
    """Whether `count` is cut off, so that the loop must end before it passes the limit on sizes."""

    @staticmethod
    def of(start: Size, step: Size, count: Size) -> Range:
        first, stride = (as_scalar(wrapped(x) if isinstance(x, int) else x) for x in (start, step))
        is_unsigned = isinstance(start, int) and start >= 2**63
        return Range(as_weak(first, DType.u64) if is_unsigned else first, stride, count)

    def at(self, index: Size) -> Scalar:
        return as_weak(self.start.astype(DType.i64) + self.step * index, self.start.dtype)

    def require_short(self, emitter: Emitter, length: Size) -> None:
        """Checks a cut-off range's `length`: its count, or its index if the loop may end early."""
        if self.is_cut:
            emitter.require([less(length, LIMIT)], _TOO_LONG)


def range_of(emitter: Emitter, arguments: Sequence[Any]) -> Range:
    if not 1 <= len(arguments) <= 3:
        raise CompileError("range takes one to three integers")
    start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
    if all(isinstance(x, int) for x in (start, stop, step)):
        return _of_sizes(emitter, start, stop, step)
    if not _is_plain(start) or not _is_plain(step) or not _is_plain(stop, shifts_data=True):
        return _of_data(emitter, *(_as_i64(emitter, x) for x in (start, stop, step)))
    first, stride, (shift, data) = (
        emitter.size(start),
        emitter.size(step),
        split_sum(as_scalar(stop)),
    )
    if stride in (1, -1) and shift == 0 and data is not None and data.dtype.bits == 64:
        return replace(_of_sizes(emitter, first, emitter.saturated(stop), stride), is_cut=True)
    # A stop far behind the start only makes the range empty.
    signs = [1 if stride > 0 else -1] if isinstance(stride, int) else [1, -1]
    return _of_sizes(emitter, first, emitter.size(stop, signs=signs), stride)


def _is_plain(value: Any, *, shifts_data: bool = False) -> bool:
    """Whether a bound can be a size, which lets proofs relate the loop's index to other sizes."""
    shift, data = split_sum(as_scalar(value))
    return is_index_like(shift) and (data is None or shifts_data or data.dtype is not DType.i64)


def _as_i64(emitter: Emitter, value: Any) -> Scalar:
    if isinstance(value, int) and value != wrapped(value):
        raise CompileError(f"{value} does not fit in i64, as the other bounds of its range do")
    scalar = as_scalar(value)
    if scalar.dtype is DType.i64:
        return scalar
    if isinstance(size := emitter.size(scalar), int) and size >= 2**63:
        raise CompileError(f"{size} does not fit in i64, as the other bounds of its range do")
    return as_scalar(size)


def _of_sizes(emitter: Emitter, start: Size, stop: Size, step: Size) -> Range:
    length = emitter.scope.facts.simplify(sizes.maximum(step, -step))
    emitter.require([less(0, length)], _NO_STEP)
    sign = emitter.scope.facts.simplify(sizes.minimum(sizes.maximum(step, -1), 1))
    return Range.of(start, step, sizes.ceildiv(sign * (stop - start), length))


def _of_data(emitter: Emitter, start: Scalar, stop: Scalar, step: Scalar) -> Range:
    """A range whose bounds may be any 64-bit integers, so that only its count becomes a size."""
    start, step = as_weak(start, DType.i64), as_weak(step, DType.i64)
    if (test := emitter.decide(step != 0)) is not True:
        emitter.check(as_scalar(test), _NO_STEP)
    (first, data), (last, other) = split_sum(start), split_sum(stop)
    gap, stride = last - first, step.constant
    same = data is not None and other is not None and data.expr is other.expr
    if same and isinstance(gap, int) and isinstance(stride, int) and gap * stride > 0:
        emitter.check(start < stop if gap > 0 else stop < start, "a range's bound passes 64 bits")
        return Range(start, step, sizes.ceildiv(abs(gap), abs(stride)))
    low, high = (start, stop) if stride and stride > 0 else (stop, start)
    if stride is None:
        low, high = where(step > 0, start, stop), where(step > 0, stop, start)
    count = (high - low).astype(DType.u64)
    if stride not in (1, -1):
        count = (count - 1) // absolute(step).astype(DType.u64) + 1
    return Range(start, step, emitter.saturated(where(low < high, count, 0)), is_cut=True)
