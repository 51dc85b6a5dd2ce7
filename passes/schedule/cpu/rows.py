"""The default schedule for kernels that read each element about once: elementwise work,
reductions, and groups of stages over the same rows. It follows memory, in vectors."""

from __future__ import annotations

from collections.abc import Sequence

from ....dialects.loop import Variant
from ....support import sizes
from ....support.sizes import Variable
from ....support.targets import Target
from ...access import leading_load, offset_of
from ..planning.knobs import Knobs
from ..planning.plan import Nest
from ..planning.recorder import Recorder, fitted
from ..planning.stages import stays_in_rows

_TASK_VECTORS = 256
"""The vectors in one elementwise task: enough to hide the cost of finding its place."""


def lanes_for(nest: Nest, target: Target) -> int:
    dtype = (nest.reduction.term if nest.reduction else nest.value).dtype
    return max(1, target.vector_bytes // max(dtype.itemsize, 4))


def schedule_rows(schedule: Recorder, target: Target, knobs: Knobs) -> tuple[Variant, ...]:
    schedule.linearize()
    nests = schedule.plan.nests
    common = [
        x.variable for x in nests[0].loops if not x.reduces and all(x in n.loops for n in nests)
    ]
    if not stays_in_rows(schedule.plan, set(common)):
        return (schedule.variant(),)
    rows = schedule.merge(schedule.in_memory_order(nests[0], common))
    owns = [_own_loops(schedule, position, rows) for position in range(len(nests))]
    first = schedule.plan.nests[0]
    innermost = schedule.in_memory_order(first, [*rows, *owns[0]])[-1:]
    if innermost and innermost[0] in rows:
        rows, tile = _vectorize_across(schedule, rows, innermost[0], target, knobs)
        owns = [[*own, *tile] for own in owns]
    else:
        owns = [_vectorize_along(schedule, n, own, target, knobs) for n, own in enumerate(owns)]
    tile_last = list(
        reversed(dict.fromkeys(name for own in reversed(owns) for name in reversed(own)))
    )
    units = [
        x.variable
        for nest in schedule.plan.nests
        for x in nest.loops
        if x.variable not in (*rows, *tile_last)
    ]
    schedule.reorder([*rows, *dict.fromkeys(units), *tile_last])
    schedule.each("parallel", rows)
    if len(nests) > 1 and rows:
        schedule.step("compute_at", rows[-1])
    return (schedule.variant(),)


def _own_loops(schedule: Recorder, position: int, rows: Sequence[Variable]) -> list[Variable]:
    """A stage's loops that are not rows, with those that reduce last."""
    own: list[Variable] = []
    for reduces in (False, True):
        nest = schedule.plan.nests[position]
        alone = {x.variable for x in nest.loops if x.reduces == reduces and x.variable not in rows}
        alone -= {
            name for other in schedule.plan.nests if other is not nest for name in other.names
        }
        own += schedule.merge(schedule.in_memory_order(nest, [x for x in nest.names if x in alone]))
    return own


def _vectorize_across(
    schedule: Recorder, rows: Sequence[Variable], innermost: Variable, target: Target, knobs: Knobs
) -> tuple[list[Variable], list[Variable]]:
    """Puts neighbouring rows in one vector. Returns the loops over tasks, and those within one."""
    nests = schedule.plan.nests
    rows = [name for name in rows if name != innermost]
    lanes = fitted(lanes_for(nests[0], target), schedule.extent(innermost))
    if any(nest.reduction for nest in nests):  # several vectors, whose sums overlap in time
        vectors, lane = schedule.split(
            innermost, fitted((knobs.vectors or 4) * lanes, schedule.extent(innermost))
        )
        schedule.step("vectorize", lane)
        return [*rows, vectors], [lane]
    vectors, lane = schedule.split(innermost, lanes)
    schedule.step("vectorize", lane)
    within, count, most = [vectors, lane], 1, knobs.block or _TASK_VECTORS
    if (row := _transposed_loop(schedule, rows, lane)) and lanes > 1:
        blocks, unrolled = schedule.split(row, lanes)
        schedule.step("unroll", unrolled)
        rows[rows.index(row)], within, count = blocks, [vectors, unrolled, lane], lanes
    rows.append(within.pop(0))
    while rows and count < max(most // 8, 2):
        extent = schedule.extent(rows[-1])
        if isinstance(extent, int) and extent * count <= most:
            within.insert(0, rows.pop())
            count *= max(extent, 1)
        else:
            rows[-1], inner = schedule.split(rows[-1], max(most // count, 1))
            return rows, [inner, *within]
    return rows, within


def _transposed_loop(
    schedule: Recorder, rows: Sequence[Variable], lane: Variable
) -> Variable | None:
    """The loop that walks the main read in order, if the lanes do not.

    Together they make squares.
    """
    nest, *others = schedule.plan.nests
    lead = leading_load(nest.value, nest.names)
    if (
        others
        or lead is None
        or lead.operands
        or sizes.slope(offset_of(lead), lane) in (0, 1, None)
    ):
        return None
    found = (x for x in rows if sizes.slope(offset_of(lead), x) == 1)
    return next(
        (
            x
            for x in found
            if sizes.estimate(schedule.extent(x)) >= sizes.estimate(schedule.extent(lane))
        ),
        None,
    )


def _vectorize_along(
    schedule: Recorder, position: int, own: list[Variable], target: Target, knobs: Knobs
) -> list[Variable]:
    """Vectorizes a stage along its row. Returns its loops."""
    if not own:
        return own
    nest, extent = schedule.plan.nests[position], schedule.extent(own[-1])
    lanes = lanes_for(nest, target)
    if schedule.plan.loop(own[-1]).reduces:
        lanes *= knobs.vectors or (4 if isinstance(extent, int) and extent >= 16 * lanes else 2)
    vectors, lane = schedule.split(own[-1], fitted(lanes, extent))
    schedule.step("vectorize", lane)
    return [*own[:-1], vectors, lane]
