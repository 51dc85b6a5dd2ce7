"""`loop-schedule` chooses each group's schedule, and `loop-apply-schedules` turns it into loops."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.device import target_of
from ...dialects.locations import place_of
from ...support.errors import located
from ...support.targets import Target
from ..access import tile_axis
from ..rewriting import erase, function_of, ops_in
from .lowering import lower_plan
from .plan import Plan
from .recorder import Recorder
from .rows import schedule_rows
from .steps import apply_steps
from .tiles import schedule_tiles


def _plan(group: loop.GroupOp) -> Plan:
    return Plan.of(group, function_of(group).facts)


def _default_schedule(group: loop.GroupOp, target: Target) -> tuple[loop.Variant, ...]:
    """Goes by axes and index maps alone, so a user's operator gets what the library's gets."""
    first, *others = group.computes
    schedule = Recorder(_plan(group))
    if not others and (column := tile_axis(first.stage)):
        return schedule_tiles(schedule, column, target)
    return schedule_rows(schedule, target)


@dataclass(frozen=True)
class SchedulePass(ModulePass):
    """Gives each group that has no schedule the default one for its structure and the target."""

    name = "loop-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        for group in ops_in(op, loop.GroupOp):
            if group.schedule is None:
                with located(place_of(group)):
                    group.schedule = loop.ScheduleAttr(_default_schedule(group, target))


@dataclass(frozen=True)
class ApplySchedulesPass(ModulePass):
    """Replaces each group by the loops that its schedule describes."""

    name = "loop-apply-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for group in ops_in(op, loop.GroupOp):
            plan, packs, loops = _plan(group), Block(), Block()
            block = loops
            for variant in group.schedule.data if group.schedule else (loop.Variant(()),):
                body = block
                if variant.conditions:
                    choice = loop.IfOp.of(variant.conditions)
                    block.add_op(choice)
                    body, block = choice.then_body.block, choice.else_body.block
                with located(place_of(group)):
                    lower_plan(apply_steps(plan, variant.steps), body, packs)
            for built in (packs, loops):
                for each in built.ops:
                    each.location = group.location
                Rewriter.inline_block(built, InsertPoint.before(group))
            erase(group)
