"""A stencil pipeline's halos, the tile that suits them, and what its stages cost.

In such a pipeline no stage reduces, all have one rank, and each reads the temporaries near its own
position. Its results all have one shape, which is cut into tiles.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, or_

from xdsl.ir import SSAValue

from ....dialects.attributes import spec_of
from ....dialects.compute.expressions import Apply, Expr, Load, Reduce, find, postorder, substitute
from ....support import sizes
from ....support.caching import cached_property
from ....support.sizes import Size, Variable
from ....support.sizes.facts import Facts
from ....support.targets import Target
from ..planning.interiors import Interior
from ..planning.plan import Nest, memory_order
from ..planning.windows import Shift, shift_along

Reach = tuple[Shift, ...]
"""For each axis, how far from a position of the results a stage is needed."""
Tile = tuple[int | None, ...]
"""A length for each axis, or None for all of it."""

ROWS = 4
"""How many rows a stage computes at once, if they read some of the same elements."""

_LOAD_COST, _STORE_COST, _CALL_COST, _MEMORY_COST = 3, 6, 24, 32
"""In additions. The last is for an element's way to memory and back."""
_ROW_COST = 32768
"""For starting to read another run of memory, before the hardware prefetches it."""
_IMAGE_WIDTHS, _VOLUME_WIDTHS = (4096, 2048, 1024, 512, 256), (512, 256)
"""The lengths that are tried for a tile's rows. The first is taken to hold most rows whole."""
_MIN_TILE = 4096
"""The fewest elements that are worth a task."""
_TASKS_FOR_A_THREAD = 4
_MIN_VECTORS = 4
"""The fewest in a row whose last, partial vector matters little."""
_LONG = 4096
"""Stands for a symbolic extent."""


def row_loop(nest: Nest) -> Variable | None:
    """The loop over rows of a stage that is not yet scheduled, if its rows share loads."""
    moving = [x for n in memory_order(nest.target) if (x := nest.loops[n]).extent != 1]
    rows = (each.variable for each in reversed(moving[:-1]) if each.extent not in range(ROWS))
    return next(filter(Interior.of(nest.value, nest.names).reads_neighbours, rows), None)


def cost(nest: Nest) -> float:
    """About how many additions take as long as computing and storing one element."""

    def own(node: Expr) -> int:
        if isinstance(node, Apply):
            return node.primitive.cost if node.primitive.vectorizes else _CALL_COST
        return _LOAD_COST if isinstance(node, Load) else 0

    values = [Interior.of(nest.value, nest.names).value]
    if row := row_loop(nest):
        values += (substitute(values[0], {row: sizes.variable(row) + n}) for n in range(1, ROWS))
    nodes = {node for value in values for node in postorder(value)}
    return sum(map(own, nodes)) / len(values) + _STORE_COST


def is_stencil(nest: Nest) -> bool:
    """Whether a stage may be part of a pipeline."""
    return bool(nest.loops) and nest.reduction is None and not find(nest.value, Reduce)


def _typical(extent: Size) -> int:
    return max(extent, 1) if isinstance(extent, int) else _LONG


def _shifts(load: Load, reader: Nest, facts: Facts) -> Reach | None:
    if load.operands or len(load.indices) != len(reader.loops):
        return None
    pairs = zip(reader.loops, load.direct_indices, strict=True)
    found = tuple(x for loop, index in pairs if (x := shift_along(loop, index, facts)))
    return found if len(found) == len(reader.loops) else None


def reach_of(
    buffer: SSAValue, readers: Sequence[Nest], reaches: Mapping[SSAValue, Reach], facts: Facts
) -> Reach | None:
    """A temporary's reach, given its readers'. None unless they all read it by shifts."""
    found = list[Reach]()
    for reader in readers:
        for load in (x for x in reader.loads if x.source is buffer):
            if (shifts := _shifts(load, reader, facts)) is None:
                return None
            found.append(
                tuple(map(add, shifts, reaches.get(reader.target, [Shift()] * len(shifts))))
            )
    return tuple(reduce(or_, axis) for axis in zip(*found, strict=True)) or None


@dataclass(frozen=True)
class StencilPipeline:
    nests: tuple[Nest, ...]
    reaches: Mapping[SSAValue, Reach]
    """The reach of each temporary. The other stages are results."""
    target: Target

    @staticmethod
    def of(
        nests: Sequence[Nest], temporaries: Collection[SSAValue], facts: Facts, target: Target
    ) -> StencilPipeline | None:
        """These stages as a pipeline, if they are one."""
        results = {nest.loops for nest in nests if nest.target not in temporaries}
        if len(results) != 1 or not all(map(is_stencil, nests)):
            return None
        reaches: dict[SSAValue, Reach] = {}
        for nest in (x for x in reversed(nests) if x.target in temporaries):
            if (reach := reach_of(nest.target, nests, reaches, facts)) is None:
                return None
            reaches[nest.target] = reach
        return StencilPipeline(tuple(nests), reaches, target)

    @property
    def producers(self) -> list[Nest]:
        return [nest for nest in self.nests if nest.target in self.reaches]

    @cached_property
    def halo_axes(self) -> set[int]:
        return {n for reach in self.reaches.values() for n, x in enumerate(reach) if x.halo}

    @property
    def _widths(self) -> Sequence[int]:
        return _VOLUME_WIDTHS if len(self.halo_axes) > 2 else _IMAGE_WIDTHS

    @cached_property
    def _extents(self) -> list[Size]:
        return [each.extent for each in self.nests[-1].loops]

    @cached_property
    def _order(self) -> list[int]:
        """The axes that have more than one element, outermost in memory first."""
        return [n for n in memory_order(self.nests[-1].target) if self._extents[n] != 1]

    @cached_property
    def _whole_axes(self) -> list[int]:
        """The innermost two, if they are pixels and their channels, which vectorize as one run."""
        if len(self._order) < 2:
            return []
        last = self._order[-1]
        extent, itemsize = self._extents[last], self.nests[-1].value.dtype.itemsize
        if isinstance(extent, int) and extent * itemsize >= _MIN_VECTORS * self.target.vector_bytes:
            return []
        is_read_whole = (
            (x.indices[n], size) == (nest.indices[last], extent)
            for nest in self.nests
            for x in nest.loads
            for n, size in enumerate(spec_of(x.source).shape)
            if nest.names[last] in sizes.variables(x.direct_indices[n])
        )
        return self._order[-2:] if all(is_read_whole) else []

    @property
    def has_rows(self) -> bool:
        """Whether the last stage's rows share loads, along an axis that may be cut."""
        last = self.nests[-1]
        return bool(row := row_loop(last)) and last.names.index(row) not in self._whole_axes

    @property
    def can_be_tiled(self) -> bool:
        """Whether it has a halo along an axis that may be cut."""
        return bool(self.halo_axes.intersection(self._order).difference(self._whole_axes))

    def _lengths(self, tile: Tile) -> list[int]:
        lengths = [x or _typical(extent) for x, extent in zip(tile, self._extents, strict=True)]
        if self._whole_axes and not isinstance(self._extents[last := self._order[-1]], int):
            lengths[last] = 1  # the pixels stand for the whole run
        return lengths

    def _elements(self, nest: Nest, tile: Tile) -> int:
        """How much of a producer one tile needs."""
        axes = zip(self._lengths(tile), self.reaches[nest.target], tile, strict=True)
        return math.prod(length + (shift.halo if cut else 0) for length, shift, cut in axes)

    def _bytes(self, tile: Tile) -> int:
        """The most that is live at once. A temporary is live until its last reader has run."""
        last_reads = {x.source: n for n, nest in enumerate(self.nests) for x in nest.loads}
        live = [0] * len(self.nests)
        for position, nest in enumerate(self.nests):
            if nest.target in self.reaches:
                for step in range(position, last_reads[nest.target] + 1):
                    live[step] += self._elements(nest, tile) * nest.value.dtype.itemsize
        return max(live)

    @cached_property
    def _costs(self) -> list[tuple[Nest, float]]:
        return [(nest, cost(nest)) for nest in self.producers]

    def _waste(self, tile: Tile) -> float:
        """The cost of halos and of short rows, for each element of the results."""
        count, width = math.prod(self._lengths(tile)), tile[self._order[-1]] if self._order else 0
        halos = sum(each * (self._elements(x, tile) / count - 1) for x, each in self._costs)
        return halos + (_ROW_COST / width - _ROW_COST / self._widths[0] if width else 0)

    def _larger(self, tile: Tile, axes: Sequence[int]) -> Iterator[Tile]:
        """The tile doubled along each of these axes, if it still fits and leaves enough tasks."""
        for axis in (n for n in axes if tile[n]):
            length, extent = 2 * self._lengths(tile)[axis], self._extents[axis]
            is_all = isinstance(extent, int) and extent <= length
            larger = (*tile[:axis], None if is_all else length, *tile[axis + 1 :])
            count = math.prod(self._lengths(larger))
            tasks = math.prod(self._lengths((None,) * len(tile))) / count
            is_shared = tasks >= _TASKS_FOR_A_THREAD * self.target.threads or count <= _MIN_TILE
            if is_shared and length <= _LONG and self._bytes(larger) <= self.target.l2_bytes:
                yield larger

    def _grown(self, width: int) -> Tile:
        """The tile of this width, grown along the other axes for as long as that helps."""
        axes = [n for n in self._order if n not in self._whole_axes]
        first: dict[int, int | None] = dict.fromkeys(axes, 1)
        if row := row_loop(self.nests[-1]):
            first |= {n: ROWS for n in axes if self.nests[-1].names[n] == row}
        if axes and not self._whole_axes:
            extent = self._extents[axes[-1]]
            first[axes.pop()] = None if isinstance(extent, int) and extent <= width else width
        tile: Tile = tuple(map(first.get, range(len(self._extents))))
        while True:
            is_small = math.prod(self._lengths(tile)) < _MIN_TILE
            useful = [n for n in reversed(axes) if is_small or n in self.halo_axes]
            if (best := min(self._larger(tile, useful), key=self._waste, default=None)) is None:
                return tile
            tile = best

    @cached_property
    def tile(self) -> Tile:
        """A tile whose temporaries stay in the second level of cache, and that wastes least."""
        return min(map(self._grown, self._widths), key=self._waste)

    @cached_property
    def gain(self) -> float:
        """What keeping the temporaries in cache saves for each element, less what tiles waste."""
        wasted = self._waste(self.tile) if self.can_be_tiled else 0
        return _MEMORY_COST * len(self.reaches) - wasted
