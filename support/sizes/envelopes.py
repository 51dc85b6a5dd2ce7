"""A short upper bound on a long size: a multiple of each variable, and a constant."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from . import algebra
from .algebra import Factor, Function, Size
from .facts import Facts
from .magnitudes import Magnitudes
from .substitution import value_at
from .unknowns import Variable

_UNIT = 256
"""Coefficients are whole multiples of one over this."""
_MAX_VARIABLES = 8


@dataclass(frozen=True)
class _Envelope:
    """Linear bounds on `_UNIT` times a size. None is no bound."""

    low: Size | None = None
    high: Size | None = None

    def times(self, scale: int) -> _Envelope:
        ends = (self.low, self.high) if scale > 0 else (self.high, self.low)
        return _Envelope(*(None if end is None else end * scale for end in ends))

    def plus(self, other: _Envelope) -> _Envelope:
        pairs = ((self.low, other.low), (self.high, other.high))
        return _Envelope(*(None if a is None or b is None else a + b for a, b in pairs))


def linear_bound(size: Size, known: Collection[Variable]) -> Size | None:
    """A short upper bound on `size`, in terms of the `known` variables, or None."""
    high = _of_size(size, known).high
    if high is None or len(algebra.variables(high)) > _MAX_VARIABLES:
        return None
    bound = algebra.polynomial(term for term in algebra.terms(high) if term[1] > 0) // _UNIT
    return bound if Magnitudes(Facts()).fits(bound) else None


def _of_size(size: Size, known: Collection[Variable]) -> _Envelope:
    total = _Envelope(0, 0)
    for monomial, scale in algebra.terms(size):
        if len(monomial) > 1:
            return _Envelope()
        term = _of_factor(monomial[0], known) if monomial else _Envelope(_UNIT, _UNIT)
        total = total.plus(term.times(scale))
    return total


def _of_factor(factor: Factor, known: Collection[Variable]) -> _Envelope:
    if isinstance(factor, Variable):
        if factor.is_signed:
            return _Envelope()
        exact = _UNIT * algebra.variable(factor)
        return _Envelope(exact, exact) if factor in known else _Envelope(0)
    arguments = [_of_size(argument, known) for argument in factor.arguments]
    lows, highs = [x.low for x in arguments], [x.high for x in arguments]
    match factor.function, factor.arguments[1]:
        case Function.MIN, _:
            return _Envelope(_for_all(min, lows), _for_one(min, highs))
        case Function.MAX, _:
            return _Envelope(_for_one(max, lows), _for_all(max, highs))
        case Function.BROADCAST, _:
            return _Envelope(_for_all(min, lows), _for_all(max, highs))
        case Function.MOD, int(divisor):
            return _Envelope(0, _UNIT * (divisor - 1))
        case Function.FLOORDIV, int(divisor):
            low, high = lows[0], highs[0]
            return _Envelope(
                None if low is None else _divided(low, divisor) - _UNIT,
                None if high is None else -_divided(-high, divisor),
            )
        case _:
            return _Envelope()


def _divided(bound: Size, divisor: int) -> Size:
    """Divides a bound by a number, and rounds each coefficient down."""
    return algebra.polynomial(
        (monomial, scale // divisor) for monomial, scale in algebra.terms(bound)
    )


def _for_all(extreme: Callable[..., int], bounds: Sequence[Size | None]) -> Size | None:
    """A bound that is beyond them all, coefficient by coefficient."""
    terms = [dict(algebra.terms(bound)) for bound in bounds if bound is not None]
    if len(terms) < len(bounds):
        return None
    monomials = {monomial for each in terms for monomial in each}
    return algebra.polynomial((x, extreme(each.get(x, 0) for each in terms)) for x in monomials)


def _for_one(extreme: Callable[..., Size | None], bounds: Sequence[Size | None]) -> Size | None:
    """Of several bounds that all hold, the one that is tightest at large sizes."""

    def at_large_sizes(bound: Size) -> int:
        return value_at(bound, dict.fromkeys(algebra.variables(bound), algebra.LIMIT))

    return extreme((x for x in bounds if x is not None), key=at_large_sizes, default=None)
