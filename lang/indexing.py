"""Reading one element inside `compute`. An access is proved in range, guarded, or checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..dialects.compute.expressions import Check, Expr, Index, Literal, Load, apply, holds
from ..dialects.primitives import SELECT, ULT
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.facts import Condition, at_most, less
from .scalar import Scalar, as_scalar, known_magnitudes, where
from .tracer import Value, known_facts


def checked_element(value: Value, indices: Sequence[Any]) -> Scalar:
    """Reads an element as NumPy does: a negative index counts from the end, and a bad one fails."""
    facts = known_facts()
    positions: list[Size | Expr] = []
    guard: list[Condition] = []
    checks: list[tuple[Condition, str]] = []
    for axis, (index, extent) in enumerate(
        zip(_scalars(value, indices), value.spec.shape, strict=True)
    ):
        message = f"an index is out of range for axis {axis} of {value.spec}"
        size = _unwrapped(index, extent)
        if size is not None and facts.proves(less(size, 0)):
            size += extent
        if size is not None and (facts.refutes(less(size, extent)) or facts.proves(less(size, 0))):
            if not facts.proves(at_most(extent, 0)) or not sizes.variables(size):
                raise CompileError(message)
        if size is None or not facts.proves(Condition(size)):
            positions.append(checked_position(index, extent, message))
            guard.append(less(0, extent))
        else:
            positions.append(size)
            if not facts.proves(less(size, extent)):
                guard.append(less(size, extent))
                checks.append((less(size, extent), message))
    dtype = value.spec.dtype
    element: Expr = Load(dtype.signless, value, tuple(positions)).guarded(facts.simplify_all(guard))
    for condition, message in checks:
        element = Check(element.dtype, holds([condition]), element, message)
    return Scalar(element, dtype)


def _unwrapped(index: Scalar, extent: Size) -> Size | None:
    """The index as a size, unless its 64-bit value may differ from that."""
    size, facts = index.size, known_facts()
    if size is None or known_magnitudes().fits(size):
        return size
    return size if facts.proves(Condition(size)) and facts.proves(less(size, extent)) else None


def checked_position(index: Scalar, extent: Size, message: str) -> Expr:
    """An index from data, counted from the start and checked to be in range.

    A bad one gives the position 0, since `where` may ignore the check and still do the load.
    """
    position = index.astype(DType.i64)
    if index.dtype.kind == "i":
        position = where(position < 0, position + extent, position)
    valid = apply(ULT, position.expr, Index(extent))
    return Check(DType.i64, valid, apply(SELECT, valid, position.expr, Index(0)), message)


def from_start(position: Size, extent: Size) -> Size:
    """Converts a position that counts from the end if it is negative to one from the start."""
    negative = sizes.minimum(sizes.maximum(-position, 0), 1)
    return position + extent * known_facts().simplify(negative)


def padded_element(value: Value, indices: Sequence[Any], fill: Any) -> Scalar:
    """Reads an element, or gives `fill` for indices that lie outside the tensor."""
    constant, dtype = as_scalar(fill).constant, value.spec.dtype
    if constant is None:
        raise CompileError("the fill value must be a number")
    positions: list[Size | Expr] = []
    guard: list[Condition] = []
    tests: list[Expr] = []
    for index, extent in zip(_scalars(value, indices), value.spec.shape, strict=True):
        if (size := _unwrapped(index, extent)) is not None:
            positions.append(size)
            guard += Condition(size), less(size, extent)
        else:
            position = index.astype(DType.i64).expr
            tests.append(apply(ULT, position, Index(extent)))
            positions.append(apply(SELECT, tests[-1], position, Index(0)))
            guard.append(less(0, extent))
    outside = Literal.of(constant, dtype)
    load = Load(dtype.signless, value, tuple(positions), tuple(guard), outside)
    element: Expr = load.guarded(known_facts().simplify_all(guard))
    for test in tests:
        element = apply(SELECT, test, element, outside)
    return Scalar(element, dtype)


def trusted_element(value: Value, indices: Sequence[Any]) -> Scalar:
    """Reads an element with no check, for a library operator whose range is too hard to prove."""
    dtype, scalars = value.spec.dtype, _scalars(value, indices)
    positions = tuple(x.astype(DType.i64).expr if x.size is None else x.size for x in scalars)
    return Scalar(Load(dtype.signless, value, positions), dtype)


def _scalars(value: Value, indices: Sequence[Any]) -> list[Scalar]:
    if len(indices) != len(value.spec.shape):
        raise CompileError(
            f"an element of {value.spec} takes {len(value.spec.shape)} indices, not {len(indices)}"
        )
    scalars = [as_scalar(index) for index in indices]
    for scalar in scalars:
        if scalar.dtype.kind not in "iu":
            raise CompileError(f"an index must be an integer, not {scalar.dtype}")
    return scalars
