"""Puts other sizes, or numbers, in the place of a size's variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from .algebra import (
    Factor,
    Size,
    Symbolic,
    Term,
    as_factor,
    factors,
    polynomial,
    products,
    remembered,
    terms,
    variables,
)
from .choices import call
from .unknowns import Variable


def map_factors(size: Size, function: Callable[[Factor], Size | None]) -> Size:
    """Replaces each outer factor by what `function` gives for it. None keeps it."""
    if (only := as_factor(size)) is not None:  # most indices are one variable
        return size if (image := function(only)) is None else image
    images = {factor: image for factor in factors(size) if (image := function(factor)) is not None}
    if not images:
        return size
    summands: list[Term] = []
    for monomial, scale in terms(size):
        kept = tuple([factor for factor in monomial if factor not in images])
        product = [(kept, scale)]
        for factor in monomial:
            if factor in images:
                product = products(product, terms(images[factor]))
        summands += product
    return polynomial(summands)


def substitute(size: Size, values: Mapping[Variable, Size]) -> Size:
    if isinstance(size, int):
        return size
    used = [(name, values[name]) for name in size.variables if name in values]
    return _substitute(size, *used) if used else size


@remembered
def _substitute(size: Symbolic, *pairs: tuple[Variable, Size]) -> Size:
    values = dict(pairs)

    def image(factor: Factor) -> Size | None:
        if isinstance(factor, Variable):
            return values.get(factor)
        if values.keys().isdisjoint(factor.variables):
            return None
        return call(factor.function, (substitute(x, values) for x in factor.arguments))

    return map_factors(size, image)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """Its value, given those of its symbols under the names that a program's user knows."""
    return value_at(size, by_variable(variables(size), values))


def by_variable(among: Iterable[Variable], values: Mapping[str, int]) -> dict[Variable, int]:
    return {each: values[str(each)] for each in among if str(each) in values}


def value_at(size: Size, point: Mapping[Variable, int]) -> int:
    result = substitute(size, point)
    assert isinstance(result, int), f"no value for {variables(result)}"
    return result


@remembered
def estimate(size: Size) -> int:
    """A typical value, for choices that change speed and never a result."""
    return value_at(size, {name: 0 if name.is_index else 64 for name in variables(size)})
