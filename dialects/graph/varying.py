"""What can be known, before a loop runs, of the extents that vary in it."""

from __future__ import annotations

from ...support import sizes
from ...support.sizes import Size, Variable
from ...support.sizes.extremes import Ranges, greatest
from ...support.sizes.facts import Facts, at_most
from .control import LoopOp


def final_extents(op: LoopOp) -> dict[Variable, Size]:
    """The last values of those that a counted loop changes in the same way at every step."""
    ((step, count),), found = ((x.variable, x.extent) for x in op.axes.data), dict[Variable, Size]()
    changing = {step, *op.names}
    for name, (first, following) in ({} if op.conditional else op.courses()).items():
        if changing.isdisjoint(sizes.variables(gain := following - sizes.variable(name))):
            found[name] = first + gain * count
        elif changing.isdisjoint(sizes.variables(following)):
            found[name] = first + (following - first) * sizes.minimum(count, 1)
    return found


def _ceiling(
    name: Variable, first: Size, following: Size, ranges: Ranges, facts: Facts
) -> Size | None:
    """A size that holds an extent's first value, and the next after any value that it holds."""
    if (most := greatest(following, ranges, facts)) is not None:
        return sizes.maximum(first, most)
    if (second := greatest(following, {**ranges, name: first + 1}, facts)) is None:
        return None
    guess = facts.simplify(sizes.maximum(first, second))
    later = greatest(following, {**ranges, name: guess + 1}, facts)
    return guess if later is not None and facts.proves(at_most(later, guess)) else None


def extent_limits(op: LoopOp, facts: Facts) -> dict[Variable, Size]:
    """A size that each never passes, where one can be found."""
    (axis,), courses, limits = op.axes.data, op.courses(), dict[Variable, Size]()
    count = None if axis.extent == sizes.LIMIT else axis.extent
    for _ in courses:  # since one may grow by another
        ranges: dict[Variable, Size | None] = {axis.variable: count}
        ranges |= {x: limits[x] + 1 if x in limits else None for x in op.names}
        known = len(limits)
        for name, (first, following) in courses.items():
            if name in limits:
                continue
            if (most := _ceiling(name, first, following, ranges, facts)) is not None:
                limits[name] = most
            elif (gain := greatest(following - sizes.variable(name), ranges, facts)) is not None:
                if (gain := facts.simplify(sizes.maximum(gain, 0))) == 0 or count is not None:
                    limits[name] = first + gain * axis.extent
        if len(limits) == known:
            break
    return {name: facts.simplify(limit) for name, limit in limits.items()}
