"""Copies an operand in the order in which the loops read it, at run time or at compile time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Block

from ....dialects import loop
from ....dialects.compute.expressions import Load
from ....dialects.compute.stage import Stage
from ..planning.plan import Loop
from .loops import Scope, run_loops


def moving_loops(load: Load, loops: Sequence[Loop]) -> list[Loop]:
    """The loops that a load's position depends on."""
    return [each for each in loops if each.variable in load.variables]


def copy_elements(scope: Scope, loops: Sequence[Loop], load: Load, target: Load) -> None:
    """Fills a buffer that has room for every iteration of the loops, past their tails too."""
    run_loops(scope, loops, lambda scope: scope.store(target, scope.reading(load)), in_full=True)


def pack_operand(scope: Scope, load: Load, loops: Sequence[Loop], packs: Block) -> Load:
    """Has a constant rearranged in `packs`, and returns the load that takes its place."""
    axes = tuple(each.axis for each in moving_loops(load, loops))
    limits = replace(scope, opened=frozenset()).limits_on({axis.variable for axis in axes})
    fixed = [limit for limit in limits if all(x.is_index for x in limit.variables)]
    stage = Stage(load.dtype, axes, load.guarded((*load.guard, *fixed)))
    op = loop.PackOp.of(stage, loop.BufferType(loop.Buffer.dense(stage.spec, constant=True)))
    packs.add_op(op)
    return Load(load.dtype, op.result, tuple(axis.index for axis in axes))
