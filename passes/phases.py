"""The phases of the pipeline, and the ops that are legal at the end of each."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects import graph, llvmx, loop
from ..dialects.diagnostics import NotLoweredError
from ..dialects.interfaces.lowering import Bufferizable, Expandable
from ..dialects.interfaces.placement import Placed
from ..dialects.modules import verify
from ..dialects.plain_llvm import is_llvm
from ..dialects.primitives.ops import PrimitiveOp
from ..dialects.shortcuts import walk
from ..support.errors import CompileError

PHASES = ("graph", "loop", "device", "llvm")

_LOWERED_BY: Mapping[type[Operation], tuple[str, str]] = {
    Expandable: ("loop", "graph-convert"),
    graph.ApplyOp: ("loop", "graph-expand"),
    Bufferizable: ("loop", "loop-bufferize"),
    **{x: ("loop", "loop-bufferize") for x in graph.Graph.operations if x is not graph.ApplyOp},
    **dict.fromkeys((loop.GroupOp, loop.ComputeOp), ("loop", "loop-apply-schedules")),
    loop.PackOp: ("loop", "loop-pack-constants"),
    loop.AllocOp: ("device", "device-plan-memory"),
}
"""The phase and the pass after which an op is illegal. `convert-to-llvm` takes the others."""
_LAST_DIALECTS = ("builtin", "llvm")
_LOW_DIALECTS = ("loop", "device", "arith", "math", "vector")


def lowered_by(kind: type[Operation]) -> tuple[str, str] | None:
    """The phase and the pass of Lamina's that lower a class of op, or None if no pass does."""
    if found := next((x for base, x in _LOWERED_BY.items() if issubclass(kind, base)), None):
        return found
    if kind.dialect_name() in _LOW_DIALECTS or issubclass(kind, PrimitiveOp):
        return "llvm", "convert-to-llvm"
    return None


def phase_of(module: ModuleOp) -> str | None:
    """The first phase that can take the module. None if it has been through them all."""
    if is_llvm(module):
        return None
    kinds = {type(op) for op in walk(module)}
    return "device" if any(kind.has_trait(Placed) for kind in kinds) else PHASES[0]


def _host_ops(module: ModuleOp) -> dict[type[Operation], Operation]:
    """The first op of each class. OpenCL's kernels stay as they are, in a module of their own."""
    tops = (op for op in module.ops if llvmx.GPU_CODE not in op.attributes)
    return {
        type(op): op for top in reversed(list(tops)) for op in reversed(walk(top, inner_first=True))
    }


def check_phase(module: ModuleOp, phase: str) -> None:
    """Refuses an op that should be gone by the end of a phase.

    An author's op may last until `convert-to-llvm`, since a pass of theirs may lower it.
    """
    for kind, op in _host_ops(module).items():
        if (found := lowered_by(kind)) and PHASES.index(found[0]) <= PHASES.index(phase):
            raise NotLoweredError(
                op, f"is left at the end of the phase '{phase}'; {found[1]} lowers it"
            )
        if phase == PHASES[-1] and kind.dialect_name() not in _LAST_DIALECTS:
            raise NotLoweredError(op, "is left at the end of the pipeline")


def check_passes(module: ModuleOp, over: Container[str]) -> None:
    """Refuses an op that only one of these passes lowers, which will not run again."""
    for kind, op in _host_ops(module).items():
        if (found := lowered_by(kind)) and found[1] in over:
            raise NotLoweredError(
                op, f"comes too late, since {found[1]} has run; move the pass before that"
            )


@dataclass(frozen=True)
class EndPhasePass(ModulePass):
    """Ends a phase: verifies the module, and refuses any op that should be lowered by now.

    `phase` is `graph`, `loop`, `device` or `llvm`. A whole pipeline has all four, in that order,
    and they are where `program.ir` and `lamina-lower` stop.
    """

    name = "lamina-end"

    phase: str

    def __post_init__(self) -> None:
        if self.phase not in PHASES:
            raise CompileError(f"unknown phase {self.phase!r}; the phases are {', '.join(PHASES)}")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.phase != PHASES[-1]:  # which LLVM verifies
            verify(op)
        check_phase(op, self.phase)
