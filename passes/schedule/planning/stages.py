"""The steps that join stages, or make new ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....dialects.attributes import spec_of
from ....dialects.compute import expressions
from ....dialects.compute.expressions import Expr, Load, Reduce, apply, find, holds, identity
from ....dialects.loop import underlying
from ....dialects.primitives import SELECT
from ....support import sizes
from ....support.dtypes import TensorSpec
from ....support.errors import ScheduleError
from ....support.sizes import Size, Variable
from ....support.sizes.axes import inside
from ....support.sizes.facts import Condition, Facts, less
from .plan import Loop, Nest, Plan, Reduction, memory_order, placeholder

_FEW_ROWS = 8


def _only_where(root: Expr, guard: Sequence[Condition], otherwise: Expr) -> Expr:
    """`root` where the guard holds. Elsewhere it reads nothing, and fails no check."""
    if not guard:
        return root
    root = expressions.map_loads(root, lambda load: load.guarded((*load.guard, *guard)))
    root = expressions.check_only_where(root, holds(guard))
    return apply(SELECT, holds(guard), root, otherwise)


def inline(plan: Plan, stage: Nest) -> Plan:
    """Computes a stage's elements where they are read, and never stores them."""
    names = [sizes.as_variable(index) for index in stage.indices]
    if stage.target not in plan.temporaries:
        raise ScheduleError("the stage is a result of the kernel")
    if stage.reduction or find(stage.value, Reduce):
        raise ScheduleError("the stage is a reduction")
    if names != stage.names or plan.shared or plan.caches or plan.prefetches or plan.tensorized:
        raise ScheduleError("inline before the other steps")

    def element(load: Load) -> Expr:
        if load.source is not stage.target:
            return load
        if load.operands:
            raise ScheduleError("the stage is read at positions that come from data")
        at = dict(zip(stage.names, load.direct_indices, strict=True))
        return _only_where(expressions.substitute(stage.value, at), load.guard, load.fill or load)

    return replace(plan, nests=tuple(x.map_loads(element) for x in plan.nests if x is not stage))


def rfactor(plan: Plan, loop: Loop) -> Plan:
    """Keeps a result for each iteration of a reduction loop, which so becomes an ordinary one.

    A new stage combines them. Its loops have the first one's names, with `.r`.
    """
    plan.require_plain(loop)
    nest, *others = (each for each in plan.nests if loop in each.loops)
    if not loop.reduces or nest.reduction is None or others:
        raise ScheduleError("it takes a reduction loop of one stage")
    if plan.shared or plan.caches or plan.tensorized:
        raise ScheduleError("use it before compute_at, cache_read, pack and tensorize")
    combiner, spec = nest.reduction.combiner, spec_of(nest.target)
    spec = TensorSpec(nest.reduction.term.dtype, (loop.extent, *spec.shape))
    partial = Load(spec.dtype, placeholder(spec), (loop.index, *nest.indices))
    # Every partial result must be written, so a tail in this loop moves into the term.
    tails = [limit for limit in nest.limits if loop.variable in limit.variables]
    term = _only_where(nest.reduction.term, tails, identity(combiner, spec.dtype))
    loops = tuple(replace(x, reduces=False) if x == loop else x for x in nest.loops)
    reduction = Reduction(combiner, term) if any(each.reduces for each in loops) else None
    limits = tuple(limit for limit in nest.limits if limit not in tails)
    value = reduction.total if reduction else term
    first = Nest(partial.source, partial.direct_indices, loops, value, reduction, limits)

    kept = [*(each for each in nest.loops if not each.reduces), loop]
    renamed = tuple(Loop(each.variable.suffixed("r"), each.extent, each.reduces) for each in kept)
    plan.require_unused(*(each.variable for each in renamed))
    summed = {each.variable for each in nest.loops if each.reduces}
    limits = tuple(limit for limit in limits if not limit.variables & summed)
    second = replace(nest, reduction=Reduction(combiner, partial), limits=limits).reindexed(
        renamed,
        {old.variable: new.index for old, new in zip(kept, renamed, strict=True)},
        plan.facts,
    )
    nests = tuple(x for each in plan.nests for x in ((first, second) if each is nest else (each,)))
    return replace(plan, nests=nests, temporaries=plan.temporaries | {partial.source})


def compute_at(plan: Plan, loop: Loop) -> Plan:
    """Runs all the stages inside one copy of this loop of the last stage, and of those around it.

    A stage that lacks these loops computes, in each iteration, just what the later stages read.
    """
    if plan.shared or loop not in plan.nests[-1].loops:
        raise ScheduleError("it takes a loop of the last stage, once")
    plan = replace(plan, shared=loop.variable)
    shared = plan.shared_loops
    for position in reversed(range(len(plan.nests))):
        if not set(shared) <= set(plan.nests[position].loops):
            plan = _attached(plan, position, shared)
    return plan


@dataclass(frozen=True)
class _Span:
    start: Size
    length: Size


def _attached(plan: Plan, position: int, shared: tuple[Loop, ...]) -> Plan:
    writer, names = plan.nests[position], frozenset(each.variable for each in shared)
    if writer.target not in plan.temporaries:
        raise ScheduleError(f"stage {position} lacks the loop, and all of it is a result")
    reads = [(x, load) for x in plan.nests for load in x.loads if load.source is writer.target]
    spec, own = spec_of(writer.target), {x.variable: x for x in writer.loops if x not in shared}
    fixed = {name for x in plan.nests if x is not writer for name in x.names}
    fixed.update(name for limit in writer.limits for name in limit.variables)
    spans, values, limits = list[_Span](), dict[Variable, Size](), list[Condition]()
    for dimension, (index, extent) in enumerate(zip(writer.indices, spec.shape, strict=True)):
        name, span = sizes.as_variable(index), None
        if name in own and name not in fixed:
            span = _span_read([(x, y.indices[dimension]) for x, y in reads], shared, plan.facts)
        if name and span:
            plan.require_plain(own[name])
            own[name] = Loop(name, span.length)
            values[name] = span.start + index
            limits.append(less(values[name], extent))
        spans.append(span or _Span(0, extent))
    shape, order = [span.length for span in spans], memory_order(writer.target)
    outermost = next((n for n in order if shape[n] != 1), None)
    has_long_rows = not isinstance(math.prod(shape), int)
    if outermost is not None and has_long_rows and sizes.estimate(shape[outermost]) > _FEW_ROWS:
        # A block of 64 long rows needs no room for rows that the tensor does not have.
        rows = sizes.minimum(shape[outermost], spec.shape[outermost])
        shape[outermost] = plan.facts.simplify(rows)
    local = placeholder(replace(spec, shape=tuple(shape)), order)

    def moved(load: Load) -> Load:
        if load.source is not writer.target:
            return load
        pairs = zip(load.indices, spans, strict=True)
        indices = tuple(x if isinstance(x, Expr) else x - span.start for x, span in pairs)
        return replace(load, source=local, indices=indices)

    loops = (*shared, *own.values())
    inner = replace(
        writer.reindexed(loops, values, plan.facts),
        target=local,
        indices=writer.indices,
        limits=inside(plan.facts, loops).simplify_all((*writer.limits, *limits)),
    )
    nests = tuple(inner if nest is writer else nest.map_loads(moved) for nest in plan.nests)
    return replace(plan, nests=nests, temporaries=plan.temporaries | {local}, attached=names)


def _span_read(
    reads: Sequence[tuple[Nest, Size | Expr]], shared: Sequence[Loop], facts: Facts
) -> _Span | None:
    """The indices that one iteration of the shared loops reads. None if it may be all."""
    lows, highs = list[Size](), list[Size]()
    names = {each.variable for each in shared}
    for nest, index in reads:
        if isinstance(index, Expr):
            return None
        low = high = index
        for each in (x for x in nest.loops if x.variable not in names):
            if not isinstance(step := sizes.slope(index, each.variable), int):
                return None
            ends = [0, each.extent - 1][:: 1 if step >= 0 else -1]
            low, high = (
                sizes.substitute(x, {each.variable: end})
                for x, end in zip((low, high), ends, strict=True)
            )
        lows.append(low)
        highs.append(high)
    if not lows or not sizes.variables(*lows) & names:
        return None
    if any(name.is_index for name in sizes.variables(*lows, *highs) - names):
        return None
    before, after = ([x - lows[0] for x in ends] for ends in (lows, highs))
    if sizes.variables(*before, *after) & names:
        return None
    first, last = sizes.minimum(*before), sizes.maximum(*after)
    start = inside(facts, shared).simplify(sizes.maximum(lows[0] + first, 0))
    return _Span(start, facts.simplify(sizes.maximum(last - first + 1, 0)))


def stays_in_rows(plan: Plan, names: set[Variable]) -> bool:
    """Whether each read of a stage's result is of a part that the same iteration writes."""
    for position, writer in enumerate(plan.nests):
        rows = [n for n, index in enumerate(writer.indices) if sizes.variables(index) & names]
        for reader_position, reader in enumerate(plan.nests):
            for load in reader.loads:
                if underlying(load.source) is underlying(writer.target) and (
                    load.source is not writer.target
                    or reader_position < position
                    or any(load.indices[n] != writer.indices[n] for n in rows)
                ):
                    return False
    return True
