"""The default schedule for a chain of stages that ends in a contraction, as attention does.

A task takes a block of the last stage's rows through every stage, so the temporaries between them
stay in cache. Within it, each stage is arranged as it would be alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....dialects.loop import Variant
from ....support.sizes import Variable
from ....support.sizes.axes import inside
from ....support.targets import Target
from ..planning.knobs import Knobs
from ..planning.plan import Plan
from ..planning.recorder import Recorder
from .rows import schedule_rows
from .tiles import tiles_within_a_task

_BLOCK_ROWS = 64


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
        block, _ = schedule.split(rows.pop(), knobs.block or _BLOCK_ROWS)
        tasks += [*rows, block]
    schedule.reorder(
        [*tasks, *(name for name in schedule.plan.nests[-1].names if name not in tasks)]
    )
    schedule.each("parallel", tasks)
    if tasks:
        schedule.step("compute_at", tasks[-1])
    knobs = replace(knobs, block=None)
    for position, column in enumerate(columns):
        part = stage_alone(schedule, position)
        if column:
            steps = tiles_within_a_task(part, column, target, knobs).steps
        else:
            steps = schedule_rows(part, target, knobs)[0].steps
        schedule.replay(step for step in steps if step.name != "parallel")
    return schedule.variant()


def stage_alone(schedule: Recorder, position: int) -> Recorder:
    """A recorder for the loops that one stage does not share, as if it were the only stage."""
    plan = schedule.plan
    nest, shared = plan.nests[position], plan.shared_loops
    inner = replace(nest, loops=nest.loops[len(shared) :])
    return schedule.start_on(Plan((inner,), inside(plan.facts, shared), plan.operands, frozenset()))
