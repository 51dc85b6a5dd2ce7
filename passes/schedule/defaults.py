"""Chooses a group's default schedule. Where a rule does not apply, a plainer one takes over."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from ...dialects import loop
from ...support.errors import ScheduleError
from ...support.targets import Target
from ...support.targets.gpus import Gpu
from ..access import tile_axis
from .cpu.chains import schedule_chain
from .cpu.rows import schedule_rows
from .cpu.tiles import schedule_tiles
from .gpu.rows import schedule_gpu_rows
from .gpu.tiles import schedule_gpu_tiles
from .planning.knobs import Knobs
from .planning.plan import Plan
from .planning.recorder import Recorder

_Rule = Callable[[Recorder], tuple[loop.Variant, ...] | None]
"""It gives None, or raises a `ScheduleError`, if it does not apply."""


def default_schedule(group: loop.GroupOp, target: Target, knobs: Knobs) -> loop.ScheduleAttr:
    """Goes by axes and index maps alone, so a user's operator gets what the library's gets."""
    plan = Plan.of(group)
    for rule in _rules(group, target, knobs):
        with suppress(ScheduleError):
            if variants := rule(Recorder(plan)):
                return loop.ScheduleAttr(variants)
    as_written = (loop.Step("offload", ()),) if target.gpu else ()
    return loop.ScheduleAttr((loop.Variant(as_written),))


def _rules(group: loop.GroupOp, target: Target, knobs: Knobs) -> Iterator[_Rule]:
    """Those that suit the group, the fastest first."""
    columns = [tile_axis(compute.stage) for compute in group.computes]
    column, is_alone = columns[-1], len(columns) == 1
    if target.gpu:
        if column and is_alone:
            yield lambda schedule: schedule_gpu_tiles(schedule, column, Gpu.named(target.gpu))
        slides = bool(group.computes[0].stage.window_axes)
        yield lambda schedule: schedule_gpu_rows(schedule, slides=slides)
        return
    if column and is_alone:
        yield lambda schedule: schedule_tiles(schedule, column, target, knobs)
    elif column:
        yield lambda schedule: (schedule_chain(schedule, columns, target, knobs),)
    yield lambda schedule: schedule_rows(schedule, target, knobs)
