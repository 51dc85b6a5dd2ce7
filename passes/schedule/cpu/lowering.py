"""A CPU's part of the lowering: lower tiles for short tails, copies in vectors, and prefetches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ....dialects import loop
from ....dialects.compute.expressions import Expr, Given, Load, find, map_loads
from ....dialects.loop import Mode, bodies
from ....dialects.loop.steps import split_names
from ....dialects.primitives import Primitive
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.sizes.facts import less
from ...access import offset_of
from ..lowering.interface import NestLowering
from ..lowering.loops import Scope, run_loops
from ..lowering.operands import copy_elements, moving_loops
from ..planning.plan import Cache, Loop, Nest, Plan, Prefetch

_MIN_HALVED_ROWS = 8
"""A tile with fewer rows is not halved, as too few sums would leave the multiply-adds idle."""
_STEPS_AT_ONCE = 8
_MAX_PREFETCHED_STRIDE = 4
_LINE_BYTES = 64
_MAX_PREFETCHED_BYTES = 2048
_MIN_HIDING_STEPS = 32
"""A shorter sum ends before a line could come from memory."""
_CACHED_BYTES = 1 << 19


class CpuLowering(NestLowering):
    ends_sums_early = True

    @classmethod
    def with_scalars(cls, scope: Scope, plan: Plan, nest: Nest) -> Nest:
        """LLVM cannot tell that the stores miss them, and would repeat all the work on them."""
        written = {each.target for each in plan.nests}
        scalars = (x for x in nest.loads if not x.indices and not x.guard)
        given = {
            load: Given(load.dtype, bodies.emit(load, scope.block))
            for load in dict.fromkeys(scalars)
            if load.source not in written and not plan.tensorized
        }
        if not given:
            return nest
        return nest.map_expressions(lambda root: map_loads(root, lambda x: given.get(x, x)))

    def reduction_cases(
        self, scope: Scope, loops: Sequence[Loop]
    ) -> list[tuple[Scope, Sequence[Loop]]]:
        """Builds a register tile, and one of half its height for a short tail of rows."""
        row = next((each for each in loops if each.mode is Mode.UNROLL and not each.reduces), None)
        if row is not None:
            self._fetch_for_epilogue(scope, loops)
        if row is None or sizes.estimate(row.extent) < _MIN_HALVED_ROWS:
            return [(scope, loops)]
        half = replace(row, extent=row.extent // 2)
        needs_more = scope.facts.simplify_all(
            limit.substitute({row.variable: half.extent})
            for limit in scope.limits_on({row.variable})
            if sizes.slope(limit.size, row.variable) == -1
            and not all(x.is_index for x in limit.variables)
        )
        if not needs_more:
            return [(scope, loops)]
        full, short = scope.branch(needs_more)
        return [(full, loops), (short, [half if each is row else each for each in loops])]

    def _fetch_for_epilogue(self, scope: Scope, loops: Sequence[Loop]) -> None:
        """Asks for the lines that a tile will read at its end, so that they come while it sums."""
        *others, lane = cells = [each for each in loops if not each.reduces]
        depth = math.prod(each.extent for each in loops if each.reduces)
        if not all(each.is_spread for each in cells) or sizes.estimate(depth) < _MIN_HIDING_STEPS:
            return
        names, rolled = {x.variable for x in others}, [replace(x, mode=Mode.SERIAL) for x in others]
        places = [
            _at(x, {lane.variable: 0})
            for x in find(self.nest.value, Load)
            if not x.operands
            and names <= x.variables | {y.variable for y in others if y.extent == 1}
            and sizes.slope(offset_of(x), lane.variable) == 1
            and not scope.facts.proves(less(loop.buffer_of(x.source).bytes, _CACHED_BYTES))
        ]

        def ask(scope: Scope) -> None:
            scope.block.add_ops(loop.PrefetchOp.of(x.source, x.direct_indices) for x in places)

        if places:
            run_loops(replace(scope, limits=(), masks=()), rolled, ask)

    def total(
        self, scope: Scope, partial: Load, loops: Sequence[Loop], combiner: Primitive
    ) -> Expr:
        """Copies a register tile to memory, if a tail makes a plain loop read it.

        Only a buffer whose every index is a constant is sure to stay in registers.
        """
        cells = [each for each in loops if each.has_cells]
        unrolled = {each.variable for each in cells if each.mode is Mode.UNROLL}
        if all(each.is_spread for each in cells) and scope.limits_on(unrolled):
            tile, partial = partial, scope.allocate(partial.dtype, cells)
            run_loops(replace(scope, limits=(), masks=()), cells, lambda s: s.store(partial, tile))
        return super().total(scope, partial, loops, combiner)

    def cache(self, scope: Scope, load: Load, at: Loop, inner: Sequence[Loop]) -> Load:
        """Copies an operand. One that transposes goes in blocks, to move whole vectors."""
        moving = moving_loops(load, inner)
        if not (found := _blocked_order(load, moving)):
            return super().cache(scope, load, at, inner)
        copy = scope.allocate(load.dtype, moving)
        loops, cut, (blocks, within) = found
        values = {cut.variable: blocks.index * within.extent + within.index}
        limits = (x.substitute(values) for x in (*scope.limits, less(cut.index, cut.extent)))
        own = scope.own | {blocks.variable, within.variable}
        scope = replace(scope, limits=tuple(limits), own=own)
        copy_elements(scope, loops, _at(load, values), _at(copy, values))
        return copy

    def prefetch(self, scope: Scope, request: Prefetch, inner: Sequence[Loop]) -> None:
        for load in self.nest.direct_loads(request.operand):
            if Cache(request.operand, None) in self.plan.caches and load in scope.cached:
                _prefetch_packed(scope, scope.cached[load], request, inner)
            else:
                _prefetch(scope, scope.cached.get(load, load), request, inner)


def _at(load: Load, values: dict[Variable, Size]) -> Load:
    image = load.with_sizes(lambda size: sizes.substitute(size, values))
    assert isinstance(image, Load)
    return image


def _blocked_order(
    load: Load, loops: Sequence[Loop]
) -> tuple[list[Loop], Loop, tuple[Loop, Loop]] | None:
    """For a copy that transposes: its loops, the one that is cut into blocks, and its parts."""
    steps = {each: sizes.slope(offset_of(load), each.variable) for each in loops}
    plain = [each for each in loops if each.reduces and not each.is_spread]
    if not plain or not (last := loops[-1]).is_spread:
        return None
    cut = next((each for each in plain if steps[each] == 1), plain[-1])
    others = [x for x in loops[:-1] if x != cut]
    outer, inner = split_names(cut.variable.suffixed("t"))

    def parts(length: Size, mode: Mode) -> tuple[Loop, Loop]:
        return Loop(outer, sizes.ceildiv(cut.extent, length), True), Loop(inner, length, True, mode)

    if last.mode is Mode.VECTORIZE and steps[last] != 1 and steps[cut] == 1:
        squares = parts(last.extent, Mode.UNROLL)  # which the lowering to LLVM does by shuffles
        return [*others, *squares, last], cut, squares
    if last.mode is Mode.UNROLL and steps[last] == 1:
        # A tile's rows are neighbours, and move as one vector. A few steps fill whole cache lines.
        blocks, within = parts(_STEPS_AT_ONCE, Mode.SERIAL)
        return [blocks, *others, within, replace(last, mode=Mode.VECTORIZE)], cut, (blocks, within)
    return None


def _prefetch_packed(scope: Scope, load: Load, request: Prefetch, inner: Sequence[Loop]) -> None:
    """Asks for each line of what the later iteration will read, which lies in one piece."""
    moving, size = moving_loops(load, inner), load.dtype.itemsize
    length = math.prod(sizes.estimate(each.extent) for each in moving) * size
    if length > _MAX_PREFETCHED_BYTES:
        _prefetch(scope, load, request, inner)
        return
    ahead = {request.loop: sizes.variable(request.loop) + request.distance}
    *outer, last = _at(load, {**{x.variable: 0 for x in moving}, **ahead}).direct_indices
    for start in range(0, length, _LINE_BYTES):
        scope.add(loop.PrefetchOp.of(load.source, (*outer, last + start // size)))


def _prefetch(scope: Scope, load: Load, request: Prefetch, inner: Sequence[Loop]) -> None:
    """Asks for one address in each vector's length of the later iteration's first step."""
    moving = moving_loops(load, inner)
    unrolled = [each for each in moving if each.mode is Mode.UNROLL]
    known = scope.opened | {each.variable for each in unrolled}
    own = scope.own | {each.variable for each in moving}  # with the loops of a block
    first = {name: 0 for name in load.variables - known if name in own}
    ahead, lanes = {request.loop: sizes.variable(request.loop) + request.distance}, [{}]
    for lane in (each for each in moving if each.mode is Mode.VECTORIZE):
        step = sizes.slope(offset_of(load), lane.variable)
        if isinstance(step, int) and 1 < step <= _MAX_PREFETCHED_STRIDE:
            lanes = [{lane.variable: n * lane.extent // step} for n in range(step)]

    def ask(scope: Scope) -> None:
        for later in (_at(load, {**first, **ahead, **lane}) for lane in lanes):
            scope.add(loop.PrefetchOp.of(later.source, later.direct_indices))

    run_loops(replace(scope, limits=(), masks=()), unrolled, ask)
