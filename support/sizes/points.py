"""Values for variables within their bounds. A claim that fails at such a point has no proof."""

from __future__ import annotations

import operator
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import algebra, choices
from .algebra import Factor, Function, Size
from .unknowns import Variable

Bounds = Callable[[Variable], tuple[Iterable[Size], Iterable[Size]]]
"""The sizes that a variable is at least, and those that it is at most."""

_ON_NUMBERS: Mapping[Function, Callable[..., Any]] = {
    Function.FLOORDIV: operator.floordiv,
    Function.MOD: operator.mod,
    Function.MIN: min,
    Function.MAX: max,
    Function.BROADCAST: choices.broadcast,
}


class NoValueError(Exception):
    """A variable's range is empty at this point, or a divisor is zero."""


class Point:
    """Gives each variable a value when it is first needed."""

    def __init__(self, bounds: Bounds, wanted: Callable[[Variable], int]) -> None:
        self._bounds, self._wanted = bounds, wanted
        self.values: dict[Factor, int | None] = {}

    def value(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        total, values = 0, self.values
        for monomial, term in size.terms:
            for factor in monomial:
                term *= values.get(factor) or self._factor(factor)
            total += term
        return total

    def _factor(self, factor: Factor) -> int:
        if factor not in self.values:
            self.values[factor] = None  # which stays if it has no value, or depends on itself
            self.values[factor] = self._choose(factor)
        if (value := self.values[factor]) is None:
            raise NoValueError
        return value

    def _choose(self, factor: Factor) -> int:
        if isinstance(factor, Variable):
            lower, upper = ([*map(self.value, each)] for each in self._bounds(factor))
            if lower and upper and max(lower) > min(upper):
                raise NoValueError
            return min((max((self._wanted(factor), *lower)), *upper))
        arguments = [*map(self.value, factor.arguments)]
        if factor.function.divides and arguments[1] == 0:
            raise NoValueError
        return _ON_NUMBERS[factor.function](*arguments)


def sample_points(bounds: Bounds) -> Iterator[Point]:
    """Points at which to test a claim: with indices at either end, and various sizes."""

    def mixed(name: Variable) -> int:
        bits = zlib.crc32(str(name).encode(errors="replace"))
        return bits % 2 * algebra.LIMIT if name.is_index else 100 + bits % 997

    yield Point(bounds, lambda name: 0 if name.is_index else 1021)
    yield Point(bounds, lambda name: algebra.LIMIT if name.is_index else 1021)
    yield Point(bounds, mixed)
    yield Point(bounds, lambda name: -1 if name.is_signed else 1)
