"""The default GPU schedule for contractions: products and convolutions.

A block of 16 by 16 threads computes a tile of the result, and each thread keeps a few rows and
columns of it in registers. For every few steps of the reduction, the block copies both operands'
parts to shared memory, and reads the next ones while it computes. The epilogue runs on the
registers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ....dialects.compute.expressions import Load
from ....dialects.loop import Mode, Variant
from ....dialects.loop.steps import split_names
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.sizes.facts import Condition, at_most
from ....support.targets.gpus import Gpu
from ...access import distance, is_constant, offset_of
from ..planning.recorder import Recorder, fitted

_SIDE = 16
_VECTOR = 4
"""The neighbouring elements that a thread takes, which one instruction reads from shared memory."""
_BUSY_BLOCKS = 128
"""About as many as a large GPU has multiprocessors. With fewer blocks, smaller tiles are faster."""


@dataclass(frozen=True)
class _Tile:
    each: int
    """The rows, and the columns, of one thread."""
    depth: int
    """The steps of the reduction between two barriers."""


_TILES = (_Tile(8, 8), _Tile(4, 16), _Tile(2, 32))


@dataclass(frozen=True)
class _Roles:
    batch: list[Variable]
    row: Variable
    column: Variable
    reductions: list[Variable]


def _assign_roles(schedule: Recorder, column: Variable) -> _Roles | None:
    """Sorts a contraction's loops into batch, rows, columns and reductions.

    This is None unless the rows share what the columns read, and the columns what the rows read.
    """
    schedule.linearize()
    (nest,) = schedule.plan.nests
    while column not in nest.names:
        column = split_names(column)[1]
    along = [load for load in nest.term_loads if column in load.variables]
    others = [load for load in nest.term_loads if load not in along]
    spatial = [each.variable for each in nest.loops if not each.reduces]
    spatial.sort(key=lambda name: -distance(offset_of(nest.store), name))

    def unused_by(loads: Sequence[Load]) -> list[Variable]:
        moving = (name for name in spatial if schedule.extent(name) != 1)
        return [name for name in moving if not any(name in load.variables for load in loads)]

    rows = unused_by(along)
    columns = [name for name in unused_by(others) if name not in rows]
    if not (rows and columns and others):
        return None
    lead = next((load for load in nest.term_loads if not is_constant(load.source)), along[0])
    reductions = [each.variable for each in nest.loops if each.reduces]
    reductions = schedule.merge(sorted(reductions, key=lambda x: -distance(offset_of(lead), x)))
    while len(reductions) > 1 and sizes.estimate(schedule.extent(reductions[-1])) < _SIDE:
        reductions[-2:] = [schedule.fuse(reductions[-2:])]
    batch = [name for name in spatial if name not in (*rows, *columns)]
    return _Roles(batch, schedule.fuse(rows), schedule.fuse(columns), reductions)


def _split_side(
    schedule: Recorder, name: Variable, each: int
) -> tuple[Variable, Variable, list[Variable]]:
    """Returns the loop over blocks, the one over threads, and those within a thread."""
    each = fitted(each, sizes.ceildiv(schedule.extent(name), _SIDE))
    block, rest = schedule.split(name, _SIDE * each)
    groups = []
    if each > _VECTOR:
        *groups, rest = schedule.split(rest, _SIDE * _VECTOR)
    thread, own = schedule.split(rest, min(each, _VECTOR))
    return block, thread, [*groups, own]


def _arrange(schedule: Recorder, roles: _Roles, tile: _Tile, gpu: Gpu) -> Recorder:
    schedule = schedule.copy()
    blocks, threads, (own_rows, own_columns) = zip(
        *(_split_side(schedule, name, tile.each) for name in (roles.row, roles.column)), strict=True
    )
    *outer, last = roles.reductions
    per_step = math.prod(sizes.estimate(each.extent) for each in schedule.plan.nests[0].block)
    depth = max(tile.depth // per_step, 1)
    slices, steps = schedule.split(last, fitted(depth, schedule.extent(last)))
    unrolled = [steps, *own_rows, *own_columns]
    schedule.reorder([*roles.batch, *blocks, *outer, slices, *threads, *unrolled])
    schedule.each("bind", [*roles.batch, *blocks], Mode.BLOCK)
    schedule.each("bind", threads, Mode.THREAD)
    schedule.each("unroll", unrolled)
    room = gpu.shared_bytes
    for operand in schedule.plan.operands:
        loads = [x for x in schedule.plan.cacheable_loads(operand) if x.variables & {steps, slices}]
        needed = sum(x.dtype.itemsize for x in schedule.plan.cacheable_loads(operand))
        needed *= depth * per_step * (_SIDE * tile.each + _VECTOR)
        if loads and needed <= room:
            schedule.step("cache_read", operand, slices)
            if schedule.extent(slices) != 1:
                schedule.step("prefetch", operand, slices, 1)
            room -= needed
    return schedule


def _keeps_busy(tile: _Tile, batch: Size, rows: Size, columns: Size) -> list[Condition]:
    side = _SIDE * tile.each
    fills = [at_most(3 * side // 4, extent) for extent in (rows, columns)]
    return [*fills, at_most(_BUSY_BLOCKS * side**2, batch * rows * columns)]


def schedule_gpu_tiles(
    schedule: Recorder, column: Variable, gpu: Gpu
) -> tuple[Variant, ...] | None:
    """The largest tiles that keep the GPU busy. None if the stage shares no reads both ways."""
    schedule = schedule.copy()
    if (roles := _assign_roles(schedule, column)) is None:
        return None
    (nest,) = schedule.plan.nests
    batch = math.prod(map(schedule.extent, roles.batch))
    rows, columns = map(schedule.extent, (roles.row, roles.column))
    is_wide = any(load.dtype.itemsize > 4 for load in (nest.store, *nest.term_loads))
    return schedule.variants(
        (
            [] if tile is _TILES[-1] else _keeps_busy(tile, batch, rows, columns),
            partial(_arrange, schedule, roles, tile, gpu),
        )
        for tile in _TILES[is_wide:]  # 64 sums of two registers each would not fit
    )
