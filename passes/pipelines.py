"""The whole compiler, in order. `lamina.compile` and `lamina-opt` both run this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import device
from ..dialects.interfaces.placement import Placed
from ..dialects.modules import verify
from ..support.errors import CompileError, blaming
from ..support.targets import resolve_target
from .calls.inline import InlineGraphsPass, InlinePass
from .calls.specialize import SpecializePass
from .device.memory import PlanMemoryPass
from .device.outline import OutlineKernelsPass
from .device.transfers import PlaceTransfersPass
from .gpu.choose import ChoosePass
from .gpu.outline import OutlineGpuKernelsPass
from .gpu.transfers import PlaceGpuTransfersPass
from .gpu.weights import TransposeWeightsPass
from .graph.expand import ExpandPass
from .graph.fold import FoldPass
from .graph.fuse import FusePass
from .graph.group import GroupPass
from .graph.layout import LayoutPass
from .graph.pad import PadPass
from .graph.results import BoundResultsPass
from .graph.simplify import SimplifyPass
from .llvm.lower import ConvertToLLVMPass
from .loop.assign import AssignSchedulesPass, SetSchedulePass
from .loop.bufferize import BufferizePass
from .loop.checks import HoistChecksPass
from .loop.outline import OutlinePass
from .loop.pack import PackConstantsPass
from .loop.polynomials import ExpandMathPass
from .loop.raising import RaisePass
from .loop.vectorize import VectorizePass
from .loop.views import CanonicalizeViewsPass
from .loop.winograd import WinogradPass
from .partition.generate import GeneratePass
from .partition.match import MatchPass
from .partition.regions import MergePass, OutlineRegionsPass
from .plugins import plugins_of
from .schedule.passes import ApplySchedulesPass, SchedulePass

PHASES: Mapping[str, tuple[ModulePass, ...]] = {
    # Operators keep their names to the end of this phase.
    "graph": (
        InlineGraphsPass(),
        SimplifyPass(),
        FoldPass(),
        # After folding, so that a back end sees constants, and before operators lose their names.
        MatchPass(),
        MergePass(),
        OutlineRegionsPass(),
    ),
    "loop": (
        GeneratePass(),
        BoundResultsPass(),
        ExpandPass(),
        # Again, for the constant parts of an operator, such as a batch norm's scale.
        FoldPass(),
        FusePass(),
        PadPass(),
        # After fusion, which leaves only the tensors that will be stored.
        LayoutPass(),
        GroupPass(),
        BufferizePass(),
        InlinePass(),
        SpecializePass(),
        # After inlining, which lets views fold and checks be proved across calls.
        CanonicalizeViewsPass(),
        HoistChecksPass(),
        # After hoisting, since a nest can be a stage only without its checks.
        AssignSchedulesPass(),
        RaisePass(),
        WinogradPass(),
        ChoosePass(),
        TransposeWeightsPass(),
        # Before scheduling, so that the work from here on is done once for equal kernels.
        OutlinePass(),
        SchedulePass(),
        ApplySchedulesPass(),
        PackConstantsPass(),
        # Before vectorizing, which leaves alone a loop that calls the C library.
        ExpandMathPass(),
        VectorizePass(),
    ),
    "device": (
        PlaceTransfersPass(),
        OutlineGpuKernelsPass(),
        # While the host's loops are still in their functions, where their accesses show.
        PlaceGpuTransfersPass(),
        OutlineKernelsPass(),
        # After outlining, so that memory inside a kernel becomes each thread's own.
        PlanMemoryPass(),
    ),
    "llvm": (ConvertToLLVMPass(),),
}


NOT_FOR_C = (ExpandMathPass, VectorizePass, OutlineKernelsPass)
"""Portable C keeps the schedules' tiles, and leaves vectors and `exp` to its compiler."""

_ON_GPUS: Mapping[type[ModulePass], tuple[ModulePass, ...]] = {
    # A block has no room for rows of scores whose length is not fixed.
    GroupPass: (GroupPass(chains=False),),
    # Only a stage can be given threads that its author did not ask for.
    RaisePass: (RaisePass(any_nest=True),),
    # Its scan and its schedules are for CPUs.
    WinogradPass: (),
}
"""What takes the place of a pass, if the target is a GPU."""


@dataclass(frozen=True)
class PipelineEntry:
    phase: str
    action: ModulePass
    extension: str | None = None


def _pipeline(context: Context) -> list[PipelineEntry]:
    steps = [PipelineEntry(phase, each) for phase, passes in PHASES.items() for each in passes]
    for extension, step in plugins_of(context).steps:
        if anchor := step.before or step.after:
            at = next((n for n, each in enumerate(steps) if each.action.name == anchor), None)
            if at is None:
                raise CompileError(
                    f"the extension {extension}: the pipeline has no pass {anchor!r}"
                )
            phase, at = steps[at].phase, at + bool(step.after)
            while step.after and at < len(steps) and steps[at].extension:
                at += 1
            steps.insert(at, PipelineEntry(phase, step.action, extension))
    return steps


def remaining_steps(context: Context, module: ModuleOp, last: str = "llvm") -> list[PipelineEntry]:
    """What takes a module from where it is to the end of a phase.

    A pass leaves alone what it has done already, so a module may start over at an earlier phase.
    """
    if last not in PHASES:
        raise CompileError(f"unknown phase {last!r}; the phases are {', '.join(PHASES)}")
    names = list(PHASES)
    if any(isinstance(op, llvm.FuncOp) for op in module.ops):
        start = len(names)
    else:
        kinds = {type(op) for op in module.walk()}
        start = names.index("device") if any(kind.has_trait(Placed) for kind in kinds) else 0
    if min(start, len(names) - 1) > names.index(last):
        raise CompileError(f"the source is past the phase {last!r} already")
    steps = [x for x in _pipeline(context) if x.phase in names[start : names.index(last) + 1]]
    if not device.gpu_of(module):
        return steps
    return [
        replace(step, action=action)
        for step in steps
        for action in _ON_GPUS.get(type(step.action), (step.action,))
    ]


def lower(
    context: Context,
    module: ModuleOp,
    last: str = "llvm",
    *,
    verify_each: bool = False,
    without: tuple[type[ModulePass], ...] = (),
    watch: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Verifies after an extension's pass, and after each phase but the last, which LLVM verifies.

    `watch` is entered around each pass, with its name.
    """
    steps = [x for x in remaining_steps(context, module, last) if not isinstance(x.action, without)]
    ends = {step.phase: step for step in steps if step.phase != "llvm"}
    for step in steps:
        name = step.action.name
        blame = (
            blaming(f"the extension {step.extension}, in {name}")
            if step.extension
            else nullcontext()
        )
        with watch(name), blame:
            step.action.apply(context, module)
            if verify_each or step.extension or step is ends.get(step.phase):
                verify(module)


def lower_through(context: Context, module: ModuleOp, last: type[ModulePass]) -> None:
    """Stops after a pass, and not at the end of its phase."""
    steps = remaining_steps(context, module)
    end = next((n + 1 for n, step in enumerate(steps) if isinstance(step.action, last)), 0)
    for step in steps[:end]:
        step.action.apply(context, module)


@dataclass(frozen=True)
class SetTargetPass(ModulePass):
    """Names the machine to compile for. Without it, that is this machine with all its cores."""

    name = "lamina-target"

    target: str = "host"
    threads: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        device.set_target(op, resolve_target(self.target, self.threads))


@dataclass(frozen=True)
class LowerPass(ModulePass):
    """Runs the pipeline from wherever the module is to the end of a phase."""

    name = "lamina-lower"

    to: str = "llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lower(ctx, op, self.to, verify_each=True, watch=partial(plugins_of(ctx).watch, op))


PASSES: Mapping[str, type[ModulePass]] = {
    each.name: each
    for each in (
        SetTargetPass,
        SetSchedulePass,
        *(type(x) for phase in PHASES.values() for x in phase),
        LowerPass,
    )
}
