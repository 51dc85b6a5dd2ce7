"""`gpu-outline`: makes each loop over blocks a GPU kernel, and reports where all the work runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, loop
from ...dialects.attributes import AxesAttr
from ...dialects.effect_analysis import EffectAnalysis
from ...dialects.functions import find_entry
from ...dialects.interfaces.effects import BINDS_SIZE, EXTERNAL, MAY_NOT_END, footprint, has_effect
from ...dialects.locations import describe, place_of
from ...dialects.loop import Mode
from ...dialects.shortcuts import walk
from ...support import sizes
from ...support.errors import CompileError, ScheduleError
from ...support.sizes.facts import at_most
from ...support.targets.gpus import MAX_BLOCKS
from ..calls.call_graph import CallGraph
from ..calls.outline import outline_nest, pass_in_buffers
from ..rewriting import ancestors, apply_patterns, fresh_names, function_of, functions_in, ops_in
from .blocks import distribute
from .choose import Obstacles, direct_effects, grids_in
from .report import placements


@dataclass
class OutlineGrid(RewritePattern):
    """Makes a loop over blocks a GPU kernel, which takes only buffers, and a launch."""

    names: Iterator[str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.ForOp, rewriter: PatternRewriter) -> None:
        if op.mode is not Mode.BLOCK:
            return
        facts = function_of(op).facts
        op.location = next(
            filter(describe, (x.location for x in (op, *ancestors(op)))), op.location
        )
        for weight in ops_in(op, loop.ConstantOp):
            weight.detach()
            rewriter.insert(weight, InsertPoint.before(op))
        pass_in_buffers(op)
        for inner in ops_in(op, loop.ForOp)[1:]:  # those over threads are about to dissolve
            rewriter.handle_operation_removal(inner)
        axes = {"grid": op.axes, "threads": AxesAttr((distribute(op),))}
        kernel, launch = outline_nest(
            op, next(self.names), device.GpuKernelOp, device.EnqueueOp, rewriter, **axes
        )
        blocks = sizes.substitute(kernel.blocks, launch.bindings(kernel))
        if doubtful := facts.simplify_all([at_most(blocks, MAX_BLOCKS)]):
            message = f"a kernel needs more than the {MAX_BLOCKS} blocks that a GPU's grid can have"
            rewriter.insert(loop.RequireOp.of(doubtful, message), InsertPoint.before(launch))


def _may_run_past_a_failure(module: ModuleOp) -> bool:
    """Whether the program can safely go on after a kernel's check fails, until its last wait.

    It can if all that follows is bounded work on the GPU, whose results are then dropped.
    """
    entry = find_entry(module)
    if not isinstance(entry, loop.FuncOp) or entry.written_inputs:
        return False
    if {EXTERNAL, MAY_NOT_END} & EffectAnalysis().footprint(entry.block).others:
        return False
    kernels, hosts = functions_in(module, device.GpuKernelOp), functions_in(module, loop.FuncOp)
    has_data_sizes = any(has_effect(kernel.block, BINDS_SIZE) for kernel in kernels)
    return not has_data_sizes and not any(footprint(x.block, direct_effects).read for x in hosts)


def _wait_for_checks(module: ModuleOp) -> None:
    """Adds a wait after each launch that can fail, since only a wait ends the program."""
    calls = CallGraph(module)
    for kernel in functions_in(module, device.GpuKernelOp):
        if kernel.can_fail:
            for launch in calls.sites[kernel]:
                Rewriter.insert_op(device.WaitOp(), InsertPoint.after(launch))


def _check_context(module: ModuleOp, obstacles: Obstacles) -> None:
    """Refuses a loop over blocks in a parallel loop or in a recursive function.

    The thread pool cannot launch a GPU kernel, and transfers cannot be placed through a recursion.
    """
    calls = obstacles.calls
    parallel = (op for op in ops_in(module, loop.ForOp) if op.mode.is_concurrent)
    inner = [x for op in parallel for x in walk(op.body)]
    called = (calls.callee(op) for op in inner if isinstance(op, loop.CallOp))
    inner += (x for f in calls.reached([*called, *calls.recursive()]) for x in walk(f))
    for op in inner:
        if isinstance(op, loop.ForOp) and op.mode is Mode.BLOCK:
            raise ScheduleError(
                "bind: a GPU kernel cannot start from a parallel loop, or in a recursive kernel",
                place_of(op),
            )


@dataclass(frozen=True)
class OutlineGpuKernelsPass(ModulePass):
    """Makes each loop over blocks a `device.gpu_kernel`, and a launch of it.

    The nests of thread loops inside become the code of one thread. Each local buffer becomes
    private or shared, and a barrier goes wherever one nest may touch what an earlier one wrote or
    read. The pass also records where each node runs. Without a GPU target, a loop over blocks is an
    error.
    """

    name = "gpu-outline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        grids = grids_in(op)
        if not (gpu := device.gpu_of(op)):
            if grids:
                raise CompileError("a loop over blocks needs a GPU target", place_of(grids[0]))
            return
        if not ops_in(op, device.GpuKernelOp):
            _check_context(op, obstacles := Obstacles(op, gpu))
            found = (*device.offload_of(op).placements, *placements(op, obstacles))
            device.update_offload(op, placements=tuple(dict.fromkeys(found)))
        apply_patterns(op, OutlineGrid(fresh_names(op, "grid")), repeat=False)
        if grids and not _may_run_past_a_failure(op):
            _wait_for_checks(op)
