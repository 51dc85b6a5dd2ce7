"""A CPU's matrix unit, as scheduling sees it. Any CPU can run its schedules, in vectors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ....dialects import loop
from ....support.errors import ScheduleError
from ....support.targets import Target
from ...access import tile_axis
from ...tile_instructions import TileInstruction
from ..cpu.processor import CPU
from ..planning.plan import Plan
from ..planning.recorder import Recorder
from .lowering import MatrixLowering
from .rule import schedule_matrix
from .steps import check_tile, multiply_tiles

MATRIX = replace(
    CPU,
    steps=CPU.steps.extended([multiply_tiles], [check_tile]),
    lowering=MatrixLowering,
    rules=lambda group, target, knobs: (),
)


def matrix_variant(
    group: loop.GroupOp, target: Target, instructions: Sequence[TileInstruction]
) -> loop.Variant | None:
    """The variant that runs a group on a matrix unit, if one of these instructions suits it."""
    if instructions and len(group.computes) == 1 and (column := tile_axis(group.computes[0].stage)):
        with suppress(ScheduleError):
            return schedule_matrix(
                Recorder(MATRIX.steps, Plan.of(group)), column, target, instructions
            )
    return None
