"""Reads at positions that upstream leaves undefined when out of range. Here they are checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....dialects.compute.expressions import (
    Apply,
    Check,
    Expr,
    Index,
    Literal,
    Load,
    apply,
    holds,
    rewrite,
)
from ....dialects.primitives import ANDI, SELECT, ULT
from ....lang.scalar import Scalar, known_magnitudes, where
from ....lang.tensor import Tensor
from ....lang.tracer import known_facts
from ....support.dtypes import DType
from ....support.sizes import Shape
from ....support.sizes.facts import Condition, less
from .scope import Converted, element_of


def conditions_of(test: Expr) -> list[Condition] | None:
    """What a truth says, if it is made of comparisons of sizes that must all hold."""
    match test:
        case Literal():
            return [] if test.value else [Condition(-1)]
        case Apply(arguments=(Index(a), Index(b))) if test.primitive.relation:
            is_exact = all(map(known_magnitudes().fits, (a, b)))
            return [test.primitive.relation(a, b)] if is_exact else None
        case Apply(arguments=(left, right)) if test.primitive is ANDI:
            first, second = conditions_of(left), conditions_of(right)
            return None if first is None or second is None else first + second
    return None


def range_tests(
    position: Sequence[Scalar], shape: Shape
) -> tuple[list[Scalar], tuple[Condition, ...], list[Expr]]:
    """A position that is safe to read under a guard, the guard, and all that must hold of it.

    An index that depends on data cannot be in a guard, so out of range it falls back to 0.
    """
    safe, guard, tests = list[Scalar](), list[Condition](), list[Expr]()
    facts = known_facts()
    for each, extent in zip(position, shape, strict=True):
        bounds = [] if each.size is None else [Condition(each.size), less(each.size, extent)]
        if each.size is not None and (
            known_magnitudes().fits(each.size) or all(map(facts.proves, bounds))
        ):
            safe.append(each)
            guard += bounds
        else:
            tests.append(apply(ULT, each.expr, Index(extent)))
            safe.append(Scalar(apply(SELECT, tests[-1], each.expr, Index(0)), DType.i64))
            guard.append(less(0, extent))
    open = facts.simplify_all(guard)
    return safe, open, [*tests, *([holds(open)] if open else [])]


def checked(value: Scalar, tests: Sequence[Expr], message: str) -> Scalar:
    """The value, or an `InputError` from the call where a test fails."""
    expr = value.expr
    for test in tests:
        expr = Check(expr.dtype, test, expr, message)
    return replace(value, expr=expr)


def checked_read(
    source: Converted, shape: Shape, position: Sequence[Scalar], message: str
) -> Scalar:
    """Unlike NumPy's, a negative index is out of range."""
    safe, guard, tests = range_tests(position, shape)
    element = element_of(source, safe)
    if isinstance(source, Tensor) and isinstance(element.expr, Load):
        element = replace(element, expr=element.expr.guarded(guard))
    return checked(element, tests, message)


def choose(test: Scalar, taken: Scalar, other: Scalar) -> Scalar:
    """The result of a branch whose arms have both been computed.

    A read that the test keeps in range needs no check. Beside a constant it is one guarded load,
    like the read of a padded tensor.
    """
    if (conditions := conditions_of(test.expr)) is None:
        return where(test, taken, other)
    facts = known_facts().assume(*conditions)

    def unless_settled(node: Expr) -> Expr:
        needed = conditions_of(node.passed) if isinstance(node, Check) else None
        return node.operands[1] if needed is not None and all(map(facts.proves, needed)) else node

    expr = rewrite(taken.expr, unless_settled)
    if isinstance(expr, Load) and not expr.operands and other.constant is not None:
        if all(map(facts.proves, expr.guard)):
            fill = Literal.of(other.constant, other.dtype)
            guarded = replace(expr, fill=fill).guarded(known_facts().simplify_all(conditions))
            return replace(taken, expr=guarded)
    return where(test, replace(taken, expr=expr), other)
