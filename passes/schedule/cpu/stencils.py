"""The default schedule for a stencil pipeline, such as a blur or a corner detector.

A producer is inlined if that is less work than storing it. A task then takes one tile of the
results through all the other stages, each of which computes the tile and its halo into a small
buffer. A stage whose rows read some of the same elements computes several rows at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ....dialects.loop import Variant, underlying
from ....dialects.loop.steps import StageRef, split_names
from ....support.sizes import Variable
from ....support.targets import Target
from ...aliasing import may_be_the_same
from ..planning.knobs import Knobs
from ..planning.plan import Nest
from ..planning.recorder import Recorder, fitted
from ..planning.stages import inline
from .halos import ROWS, StencilPipeline, Tile, cost, row_loop
from .rows import elementwise_lanes, schedule_rows


def schedule_stencils(
    schedule: Recorder, target: Target, knobs: Knobs
) -> tuple[Variant, ...] | None:
    def pipeline() -> StencilPipeline | None:
        plan = schedule.plan
        return StencilPipeline.of(plan.nests, plan.temporaries, plan.facts, target)

    if not (found := pipeline()) or not (found.can_be_tiled or found.has_rows):
        return None
    if _overwrites_an_input(found):
        return None
    _inline_cheap_producers(schedule)
    if not (found := pipeline()) or not (found.reaches or found.has_rows):
        return schedule_rows(schedule, target, knobs)
    rows = [row_loop(nest) for nest in found.nests]
    tasks = _cut_into_tiles(schedule, found.tile)
    for position in reversed(range(len(rows))):
        _arrange(schedule, position, rows[position], tasks, target)
    return (schedule.variant(),)


def _overwrites_an_input(pipeline: StencilPipeline) -> bool:
    """Whether one tile of a result would replace what a producer still needs for another tile."""
    read = {underlying(load.source) for nest in pipeline.producers for load in nest.loads}
    written = {underlying(x.target) for x in pipeline.nests if x.target not in pipeline.reaches}
    return any(may_be_the_same(source, result) for source in read for result in written)


def _inline_cheap_producers(schedule: Recorder) -> None:
    """Inlines each producer that its readers compute with less work than it takes to store it."""
    cost_of = cache(cost)

    def pays(producer: Nest) -> bool:
        before, after = schedule.plan, inline(schedule.plan, producer)
        return sum(map(cost_of, after.nests)) <= sum(map(cost_of, before.nests))

    while True:
        producers = (x for x in schedule.plan.nests if x.target in schedule.plan.temporaries)
        if (cheap := next(filter(pays, producers), None)) is None:
            return
        schedule.step("inline", StageRef(schedule.plan.nests.index(cheap)))


def _cut_into_tiles(schedule: Recorder, tile: Tile) -> list[Variable]:
    """Runs all the stages inside parallel loops over the tiles, and returns those loops."""
    last = schedule.plan.nests[-1]
    lengths, tasks = dict(zip(last.names, tile, strict=True)), list[Variable]()
    for name in schedule.in_memory_order(last, last.names):
        if length := lengths[name]:
            tasks.append(name if length == 1 else schedule.split(name, length)[0])
    schedule.reorder([*tasks, *(x for x in schedule.plan.nests[-1].names if x not in tasks)])
    schedule.each("parallel", tasks)
    if tasks and len(schedule.plan.nests) > 1:
        schedule.step("compute_at", tasks[-1])
    return tasks


def _arrange(
    schedule: Recorder,
    position: int,
    row: Variable | None,
    tasks: Sequence[Variable],
    target: Target,
) -> None:
    """Runs a stage's part of a tile along memory in vectors, and several rows at once."""
    nest = schedule.plan.nests[position]
    if any(each.is_spread for each in nest.loops):  # it shares its loops with a later result
        return
    own = schedule.merge(schedule.in_memory_order(nest, [x for x in nest.names if x not in tasks]))
    if not own:
        return
    own[-1], lane = schedule.split(
        own[-1], fitted(elementwise_lanes(nest, target), schedule.extent(own[-1]))
    )
    schedule.step("vectorize", lane)
    if rows := next((x for x in own[:-1] if row and x in (row, split_names(row)[1])), None):
        own[own.index(rows)], unrolled = schedule.split(rows, ROWS)
        schedule.step("unroll", unrolled)
        own.append(unrolled)
    units = (x for x in schedule.plan.nests[position].names if x not in (*tasks, *own, lane))
    schedule.reorder([*units, *own, lane])
