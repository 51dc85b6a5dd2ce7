"""`loop-schedule` chooses each group's schedule, and `loop-apply-schedules` turns it into loops."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.device import declared_target, target_of
from ...dialects.functions import Function, functions
from ...dialects.locations import place_of
from ...support.errors import ScheduleError, located
from ...support.targets import resolve_target
from ..calls.call_graph import CallGraph, scheduled_callees
from ..calls.specialize import SpecializePass
from ..plugins import plugins_of
from ..rewriting import erase, ops_in
from ..tile_instructions import usable_tiles
from .dispatch import apply_steps, default_schedule, processor_for
from .equivalence import require_equivalent
from .keys import recorded_key
from .lowering.nests import lower_plan
from .lowering.tensorize import TileCall
from .planning.knobs import Knobs
from .planning.plan import Plan


def kernel_groups(module: ModuleOp) -> dict[str, loop.GroupOp]:
    """Each outlined group, by the name of its function."""
    kernels = {name: f for name, f in functions(module).items() if loop.is_kernel(f)}
    return {name: x for name, f in kernels.items() for x in ops_in(f, loop.GroupOp)}


def _use_record(group: loop.GroupOp, key: str, schedule: loop.ScheduleAttr) -> None:
    """Gives a group its tuned schedule, or warns and leaves it alone if that is illegal."""
    try:
        for variant in schedule.data:
            apply_steps(Plan.of(group), variant.steps)
    except ScheduleError as error:
        warnings.warn(f"skipping the tuning record {key!r}: {error.message}", stacklevel=1)
    else:
        group.schedule = schedule


@dataclass(frozen=True)
class SchedulePass(ModulePass):
    """Gives each group that has no schedule one, which says how its loops are to be arranged.

    It takes the user's schedule for that kernel, or else a tuning record, or else the default for
    the target. A record that is illegal for its kernel is skipped with a warning.
    """

    name = "loop-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, kernels = target_of(op), kernel_groups(op)
        for name, schedule in loop.schedules_in(op, loop.SCHEDULES).items():
            if name not in kernels:
                raise ScheduleError(
                    f"no kernel, node or line of loops is named {name!r}; "
                    f"the kernels are {', '.join(kernels) or 'none'}"
                )
            kernels[name].schedule = schedule
        if tuned := loop.schedules_in(op, loop.TUNED):
            for group in (each for each in kernels.values() if each.schedule is None):
                if key := recorded_key(group, target, tuned):
                    _use_record(group, key, tuned[key])
        for key in (loop.SCHEDULES, loop.TUNED):
            op.attributes.pop(key, None)
        tiles = usable_tiles(plugins_of(ctx).tiles, target)
        for group in ops_in(op, loop.GroupOp):
            if group.schedule is None:
                with located(place_of(group)):
                    group.schedule = default_schedule(group, target, Knobs(), tiles)


def _test_tile_calls(context: Context, module: ModuleOp, callees: Mapping[str, Function]) -> None:
    build, calls = plugins_of(context).build_for_host, CallGraph(module)
    for group in ops_in(module, loop.GroupOp):
        for variant in group.schedule.data if group.schedule and group.schedule.callees else ():
            with located(place_of(group)):
                plan = apply_steps(Plan.of(group, callees), variant.steps)
                for nest in plan.nests:
                    if plan.tensorized and plan.tensorized.loop in nest.names:
                        require_equivalent(TileCall(plan, nest), calls, build)


@dataclass(frozen=True)
class ApplySchedulesPass(ModulePass):
    """Replaces each group by the loops that its schedule describes.

    A schedule with several variants becomes a chain of `loop.if`, and a group with none keeps its
    loops as written. An illegal step is a `ScheduleError`. A function that `tensorize` names is
    first run on sample inputs, to test that it computes the same as its tile.
    """

    name = "loop-apply-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        callees = {x.function_name: x for x in scheduled_callees(op) if isinstance(x, Function)}
        target = declared_target(op) or resolve_target()
        if callees:
            _test_tile_calls(ctx, op, callees)
        for group in ops_in(op, loop.GroupOp):
            plan, packs, loops = Plan.of(group, callees), Block(), Block()
            block = loops
            for variant in group.schedule.data if group.schedule else (loop.Variant(()),):
                body = block
                if variant.conditions:
                    choice = loop.IfOp.of(variant.conditions)
                    block.add_op(choice)
                    body, block = choice.then_body.block, choice.else_body.block
                with located(place_of(group)):
                    processor = processor_for(variant.steps, target)
                    arranged = processor.steps.replay(plan, variant.steps)
                    lower_plan(arranged, processor.lowering, body, packs)
            for built in (packs, loops):
                for each in built.ops:
                    each.location = group.location
                Rewriter.inline_block(built, InsertPoint.before(group))
            erase(group)
        if callees:  # their calls exist only now
            SpecializePass().apply(ctx, op)
