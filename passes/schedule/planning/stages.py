"""The steps that join stages, or make new ones."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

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
from .triangles import trimmed
from .windows import Read, Window, window_read

_FEW_ROWS = 8
_LINE_BYTES, _FEW_LINES = 64, 4


def _only_where(root: Expr, guard: Sequence[Condition], otherwise: Expr) -> Expr:
    """`root` where the guard holds. Elsewhere it reads nothing, and fails no check."""
    if not guard:
        return root
    root = expressions.map_loads(root, lambda load: load.guarded((*load.guard, *guard)))
    root = expressions.check_only_where(root, holds(guard))
    return apply(SELECT, holds(guard), root, otherwise)


def _in_term(nest: Nest, tails: Sequence[Condition]) -> Nest:
    """Runs a reduction on past these limits, where its terms then change nothing."""
    if not tails or (reduction := nest.reduction) is None:
        return nest
    term = _only_where(reduction.term, tails, identity(reduction.combiner, reduction.term.dtype))
    limits = tuple(limit for limit in nest.limits if limit not in tails)
    return replace(nest, reduction=replace(reduction, term=term), limits=limits)


def without_chunk_tails(plan: Plan, *loops: Loop) -> Plan:
    """Frees loops that `rfactor` made from the limit that ends their last chunk's sum.

    Only a plain or a parallel loop can stop each chunk at a place of its own.
    """

    def rewrite(nest: Nest) -> Nest:
        names = {x.variable for x in loops if not x.reduces}
        summed = {x.variable for x in nest.loops if x.reduces}
        return _in_term(
            nest, [x for x in nest.limits if x.variables & names and x.variables & summed]
        )

    return replace(plan, nests=tuple(map(rewrite, plan.nests)))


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
    # Every partial result must be written, so a tail that could skip one moves into the term.
    facts = inside(plan.facts, nest.loops)
    firsts = {x.variable: 0 for x in nest.loops if x.reduces and x != loop}
    tails = (x for x in nest.limits if loop.variable in x.variables)
    masked = _in_term(nest, [x for x in tails if not facts.proves(x.substitute(firsts))])
    assert masked.reduction is not None
    term, limits = masked.reduction.term, masked.limits
    loops = tuple(replace(x, reduces=False) if x == loop else x for x in nest.loops)
    reduction = Reduction(combiner, term) if any(each.reduces for each in loops) else None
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
    for position, windows in _windows(plan).items():
        plan = _attached(plan, position, windows)
    return trimmed(plan) if plan.attached else plan


def _windows(plan: Plan) -> dict[int, dict[Variable, Window]]:
    """For each stage that lacks the shared loops, from the last: the windows of its own loops."""
    shared, found = plan.shared_loops, dict[int, dict[Variable, Window]]()
    moving = [n for n, nest in enumerate(plan.nests) if not set(shared) <= set(nest.loops)]
    # A loop that several stages have must stay the same in all of them.
    owners = Counter(each for nest in plan.nests for each in nest.loops)
    fixed = {x.variable for x, count in owners.items() if count > 1 and not plan.is_plain(x)}
    fixed.update(x for n, nest in enumerate(plan.nests) if n not in moving for x in nest.names)
    fixed.update(x for n in moving for limit in plan.nests[n].limits for x in limit.variables)
    for position in reversed(moving):
        writer, found[position] = plan.nests[position], {}
        if writer.target not in plan.temporaries:
            raise ScheduleError(f"stage {position} lacks the loop, and all of it is a result")
        loads = [
            (load, nest, found.get(n, {}))
            for n, nest in enumerate(plan.nests)
            for load in nest.loads
            if load.source is writer.target
        ]
        for dimension, name in enumerate(map(sizes.as_variable, writer.indices)):
            if name and name in writer.names and name not in fixed:
                reads = [Read(load.indices[dimension], nest, own) for load, nest, own in loads]
                if window := window_read(reads, shared, plan.facts):
                    found[position][name] = window
    return found


def _attached(plan: Plan, position: int, windows: Mapping[Variable, Window]) -> Plan:
    """Moves a stage into the shared loops, with a buffer for the part of it that they need."""
    writer, shared = plan.nests[position], plan.shared_loops
    own = {x.variable: x for x in writer.loops if x not in shared}
    shape, starts = list(spec_of(writer.target).shape), list[Size]()
    values, limits = dict[Variable, Size](), list[Condition]()
    for dimension, index in enumerate(writer.indices):
        start: Size = 0
        if (name := sizes.as_variable(index)) and (window := windows.get(name)):
            plan.require_plain(own[name])
            own[name] = Loop(name, window.length)
            start = inside(plan.facts, shared).simplify(sizes.maximum(window.first, 0))
            values[name] = start + index
            ends = shape[dimension], window.first + window.length
            limits += (less(values[name], end) for end in ends)
            shape[dimension] = window.length
        starts.append(start)
    local = _window_buffer(writer.target, shape, plan.facts)

    def moved(load: Load) -> Load:
        if load.source is not writer.target:
            return load
        pairs = zip(load.indices, starts, strict=True)
        indices = tuple(x if isinstance(x, Expr) else x - start for x, start in pairs)
        return replace(load, source=local, indices=indices)

    loops = (*shared, *own.values())
    inner = replace(
        writer.reindexed(loops, values, plan.facts),
        target=local,
        indices=writer.indices,
        limits=inside(plan.facts, loops).simplify_all((*writer.limits, *limits)),
    )
    nests = tuple(inner if nest is writer else nest.map_loads(moved) for nest in plan.nests)
    names = frozenset(each.variable for each in shared)
    return replace(plan, nests=nests, temporaries=plan.temporaries | {local}, attached=names)


def _window_buffer(whole: SSAValue, lengths: Sequence[Size], facts: Facts) -> SSAValue:
    """A temporary with room for windows of these lengths on a buffer."""
    spec, order, shape = spec_of(whole), memory_order(whole), list(lengths)
    outermost = next((n for n in order if shape[n] != 1), None)
    has_long_rows = not isinstance(math.prod(shape), int)
    if outermost is not None and has_long_rows and sizes.estimate(shape[outermost]) > _FEW_ROWS:
        # A block of 64 long rows needs no room for rows that the tensor does not have.
        shape[outermost] = facts.simplify(sizes.minimum(shape[outermost], spec.shape[outermost]))
    row, line = shape[order[-1]] if order else 0, _LINE_BYTES // spec.dtype.itemsize
    if isinstance(row, int) and row > _FEW_LINES * line and row != spec.shape[order[-1]]:
        # In whole cache lines, vectors are aligned. In an odd number, rows fall in different sets.
        shape[order[-1]] = (-(-row // line) | 1) * line
    return placeholder(replace(spec, shape=tuple(shape)), order)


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
