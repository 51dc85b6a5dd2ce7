"""`device-outline`: makes each parallel loop a kernel, launched on the thread pool."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import device, loop
from ...dialects.attributes import NamesAttr, SizeAttr
from ...dialects.functions import Call
from ...dialects.interfaces.control import LoopLike
from ...support import sizes
from ...support.sizes import Size
from ..calls.call_graph import CallGraph
from ..calls.outline import outline_nest
from ..rewriting import apply_patterns, fresh_names, function_of

_MIN_OPS = 16384
"""A few microseconds of work: with less, another thread costs more than it saves."""


_CALL_OPS = 1024
_DATA_TRIPS = 16
"""Guesses: for a function that was not inlined, and for a loop whose length comes from data."""


def _ops_run(block: Block) -> Size:
    """About how many ops one pass through a block runs."""
    total: Size = 0
    for op in block.ops:
        if op.regions:
            total += (_trips(op) if isinstance(op, LoopLike) else 1) * _ops_run(op.regions[0].block)
        else:
            total += _CALL_OPS if isinstance(op, Call) else 1
    return total


def _trips(op: LoopLike) -> Size:
    """About how many times a loop runs, in the first iteration of the loops around it."""
    if (trips := op.trips) is None:
        return _DATA_TRIPS
    indices = [x for x in sizes.variables(trips) if x.is_index]
    if any(x.is_signed for x in indices):
        return _DATA_TRIPS
    return sizes.substitute(trips, dict.fromkeys(indices, 0))


class OutlineParallelLoop(RewritePattern):
    """Makes an outermost parallel loop a kernel and a launch, unless it is known to be short."""

    def __init__(self, module: ModuleOp) -> None:
        self._names = fresh_names(module, "task")
        self._recursive = CallGraph(module).recursive()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.ForOp, rewriter: PatternRewriter) -> None:
        if op.mode is not loop.Mode.PARALLEL:
            return
        # A recursive function keeps its loops, so that its stack has one limit on one thread.
        if (host := function_of(op)).IS_LAUNCHED or host in self._recursive:
            return
        grain = _MIN_OPS // sizes.maximum(_ops_run(op.body.block), 1) + 1
        if (
            isinstance(spare := grain - math.prod(x.extent for x in op.axes.data), int)
            and spare >= 0
        ):
            return
        grid = {"grid": op.axes, "thread": NamesAttr((device.THREAD,)), "grain": SizeAttr(grain)}
        outline_nest(op, next(self._names), device.KernelOp, device.LaunchOp, rewriter, **grid)


@dataclass(frozen=True)
class OutlineKernelsPass(ModulePass):
    """Makes each outermost parallel loop a `device.kernel`, launched on the CPU's thread pool.

    It estimates the work in one iteration, to set how many a thread takes at a time. A loop stays
    on the caller's thread if it is known to be too short to share, or is in a recursive function.
    """

    name = "device-outline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, OutlineParallelLoop(op), repeat=False)
