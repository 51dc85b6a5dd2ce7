"""The steps of a schedule. Each checks that it is legal, and returns a new plan.

A step applies to every stage that has the loop that it names.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from xdsl.ir import SSAValue

from ...dialects.compute.expressions import Load, Reduce, find
from ...dialects.loop import Mode, Step, buffer_of, underlying
from ...dialects.loop.control import MAX_LANES
from ...support import sizes
from ...support.errors import ScheduleError
from ...support.facts import Condition, Facts, less
from ...support.sizes import Size
from .plan import Cache, Loop, Nest, Plan


def split_names(name: str) -> tuple[str, str]:
    return f"{name}.o", f"{name}.i"


def fused_name(outer: str, inner: str) -> str:
    return f"{outer}_{inner.removeprefix('#')}"


def split(plan: Plan, loop: Loop, factor: Size) -> Plan:
    """`for i < n` becomes `for i.o < ceil(n / factor): for i.i < factor`, up to `n`."""
    _require_plain(plan, loop)
    known = sizes.variables(*(each.extent for nest in plan.nests for each in nest.loops))
    whole, rest = sizes.divide_terms(loop.extent, factor) if factor != 0 else (0, 1)
    exact = rest == 0 and plan.facts.proves(less(-1, factor))
    if not (exact or plan.facts.proves(less(0, factor))) or not sizes.variables(factor) <= known:
        raise ScheduleError("the factor must be positive, and made of the loops' own sizes")
    count = whole if exact else plan.facts.simplify(sizes.ceildiv(loop.extent, factor))
    outer, inner = map(Loop, split_names(loop.name), (count, factor), [loop.reduces] * 2)
    index = outer.index * factor + inner.index
    exact = exact or plan.facts.simplify(sizes.mod(loop.extent, factor)) == 0

    def rewrite(nest: Nest) -> Nest:
        loops = tuple(
            x for each in nest.loops for x in ((outer, inner) if each == loop else (each,))
        )
        limits = nest.limits if exact else (*nest.limits, less(loop.index, loop.extent))
        nest = replace(nest, limits=limits).reindexed(loops, {loop.name: index}, plan.facts)
        return replace(nest, limits=tuple(_without(inner, x, plan.facts) for x in nest.limits))

    return plan.map_nests(loop.name, rewrite)


def _without(loop: Loop, limit: Condition, facts: Facts) -> Condition:
    """Frees a loop from a limit that, by known multiples, all or none of its iterations pass."""
    if isinstance(loop.extent, int) and loop.extent and sizes.slope(limit.size, loop.name) == -1:
        if facts.multiple(limit.size + loop.index + 1) % loop.extent == 0:
            return limit.substitute({loop.name: loop.extent - 1})
    return limit


def fuse(plan: Plan, outer: Loop, inner: Loop) -> Plan:
    """`for i < m: for j < n` becomes `for i_j < m * n`, in the place of `j`."""
    for each in (outer, inner):
        _require_plain(plan, each)
    if outer == inner or outer.reduces != inner.reduces:
        raise ScheduleError("it takes two loops, which both reduce or both do not")
    for nest in plan.nests:
        if (outer in nest.loops) != (inner in nest.loops):
            raise ScheduleError("a stage has one of the loops and not the other")
        if any(limit.variables & {outer.name, inner.name} for limit in nest.limits):
            raise ScheduleError("a loop has a tail; fuse before you split")
    fused = Loop(fused_name(outer.name, inner.name), outer.extent * inner.extent, inner.reduces)
    values = {outer.name: fused.index // inner.extent, inner.name: fused.index % inner.extent}

    def rewrite(nest: Nest) -> Nest:
        loops = tuple(fused if each == inner else each for each in nest.loops if each != outer)
        return nest.reindexed(loops, values, plan.facts)

    return plan.map_nests(inner.name, rewrite)


def reorder(plan: Plan, *order: Loop) -> Plan:
    """Puts these loops in this order, in the places that they hold. The others stay."""
    if len(set(order)) != len(order):
        raise ScheduleError("a loop is named twice")

    def rewrite(nest: Nest) -> Nest:
        moved = (each for each in order if each in nest.loops)
        return replace(nest, loops=tuple(next(moved) if x in order else x for x in nest.loops))

    return replace(plan, nests=tuple(map(rewrite, plan.nests)))


def parallel(plan: Plan, loop: Loop) -> Plan:
    """Spreads a loop's iterations over the threads."""
    if loop.reduces:
        raise ScheduleError("threads would race on a reduction's partial result")
    return _with_mode(plan, loop, Mode.PARALLEL)


def vectorize(plan: Plan, loop: Loop) -> Plan:
    """Runs an innermost loop's iterations in the lanes of a vector. Its tail is masked."""
    return _with_mode(plan, loop, Mode.VECTORIZE)


def unroll(plan: Plan, loop: Loop) -> Plan:
    """Repeats a loop's body. Inside a reduction, each repeat gets registers of its own."""
    return _with_mode(plan, loop, Mode.UNROLL)


def compute_at(plan: Plan, loop: Loop) -> Plan:
    """Runs all the stages inside one copy of this loop and those around it.

    The group's temporaries shrink to what one iteration needs.
    """
    return replace(plan, shared=loop.name)


def cache_write(plan: Plan, loop: Loop) -> Plan:
    """Sums a reduction loop, and those inside it, apart, and adds that to the running total."""
    if not loop.reduces:
        raise ScheduleError("it takes a reduction loop")
    return replace(plan, accumulators=plan.accumulators | {loop.name})


def cache_read(plan: Plan, operand: SSAValue, loop: Loop) -> Plan:
    """In each iteration of a loop, first copies what the reduction will read of an operand."""
    return _with_cache(plan, Cache(operand, loop.name))


def pack(plan: Plan, operand: SSAValue) -> Plan:
    """Stores a constant operand in the order in which the reduction reads it, at compile time."""
    if not buffer_of(operand).constant:
        raise ScheduleError("the operand is not constant; use cache_read")
    return _with_cache(plan, Cache(operand, None))


def _with_cache(plan: Plan, cache: Cache) -> Plan:
    if any(each.operand is cache.operand for each in plan.caches):
        raise ScheduleError("the operand has a cache already")
    if not cacheable_loads(plan, cache.operand):
        raise ScheduleError("no reduction reads the operand at positions that its own loops decide")
    return replace(plan, caches=(*plan.caches, cache))


def cacheable_loads(plan: Plan, operand: SSAValue) -> list[Load]:
    def inner_axes(nest: Nest) -> set[str]:
        found = find(nest.reduction.term, Reduce) if nest.reduction else ()
        return {axis.name for node in found for axis in node.axes}

    return [
        load
        for nest in plan.nests
        for load in nest.term_loads
        if load.source is operand and not load.operands and not load.variables & inner_axes(nest)
    ]


def _require_plain(plan: Plan, loop: Loop) -> None:
    marked = (plan.shared, *plan.accumulators, *(cache.loop for cache in plan.caches))
    if loop.mode is not Mode.SERIAL or loop.name in marked:
        raise ScheduleError(f"an earlier step has marked {loop.name}; split and fuse first")


def _with_mode(plan: Plan, loop: Loop, mode: Mode) -> Plan:
    marked = replace(loop, mode=mode)
    if loop.mode is not Mode.SERIAL:
        raise ScheduleError(f"{loop.name} is marked {loop.mode} already")
    if marked.is_spread and loop.extent not in range(1, MAX_LANES + 1):
        raise ScheduleError(f"its extent is {loop.extent}; split it by at most {MAX_LANES} first")

    def rewrite(nest: Nest) -> Nest:
        return replace(nest, loops=tuple(marked if each == loop else each for each in nest.loops))

    return plan.map_nests(loop.name, rewrite)


_STEPS: Mapping[str, Callable[..., Plan]] = {
    step.__name__: step
    for step in (
        *(split, fuse, reorder, parallel, vectorize, unroll),
        *(compute_at, cache_write, cache_read, pack),
    )
}


def apply_step(plan: Plan, step: Step) -> Plan:
    try:
        if step.name not in _STEPS:
            raise ScheduleError(f"the steps are {', '.join(_STEPS)}")
        function = _STEPS[step.name]
        return function(plan, *_arguments(plan, function, step.arguments))
    except ScheduleError as error:
        raise ScheduleError(f"{step}: {error.message}") from None


def _arguments(plan: Plan, function: Callable[..., Plan], given: tuple[Size, ...]) -> list[object]:
    """Reads each argument as its parameter's annotation says: a loop, an operand or a size."""
    _, *parameters = inspect.signature(function).parameters.values()
    if parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        parameters *= len(given)
    if len(parameters) != len(given):
        raise ScheduleError(f"it takes ({', '.join(parameter.name for parameter in parameters)})")

    def read(kind: str, value: Size) -> object:
        if kind == Loop.__name__:
            return plan.loop(sizes.as_variable(value) or str(value))
        if kind == SSAValue.__name__:
            if not isinstance(value, int) or not 0 <= value < len(plan.operands):
                raise ScheduleError(f"an operand is a number below {len(plan.operands)}")
            return plan.operands[value]
        return value

    return [read(p.annotation, value) for p, value in zip(parameters, given, strict=True)]


def apply_steps(plan: Plan, steps: Iterable[Step]) -> Plan:
    for step in steps:
        plan = apply_step(plan, step)
    _check_order(plan)
    _check_sharing(plan)
    return plan


def _check_order(plan: Plan) -> None:
    """What depends on the order of the loops is checked once no step can change it."""
    for nest in plan.nests:
        for position, each in enumerate(nest.loops):
            if each.mode is Mode.VECTORIZE and each is not nest.loops[-1]:
                raise ScheduleError(f"vectorize({each.name}): it must be the innermost loop")
            outside = nest.loops[:position]
            if each.mode is Mode.PARALLEL and any(x.mode is not Mode.PARALLEL for x in outside):
                raise ScheduleError(f"parallel({each.name}): the loops around it must be parallel")
    for name in plan.accumulators:
        if plan.loop(name).mode is Mode.VECTORIZE:
            raise ScheduleError(
                f"cache_write({name}): a vector loop has its lanes' results already"
            )
    for cache in plan.caches:
        step = f"cache_read at {cache.loop}" if cache.loop else "pack"
        for nest in plan.nests:
            loads = set(cacheable_loads(plan, cache.operand)).intersection(nest.term_loads)
            if loads and cache.loop is None:
                read = frozenset[str]().union(*(load.variables for load in loads))
                extents = (each.extent for each in nest.loops if each.name in read)
                if not all(map(sizes.is_index, read | sizes.variables(*extents))):
                    raise ScheduleError(f"{step}: the loops that read it must have fixed extents")
            elif loads and cache.loop:
                if cache.loop not in nest.names or plan.loop(cache.loop).is_spread:
                    raise ScheduleError(f"{step}: it takes a plain loop around the reads")
                following = nest.loops[nest.names.index(cache.loop) + 1 :]
                if any(each.mode is Mode.PARALLEL for each in following):
                    raise ScheduleError(f"{step}: no parallel loop may be inside it")


def _check_sharing(plan: Plan) -> None:
    if plan.shared is None:
        return
    step = f"compute_at({plan.shared})"
    if any(plan.shared not in nest.names for nest in plan.nests):
        raise ScheduleError(f"{step}: every stage must have the loop")
    shared = plan.shared_loops
    if any(nest.loops[: len(shared)] != shared for nest in plan.nests):
        raise ScheduleError(f"{step}: the stages must have the same loops around it")
    if any(each.reduces or each.is_spread for each in shared):
        raise ScheduleError(f"{step}: the loops around it cannot reduce, unroll or vectorize")
    if any(x.mode is Mode.PARALLEL for nest in plan.nests for x in nest.loops[len(shared) :]):
        raise ScheduleError(f"{step}: no parallel loop may be inside it")
    if not stays_in_rows(plan, {each.name for each in shared}):
        raise ScheduleError(f"{step}: a stage reads what another iteration of the loop writes")


def stays_in_rows(plan: Plan, names: set[str]) -> bool:
    """Whether each read of a stage's result is of a part that the same iteration writes."""
    for position, writer in enumerate(plan.nests):
        rows = [n for n, index in enumerate(writer.indices) if sizes.variables(index) & names]
        for reader_position, reader in enumerate(plan.nests):
            for load in reader.loads:
                if underlying(load.source) is underlying(writer.target) and (
                    load.source is not writer.target
                    or reader_position <= position
                    or any(load.indices[n] != writer.indices[n] for n in rows)
                ):
                    return False
    return True
