"""`device-outline`: makes each parallel loop a kernel, launched on the thread pool."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, loop
from ...dialects.attributes import NamesAttr, SizeAttr
from ...dialects.functions import captured_values, free_variables
from ...support import sizes
from ...support.sizes import Size
from ..outlining import moved_to_block
from ..rewriting import fresh_names, function_of, ops_in

_MIN_OPS = 16384
"""A few microseconds of work: with less, another thread costs more than it saves."""


def _ops_run(block: Block) -> Size:
    """About how many ops one pass through a block runs."""
    total: Size = 0
    for op in block.ops:
        if isinstance(op, loop.ForOp | loop.ReduceOp):
            trips = math.prod(axis.extent for axis in op.axes.data)
            first = {name: 0 for name in sizes.variables(trips) if sizes.is_index(name)}
            total += sizes.substitute(trips, first) * _ops_run(op.body.block)
        else:
            total += _ops_run(op.regions[0].block) if op.regions else 1
    return total


def _can_launch(op: loop.ForOp) -> bool:
    """A kernel takes sizes and buffers. A loop that needs more runs on its caller's thread."""
    return (
        isinstance(function_of(op), loop.FuncOp)
        and not any(map(sizes.is_index, free_variables(op)))
        and all(isinstance(value.type, loop.BufferType) for value in captured_values(op))
    )


@dataclass(frozen=True)
class OutlineKernelsPass(ModulePass):
    """Makes each outermost parallel loop a kernel, and launches it on the thread pool."""

    name = "device-outline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        names = fresh_names(op, "task")
        for nest in ops_in(op, loop.ForOp):
            if nest.mode is not loop.Mode.PARALLEL or not _can_launch(nest):
                continue
            host, name = function_of(nest), next(names)
            symbols, captured = sorted(free_variables(nest)), captured_values(nest)
            grain = _MIN_OPS // sizes.maximum(_ops_run(nest.body.block), 1) + 1
            kernel = device.KernelOp.of(
                name,
                symbols,
                moved_to_block(nest.body.ops, captured),
                host.requirements_on(symbols),
                grid=nest.axes,
                thread=NamesAttr((device.THREAD,)),
                grain=SizeAttr(grain),
            )
            Rewriter.insert_op(kernel, InsertPoint.before(host))
            launch = device.LaunchOp.of(name, map(sizes.variable, symbols), captured)
            launch.location = nest.location
            Rewriter.replace_op(nest, launch)
