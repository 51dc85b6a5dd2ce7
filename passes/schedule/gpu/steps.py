"""The steps that send a kernel to a GPU, and the rules that its schedule must then obey."""

from __future__ import annotations

from ....dialects.loop import Mode
from ....support.errors import ScheduleError
from ....support.sizes import Variable
from ....support.targets.gpus import MAX_THREADS
from ..planning.plan import Cache, Loop, Nest, Plan
from ..planning.replay import COMMON_STEPS
from ..planning.steps import with_mode
from .threads import thread_count


def bind(plan: Plan, loop: Loop, level: Mode) -> Plan:
    """Spreads a loop's iterations over a GPU's blocks, or over the threads of each block.

    Threads that share a reduction combine their results in a tree.
    """
    if level is Mode.BLOCK and loop.reduces:
        raise ScheduleError("blocks would race on a reduction's partial result; use rfactor")
    if level is Mode.THREAD and loop.extent not in range(1, MAX_THREADS + 1):
        raise ScheduleError(f"its extent is {loop.extent}; split it by at most {MAX_THREADS} first")
    return with_mode(plan, loop, level)


def offload(plan: Plan) -> Plan:
    """Sends a kernel that binds no loop to one thread of the GPU. It changes no loop."""
    return plan


def _check_prefetches(plan: Plan) -> None:
    for each in plan.prefetches:
        is_cached = Cache(each.operand, each.loop) in plan.caches
        if each.distance != 1 or not is_cached or not _is_outside_threads(plan, each.loop):
            raise ScheduleError(
                f"prefetch at {each.loop}: on a GPU it takes a distance of 1, and an operand that "
                "is cached at that loop, which is a plain one outside the threads"
            )


def _is_outside_threads(plan: Plan, name: Variable) -> bool:
    insides = (x.loops[x.names.index(name) :] for x in plan.nests if name in x.names)
    return plan.loop(name) not in plan.shared_loops and all(
        loops[0].mode is Mode.SERIAL and any(each.mode is Mode.THREAD for each in loops)
        for loops in insides
    )


def _check_loops(plan: Plan) -> None:
    if plan.tensorized:
        raise ScheduleError("bind: tensorize is for CPUs")
    for nest in plan.nests:
        for position, each in enumerate(nest.loops):
            if each.mode in (Mode.PARALLEL, Mode.VECTORIZE):
                raise ScheduleError(
                    f"{each.mode}({each.variable}): it is for CPUs; use bind or unroll"
                )
            if each.mode is Mode.BLOCK and any(x.mode != each.mode for x in nest.loops[:position]):
                raise ScheduleError(f"bind({each.variable}): the loops around it must be blocks")
        if threads := [each for each in nest.loops if each.mode is Mode.THREAD]:
            _check_threads(plan, nest, threads)


def _check_threads(plan: Plan, nest: Nest, threads: list[Loop]) -> None:
    step, start = f"bind({threads[-1].variable})", nest.loops.index(threads[0])
    if list(nest.loops[start : start + len(threads)]) != threads:
        raise ScheduleError(f"{step}: the loops over threads must be next to each other")
    if (count := thread_count(threads)) > MAX_THREADS:
        raise ScheduleError(f"{step}: it makes {count} threads, of at most {MAX_THREADS}")
    if sum(each.reduces for each in threads) > 1:
        raise ScheduleError(f"{step}: threads share one reduction loop; fuse them first")
    read_at = {plan.shared, *(cache.loop for cache in plan.caches)}
    for each in threads:
        if each.variable in plan.accumulators or (each.variable in read_at and each != threads[-1]):
            raise ScheduleError(f"bind({each.variable}): a cache or a stage cannot be made there")


GPU_STEPS = COMMON_STEPS.extended((bind, offload), (_check_prefetches, _check_loops))
