"""Vector accesses whose lanes lie close together in a fixed pattern, as in `x[2 * i]`.

A load or a store of the whole stretch and a shuffle cost far less than a gather or a scatter.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from xdsl.ir import SSAValue

from ...dialects.scalars import lanes_of
from ...support import sizes
from ...support.sizes import Size, Variable
from .instructions import CodeBuilder

_MAX_STRETCHES = 8
_MAX_SPREAD = 8
"""The widest gap between the elements that are used in one stretch."""
_ROUND_WIDTH = 16


@dataclass(frozen=True)
class Stretch:
    """Neighbouring elements of a buffer, some of which are those of a vector's lanes."""

    start: Size
    """The offset of its first element."""
    places: Mapping[int, int]
    """For each lane that lies in it, the distance from the start."""
    width: int
    """Its length, which fills registers."""

    @property
    def is_shared(self) -> bool:
        """Whether several lanes have one element."""
        return len(set(self.places.values())) < len(self.places)

    def in_registers(self, most: int) -> Sequence[Stretch]:
        """Cuts it into stretches of at most `most` elements, none of which passes its ends."""
        length = max(self.places.values()) + 1
        width = min(most, 1 << (length.bit_length() - 1))
        parts = defaultdict[int, dict[int, int]](dict)
        for lane, place in self.places.items():
            first = min(place - place % width, length - width)
            parts[first][lane] = place - first
        return [Stretch(self.start + first, places, width) for first, places in parts.items()]

    def spread(self, code: CodeBuilder, vector: SSAValue) -> SSAValue:
        """Moves each lane to its element's place, with zeros between.

        Lanes that share a place are joined by `or`, which suits a mask.
        """
        lanes_at = [list[int]() for _ in range(self.width)]
        for lane, place in self.places.items():
            lanes_at[place].append(lane)
        zeros, layers = code.number(0, vector.type), itertools.zip_longest(*lanes_at)
        a_zero = lanes_of(vector.type) or 0
        masks = ([a_zero if lane is None else lane for lane in layer] for layer in layers)
        return reduce(partial(code.binary, "or"), (code.shuffle(vector, zeros, x) for x in masks))

    def picked(self, code: CodeBuilder, elements: SSAValue, others: SSAValue) -> SSAValue:
        """The vector `others`, with this stretch's lanes taken from its `elements`."""
        lanes = range(lanes_of(others.type) or 0)
        own = code.shuffle(elements, elements, [self.places.get(lane, 0) for lane in lanes])
        if len(self.places) == len(lanes):
            return own
        return code.shuffle(own, others, [x if x in self.places else len(lanes) + x for x in lanes])


def stretches_of(offset: Size, lane: Variable, lanes: int) -> Sequence[Stretch]:
    """A few short stretches that hold the elements of all the lanes, or else none."""
    groups = defaultdict[Size, dict[int, int]](dict)
    for number in range(lanes):
        position = sizes.substitute(offset, {lane: number})
        constant = dict(sizes.terms(position)).get((), 0)
        groups[position - constant][number] = constant
        if len(groups) > _MAX_STRETCHES:
            return ()
    found = list[Stretch]()
    for base, constants in groups.items():
        ordered = sorted(set(constants.values()))
        starts = [ordered[0], *(b for a, b in itertools.pairwise(ordered) if b - a > _MAX_SPREAD)]
        for start, end in itertools.pairwise([*starts, ordered[-1] + 1]):
            places = {x: place - start for x, place in constants.items() if start <= place < end}
            last = max(places.values())
            width = min(1 << last.bit_length(), (last // _ROUND_WIDTH + 1) * _ROUND_WIDTH)
            found.append(Stretch(base + start, places, width))
    return found if len(found) <= min(_MAX_STRETCHES, lanes // 2) else ()
