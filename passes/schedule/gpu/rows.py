"""The default GPU schedule for kernels that read each element about once.

Neighbouring threads take neighbouring elements, so that their accesses coalesce. Where memory runs
across the rows, as in elementwise work, a thread takes a whole row. Where it runs along them,
several threads share a row, and combine their results in a tree.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from ....dialects.loop import Mode, Variant
from ....dialects.loop.steps import StageRef
from ....support import sizes
from ....support.errors import ScheduleError
from ....support.sizes import Size, Variable
from ....support.sizes.facts import at_most
from ..planning.plan import Nest
from ..planning.recorder import Option, Recorder, fitted
from ..planning.stages import stays_in_rows

_THREADS = 256
_WARP = 32
_MIN_SHARED_ROW = 16
"""The shortest row that threads share. One thread is faster on a shorter one."""
_MAX_WARP_ROW = 1024
_MAX_KEPT_ELEMENTS = 16
"""The most elements of one row's temporary that are kept in shared or private memory."""
_BUSY_THREADS = 32768
_CHUNK_STEPS = 64
"""A thread's share of a reduction that is cut into chunks, for lack of rows."""


def _rows(schedule: Recorder) -> list[Variable]:
    nests = schedule.plan.nests
    return [
        x.variable for x in nests[0].loops if not x.reduces and all(x in n.loops for n in nests)
    ]


def _own(schedule: Recorder, position: int, *, reduces: bool) -> list[Variable]:
    """The loops that only this stage has, and that are not rows. Outermost in memory first."""
    nest = schedule.plan.nests[position]
    others = {name for other in schedule.plan.nests if other is not nest for name in other.names}
    own = (x.variable for x in nest.loops if x.reduces == reduces and x.variable not in others)
    return schedule.in_memory_order(nest, [x for x in own if x not in _rows(schedule)])


def _count(schedule: Recorder, loops: Sequence[Variable]) -> Size:
    return math.prod(map(schedule.extent, loops))


def _runs_along(schedule: Recorder) -> bool:
    """Whether memory runs along the first stage's reduction, and that is worth sharing."""
    steps = _own(schedule, 0, reduces=True)
    order = schedule.in_memory_order(schedule.plan.nests[0], [*_rows(schedule), *steps])
    is_long = sizes.estimate(_count(schedule, steps)) >= _MIN_SHARED_ROW
    return is_long and order[-1] in steps


def _arrange(schedule: Recorder, lanes: int) -> Recorder:
    """Gives each row this many threads."""
    schedule = schedule.copy()
    positions = range(len(schedule.plan.nests))
    owns = [[_own(schedule, n, reduces=kind) for kind in (False, True)] for n in positions]
    can_join = len(positions) > 1 and stays_in_rows(schedule.plan, set(_rows(schedule)))
    can_join &= all(_is_kept_small(schedule, nest) for nest in schedule.plan.nests)
    blocks, threads, serial = list[Variable](), list[Variable](), list[Variable]()
    if rows := schedule.in_memory_order(schedule.plan.nests[0], _rows(schedule)):
        blocks = [schedule.fuse(rows)]
        if (height := fitted(_THREADS // lanes, schedule.extent(blocks[0]))) > 1:
            blocks[0], *threads = schedule.split(blocks[0], height)
    joint = [*blocks, *threads][-1:] if lanes == 1 else blocks
    for spatial, steps in owns:
        # A tree has a cell in shared memory for each of the row's results.
        has_tree = steps and _count(schedule, spatial) == 1
        if lanes > 1 and (shared := steps if has_tree else spatial):
            turns, lane = schedule.split(schedule.fuse(shared), lanes)
            shared[:] = [turns]
            threads.append(lane)
        serial += [*spatial, *steps]
    units = [name for name in schedule.plan.names if name not in (*blocks, *threads, *serial)]
    schedule.reorder([*blocks, *threads, *units, *serial])
    schedule.each("bind", blocks, Mode.BLOCK)
    schedule.each("bind", threads, Mode.THREAD)
    if not blocks and not threads:
        schedule.step("offload")
    if can_join and joint:
        schedule.step("compute_at", joint[0])
    return schedule


def _is_kept_small(schedule: Recorder, nest: Nest) -> bool:
    own = (x.variable for x in nest.loops if not x.reduces and x.variable not in _rows(schedule))
    count = _count(schedule, list(own)) if nest.target in schedule.plan.temporaries else 0
    return isinstance(count, int) and count <= _MAX_KEPT_ELEMENTS


def _in_chunks(schedule: Recorder, lanes: int) -> Recorder:
    """Two kernels: one reduces each chunk, and the other the chunks' results."""
    schedule = schedule.copy()
    steps = schedule.fuse(_own(schedule, 0, reduces=True))
    schedule.step("rfactor", schedule.split(steps, lanes * _CHUNK_STEPS)[0])
    for position in range(2):
        schedule.replay(_arrange(schedule.alone(position), lanes).steps)
    return schedule


def _options(schedule: Recorder, *, slides: bool) -> Iterator[Option]:
    """Arrangements, each with the sizes that it suits. The last suits all."""
    along, steps = not slides and _runs_along(schedule), _own(schedule, 0, reduces=True)
    depth, lanes = _count(schedule, steps), _THREADS if along else 1
    if steps and len(schedule.plan.nests) == 1:
        is_idle = at_most(_count(schedule, _rows(schedule)) * lanes, _BUSY_THREADS)
        is_deep = at_most(4 * lanes * _CHUNK_STEPS, depth)
        yield [is_idle, is_deep], partial(_in_chunks, schedule, lanes)
    if along:
        yield [at_most(depth, _MAX_WARP_ROW)], partial(_arrange, schedule, _WARP)
    yield [], partial(_arrange, schedule, lanes)


def schedule_gpu_rows(schedule: Recorder, *, slides: bool) -> tuple[Variant, ...]:
    """Schedules a kernel by rows. `slides` says that neighbours read overlapping windows."""
    for position in reversed(range(len(schedule.plan.nests))):
        with suppress(ScheduleError):  # arithmetic is cheaper than memory that has no fixed size
            schedule.step("inline", StageRef(position))
    schedule.linearize()
    return schedule.variants(_options(schedule, slides=slides))
