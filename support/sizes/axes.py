"""An index with its range."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from . import algebra
from .algebra import Size
from .facts import Facts
from .unknowns import Variable


@dataclass(frozen=True)
class Axis:
    """An index that runs from 0 to `extent - 1`."""

    variable: Variable
    """The index, as a variable."""
    extent: Size
    """The number of values that the index takes."""

    @property
    def index(self) -> Size:
        """The index as a size, for use in expressions."""
        return algebra.variable(self.variable)


def inside(facts: Facts, axes: Iterable[Axis]) -> Facts:
    for axis in axes:
        facts = facts.within(axis.variable, axis.extent)
    return facts
