"""The default schedule for a product on a matrix unit.

A task copies a block of rows as tiles, and multiplies it by a few panels of columns. The copy
gathers a convolution's windows, and pads the sum, so the unit itself sees only dense tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ....dialects.compute.expressions import Expr, Load, find
from ....dialects.loop import Variant
from ....dialects.primitives.dot import WORD
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.sizes.facts import Condition, at_most
from ....support.targets import Target
from ...tile_instructions import TileInstruction, TileUnit
from ..cpu.roles import Roles, assign_roles
from ..cpu.tasks import FEW_THREADS, TASKS_PER_THREAD
from ..planning.recorder import Recorder
from .steps import factors_of, pads_with_zeros

_MAX_WORDS = 1 << 14
"""A longer sum needs blocks: to stay in cache, and for its accuracy."""
_MAX_BLOCK_TILES = 4
_PANELS_PER_COPY = 6
"""With fewer, copying the rows takes a large part of a task's time."""
_SQUARE_REGISTERS = 8
"""Two by two sums, and two tiles of each factor."""


def schedule_matrix(
    schedule: Recorder, column: Variable, target: Target, instructions: Sequence[TileInstruction]
) -> Variant | None:
    """The variant for the sizes that suit an instruction, or None if no sizes do."""
    if not factors_of(schedule.plan.nests[0].reduction):
        return None
    roles = assign_roles(schedule, column, target)
    found = factors_of(schedule.plan.nests[0].reduction)
    if not found or roles.row is None or roles.streams:
        return None
    kind, *factors = found
    order = -1 if roles.row in factors[1].variables else 1
    unit = next((x.unit for x in instructions if (x.left, x.right) == kind[::order]), None)
    if unit is None:
        return None
    tiler = _Tiler(schedule, roles, roles.row, unit, target)
    facts, conditions = schedule.plan.facts, tiler.conditions()
    if any(map(facts.refutes, conditions)):
        return None
    tiler.arrange(*factors[::order])
    # With variants for other sizes, the weights would be stored in two layouts.
    return schedule.variant(*() if roles.packed else facts.simplify_all(conditions))


@dataclass(frozen=True)
class _Tiler:
    schedule: Recorder
    roles: Roles
    row: Variable
    unit: TileUnit
    target: Target

    @property
    def side(self) -> int:
        """The rows and the columns of the sums that stay in the unit's registers."""
        return self.unit.size * (2 if self.unit.registers >= _SQUARE_REGISTERS else 1)

    @property
    def words(self) -> Size:
        return math.prod(map(self.schedule.extent, self.roles.reductions))

    def conditions(self) -> list[Condition]:
        loops = self.row, self.roles.reductions[-1], self.roles.column
        large = (at_most(self.unit.least_extent, self.schedule.extent(x)) for x in loops)
        return [*large, at_most(self.words, _MAX_WORDS)]

    def _tiles_in_block(self) -> Size:
        """How many tiles of rows share a pass over the panels. Their copy stays in cache."""
        tile_bytes = sizes.maximum(self.words, 1) * self.side * WORD.itemsize
        most = _MAX_BLOCK_TILES if self.target.threads <= FEW_THREADS else 1
        return sizes.maximum(sizes.minimum(self.target.l2_bytes // 2 // tile_bytes, most), 1)

    def _panels_in_task(self, panels: Size, blocks: Size) -> int:
        """As many as leave enough tasks. It is fixed, since it shapes the packed weights."""
        if not isinstance(panels, int):
            return _PANELS_PER_COPY
        blocks = max(sizes.value_at(blocks, dict.fromkeys(sizes.variables(blocks), 1)), 1)
        threads = self.target.threads
        wanted = min(math.ceil(TASKS_PER_THREAD * threads / blocks), panels // _PANELS_PER_COPY)
        groups = max(wanted, math.ceil(threads / blocks)) if threads > 1 else 1
        # The last group is padded to the others' size, which must not much enlarge the weights.
        counts = range(math.ceil(panels / groups), 0, -1)
        return next(n for n in counts if -panels % n <= panels // 16)

    def arrange(self, by_row: Expr, by_column: Expr) -> None:
        schedule, roles, size = self.schedule, self.roles, self.unit.size
        count = self._tiles_in_block()
        row_tiles, row = schedule.split(self.row, self.side)
        block, row_tile = schedule.split(row_tiles, count)
        width = (
            size
            if schedule.plan.facts.proves(at_most(schedule.extent(roles.column), size))
            else self.side
        )
        panels, inside = schedule.split(roles.column, width)
        vector, lane = schedule.split(inside, size)
        blocks = math.prod(map(schedule.extent, (*roles.outer, block)))
        group, panel = schedule.split(panels, self._panels_in_task(schedule.extent(panels), blocks))
        *outer, summed = roles.reductions
        step, word = schedule.split(summed, size)
        tasks = [*roles.outer, block, group]
        schedule.reorder([*tasks, panel, row_tile, *outer, step, row, word, vector, lane])
        schedule.each("parallel", tasks)
        schedule.step("unroll", vector)
        schedule.step("vectorize", lane)
        for operand in roles.packed:
            schedule.step("pack", operand)
        schedule.step("cache_factor", find(by_row, Load)[0].source, group)
        if not (pads_with_zeros(by_column) and by_column.source in roles.packed):
            schedule.step("cache_factor", find(by_column, Load)[0].source, panel)
        schedule.step("multiply_tiles")
