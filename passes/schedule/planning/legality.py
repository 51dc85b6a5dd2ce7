"""The rules, for every processor, that only the final order of a plan's loops can break."""

from __future__ import annotations

from ....dialects.loop import Mode
from ....support import sizes
from ....support.errors import ScheduleError
from ....support.sizes import Variable
from .plan import Plan
from .stages import stays_in_rows


def check_order(plan: Plan) -> None:
    """Parallel loops are outermost, and a vector loop is innermost."""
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


def check_caches(plan: Plan) -> None:
    """A packed operand has a fixed size, and a cached one is made within one task."""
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
                if any(each.mode.makes_tasks for each in following):
                    raise ScheduleError(f"{step}: no parallel loop may be inside it")


def check_sharing(plan: Plan) -> None:
    """Stages that run in one copy of some loops all have them, and stay within an iteration."""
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
    if any(x.mode.makes_tasks for nest in plan.nests for x in nest.loops[len(shared) :]):
        raise ScheduleError(f"{step}: no parallel loop may be inside it")
    if not stays_in_rows(plan, {each.variable for each in shared}):
        raise ScheduleError(f"{step}: a stage reads what another iteration of the loop writes")
