"""The least and the greatest value that a size takes while some of its variables range."""

from __future__ import annotations

import math
from collections.abc import Mapping

from . import algebra, choices
from .algebra import Factor, Function, Size
from .facts import Condition, Facts, less
from .substitution import substitute
from .unknowns import Variable

Ranges = Mapping[Variable, Size | None]
"""Outermost first: each variable's extent, which may use those before it. None is unbounded."""

_MAX_WEIGHT = 24
"""The longest size for `_moved_inside`, which repeats terms."""


def greatest(size: Size, ranges: Ranges, facts: Facts) -> Size | None:
    """An upper bound without those variables, if one can be found. `facts` hold inside them."""
    for name in reversed(list(ranges)):
        slope, extent = algebra.slope(size, name), ranges[name]
        if slope == 0:
            continue
        if extent is None or not isinstance(slope, int):
            inner = _moved_inside(size, ranges)
            return _by_terms(size if inner is None else inner, ranges, facts)
        size = substitute(size, {name: extent - 1 if slope > 0 else 0})
    return size


def least(size: Size, ranges: Ranges, facts: Facts) -> Size | None:
    bound = greatest(-size, ranges, facts)
    return None if bound is None else -bound


def _moved_inside(size: Size, ranges: Ranges) -> Size | None:
    """`min(i + 4, N) - i` as `min(4, N - i)`, so that terms which move together cancel."""
    if algebra.weight(size) > _MAX_WEIGHT:
        return None
    for factor in algebra.factors(size):
        if isinstance(factor, Variable) or factor.function not in (Function.MIN, Function.MAX):
            continue
        scale, rest = algebra.isolate(size, factor)
        if isinstance(scale, int) and factor.variables & algebra.variables(rest) & ranges.keys():
            is_least = (factor.function is Function.MIN) == (scale > 0)
            moved = (scale * argument + rest for argument in factor.arguments)
            return (choices.minimum if is_least else choices.maximum)(*moved)
    return None


def _by_terms(size: Size, ranges: Ranges, facts: Facts) -> Size | None:
    """Bounds each term alone, which is safe but may not be tight."""
    total: Size = 0
    for monomial, scale in algebra.terms(size):
        varies = any(algebra.factor_variables(factor) & ranges.keys() for factor in monomial)
        if varies and len(monomial) > 1:
            if not all(facts.proves(Condition(algebra.of_factor(x))) for x in monomial):
                return None
        found = [_of_factor(factor, ranges, facts, upper=scale > 0) for factor in monomial]
        bounds = [bound for bound in found if bound is not None]
        if len(bounds) != len(found):
            return None
        if varies and len(monomial) > 1:
            bounds = [facts.simplify(choices.maximum(bound, 0)) for bound in bounds]
        total += scale * math.prod(bounds)
    return total


def _of_factor(factor: Factor, ranges: Ranges, facts: Facts, *, upper: bool) -> Size | None:
    extreme = greatest if upper else least
    if algebra.factor_variables(factor).isdisjoint(ranges):
        return algebra.of_factor(factor)
    if isinstance(factor, Variable):
        if ranges[factor] is not None:
            return extreme(algebra.variable(factor), ranges, facts)
        return None if upper or factor.is_signed else 0
    found = [extreme(argument, ranges, facts) for argument in factor.arguments]
    bounds = [bound for bound in found if bound is not None]
    if not factor.function.divides:
        join = choices.maximum if upper else choices.minimum
        if factor.function is (Function.MIN if upper else Function.MAX):
            return choices.call(factor.function, bounds) if bounds else None
        return join(*bounds) if len(bounds) == len(found) else None
    dividend, divisor = found[0], factor.arguments[1]
    if algebra.variables(divisor) & ranges.keys() or not facts.proves(less(0, divisor)):
        return None
    if factor.function is Function.MOD:
        return divisor - 1 if upper else 0
    return None if dividend is None else algebra.floordiv(dividend, divisor)
