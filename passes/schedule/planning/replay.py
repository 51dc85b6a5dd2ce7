"""Runs a schedule's steps on a plan, and checks the result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import SymbolRefAttr

from ....dialects.loop.steps import OperandRef, StageRef, Step, StepArgument
from ....support.caching import cached_property
from ....support.errors import ScheduleError
from ....support.sizes import Variable
from . import legality, stages, steps
from .plan import Plan

StepFunction = Callable[..., Plan]
"""A step, under its name. It takes a plan and the step's resolved arguments, and gives a plan."""

Check = Callable[[Plan], None]
"""Raises a `ScheduleError` if a finished plan is illegal."""


@dataclass(frozen=True)
class StepSet:
    """The steps that a processor's schedules may take, and the checks that they must pass."""

    functions: tuple[StepFunction, ...]
    checks: tuple[Check, ...]

    @cached_property
    def by_name(self) -> Mapping[str, tuple[StepFunction, inspect.Signature]]:
        return {each.__name__: (each, inspect.signature(each)) for each in self.functions}

    def extended(self, functions: Iterable[StepFunction], checks: Iterable[Check]) -> StepSet:
        return StepSet((*self.functions, *functions), (*self.checks, *checks))

    def apply(self, plan: Plan, step: Step) -> Plan:
        """The plan after one step, which must be among these."""
        function, signature = self.by_name[step.name]
        try:
            signature.bind(plan, *step.arguments)
        except TypeError:
            _, *names = signature.parameters
            raise ScheduleError(f"{step}: it takes ({', '.join(names)})") from None
        try:
            return function(plan, *(_resolved(plan, each) for each in step.arguments))
        except ScheduleError as error:
            raise ScheduleError(f"{step}: {error.message}") from None

    def check(self, plan: Plan) -> None:
        for check in self.checks:
            check(plan)

    def replay(self, plan: Plan, schedule: Iterable[Step]) -> Plan:
        """The plan after a whole schedule, checked."""
        for step in schedule:
            plan = self.apply(plan, step)
        self.check(plan)
        return plan


COMMON_STEPS = StepSet(
    (
        *(steps.split, steps.tile, steps.fuse, steps.reorder),
        *(steps.parallel, steps.vectorize, steps.unroll),
        *(steps.cache_write, steps.cache_read, steps.pack, steps.prefetch, steps.tensorize),
        *(stages.inline, stages.compute_at, stages.rfactor),
    ),
    (legality.check_order, legality.check_caches, legality.check_sharing),
)


def _resolved(plan: Plan, argument: StepArgument) -> object:
    """The loop, buffer, nest or function that an argument refers to. Any other is itself."""
    match argument:
        case Variable():
            return plan.loop(argument)
        case OperandRef(key):
            return _chosen("operand", key, dict(enumerate(plan.operands)))
        case StageRef(position):
            return _chosen("stage", position, dict(enumerate(plan.nests)))
        case SymbolRefAttr():
            return _chosen("function", argument.string_value(), plan.functions)
        case _:
            return argument


def _chosen(what: str, key: object, known: Mapping[Any, object]) -> object:
    if key not in known:
        raise ScheduleError(f"there is no {what} {key}; use {', '.join(map(str, known)) or 'none'}")
    return known[key]
