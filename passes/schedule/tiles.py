"""The default schedule for reductions that reuse what they read: products, convolutions, pools.

The result is cut into tiles of `rows` by `vectors`, whose partial sums stay in registers for the
whole reduction. Each step loads a few vectors from a packed panel of one operand, and multiplies
them by a scalar of the other for each row.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from operator import attrgetter

from xdsl.ir import SSAValue

from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import Load
from ...dialects.loop import Variant
from ...support import sizes
from ...support.facts import Condition, Facts, at_most
from ...support.sizes import Size
from ...support.targets import Target
from ..access import distance, is_constant, offset_of
from .recorder import Recorder
from .rows import lanes_for
from .steps import cacheable_loads, split_names

_MAX_ROWS = 8
"""Each row needs a pointer, and x86-64 has few general registers."""
_TAIL_FREE_RATE = 0.75
_BLOCK_ROWS = 256
"""The rows that share one pass over a panel."""


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def choose_tile(rows: Size, columns: Size, lanes: int, target: Target, schedule: Recorder) -> Tile:
    """The tile that wastes least: on loads, on waiting for sums, and past the edges."""
    facts = schedule.plan.facts

    def filled(extent: Size, step: int) -> float:
        if isinstance(extent, int):
            return extent / max(1, sizes.evaluate(sizes.ceildiv(extent, step), {}) * step)
        if facts.multiple(extent) % step == 0:
            return 1
        typical = max(facts.multiple(extent), 128)
        return typical / (typical + step / 2)

    def rate(tile: Tile) -> float:
        sums = tile.rows * tile.vectors
        # Two multiply-adds and two loads start in each cycle, and a sum takes four or five.
        # A vector comes from further away than a scalar.
        loads = tile.rows + tile.vectors
        cycles = max(sums, 10, 1.2 * loads) + 0.1 * loads + 0.2 * tile.vectors
        return sums * tile.lanes / cycles * filled(rows, tile.rows) * filled(columns, tile.width)

    if isinstance(columns, int):
        lanes = min(lanes, 1 << max(columns - 1, 0).bit_length())
    candidates = [
        Tile(height, vectors, lanes)
        for vectors in range(1, 9)
        for height in range(1, _MAX_ROWS + 1)
        if (height + 1) * vectors + 1 <= target.registers
    ]
    # A declared multiple asks for code with no tail, and gets it unless that costs much speed.
    for extent, step in ((rows, attrgetter("rows")), (columns, attrgetter("width"))):
        if (multiple := facts.multiple(extent)) > Facts().multiple(extent):
            enough = _TAIL_FREE_RATE * max(map(rate, candidates))
            whole = [x for x in candidates if multiple % step(x) == 0 and rate(x) >= enough]
            candidates = whole or candidates
    return max(candidates, key=rate)


@dataclass(frozen=True)
class _Roles:
    """The loops of a tiled nest."""

    outer: list[str]
    row: str | None
    column: str
    reductions: list[str]
    packed: list[SSAValue]
    """Constant operands that vary along the columns."""
    panels: list[Load]
    """Loads of other operands that vary along the columns, and that every row shares."""
    streams: bool
    """Whether each row loads vectors of its own, as in a depthwise convolution or a pool."""


def _assign_roles(schedule: Recorder, column: str) -> _Roles:
    schedule.linearize()
    plan = schedule.plan
    (nest,) = plan.nests
    while column not in nest.names:
        column = split_names(column)[1]
    along = [load for load in nest.term_loads if column in load.variables]
    packed = list(dict.fromkeys(x.source for x in along if _can_pack(schedule, x.source)))
    spatial = [x.name for x in nest.loops if not x.reduces and x.name != column]
    spatial.sort(key=lambda name: -distance(offset_of(nest.store), name))
    moving = [name for name in spatial if schedule.extent(name) != 1]
    rows = [name for name in moving if not any(name in load.variables for load in along)]
    streams = not rows and any(load.source not in packed for load in along)
    if streams:
        rows = moving[-1:]
    outer = [name for name in spatial if name not in rows]
    others = [load for load in nest.term_loads if load not in along]
    if outer and outer[-1] in moving and not any(outer[-1] in load.variables for load in others):
        *outer[-1:], column = schedule.merge([outer[-1], column], packed)

    # Loops that decide a guard go outside, so that the innermost one tests nothing.
    lead = next((load for load in nest.term_loads if load.source not in packed), nest.store)
    guarded = {name for load in nest.term_loads for each in load.guard for name in each.variables}
    reductions = [each.name for each in nest.loops if each.reduces]
    reductions.sort(key=lambda name: (name not in guarded, -distance(offset_of(lead), name)))
    reductions = schedule.merge(reductions, packed)
    row = schedule.fuse(rows) if rows else None
    loads = (x for x in schedule.plan.nests[0].term_loads if column in x.variables and not streams)
    panels = [
        x for x in loads if x.source not in packed and x in cacheable_loads(schedule.plan, x.source)
    ]
    return _Roles(outer, row, column, reductions, packed, panels, streams)


def _can_pack(schedule: Recorder, operand: SSAValue) -> bool:
    """Whether it is a constant that packing would not much enlarge."""
    loads = cacheable_loads(schedule.plan, operand) if is_constant(operand) else []
    names = frozenset[str]().union(*(load.variables for load in loads))
    if not loads or not all(map(sizes.is_index, names)):
        return False
    count = math.prod(map(schedule.extent, names))
    return isinstance(count, int) and count <= 2 * sizes.estimate(spec_of(operand).count)


def schedule_tiles(schedule: Recorder, column: str, target: Target) -> tuple[Variant, ...]:
    roles = _assign_roles(schedule, column)
    (nest,) = schedule.plan.nests
    facts, itemsize = schedule.plan.facts, target.vector_bytes // lanes_for(nest, target)
    rows = schedule.extent(roles.row) if roles.row else 1
    columns = schedule.extent(roles.column)
    depth = math.prod(map(schedule.extent, roles.reductions))
    tile = choose_tile(rows, columns, lanes_for(nest, target), target, schedule)

    def arranged(*conditions: Condition, **choices: bool) -> Variant:
        variant = schedule.copy()
        _arrange(variant, roles, tile, target, **choices)
        return variant.variant(*facts.simplify_all(conditions))

    fits = at_most(depth * columns * itemsize, target.l2_bytes // 2)
    if roles.streams or (not roles.panels and facts.proves(fits)):
        return (arranged(by_rows=True),)
    shallow = at_most(depth, target.l2_bytes // 2 // (tile.width * itemsize))
    options: list[tuple[tuple[Condition, ...], dict[str, bool]]] = []
    if roles.panels and all(distance(offset_of(x), roles.column) == 1 for x in roles.panels):
        options.append(((at_most(rows, 2 * tile.rows),), {"copied": False}))
    if roles.panels or isinstance(depth, int):  # a packed constant has one layout for all variants
        options += [((shallow,), {}), ((), {"deep": True})]
    else:
        options.append(((), {}))
    variants: list[Variant] = []
    for conditions, choices in options:
        if not any(map(facts.refutes, conditions)):
            variants.append(arranged(*conditions, **choices))
            if not variants[-1].conditions:
                break
    return tuple(variants)


def _arrange(
    schedule: Recorder,
    roles: _Roles,
    tile: Tile,
    target: Target,
    *,
    by_rows: bool = False,
    copied: bool = True,
    deep: bool = False,
) -> None:
    """Orders the loops so that what is read again stays in cache.

    `by_rows` finishes each row of tiles in turn, which suits panels that fit in cache. Otherwise
    each panel serves a block of rows; `copied` first packs it if it is not constant, and `deep`
    also cuts the reduction into slices that fit.
    """
    panel, inside = schedule.split(roles.column, tile.width)
    vector, lane = schedule.split(inside, tile.lanes)
    tasks, between, spread = [*roles.outer, panel], [], [vector]
    if roles.row:
        row_tiles, row = schedule.split(roles.row, tile.rows)
        spread.insert(0, row)
        if by_rows:
            tasks, between = [*roles.outer, row_tiles], [panel]
        else:
            block, within = schedule.split(row_tiles, _BLOCK_ROWS // tile.rows)
            tasks, between = [*roles.outer, block, panel], [within]
    reductions, copied_at = list(roles.reductions), panel
    if deep:
        inner = math.prod(sizes.estimate(schedule.extent(name)) for name in reductions[1:])
        steps = target.l2_bytes // 8 // (tile.vectors * target.vector_bytes)
        copied_at, reductions[0] = schedule.split(reductions[0], max(1, steps // max(inner, 1)))
        between.insert(0, copied_at)
    schedule.reorder([*tasks, *between, *reductions, *spread, lane])
    schedule.each("parallel", tasks)
    schedule.each("unroll", spread)
    schedule.step("vectorize", lane)
    if deep:
        schedule.step("cache_write", reductions[0])
    for operand in roles.packed:
        schedule.step("pack", operand)
    for operand in dict.fromkeys(load.source for load in roles.panels if copied):
        schedule.step("cache_read", operand, copied_at)
