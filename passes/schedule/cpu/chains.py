"""The default schedule for a chain of stages that ends in a contraction, as attention does.

A task takes a block of the last stage's rows through every stage, so the temporaries between them
stay in cache. Within it, each stage is arranged as it would be alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ....dialects.loop import Variant
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.targets import Target
from ..planning.knobs import Knobs
from ..planning.recorder import Recorder
from .rows import schedule_rows
from .tasks import FEW_THREADS, TASKS_PER_THREAD
from .tiles import tiles_within_a_task

_BLOCK_ROWS, _MIN_BLOCK_ROWS = 64, 16


def schedule_chain(
    schedule: Recorder, columns: Sequence[Variable | None], target: Target, knobs: Knobs
) -> Variant:
    """Schedules a chain. `columns` has the vector axis of each stage that is to be tiled."""
    last, column = schedule.plan.nests[-1], columns[-1]
    along = {name for x in last.term_loads if column in x.variables for name in x.variables}
    spatial = [each.variable for each in last.loops if not each.reduces and each.variable != column]
    tasks = [name for name in spatial if name in along]
    rows = [name for name in spatial if name not in along]
    if rows:
        count = math.prod(map(schedule.extent, spatial))
        block, _ = schedule.split(rows.pop(), knobs.block or _rows_in_block(count, target))
        tasks += [*rows, block]
    schedule.reorder(
        [*tasks, *(name for name in schedule.plan.nests[-1].names if name not in tasks)]
    )
    schedule.each("parallel", tasks)
    if tasks:
        schedule.step("compute_at", tasks[-1])
    knobs = replace(knobs, block=None)
    for position, column in enumerate(columns):
        part = schedule.alone(position)
        if column:
            steps = tiles_within_a_task(part, column, target, knobs).steps
        else:
            steps = schedule_rows(part, target, knobs)[0].steps
        schedule.replay(step for step in steps if step.name != "parallel")
    return schedule.variant()


def _rows_in_block(rows: Size, target: Target) -> Size:
    """Fewer than the most, where there are too few rows in all to keep the threads busy."""
    if target.threads <= FEW_THREADS:
        return _BLOCK_ROWS
    steps = rows // (_MIN_BLOCK_ROWS * (TASKS_PER_THREAD - 1) * target.threads)
    return _MIN_BLOCK_ROWS * sizes.maximum(sizes.minimum(steps, _BLOCK_ROWS // _MIN_BLOCK_ROWS), 1)
