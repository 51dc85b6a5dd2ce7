"""Reads a schedule, runs its steps on a plan, and checks what only the finished order can show."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from xdsl.context import Context
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import ParseError

from ....dialects.functions import Function
from ....dialects.loop import Mode, ScheduleAttr, Step, Variant
from ....dialects.modules import TextParser
from ....support import sizes
from ....support.errors import ScheduleError
from ....support.sizes import Size, Variable
from ....support.targets.gpus import MAX_THREADS
from ..gpu.threads import thread_count
from . import stages, steps
from .plan import Cache, Loop, Nest, Plan
from .stages import stays_in_rows

STEPS: Mapping[str, Callable[..., Plan]] = {
    step.__name__: step
    for step in (
        *(steps.split, steps.tile, steps.fuse, steps.reorder),
        *(steps.parallel, steps.vectorize, steps.unroll, steps.bind, steps.offload),
        *(steps.cache_write, steps.cache_read, steps.pack, steps.prefetch, steps.tensorize),
        *(stages.inline, stages.compute_at, stages.rfactor),
    )
}
_OUTERMOST = (Mode.PARALLEL, Mode.BLOCK)


def parse_variants(text: str) -> tuple[Variant, ...]:
    try:
        parser = TextParser(Context(), text)
        variants = ScheduleAttr.read(parser)
        if text[parser.pos :].strip():
            parser.raise_error("expected the end")
    except ParseError as error:
        raise ScheduleError(
            f"at character {error.span.start + 1} of the schedule: {error.msg}"
        ) from None
    except (RecursionError, ValueError, TypeError) as error:
        raise ScheduleError(f"cannot read the schedule: {error}") from None
    for step in (step for variant in variants for step in variant.steps if step.name not in STEPS):
        raise ScheduleError(f"{step}: the steps are {', '.join(STEPS)}")
    return variants


def apply_step(plan: Plan, step: Step) -> Plan:
    try:
        if step.name not in STEPS:
            raise ScheduleError(f"the steps are {', '.join(STEPS)}")
        function = STEPS[step.name]
        return function(plan, *_arguments(plan, _parameters(function), step.arguments))
    except ScheduleError as error:
        raise ScheduleError(f"{step}: {error.message}") from None


def apply_steps(plan: Plan, schedule: Iterable[Step]) -> Plan:
    for step in schedule:
        plan = apply_step(plan, step)
    check_finished(plan)
    return plan


def check_finished(plan: Plan) -> None:
    """Checks the rules that only the final order of the loops can break."""
    _check_order(plan)
    _check_bindings(plan)
    _check_caches(plan)
    _check_sharing(plan)


@lru_cache
def _parameters(function: Callable[..., Plan]) -> Sequence[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[1:]


def _arguments(
    plan: Plan, parameters: Sequence[inspect.Parameter], given: Sequence[Size]
) -> list[object]:
    """Reads each argument as its parameter's annotation says."""
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        parameters = [*parameters] * len(given)
    if not sum(x.default is x.empty for x in parameters) <= len(given) <= len(parameters):
        raise ScheduleError(f"it takes ({', '.join(parameter.name for parameter in parameters)})")
    choices: Mapping[str, tuple[str, Mapping[object, object]]] = {
        SSAValue.__name__: ("operand", dict(enumerate(plan.operands))),
        Nest.__name__: ("stage", dict(enumerate(plan.nests))),
        Function.__name__: ("function", {**plan.functions}),
        steps.Tail.__name__: ("tail", {each.value: each for each in steps.Tail}),
        steps.Level.__name__: ("level", {each.value: each for each in steps.Level}),
    }

    def read(kind: str, value: Size) -> object:
        variable = sizes.as_variable(value)
        if kind == Loop.__name__:
            return plan.loop(variable or sizes.symbol(str(value)))
        word = variable.name if variable else value
        if kind not in choices:
            return value
        what, known = choices[kind]
        if word not in known:
            raise ScheduleError(
                f"there is no {what} {word}; use {', '.join(map(str, known)) or 'none'}"
            )
        return known[word]

    return [read(p.annotation, value) for p, value in zip(parameters, given, strict=False)]


def _check_order(plan: Plan) -> None:
    for nest in plan.nests:
        for position, each in enumerate(nest.loops):
            if each.mode is Mode.VECTORIZE and each is not nest.loops[-1]:
                raise ScheduleError(f"vectorize({each.variable}): it must be the innermost loop")
            outside = nest.loops[:position]
            if each.mode is Mode.PARALLEL and any(x.mode is not Mode.PARALLEL for x in outside):
                raise ScheduleError(
                    f"parallel({each.variable}): the loops around it must be parallel"
                )
    for name in plan.accumulators:
        if plan.loop(name).mode is Mode.VECTORIZE:
            raise ScheduleError(
                f"cache_write({name}): a vector loop has its lanes' results already"
            )
    for each in plan.prefetches:
        if (loop := plan.loop(each.loop)).is_spread or loop.mode is Mode.PARALLEL:
            raise ScheduleError(f"prefetch at {each.loop}: it takes a plain loop")


def _is_shared(plan: Plan, name: Variable) -> bool:
    insides = (x.loops[x.names.index(name) :] for x in plan.nests if name in x.names)
    return plan.loop(name) not in plan.shared_loops and all(
        loops[0].mode is Mode.SERIAL and any(each.mode is Mode.THREAD for each in loops)
        for loops in insides
    )


def _check_bindings(plan: Plan) -> None:
    if not plan.on_gpu:
        return
    if plan.tensorized:
        raise ScheduleError("bind: tensorize is for CPUs")
    for each in plan.prefetches:
        is_cached = Cache(each.operand, each.loop) in plan.caches
        if each.distance != 1 or not is_cached or not _is_shared(plan, each.loop):
            raise ScheduleError(
                f"prefetch at {each.loop}: on a GPU it takes a distance of 1, and an operand that "
                "is cached at that loop, which is a plain one outside the threads"
            )
    read_at = {plan.shared, *(cache.loop for cache in plan.caches)}
    for nest in plan.nests:
        for position, each in enumerate(nest.loops):
            if each.mode in (Mode.PARALLEL, Mode.VECTORIZE):
                raise ScheduleError(
                    f"{each.mode}({each.variable}): it is for CPUs; use bind or unroll"
                )
            if each.mode is Mode.BLOCK and any(x.mode != each.mode for x in nest.loops[:position]):
                raise ScheduleError(f"bind({each.variable}): the loops around it must be blocks")
        threads = [each for each in nest.loops if each.mode is Mode.THREAD]
        if not threads:
            continue
        step, start = f"bind({threads[-1].variable})", nest.loops.index(threads[0])
        if list(nest.loops[start : start + len(threads)]) != threads:
            raise ScheduleError(f"{step}: the loops over threads must be next to each other")
        if (count := thread_count(threads)) > MAX_THREADS:
            raise ScheduleError(f"{step}: it makes {count} threads, of at most {MAX_THREADS}")
        if sum(each.reduces for each in threads) > 1:
            raise ScheduleError(f"{step}: threads share one reduction loop; fuse them first")
        for each in threads:
            if each.variable in plan.accumulators or (
                each.variable in read_at and each != threads[-1]
            ):
                raise ScheduleError(
                    f"bind({each.variable}): a cache or a stage cannot be made there"
                )


def _check_caches(plan: Plan) -> None:
    for cache in plan.caches:
        step = f"cache_read at {cache.loop}" if cache.loop else "pack"
        for nest in plan.stages_served(cache):
            if cache.loop is None:
                loads = nest.cacheable_loads(cache.operand)
                read = frozenset[Variable]().union(*(load.variables for load in loads))
                extents = (each.extent for each in nest.loops if each.variable in read)
                if not all(x.is_index for x in read | sizes.variables(*extents)):
                    raise ScheduleError(f"{step}: the loops that read it must have fixed extents")
            else:
                if plan.loop(cache.loop).is_spread:
                    raise ScheduleError(f"{step}: it takes a plain loop around the reads")
                following = nest.loops[nest.names.index(cache.loop) + 1 :]
                if any(each.mode in _OUTERMOST for each in following):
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
    if not plan.attached <= {each.variable for each in shared}:
        raise ScheduleError(f"{step}: the loops around it must stay there")
    if any(each.reduces or each.is_spread for each in shared):
        raise ScheduleError(f"{step}: the loops around it cannot reduce, unroll or vectorize")
    if any(x.mode in _OUTERMOST for nest in plan.nests for x in nest.loops[len(shared) :]):
        raise ScheduleError(f"{step}: no parallel loop may be inside it")
    if not stays_in_rows(plan, {each.variable for each in shared}):
        raise ScheduleError(f"{step}: a stage reads what another iteration of the loop writes")
