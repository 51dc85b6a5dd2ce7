"""The whole compiler, in order. `lamina.compile` and `lamina-opt` both run this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import device
from ..dialects.modules import verify
from ..support.errors import CompileError
from ..support.targets import resolve_target
from .device.memory import PlanMemoryPass
from .device.outline import OutlineKernelsPass
from .graph.expand import ExpandPass
from .graph.fold import FoldPass
from .graph.fuse import FusePass
from .graph.group import GroupPass
from .graph.inline import InlineGraphsPass
from .graph.layout import LayoutPass
from .graph.simplify import SimplifyPass
from .llvm.lower import ConvertToLLVMPass
from .loop.bufferize import BufferizePass
from .loop.checks import HoistChecksPass
from .loop.inline import InlinePass
from .loop.outline import OutlinePass
from .loop.pack import PackConstantsPass
from .loop.polynomials import ExpandMathPass
from .loop.specialize import SpecializePass
from .loop.vectorize import VectorizePass
from .loop.views import CanonicalizeViewsPass
from .schedule.passes import ApplySchedulesPass, SchedulePass

STAGES: Mapping[str, tuple[ModulePass, ...]] = {
    # Operators keep their names to the end of this stage.
    "graph": (
        InlineGraphsPass(),
        SimplifyPass(),
        FoldPass(),
    ),
    "loop": (
        ExpandPass(),
        # Again, for the constant parts of an operator, such as a batch norm's scale.
        FoldPass(),
        FusePass(),
        # After fusion, which leaves only the tensors that will be stored.
        LayoutPass(),
        GroupPass(),
        BufferizePass(),
        InlinePass(),
        SpecializePass(),
        # After inlining, which lets views fold and checks be proved across calls.
        CanonicalizeViewsPass(),
        HoistChecksPass(),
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
        OutlineKernelsPass(),
        # After outlining, so that memory inside a kernel becomes each thread's own.
        PlanMemoryPass(),
    ),
    "llvm": (ConvertToLLVMPass(),),
}

_PLACED = tuple(device.Device.operations)


def remaining_passes(module: ModuleOp, last: str = "llvm") -> list[tuple[str, ModulePass]]:
    """Each pass that takes a module from where it is to the end of a stage, with its stage.

    A pass leaves alone what it has done already, so a module may start over at its own stage.
    """
    if last not in STAGES:
        raise CompileError(f"unknown stage {last!r}; the stages are {', '.join(STAGES)}")
    names = list(STAGES)
    if any(isinstance(op, llvm.FuncOp) for op in module.ops):
        start = len(names)
    elif any(isinstance(op, _PLACED) for op in module.walk()):
        start = names.index("device")
    else:
        start = 0  # a kernel has no graph, and the passes on graphs leave it alone
    if min(start, len(names) - 1) > names.index(last):
        raise CompileError(f"the source is past the stage {last!r} already")
    return [(name, each) for name in names[start : names.index(last) + 1] for each in STAGES[name]]


def lower(
    context: Context,
    module: ModuleOp,
    last: str = "llvm",
    *,
    verify_each: bool = False,
    on_pass: Callable[[str], None] = lambda _: None,
) -> None:
    """Verifies at the end of each stage but the last, whose text LLVM verifies."""
    for stage, each in remaining_passes(module, last):
        on_pass(each.name)
        each.apply(context, module)
        if verify_each or (each is STAGES[stage][-1] and stage != "llvm"):
            verify(module)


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
    """Runs the pipeline from wherever the module is to the end of a stage."""

    name = "lamina-lower"

    to: str = "llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lower(ctx, op, self.to, verify_each=True)


PASSES: Mapping[str, type[ModulePass]] = {
    each.name: each
    for each in (SetTargetPass, *(type(x) for stage in STAGES.values() for x in stage), LowerPass)
}
