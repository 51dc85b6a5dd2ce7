"""Copies an operand in the order in which the loops read it, at run time or at compile time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Block

from ....dialects import loop
from ....dialects.compute.expressions import Expr, Load, substitute
from ....dialects.compute.stage import Stage
from ....support import sizes
from ....support.sizes import Size
from ....support.sizes.axes import Axis
from ....support.sizes.facts import Condition
from ..planning.plan import Loop
from .loops import Scope, run_loops


def moving_loops(load: Expr, loops: Sequence[Loop]) -> list[Loop]:
    """The loops that a load's position depends on."""
    return [each for each in loops if each.variable in load.variables]


def copy_elements(scope: Scope, loops: Sequence[Loop], load: Expr, target: Load) -> None:
    """Fills a buffer that has room for every iteration of the loops, past their tails too."""
    run_loops(scope, loops, lambda scope: scope.store(target, scope.reading(load)), in_full=True)


def pack_operand(scope: Scope, load: Load, loops: Sequence[Loop], packs: Block) -> Load:
    """Has a constant rearranged in `packs`, and returns the load that takes its place."""
    axes = tuple(each.axis for each in moving_loops(load, loops))
    limits = replace(scope, opened=frozenset()).limits_on({axis.variable for axis in axes})
    fixed = [limit for limit in limits if all(x.is_index for x in limit.variables)]
    stage, indices = _rejoined(Stage(load.dtype, axes, load.guarded((*load.guard, *fixed))), loops)
    op = loop.PackOp.of(stage, loop.BufferType(loop.Buffer.dense(stage.spec, constant=True)))
    packs.add_op(op)
    return Load(load.dtype, op.result, indices)


def _rejoined(stage: Stage, loops: Sequence[Loop]) -> tuple[Stage, tuple[Size, ...]]:
    """Undoes the splits of a reduction, so that schedules that differ only in those share a copy.

    Also returns the index into each dimension.
    """
    reducing = {each.variable for each in loops if each.reduces}
    axes, indices, body = list[Axis](), list[Size](), stage.body
    for axis in stage.axes:
        if axes and {axes[-1].variable, axis.variable} <= reducing:
            outer = axes[-1]
            tested = _tested_at_each_step(body, outer, axis)
            whole = substitute(tested, {outer.variable: 0})
            if substitute(whole, {axis.variable: outer.index * axis.extent + axis.index}) is tested:
                axes[-1], body = Axis(axis.variable, outer.extent * axis.extent), whole
                indices[-1] = indices[-1] * axis.extent + axis.index
                continue
        axes.append(axis)
        indices.append(axis.index)
    return Stage(stage.dtype, tuple(axes), body), tuple(indices)


def _tested_at_each_step(load: Expr, outer: Axis, inner: Axis) -> Expr:
    """Puts the inner index back in a limit that whole runs of it pass or fail together."""

    def restored(limit: Condition) -> Condition:
        is_free = inner.variable not in limit.variables and not limit.exact
        if is_free and sizes.slope(limit.size, outer.variable) == -inner.extent:
            if sizes.mod(limit.size, inner.extent) == 0:
                return Condition(limit.size + inner.extent - 1 - inner.index)
        return limit

    assert isinstance(load, Load)
    return load.guarded(map(restored, load.guard))
