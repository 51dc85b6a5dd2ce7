"""The default schedule for a pool that runs along the rows of planar images.

Rows are often a vector or two long, and each tap has its own mask at their ends. So a task takes
one column of vectors down a few rows, with the taps unrolled, and the masks are made once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....dialects.compute.stage import Stage
from ....dialects.loop import Variant
from ....support.sizes import Variable
from ....support.targets import Target
from ...access import distance, offset_of
from ..planning.knobs import Knobs
from ..planning.plan import Nest
from ..planning.recorder import Recorder, fitted
from .rows import lanes_for, schedule_rows

_ROWS, _TASK_VECTORS = 16, 32
_MAX_UNROLLED = 16
_MAX_STRIDE = 4
"""Windows that lie further apart are better read one by one, each as a vector."""


def is_planar_pool(stage: Stage, column: Variable) -> bool:
    """Whether it reduces windows of one tensor, and `column` is an axis of the image.

    That is so if the windows slide along it, or if its length is not fixed, as that of channels is.
    """
    extent = next(axis.extent for axis in stage.axes if axis.variable == column)
    return not stage.factors and (column in stage.window_axes or not isinstance(extent, int))


def _reads_many_images(nest: Nest, taps: Sequence[Variable], row: Variable) -> bool:
    """Whether its taps lie far apart. Such streams are prefetched only if each is read in order."""
    offsets = map(offset_of, nest.term_loads)
    return any(
        _ROWS * distance(x, row) < distance(x, tap) < math.inf for x in offsets for tap in taps
    )


def schedule_pool(
    schedule: Recorder, column: Variable, target: Target, knobs: Knobs
) -> tuple[Variant, ...]:
    (nest,) = schedule.plan.nests
    if any(_MAX_STRIDE < distance(offset_of(x), column) < math.inf for x in nest.term_loads):
        return schedule_rows(schedule, target, knobs)
    kept = [x.variable for x in nest.loops if not x.reduces and x.variable != column]
    taps = [x.variable for x in nest.loops if x.reduces]
    outer = schedule.in_memory_order(nest, kept)
    units = [name for name in kept if name not in outer]
    vectors, lane = schedule.split(column, fitted(lanes_for(nest, target), schedule.extent(column)))
    strip, vector = schedule.split(vectors, _TASK_VECTORS)
    rows = list[Variable]()
    if outer and not _reads_many_images(nest, taps, outer[-1]):
        outer[-1], *rows = schedule.split(outer[-1], knobs.rows or _ROWS)
    schedule.reorder([*outer, strip, *units, vector, *rows, *taps, lane])
    schedule.each("parallel", [*outer, strip])
    copies = 1
    for tap in reversed(taps):
        copies *= extent if isinstance(extent := schedule.extent(tap), int) else 0
        if 0 < copies <= _MAX_UNROLLED:
            schedule.step("unroll", tap)
    schedule.step("vectorize", lane)
    if rows and (ahead := _ROWS if knobs.prefetch is None else knobs.prefetch):
        # The hardware does not foresee a walk down columns, so a task asks for the next one's rows.
        for operand in schedule.plan.operands:
            if any(rows[0] in load.variables for load in schedule.plan.cacheable_loads(operand)):
                schedule.step("prefetch", operand, rows[0], ahead)
    return (schedule.variant(),)
