"""Lists the processors, and finds the one that a target or a schedule is for."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import loop
from ...support.errors import ScheduleError
from ...support.targets import Target
from ..tile_instructions import TileInstruction
from .cpu.processor import CPU
from .gpu.processor import GPU
from .matrix.processor import MATRIX, matrix_variant
from .planning.knobs import Knobs
from .planning.plan import Plan
from .processor import Processor

PROCESSORS = (CPU, MATRIX, GPU)
"""The processors, the host's first. Each other has steps of its own that send a kernel to it."""


def processor_for(steps: Sequence[loop.Step], target: Target | None = None) -> Processor:
    """The first processor that has all of a schedule's steps. A given target must include it."""
    able = PROCESSORS
    for step in steps:
        if not (having := [each for each in able if step.name in each.steps.by_name]):
            known = dict.fromkeys(name for each in able for name in each.steps.by_name)
            raise ScheduleError(f"{step}: the steps are {', '.join(known)}")
        able = having
        if target and not able[0].is_in(target):
            raise ScheduleError(f"{step}: it needs the target {able[0].targets}")
    return able[0]


def apply_steps(plan: Plan, steps: Sequence[loop.Step]) -> Plan:
    """The plan after a schedule, checked by the rules of the processor that it is for."""
    return processor_for(steps).steps.replay(plan, steps)


def default_schedule(
    group: loop.GroupOp, target: Target, knobs: Knobs, tiles: Sequence[TileInstruction] = ()
) -> loop.ScheduleAttr:
    """The default schedule of a group on the target's accelerator, or else on its host.

    It goes by axes and index maps alone, so a user's operator gets what the library's gets. `tiles`
    has the instructions of the host's matrix unit, which takes the sizes that suit it.
    """
    first = matrix_variant(group, target, tiles)
    if first and not first.conditions:
        return loop.ScheduleAttr((first,))
    others = (GPU if GPU.is_in(target) else CPU).default_schedule(group, target, knobs)
    return loop.ScheduleAttr((first, *others.data)) if first else others
