"""`device-outline`: makes each parallel loop a kernel, launched on the thread pool."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ...dialects import device, loop
from ...dialects.attributes import NamesAttr, SizeAttr
from ...dialects.functions import Call
from ...dialects.interfaces.control import LoopLike
from ...support import sizes
from ...support.sizes import Size
from ..calls import CallGraph
from ..outlining import outline_nest
from ..rewriting import fresh_names, function_of, ops_in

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
    """In the first iteration of the loops around it."""
    if (trips := op.trips) is None:
        return _DATA_TRIPS
    indices = [x for x in sizes.variables(trips) if x.is_index]
    if any(x.is_signed for x in indices):
        return _DATA_TRIPS
    return sizes.substitute(trips, dict.fromkeys(indices, 0))


def _outline(nest: loop.ForOp, grain: Size, name: str) -> None:
    properties = {
        "grid": nest.axes,
        "thread": NamesAttr((device.THREAD,)),
        "grain": SizeAttr(grain),
    }
    outline_nest(nest, name, device.KernelOp, device.LaunchOp, **properties)


@dataclass(frozen=True)
class OutlineKernelsPass(ModulePass):
    """Makes each outermost parallel loop a kernel, and launches it on the thread pool."""

    name = "device-outline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # A recursive function keeps its loops, so that its stack has one limit on one thread.
        names, recursive = fresh_names(op, "task"), CallGraph(op).recursive()
        for nest in ops_in(op, loop.ForOp):
            host = function_of(nest)
            if (
                nest.mode is loop.Mode.PARALLEL
                and isinstance(host, loop.FuncOp)
                and host not in recursive
            ):
                grain = _MIN_OPS // sizes.maximum(_ops_run(nest.body.block), 1) + 1
                spare = grain - math.prod(axis.extent for axis in nest.axes.data)
                if not isinstance(spare, int) or spare < 0:
                    _outline(nest, grain, next(names))
