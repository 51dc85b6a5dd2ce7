"""Turns a plan into loops, once.

A reduction becomes three nests over the loops inside it: clear the partial results, update them,
and finish them with the epilogue. The partial results are a small buffer that unrolled and vector
loops index with constants, so LLVM keeps it in registers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.ir import Block

from ...dialects import loop
from ...dialects.attributes import spec_of
from ...dialects.compute import expressions
from ...dialects.compute.expressions import (
    Apply,
    Expr,
    Literal,
    Load,
    Reduce,
    apply,
    holds,
    identity,
)
from ...dialects.compute.stage import Stage
from ...dialects.loop import Mode
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.facts import Condition
from .loops import Body, Scope, run_loops
from .plan import Loop, Nest, Plan, Reduction
from .steps import cacheable_loads


class _NestBuilder:
    def __init__(self, plan: Plan, nest: Nest, packs: Block) -> None:
        self.plan, self.nest, self.packs = plan, nest, packs

    def enter(self, scope: Scope) -> Scope:
        spread = frozenset(each.name for each in self.nest.loops if each.is_spread)
        return replace(
            scope, limits=self.nest.limits, own=frozenset(self.nest.names), spread=spread
        )

    def build(self, scope: Scope, done: Sequence[Loop]) -> None:
        """Builds the loops after those that are `done`, which the scope is inside."""
        nest, scope = self.nest, self.enter(scope)
        for place in (None, *(each.name for each in done)):
            scope = self._with_caches(scope, place, nest.loops[len(done) :])
        loops = nest.loops[len(done) :]
        if (reduction := nest.reduction) is None:
            run_loops(scope, loops, lambda s: s.store(nest.store, s.reading(nest.value), s.masks))
            return

        def finish(scope: Scope, partial: Load, total: Expr) -> None:
            value = expressions.replace_node(nest.value, reduction.total, total)
            scope.store(nest.store, scope.reading(value, [partial]), scope.masks)

        def reduce(scope: Scope, rest: Sequence[Loop]) -> None:
            partial = self._accumulate(scope, rest, reduction)
            total: Expr = partial
            if (lane := rest[-1]).reduces and lane.mode is Mode.VECTORIZE:
                total = Reduce(partial.dtype, reduction.combiner, (lane.axis,), partial)
            spatial = [each for each in rest if not each.reduces]
            run_loops(scope, spatial, lambda scope: finish(scope, partial, total))

        self._descend(scope, loops, lambda each: each.reduces, reduce)

    def _descend(
        self,
        scope: Scope,
        loops: Sequence[Loop],
        stops: Callable[[Loop], bool],
        body: Callable[[Scope, Sequence[Loop]], None],
        *,
        in_full: bool = False,
    ) -> None:
        """Opens loops up to the first that `stops` picks, and makes the caches that they hold."""
        end = next((n for n, each in enumerate(loops) if stops(each)), len(loops))
        cached = {cache.loop for cache in self.plan.caches}
        pause = next((n + 1 for n in range(end) if loops[n].name in cached), None)
        if pause is None:
            run_loops(scope, loops[:end], lambda scope: body(scope, loops[end:]), in_full=in_full)
            return

        def resume(scope: Scope) -> None:
            scope = self._with_caches(scope, loops[pause - 1].name, loops[pause:])
            self._descend(scope, loops[pause:], stops, body, in_full=in_full)

        run_loops(scope, loops[:pause], resume, in_full=in_full)

    def _accumulate(self, scope: Scope, loops: Sequence[Loop], reduction: Reduction) -> Load:
        """Runs loops that start with a reduction into new partial results, and returns those."""
        cells = [each for each in loops if not each.reduces or each.mode is Mode.VECTORIZE]
        partial = scope.allocate(reduction.term.dtype, cells)
        start = identity(reduction.combiner, partial.dtype)
        self._each_cell(scope, cells, lambda scope: scope.store(partial, start))

        def update(scope: Scope, rest: Sequence[Loop]) -> None:
            if rest:
                inner = self._accumulate(scope, rest, reduction)
                merged = apply(reduction.combiner, partial, inner)
                inner_cells = [each for each in cells if each in rest]
                self._each_cell(scope, inner_cells, lambda scope: scope.store(partial, merged))
                return
            term = scope.reading(reduction.term)
            if scope.masks and loops[-1].reduces:
                term = apply("select", holds(scope.masks), term, start)
            scope.store(partial, _combined(reduction.combiner, partial, term))

        scope = replace(scope, limits=self._limits_that_matter(scope, reduction))
        first = loops[0]
        restarts = lambda each: each is not first and each.name in self.plan.accumulators  # noqa: E731
        self._descend(scope, loops, restarts, update, in_full=True)
        return partial

    def _limits_that_matter(self, scope: Scope, reduction: Reduction) -> tuple[Condition, ...]:
        """A whole tile can be computed past a tail along which only caches vary: they have room."""
        rest = expressions.map_loads(
            reduction.term, lambda x: Literal.of(0, x.dtype) if x in scope.cached else x
        )
        reducing = {each.name for each in self.nest.loops if each.reduces}

        def matters(limit: Condition) -> bool:
            names = limit.variables & scope.own
            return bool(names & (rest.variables | reducing) or names - scope.opened - scope.spread)

        return tuple(filter(matters, scope.limits))

    @staticmethod
    def _each_cell(scope: Scope, cells: Sequence[Loop], body: Body) -> None:
        run_loops(replace(scope, limits=(), masks=()), cells, body)

    def _with_caches(self, scope: Scope, place: str | None, inner: Sequence[Loop]) -> Scope:
        loads = (
            load
            for cache in self.plan.caches
            if cache.loop == place
            for load in cacheable_loads(self.plan, cache.operand)
            if load in self.nest.term_loads
        )
        made = {
            load: self._cache(scope, load, inner) if place else self._packed(scope, load)
            for load in loads
        }
        return replace(scope, cached={**scope.cached, **made})

    def _dimensions(self, load: Load, loops: Sequence[Loop]) -> list[Loop]:
        return [each for each in loops if each.name in load.variables]

    def _cache(self, scope: Scope, load: Load, inner: Sequence[Loop]) -> Load:
        loops = self._dimensions(load, inner)
        copy = scope.allocate(load.dtype, loops)
        run_loops(scope, loops, lambda scope: scope.store(copy, scope.reading(load)), in_full=True)
        return copy

    def _packed(self, scope: Scope, load: Load) -> Load:
        loops = self._dimensions(load, self.nest.loops)
        axes = tuple(each.axis for each in loops)
        limits = replace(scope, opened=frozenset()).limits_on({each.name for each in loops})
        fixed = [limit for limit in limits if all(map(sizes.is_index, limit.variables))]
        stage = Stage(load.dtype, axes, load.guarded((*load.guard, *fixed)))
        op = loop.PackOp.of(stage, loop.BufferType(loop.Buffer.dense(stage.spec, constant=True)))
        self.packs.add_op(op)
        return Load(load.dtype, op.result, tuple(axis.index for axis in axes))


def _combined(combiner: str, partial: Expr, term: Expr) -> Expr:
    if combiner == "addf" and isinstance(term, Apply) and term.primitive == "mulf":
        return apply("fma", *term.arguments, partial)
    return apply(combiner, partial, term)


def _localized(plan: Plan, scope: Scope) -> list[Nest]:
    """Allocates the temporaries, each without the part that the shared loops would index."""
    nests, shared = list(plan.nests), {each.name for each in plan.shared_loops}
    for position, writer in enumerate(plan.nests):
        if writer.target in plan.temporaries:
            moved = _local_buffer(writer, shared, scope)
            rewrite = functools.partial(expressions.map_loads, function=moved)
            nests = [nest.map_expressions(rewrite) for nest in nests]
            store = moved(writer.store)
            nests[position] = replace(
                nests[position], target=store.source, indices=store.direct_indices
            )
    return nests


def _local_buffer(writer: Nest, shared: set[str], scope: Scope) -> Callable[[Load], Load]:
    """Allocates one iteration's part of a nest's target, and returns what moves an access there."""
    spec, strides = spec_of(writer.target), loop.buffer_of(writer.target).strides
    rows = [n for n, index in enumerate(writer.indices) if sizes.variables(index) & shared]
    kept = sorted(set(range(len(strides))) - set(rows), key=lambda n: -sizes.estimate(strides[n]))
    used = sizes.variables(*(writer.indices[n] for n in rows)) - shared
    within = [each for each in writer.loops if each.name in used]
    shape = (*(spec.shape[n] for n in kept), *(each.extent for each in within))
    local = scope.add(loop.AllocOp.of(loop.Buffer.dense(TensorSpec(spec.dtype, shape))))

    def moved(load: Load) -> Load:
        if load.source is not writer.target:
            return load
        indices = (*(load.indices[n] for n in kept), *(each.index for each in within))
        return replace(load, source=local.results[0], indices=indices)

    return moved


def lower_plan(plan: Plan, block: Block, packs: Block) -> None:
    """Appends the plan's loops to `block`, and what it packs at compile time to `packs`."""
    shared = plan.shared_loops

    def stages(scope: Scope) -> None:
        for nest in _localized(plan, scope):
            _NestBuilder(plan, nest, packs).build(scope, shared)

    run_loops(
        _NestBuilder(plan, plan.nests[0], packs).enter(Scope(block, plan.facts)), shared, stages
    )
