"""A GPU's part of the lowering: caches in shared memory, and reductions that threads share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ....dialects.compute.expressions import Check, Expr, Load, find
from ....dialects.loop import ForOp, Mode
from ....dialects.primitives import Primitive
from ..lowering.interface import NestLowering
from ..lowering.loops import EmitBody, Scope, run_loops
from ..planning.plan import Loop, Nest, Plan
from .threads import SharedCopy, combine_threads


class GpuLowering(NestLowering):
    def __init__(self, plan: Plan, nest: Nest) -> None:
        super().__init__(plan, nest)
        threads = [each for each in nest.loops if each.mode is Mode.THREAD]
        outside = nest.names[: nest.loops.index(threads[0])] if threads else []
        operands = (cache.operand for cache in plan.caches if cache.loop in outside)
        self.shared = [load for operand in operands for load in nest.cacheable_loads(operand)]
        """The loads that are cached outside the loops over threads, and so in shared memory."""
        self.has_tree = any(each.reduces for each in threads)
        self.ahead: dict[Load, SharedCopy] = {}
        """The copies whose next elements are in registers, in the loop that is being built."""

    @classmethod
    def enter(cls, scope: Scope, loops: Sequence[Loop]) -> Scope:
        """Puts loops of which none is over blocks in a grid of one block."""
        scope = replace(scope, guards_unrolled=True)  # registers can be indexed only by constants
        if any(each.mode is Mode.BLOCK for each in loops):
            return scope
        scope.add(single := ForOp.of((), Mode.BLOCK))
        return replace(scope, block=single.body.block)

    def starts_reduction(self, loop: Loop) -> bool:
        """Also true of thread loops that form a tree, which needs all their partial results."""
        return loop.reduces or (self.has_tree and loop.mode is Mode.THREAD)

    def total(
        self, scope: Scope, partial: Load, loops: Sequence[Loop], combiner: Primitive
    ) -> Expr:
        if not self.has_tree:
            return partial
        return combine_threads(scope, partial, [x for x in loops if x.has_cells], combiner)

    def run_marked(
        self, scope: Scope, loops: Sequence[Loop], body: EmitBody, *, in_full: bool
    ) -> None:
        """A prefetch reads a shared cache's next elements into registers, an iteration early."""
        *outer, last = loops
        asked = {each.operand for each in self.plan.prefetches if each.loop == last.variable}
        if not (early := [load for load in self.shared if load.source in asked]):
            run_loops(scope, loops, body, in_full=in_full)
            return

        def pipeline(scope: Scope) -> None:
            for load in early:
                self.ahead[load] = SharedCopy(scope, load, self.nest, last)
                self.ahead[load].prefetch(scope)
            run_loops(scope, [last], body, in_full=in_full)

        run_loops(scope, outer, pipeline, in_full=in_full)

    def cache(self, scope: Scope, load: Load, at: Loop, inner: Sequence[Loop]) -> Load:
        if load not in self.shared:
            return super().cache(scope, load, at, inner)
        copy = self.ahead.get(load) or SharedCopy(scope, load, self.nest, at)
        copy.fill(scope)
        return copy.element

    def padded_loads(self, scope: Scope, term: Expr) -> Collection[Load]:
        """The loads from shared memory, which has zeros past a tail, unless a check is there."""
        return () if find(term, Check) else self.shared
