"""A GPU, as scheduling sees it."""

from __future__ import annotations

from collections.abc import Iterator

from ....dialects import loop
from ....support.targets import Target
from ....support.targets.gpus import Gpu
from ...access import tile_axis
from ..planning.knobs import Knobs
from ..processor import Processor, Rule
from .lowering import GpuLowering
from .rows import schedule_gpu_rows
from .steps import GPU_STEPS
from .tiles import schedule_gpu_tiles


def _rules(group: loop.GroupOp, target: Target, knobs: Knobs) -> Iterator[Rule]:
    first, *others = (compute.stage for compute in group.computes)
    if not others and (column := tile_axis(first)):
        yield lambda schedule: schedule_gpu_tiles(schedule, column, Gpu.named(target.gpu))
    yield lambda schedule: schedule_gpu_rows(schedule, slides=bool(first.window_axes))


GPU = Processor(
    is_in=lambda target: bool(target.gpu),
    targets="'opencl' or 'cuda'",
    steps=GPU_STEPS,
    lowering=GpuLowering,
    rules=_rules,
    as_written=(loop.Step("offload"),),
)
