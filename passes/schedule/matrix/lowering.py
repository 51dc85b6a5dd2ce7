"""The matrix unit's part of the lowering: dense copies of the factors, and their product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from ....dialects import loop
from ....dialects.attributes import SizeAttr
from ....dialects.compute.expressions import Expr, Literal, Load, apply, find, holds, map_loads
from ....dialects.loop import Mode
from ....dialects.primitives import DOTS, SELECT
from ....support import sizes
from ....support.caching import cached_property
from ....support.sizes import Size
from ...access import offset_of
from ..cpu.lowering import CpuLowering
from ..lowering.loops import Scope, run_loops
from ..lowering.operands import moving_loops
from ..planning.plan import Loop
from .steps import TileLoops


class MatrixLowering(CpuLowering):
    """The unit reads only copies, which hold whole tiles, so it never passes a buffer's end."""

    @cached_property
    def tile(self) -> TileLoops:
        return TileLoops.of(self.plan, self.nest)

    def reduction_cases(
        self, scope: Scope, loops: Sequence[Loop]
    ) -> list[tuple[Scope, Sequence[Loop]]]:
        return [(scope, loops)]

    def cache_factor(self, scope: Scope, factor: Expr, inner: Sequence[Loop]) -> Load:
        """Fills the words past the end of the sum with zeros. It skips the rows past the end."""
        loops = moving_loops(factor, inner)
        copy, summed = scope.allocate(factor.dtype, loops), {x.variable for x in inner if x.reduces}
        tails = tuple(limit for limit in scope.limits if limit.variables & summed)

        def store(scope: Scope) -> None:
            value = scope.reading(factor)
            if tails:
                value = map_loads(value, lambda load: load.guarded((*load.guard, *tails)))
                value = apply(SELECT, holds(tails), value, Literal.of(0, value.dtype))
            scope.store(copy, value)

        others = tuple(limit for limit in scope.limits if limit not in tails)
        run_loops(
            replace(scope, limits=others), self._copy_order(factor, loops), store, in_full=True
        )
        return copy

    def _copy_order(self, factor: Expr, loops: Sequence[Loop]) -> list[Loop]:
        """The loops of a copy, arranged to read whole vectors."""
        tile = self.tile
        others = [x for x in loops if x != tile.word]
        if tile.word not in loops:
            return others
        if factor is tile.by_row:
            return [
                *sorted(others, key=lambda x: x.reduces),
                replace(tile.word, mode=Mode.VECTORIZE),
            ]
        steps = {sizes.slope(offset_of(load), tile.word.variable) for load in find(factor, Load)}
        if steps == {1} and others and others[-1].mode is Mode.VECTORIZE:  # a square of shuffles
            *outer, lane = others
            rolled = (replace(x, mode=Mode.SERIAL) for x in outer)
            return [*rolled, replace(tile.word, mode=Mode.UNROLL), lane]
        return list(loops)

    def accumulate(self, scope: Scope, loops: Sequence[Loop]) -> Load:
        tile, dot = self.tile, DOTS[self.tile.kind]
        assert self.nest.reduction is not None
        sums = scope.allocate(self.nest.reduction.term.dtype, [tile.row, *tile.columns])
        steps, height, depth = (
            math.prod(x.extent for x in tile.steps),
            tile.row.extent,
            tile.word.extent,
        )
        operands = [
            self._block(scope, scope.cached[tile.by_row], steps, height, depth),
            self._block(scope, scope.cached[tile.by_column], steps, depth, tile.width),
            self._block(scope, sums, height, tile.width),
        ]
        properties = {**dot.spelling.properties, "rows": SizeAttr(self._rows(scope))}
        properties |= {"swapped": UnitAttr()} if tile.swapped else {}
        scope.add(loop.MultiplyTilesOp.create(operands=operands, properties=properties))
        return sums

    def _block(self, scope: Scope, element: Load, *shape: Size) -> SSAValue:
        """A view of what the tile's loops cover in a buffer, whose last dimensions they are."""
        start = sizes.substitute(offset_of(element), {x.variable: 0 for x in self.tile.loops})
        type = loop.BufferType(loop.Buffer.dense(element.dtype[shape]))
        return scope.add(loop.ViewOp.of(element.source, start, type)).results[0]

    def _rows(self, scope: Scope) -> Size:
        """At least as many of the tile's rows as are within the limits."""
        name = self.tile.row.variable
        limits = (x for x in scope.limits_on({name}) if sizes.slope(x.size, name) == -1)
        counts = (sizes.substitute(limit.size, {name: 0}) + 1 for limit in limits)
        return scope.facts.simplify(sizes.minimum(self.tile.row.extent, *counts))
