"""`gpu-choose`: decides which of the hand-written loops, and of the groups in them, go to the GPU.

Any other group goes there by its default schedule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.traits import ConstantLike, EffectInstance

from ...dialects import device, loop
from ...dialects.attributes import spec_of
from ...dialects.functions import Call, Function
from ...dialects.interfaces.control import LoopLike, is_concurrent_loop
from ...dialects.interfaces.effects import Allocation, footprint, own_effects
from ...dialects.interfaces.placement import HostOnly
from ...dialects.interfaces.sizes import free_variables, substitute_sizes
from ...dialects.locations import place_of
from ...dialects.loop import Mode
from ...dialects.scoping import captured_values
from ...support import sizes
from ...support.errors import located
from ...support.sizes.axes import Axis
from ...support.sizes.facts import less
from ...support.sizes.layouts import delinearize
from ...support.targets.gpus import Gpu
from ..calls.call_graph import CallGraph
from ..rewriting import ancestors, function_of, ops_in
from ..schedule.dispatch import default_schedule
from ..schedule.planning.knobs import Knobs

_THREADS = 128
_MAX_PRIVATE_BYTES = 4096


class Obstacles:
    """Finds the reasons why a loop or a group has to stay on the host."""

    def __init__(self, module: ModuleOp, gpu: Gpu) -> None:
        self.calls, self.gpu = CallGraph(module), gpu
        self.callers = dict.fromkeys(self.calls.recursive(), "it is in a recursive kernel")
        for function in reversed(self.calls.reached(self.calls.functions.values())):
            if reason := next(filter(None, map(self.around, self.calls.sites[function])), None):
                self.callers.setdefault(function, reason)

    def around(self, op: Operation) -> str | None:
        """Why the loops and callers around an op keep it on the host, or None.

        Inside a host loop that writes elements, buffers would be transferred in every iteration.
        """
        for parent in ancestors(op):
            if is_concurrent_loop(parent):
                return "it is in a parallel loop on the host"
            if isinstance(parent, LoopLike) and _writes_elements(parent):
                if not is_concurrent_loop(op):
                    return "it is in a serial loop that writes elements on the host"
        return self.callers.get(function_of(op))

    def to(self, op: loop.ForOp | loop.GroupOp) -> str | None:
        """Why a loop or a group cannot run on the GPU, or None if it can."""
        if isinstance(op, loop.GroupOp):
            return self.around(op) or self.arguments(op)
        if op.mode is not Mode.PARALLEL:
            return "its loops are serial"
        if ops_in(op, Call) or ops_in(op, loop.GroupOp):
            return "its parallel loop calls a function that is not inlined, or an operator"
        if stray := next(filter(_needs_host, op.walk()), None):
            return f"its parallel loop holds {stray.name}, which only the host can run"
        needed = sum(loop.buffer_of(each.results[0]).bytes for each in ops_in(op, Allocation))
        if not isinstance(needed, int) or needed > _MAX_PRIVATE_BYTES:
            return f"its parallel loop may need more than {_MAX_PRIVATE_BYTES} bytes of buffers"
        return self.around(op) or self.arguments(op)

    def arguments(self, op: Operation) -> str | None:
        buffers = len(captured_values(op)) + len(ops_in(op, Allocation)) + 1
        fits = self.gpu.takes(len(free_variables(op)), buffers)
        return None if fits else "it has more operands than a launch can pass"


def grids_in(root: Operation) -> list[loop.ForOp]:
    return [op for op in ops_in(root, loop.ForOp) if op.mode is Mode.BLOCK]


def _needs_host(op: Operation) -> bool:
    """Whether an op cannot be in a GPU kernel. Outlining finds places for buffers and weights."""
    is_placeable = isinstance(op, loop.AllocOp) or op.has_trait(ConstantLike)
    return op.has_trait(HostOnly) and not is_placeable


def direct_effects(op: Operation) -> Sequence[EffectInstance]:
    """An op's own effects, or none for a call or a stage, whose work is placed separately."""
    return () if isinstance(op, Call | loop.Compute) else own_effects(op)


def _writes_elements(nest: Operation) -> bool:
    """Whether a loop writes an array, and not just a scalar variable, outside any parallel loop."""

    def serial_effects(op: Operation) -> Sequence[EffectInstance]:
        effects = direct_effects(op)
        return () if effects and any(map(is_concurrent_loop, ancestors(op))) else effects

    return any(spec_of(x).shape for x in footprint(nest, serial_effects).written)


def _bind(nest: loop.ForOp, function: Function) -> None:
    """Replaces a parallel loop by loops over blocks and threads, one thread to an iteration."""
    axes = nest.axes.data
    extents = [function.facts.simplify(sizes.maximum(axis.extent, 0)) for axis in axes]
    count = math.prod(extents)
    block = Axis(axes[0].variable.suffixed("block"), sizes.ceildiv(count, _THREADS))
    thread = Axis(axes[0].variable.suffixed("thread"), _THREADS)
    position = block.index * _THREADS + thread.index
    body = nest.detach_region(nest.body).detach_block(0)
    guarded = loop.IfOp.of([less(position, count)], body, Block())
    names = (axis.variable for axis in axes)
    substitute_sizes(guarded, dict(zip(names, delinearize(position, extents), strict=True)))
    threads = loop.ForOp.of([thread], Mode.THREAD, Region(Block([guarded])))
    blocks = loop.ForOp.of([block], Mode.BLOCK, Region(Block([threads])))
    blocks.location = nest.location
    Rewriter.replace_op(nest, blocks)


@dataclass(frozen=True)
class ChoosePass(ModulePass):
    """Decides which hand-written loops run on the GPU, and which groups stay on the host.

    A parallel loop gets one GPU thread for each iteration, unless it holds a call, an op that only
    the host can run, or large local buffers. A group that cannot be launched from where it is, as
    from a parallel loop on the host, gets the CPU's default schedule.
    """

    name = "gpu-choose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (gpu := device.gpu_of(op)):
            return
        obstacles, host = Obstacles(op, gpu), replace(device.target_of(op), gpu="")
        for group in ops_in(op, loop.GroupOp):
            if group.schedule is None and obstacles.to(group):
                with located(place_of(group)):
                    group.schedule = default_schedule(group, host, Knobs())
        for nest in ops_in(op, loop.ForOp):
            if nest.mode is Mode.PARALLEL and not obstacles.to(nest):
                _bind(nest, function_of(nest))
