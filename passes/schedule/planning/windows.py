"""Which part of a stage's result its readers need: a window along each dimension.

If a tile of 32 rows reads `t[i - 1]` and `t[i + 1]`, its window on `t` has 34 rows. The two extra
are its halo. The stages that `t` reads are then needed for all 34, so halos add up along a chain.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ....dialects.attributes import spec_of
from ....dialects.compute.expressions import Expr
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.sizes.axes import Axis
from ....support.sizes.extremes import greatest
from ....support.sizes.facts import Facts
from .plan import Loop, Nest

_POSITION = sizes.index("position in the reader")


@dataclass(frozen=True)
class Shift:
    """How far from a reader's own position its reads lie, along one axis."""

    least: int = 0
    most: int = 0

    @property
    def halo(self) -> int:
        """How many more elements a tile reads than it has."""
        return self.most - self.least

    def __add__(self, other: Shift) -> Shift:
        return Shift(self.least + other.least, self.most + other.most)

    def __or__(self, other: Shift) -> Shift:
        return Shift(min(self.least, other.least), max(self.most, other.most))


def shift_along(axis: Axis, index: Size, facts: Facts) -> Shift | None:
    """Fixed bounds on `index - axis`, as `i + 1` has, and also the clamped `min(i + 1, N - 1)`."""
    offset = index - axis.index
    if isinstance(offset, int):
        return Shift(offset, offset)

    def bound(offset: Size) -> int | None:
        most = greatest(offset, {axis.variable: axis.extent}, facts)
        if most is not None:
            most = greatest(most, dict.fromkeys(sorted(sizes.variables(most))), facts)
        return most if isinstance(most, int) else None

    below, above = bound(-offset), bound(offset)
    return None if below is None or above is None else Shift(-below, above)


@dataclass(frozen=True)
class Window:
    """A range of indices. Where its readers pad a tensor, it may reach past either end of that."""

    first: Size
    length: Size


@dataclass(frozen=True)
class Read:
    """The index of one load, along one dimension."""

    index: Size | Expr
    nest: Nest
    windows: Mapping[Variable, Window]
    """Those of the nest's loops that will run over only a window."""


def window_read(reads: Sequence[Read], shared: Sequence[Loop], facts: Facts) -> Window | None:
    """The indices that one iteration of the shared loops reads. None if it may be all."""
    names = {each.variable for each in shared}
    direct = [(x, x.index) for x in reads if not isinstance(x.index, Expr)]
    if len(direct) < len(reads):
        return None
    unclamped = ((x, end) for x, index in direct for end in _unclamped(index, x.nest, facts))
    return _covering(direct, names, facts) or _covering(unclamped, names, facts)


def _unclamped(index: Size, nest: Nest, facts: Facts) -> tuple[Size, ...]:
    """Two shifts of the nest's own position that an index lies between, or else that index."""
    for position, extent in zip(nest.indices, spec_of(nest.target).shape, strict=True):
        names = sorted(sizes.variables(position) & sizes.variables(index))
        if name := next((x for x in names if sizes.slope(position, x) == 1), None):
            axis = Axis(_POSITION, extent)
            solved = axis.index - position + sizes.variable(name)
            shift = shift_along(axis, sizes.substitute(index, {name: solved}), facts)
            if shift and shift.halo < sizes.estimate(extent):
                return position + shift.least, position + shift.most
    return (index,)


def _covering(
    indices: Iterable[tuple[Read, Size]], shared: set[Variable], facts: Facts
) -> Window | None:
    """A window that moves with the shared loops, keeps its length, and holds all these indices."""
    lows, highs = list[Size](), list[Size]()
    for read, index in indices:
        low = high = index
        for each in (x for x in read.nest.loops if x.variable not in shared):
            if not isinstance(step := sizes.slope(index, each.variable), int):
                return None
            own = read.windows.get(each.variable, Window(0, each.extent))
            ends = [own.first, own.first + own.length - 1][:: 1 if step >= 0 else -1]
            low, high = (
                sizes.substitute(x, {each.variable: end})
                for x, end in zip((low, high), ends, strict=True)
            )
        lows.append(low)
        highs.append(high)
    if not lows or not sizes.variables(*lows) & shared:
        return None
    if any(name.is_index for name in sizes.variables(*lows, *highs) - shared):
        return None
    before, after = ([x - lows[0] for x in ends] for ends in (lows, highs))
    if sizes.variables(*before, *after) & shared:
        return None
    first, last = sizes.minimum(*before), sizes.maximum(*after)
    return Window(lows[0] + first, facts.simplify(sizes.maximum(last - first + 1, 0)))
