"""The default schedule for a chain of stages that ends in a contraction, as attention does.

A task takes a block of the last stage's rows through every stage, so the temporaries between them
stay in cache. Within it, each stage is arranged as it would be alone. Heads that share the other
operand, as several query heads do a key head, are more rows of the same task.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....dialects.loop import Variant
from ....dialects.loop.steps import Step
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.sizes.facts import at_most, equal
from ....support.targets import Target
from ...access import distance, offset_of
from ..planning.knobs import Knobs
from ..planning.recorder import Option, Recorder, fitted
from .rows import lanes_for, schedule_rows
from .tasks import FEW_THREADS, TASKS_PER_THREAD
from .tiles import tiles_within_a_task

_BLOCK_ROWS, _MIN_BLOCK_ROWS = 64, 16
_MAX_DOT_ROWS = 8
_MAX_STREAMED_ROW = 512
"""The longest row of an operand that is unrolled into vectors."""
_PREFETCH_BYTES = 2048


@dataclass(frozen=True)
class _Chain:
    """A chain, and the roles of its last stage's loops."""

    schedule: Recorder
    columns: Sequence[Variable | None]
    """The vector axis of each stage that is to be tiled."""
    tasks: list[Variable]
    """The loops along which the operand that the rows share changes."""
    rows: list[Variable]
    group: int
    """How many heads share that operand."""
    target: Target
    knobs: Knobs

    def in_blocks(self, block: Size) -> Recorder:
        """Gives each task this many iterations of the innermost loop over rows."""
        schedule, tasks = self.schedule.copy(), self.tasks
        if self.rows:
            tasks = [*tasks, *self.rows[:-1], schedule.split(self.rows[-1], block)[0]]
        schedule.reorder([*tasks, *(x for x in schedule.plan.nests[-1].names if x not in tasks)])
        schedule.each("parallel", tasks)
        if tasks:
            schedule.step("compute_at", tasks[-1])
        knobs = replace(self.knobs, block=None)
        for position, column in enumerate(self.columns):
            part = schedule.alone(position)
            if column and block == 1:
                steps = _stream(part, column, self.target, knobs)
            elif column:
                steps = tiles_within_a_task(part, column, self.target, knobs)
            else:
                steps = schedule_rows(part, self.target, knobs)[0].steps
            schedule.replay(step for step in steps if step.name != "parallel")
        return schedule

    def options(self) -> Iterator[Option]:
        """Arrangements, each with the sizes that it suits. The last suits all."""
        schedule, last = self.schedule, self.schedule.plan.nests[-1]
        depth = math.prod(each.extent for each in last.loops if each.reduces)
        length = schedule.extent(self.rows[-1]) if self.rows else 1
        if not schedule.plan.facts.proves(equal(length, depth)):
            # The keys are not just the queries' own, so this may be one step of a decoder.
            yield [at_most(length, 1)], partial(self.in_blocks, 1)
        count = math.prod(map(schedule.extent, (*self.tasks, *self.rows))) * self.group
        rows = _rows_in_block(count, self.target)
        if self.group > 1:  # each of its heads has as many
            rows = sizes.ceildiv(rows, min(max(self.group // 2, 2), _MIN_BLOCK_ROWS // 2))
        yield [], partial(self.in_blocks, self.knobs.block or rows)


def schedule_chain(
    schedule: Recorder, columns: Sequence[Variable | None], target: Target, knobs: Knobs
) -> tuple[Variant, ...]:
    """Schedules a chain. `columns` has the vector axis of each stage that is to be tiled."""
    column, heads = columns[-1], _split_groups(schedule, columns[-1])
    last = schedule.plan.nests[-1]
    along = {name for x in last.term_loads if column in x.variables for name in x.variables}
    spatial = [
        x.variable for x in last.loops if not x.reduces and x.variable not in (column, heads)
    ]
    tasks = [name for name in spatial if name in along]
    rows = [name for name in spatial if name not in along]
    group = sizes.estimate(schedule.extent(heads)) if heads else 1
    return schedule.variants(_Chain(schedule, columns, tasks, rows, group, target, knobs).options())


def _split_groups(schedule: Recorder, column: Variable | None) -> Variable | None:
    """Splits a loop that the shared operand follows only as `head // n`. Returns its inner part."""
    last = schedule.plan.nests[-1]
    offsets = [offset_of(load) for load in last.term_loads if column in load.variables]
    for call in (call for offset in offsets for call in sizes.calls(offset)):
        if call.function is sizes.Function.FLOORDIV:
            head, count = sizes.as_variable(call.arguments[0]), call.arguments[1]
            if head in last.names and head != column and isinstance(count, int):
                trial = schedule.copy()
                _, inner = trial.split(head, count)
                nest = trial.plan.nests[-1]
                loads = (load for load in nest.term_loads if column in load.variables)
                if not nest.limits and not any(inner in load.variables for load in loads):
                    return schedule.split(head, count)[1]
    return None


def _stream(schedule: Recorder, column: Variable, target: Target, knobs: Knobs) -> Sequence[Step]:
    """Arranges a product with few rows, whose time is that of reading its other operand.

    It reads that in the order of its memory, and asks for each line some way ahead.
    """
    (nest,) = schedule.plan.nests
    summed = [each.variable for each in nest.loops if each.reduces]
    load, *others = (x for x in nest.term_loads if column in x.variables)
    walk, *_, run = sorted((column, *summed), key=lambda name: -distance(offset_of(load), name))
    is_plain = not others and len(summed) == 1 and load.source in schedule.plan.operands
    length = schedule.extent(run)
    is_short = isinstance(length, int) and 0 < length <= _MAX_STREAMED_ROW
    if not is_plain or not is_short or distance(offset_of(load), run) != 1:
        return tiles_within_a_task(schedule, column, target, knobs)
    if run == column:
        schedule.replay(tiles_within_a_task(schedule.copy(), column, target, knobs))
    else:  # each result is a dot product along the operand's row
        rows = [x for x in nest.names if x not in load.variables and schedule.extent(x) != 1]
        vectors, lane = schedule.split(run, fitted(lanes_for(nest, target), length))
        outer = [name for name in nest.names if name not in (*rows, walk, run)]
        spread = [vectors]
        if rows:
            rows[-1], row = schedule.split(rows[-1], _even_part(schedule.extent(rows[-1])))
            spread.append(row)
        schedule.reorder([*outer, walk, *rows, *spread, lane])
        schedule.each("unroll", spread)
        schedule.step("vectorize", lane)
    row_bytes = sizes.estimate(length) * load.dtype.itemsize
    if ahead := -(-_PREFETCH_BYTES // row_bytes) if knobs.prefetch is None else knobs.prefetch:
        schedule.step("prefetch", load.source, walk, ahead)
    return schedule.steps


def _even_part(rows: Size) -> int:
    """The most rows, up to a few, that divide these evenly."""
    return max(n for n in range(1, _MAX_DOT_ROWS + 1) if sizes.mod(rows, n) == 0)


def _rows_in_block(rows: Size, target: Target) -> Size:
    """Fewer than the most, where there are too few rows in all to keep the threads busy."""
    if target.threads <= FEW_THREADS:
        return _BLOCK_ROWS
    steps = rows // (_MIN_BLOCK_ROWS * (TASKS_PER_THREAD - 1) * target.threads)
    return _MIN_BLOCK_ROWS * sizes.maximum(sizes.minimum(steps, _BLOCK_ROWS // _MIN_BLOCK_ROWS), 1)
