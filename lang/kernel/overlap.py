"""Whether two parts of one array can meet: for copies, for arguments, and for parallel loops.

It goes by indices and not by addresses, so it holds whatever the array's strides are.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...support import sizes
from ...support.sizes import Shape, Size, Variable
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Condition, Facts, at_most, less
from ...support.sizes.layouts import linearize, row_major


@dataclass(eq=False)
class Root:
    """An array with memory of its own: a parameter, a local buffer or a constant."""

    name: str
    shape: Shape
    shared_by: int = 0
    """How many of the parallel loops now open were open already when it was made."""


@dataclass(frozen=True)
class Part:
    """The elements of `root` at `indices`, for each point of the axes that meets the conditions."""

    root: Root
    indices: tuple[Size, ...]
    axes: tuple[Axis, ...] = ()
    unknowns: frozenset[Variable] = frozenset()
    """Variables that may have any value at each access."""
    conditions: tuple[Condition, ...] = ()

    @property
    def coordinates(self) -> tuple[Size, ...]:
        """Expressions that are equal for equal elements: the indices, and the flat position.

        The flat position lets a proof see through a reshape.
        """
        return (*self.indices, linearize(self.indices, row_major(self.root.shape)))

    def primed(self) -> Part:
        """A copy with other names for its own variables, to compare it with another part."""
        names = (*(axis.variable for axis in self.axes), *self.unknowns)
        values: Mapping[Variable, Size] = {name: sizes.variable(_prime(name)) for name in names}
        return Part(
            self.root,
            tuple(sizes.substitute(index, values) for index in self.indices),
            tuple(Axis(_prime(x.variable), sizes.substitute(x.extent, values)) for x in self.axes),
            frozenset(map(_prime, self.unknowns)),
            tuple(condition.substitute(values) for condition in self.conditions),
        )


def _prime(name: Variable) -> Variable:
    return name.renamed(f"{name.name}'")


def are_apart(a: Part, b: Part, facts: Facts, *assumed: Condition) -> bool:
    """Whether they are proved to share no element. `assumed` may use the primed names of `b`."""
    if a.root is not b.root or any(axis.extent == 0 for axis in (*a.axes, *b.axes)):
        return True
    b = b.primed()
    facts = inside(facts, (*a.axes, *b.axes)).assume(*a.conditions, *b.conditions, *assumed)
    for x, y in zip(a.coordinates, b.coordinates, strict=True):
        gap = facts.simplify(x - y)
        constant = dict(sizes.terms(gap)).get((), 0)
        step = facts.multiple(gap - constant)
        if (step and constant % step) or any(facts.proves(less(0, z)) for z in (gap, -gap)):
            return True
    return False


def disjointness_tests(a: Part, b: Part) -> Iterator[Condition]:
    """Conditions to test at run time. If any holds, the two views' ranges do not meet."""
    for x, y in zip(a.coordinates, b.coordinates, strict=True):
        if (first := _span(x, a.axes)) and (second := _span(y, b.axes)):
            yield from (less(first[1], second[0]), less(second[1], first[0]))


def emptiness_tests(*parts: Part) -> list[Condition]:
    return [at_most(axis.extent, 0) for part in parts for axis in part.axes]


def _span(coordinate: Size, axes: Sequence[Axis]) -> tuple[Size, Size] | None:
    names = {axis.variable for axis in axes}
    low = high = sizes.substitute(coordinate, dict.fromkeys(names, 0))
    for axis in axes:
        step = sizes.slope(coordinate, axis.variable)
        if step is None or sizes.variables(step) & names:
            return None
        low += sizes.minimum(step, 0) * (axis.extent - 1)
        high += sizes.maximum(step, 0) * (axis.extent - 1)
    return low, high


def find_race(
    grid: Sequence[Axis], accesses: Mapping[Part, bool], facts: Facts
) -> tuple[Part, Part] | None:
    """A write, and an access in another iteration that may meet it, or None if there is none.

    `accesses` says of each part whether it is written. A part's axes are the loops inside the grid.
    """
    for depth, axis in enumerate(grid):
        outer, own = inside(facts, grid[:depth]), tuple(grid[depth:])
        later = less(axis.index, sizes.variable(_prime(axis.variable)))
        for a, b in itertools.product(accesses, repeat=2):
            if a.root is b.root and (accesses[a] or accesses[b]):
                wide = [
                    Part(x.root, x.indices, own + x.axes, x.unknowns, x.conditions) for x in (a, b)
                ]
                if not are_apart(wide[0], wide[1], outer, later):
                    return (a, b) if accesses[a] else (b, a)
    return None
