"""Conditions under which a size's 64-bit value is its true one. They do not wrap themselves."""

from __future__ import annotations

import math
from collections.abc import Iterator

from . import algebra, choices
from .algebra import Call, Size
from .facts import Condition, Facts, at_most
from .magnitudes import Magnitudes

_MOST = 2**62
_RANGE_BITS = (40, 28, 18, 13, 8, 4, 0)


def _fits(size: Size, magnitudes: Magnitudes) -> bool:
    """Whether a size cannot wrap, judged in linear time by each variable's own bounds."""
    parts = (size, *(argument for call in algebra.calls(size) for argument in call.arguments))
    return all(magnitudes.of(part, depth=0) < _MOST for part in parts)


def in_safe_range(size: Size) -> list[Condition]:
    """Bounds on each variable under which a size cannot wrap. There are none if it never can."""
    names, bounds = sorted(algebra.variables(size)), list[Condition]()
    signed = [-algebra.variable(name) for name in names if name.is_signed]
    for bits in _RANGE_BITS:
        if _fits(size, Magnitudes(Facts.of(bounds))):
            break
        bounds = [at_most(x, 2**bits) for x in (*map(algebra.variable, names), *signed)]
    return bounds


def does_not_wrap(size: Size) -> list[Condition]:
    """Conditions that fail only if a part of the size is too large for any memory.

    Each means something only if those before it hold. A factor that is 0 or 1 switches its term
    off or on, and the other factors of a term that is off may be anything.
    """
    magnitudes = Magnitudes(Facts())

    def conditions(size: Size, is_on: Size) -> Iterator[Condition]:
        if _fits(size, magnitudes):
            return
        for monomial, scale in algebra.terms(size):
            factors = {x: algebra.of_factor(x) for x in monomial}
            others = [x for x in monomial if magnitudes.of(factors[x], depth=0) > 1]
            product = is_on * math.prod(factors[x] for x in factors if x not in others)
            for factor in dict.fromkeys(others):
                for argument in factor.arguments if isinstance(factor, Call) else ():
                    yield from conditions(argument, product)
            most = _MOST // len(algebra.terms(size)) // abs(scale)
            for factor in others:
                value = factors[factor]
                if not Facts().proves(Condition(value)):
                    value = choices.maximum(value, -value)
                if magnitudes.of(product * value, depth=0) > most:
                    yield at_most(product, most // choices.maximum(value, 1))
                product *= value

    return list(dict.fromkeys(conditions(size, 1)))
