"""All that scheduling knows of one kind of hardware."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from ...dialects import loop
from ...support.errors import ScheduleError
from ...support.targets import Target
from .lowering.interface import NestLowering
from .planning.knobs import Knobs
from .planning.plan import Plan
from .planning.recorder import Recorder
from .planning.replay import StepSet

Rule = Callable[[Recorder], tuple[loop.Variant, ...] | None]
"""Records a default schedule. It gives None, or raises a `ScheduleError`, if it does not apply."""


@dataclass(frozen=True)
class Processor:
    """A kind of hardware that runs kernels, such as a CPU."""

    is_in: Callable[[Target], bool]
    """Whether a target has one."""
    targets: str
    """The targets that have one, in words for an error."""
    steps: StepSet
    lowering: type[NestLowering]
    rules: Callable[[loop.GroupOp, Target, Knobs], Iterable[Rule]]
    """Gives the default rules that suit a group, the fastest first."""
    as_written: tuple[loop.Step, ...] = ()
    """The schedule that runs a kernel here, and leaves its loops as they are."""

    def default_schedule(
        self, group: loop.GroupOp, target: Target, knobs: Knobs
    ) -> loop.ScheduleAttr:
        """The schedule from the first rule that applies, or else the loops as they are."""
        plan = Plan.of(group)
        for rule in self.rules(group, target, knobs):
            with suppress(ScheduleError):
                if variants := rule(Recorder(self.steps, plan)):
                    return loop.ScheduleAttr(variants)
        return loop.ScheduleAttr((loop.Variant(self.as_written),))
