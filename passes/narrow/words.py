"""Reads the neighbours along a summed axis as one 32-bit word."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

from ...dialects import loop
from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import Apply, Expr, Literal, Load, apply
from ...dialects.compute.stage import Stage
from ...dialects.primitives import ANDI, BITCAST, EXTUI, ORI, SHLI, TRUNCI, XORI
from ...dialects.primitives.dot import WORD
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size, Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition, Facts, less

_MAX_GROWTH = 2
"""How many times larger than its source a dimension may become, as overlapping windows would."""


def bits_of(element: Expr, bits: int) -> Expr:
    """The low bits of an element, in a word."""
    if element.dtype.kind == "f":
        element = Apply(DType[f"i{element.dtype.bits}"], BITCAST, (element,))
    if element.dtype is not WORD:
        is_narrow = element.dtype.bits < WORD.bits
        element = Apply(WORD, EXTUI if is_narrow else TRUNCI, (element,))
    return apply(ANDI, element, Literal.of((1 << bits) - 1, WORD))


def joined(parts: Mapping[int, Expr]) -> Expr:
    """The word that has each of these parts, from the bit that is its key."""
    shifted = (apply(SHLI, part, Literal.of(start, WORD)) for start, part in parts.items())
    return reduce(partial(apply, ORI), shifted)


def repeated(value: int, bits: int) -> Literal:
    """The word whose every part of this width is the value."""
    part = value & ((1 << bits) - 1)
    return Literal.of(sum(part << start for start in range(0, WORD.bits, bits)), WORD)


@dataclass(frozen=True)
class Run:
    """A load that reads neighbours along one dimension, one for each step of a summed axis."""

    load: Load
    summed: Axis
    dimension: int
    extents: Mapping[Variable, Size]
    """Those of all the axes that the load is inside."""
    facts: Facts

    @staticmethod
    def of(load: Load, summed: Axis, extents: Mapping[Variable, Size], facts: Facts) -> Run | None:
        indices, name = load.direct_indices, summed.variable
        moved = [n for n, index in enumerate(indices) if name in sizes.variables(index)]
        if len(moved) != 1 or sizes.slope(indices[moved[0]], name) != 1:
            return None
        return Run(load, summed, moved[0], extents, facts)

    @property
    def start(self) -> Size:
        return self.load.direct_indices[self.dimension] - self.summed.index

    @property
    def inner_guard(self) -> list[Condition]:
        """The conditions that may differ among the parts of a word."""
        return [each for each in self.load.guard if self.summed.variable in each.variables]

    def is_aligned(self, count: int) -> bool:
        """Whether it reads whole words, counted from the start of its dimension."""
        ends = self.start, self.summed.extent
        return not self.inner_guard and all(self.facts.multiple(x) % count == 0 for x in ends)

    def in_place(self, bits: int) -> tuple[loop.ViewOp, Load] | None:
        """A view of the source as words, and the load of one. None unless its strides allow it."""
        load, count = self.load, WORD.bits // bits
        buffer = loop.buffer_of(load.source)
        steps = [*zip(buffer.spec.shape, buffer.strides, strict=True)]
        (length, step), at = steps.pop(self.dimension), self.dimension
        if step != 1 or buffer.spec.dtype.itemsize * count != WORD.itemsize:
            return None
        if not self.is_aligned(count) or any(
            extent != 1 and self.facts.multiple(stride) % count for extent, stride in steps
        ):
            return None
        shape, strides = [x for x, _ in steps], [self.facts.simplify(x // count) for _, x in steps]
        shape.insert(at, self.facts.simplify(length // count))
        strides.insert(at, 1)
        type = loop.BufferType(loop.Buffer(WORD[tuple(shape)], tuple(strides)))
        indices = list(load.direct_indices)
        indices[at] = self.start // count + self.summed.index
        view = loop.ViewOp.of(load.source, 0, type)
        return view, self._word(view.result, indices, bits, 0)

    def copied(self, bits: int, flip: int, *, is_constant: bool) -> tuple[Stage, Load] | None:
        """A stage of words, and the load of one, whose source is left open.

        The bits `flip` of each element are inverted, and parts past the end of the sum are zero.
        4-bit elements are placed so that the low halves of the bytes are the first four.
        """
        load, count = self.load, WORD.bits // bits
        shape = spec_of(load.source).shape
        copy, places = _Copy(self.extents), list[Size]()
        for dimension, index in enumerate(load.direct_indices):
            if dimension != self.dimension:
                places.append(copy.place(index, shape[dimension], is_constant=is_constant))
            elif self.is_aligned(count) and sizes.variables(self.start):
                word = copy.add(shape[dimension] // count, self.start // count + self.summed.index)
                places.append(count * word)
            else:
                others = [x for x in self.extents if x in sizes.variables(self.start)]
                size = math.prod(self.extents[x] for x in others) * self.summed.extent
                if others and sizes.estimate(size) > _MAX_GROWTH * sizes.estimate(shape[dimension]):
                    return None
                copy.values |= {x: copy.add(self.extents[x], sizes.variable(x)) for x in others}
                word = copy.add(sizes.ceildiv(self.summed.extent, count), self.summed.index)
                copy.values[self.summed.variable] = count * word
                places.append(sizes.substitute(index, copy.values))
        if any((x.variables & self.extents.keys()) - copy.values.keys() for x in self.inner_guard):
            return None
        starts = [*range(0, WORD.bits, max(bits, 8)), *(range(4, WORD.bits, 8) if bits < 8 else ())]
        parts = {x: self._part(places, copy.values, n, bits, flip) for n, x in enumerate(starts)}
        stage = Stage(WORD, tuple(copy.axes), joined(parts)).simplified(self.facts)
        return stage, self._word(None, copy.indices, bits, flip)

    def _part(
        self, first: list[Size], values: Mapping[Variable, Size], number: int, bits: int, flip: int
    ) -> Expr:
        """The element `number` places after the one at `first`."""
        load, name = self.load, self.summed.variable
        at = [x + number * (n == self.dimension) for n, x in enumerate(first)]
        # The stage may skip what this copy reads, if one of its other axes is empty.
        pairs = zip(at, spec_of(load.source).shape, strict=True)
        guard = [test for x, extent in pairs for test in (Condition(x), less(x, extent))]
        fill = Literal.of(flip, load.dtype)
        if name in values:
            values = {**values, name: values[name] + number}
            guard.append(less(values[name], self.summed.extent))
            guard += (each.substitute(values) for each in self.inner_guard)
        part = bits_of(Load(load.dtype, load.source, tuple(at), tuple(guard), fill), bits)
        return apply(XORI, part, Literal.of(flip, WORD)) if flip else part

    def _word(self, source: object, indices: list[Size], bits: int, flip: int) -> Load:
        guard = tuple(each for each in self.load.guard if each not in self.inner_guard)
        fill = repeated(fill_bits(self.load) ^ flip, bits) if guard else None
        return Load(WORD, source, tuple(map(self.facts.simplify, indices)), guard, fill)


def fill_bits(load: Load) -> int:
    return int.from_bytes(load.fill.raw, "little") if load.fill else 0


class _Copy:
    """Collects the axes of a copy, and the index at which the original's reader reads each."""

    def __init__(self, extents: Mapping[Variable, Size]) -> None:
        self.extents = extents
        self.axes, self.indices = list[Axis](), list[Size]()
        self.values = dict[Variable, Size]()
        """For the reader's indices in the packed dimension, their values in the copy."""

    def add(self, extent: Size, index: Size) -> Size:
        self.axes.append(axis := Axis(sizes.index(f"word{len(self.axes)}"), extent))
        self.indices.append(index)
        return axis.index

    def place(self, index: Size, extent: Size, *, is_constant: bool) -> Size:
        """Where the copy reads a dimension. Of a plain slice, it takes only what is read."""
        names = sizes.variables(index)
        if not is_constant or all(isinstance(self.extents.get(x), int) for x in names):
            match [x for x in self.extents if x in names]:
                case []:
                    return index
                case [name] if isinstance(sizes.slope(index, name), int):
                    own = self.add(self.extents[name], sizes.variable(name))
                    return sizes.substitute(index, {name: own})
                case _:
                    pass
        return self.add(extent, index)
