"""`loop-outline`: makes each group a function. Equal groups share one, and so compile once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import loop
from ...dialects.interfaces.sizes import free_variables
from ...dialects.scalars import is_scalar
from ...dialects.scoping import captured_values
from ...support import sizes
from ..calls.outline import moved_to_block, pass_in_buffers
from ..rewriting import apply_patterns, fresh_names, function_of


def _fingerprint(group: loop.GroupOp, captured: Sequence[SSAValue]) -> Hashable:
    buffers = [*captured, *(result for op in group.body.ops for result in op.results)]
    stages = (
        (buffers.index(op.target), op.stage.map_sources(buffers.index)) for op in group.computes
    )
    return tuple(stages), tuple(buffer.type for buffer in buffers), group.schedule


class OutlineGroup(RewritePattern):
    """Replaces a group by a call of a kernel, which an equal group may have made already."""

    def __init__(self, module: ModuleOp) -> None:
        self._names = fresh_names(module, "kernel")
        self._kernels: dict[Hashable, str] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.GroupOp, rewriter: PatternRewriter) -> None:
        if loop.is_kernel(caller := function_of(op)):
            return
        if any(is_scalar(value.type) for value in captured_values(op)):
            for compute in op.computes:
                compute.close_body()
            pass_in_buffers(op)
        symbols = sorted(free_variables(op))
        if any(x.is_index for x in symbols):
            return
        captured, requirements = captured_values(op), caller.requirements_on(symbols)
        key = (_fingerprint(op, captured), tuple(symbols), tuple(requirements))
        if is_new := key not in self._kernels:
            self._kernels[key] = next(self._names)
        call = loop.CallOp.of(self._kernels[key], map(sizes.variable, symbols), captured)
        call.location = op.location
        rewriter.insert(call, InsertPoint.before(op))
        if not is_new:
            rewriter.erase(op)
            return
        copy = UnitAttr() if all(x.stage.is_copy for x in op.computes) else None
        block = moved_to_block([op], captured)
        kernel = loop.FuncOp.of(
            call.callee_name, symbols, block, requirements, kernel=UnitAttr(), copy=copy
        )
        rewriter.insert(kernel, InsertPoint.before(caller))


@dataclass(frozen=True)
class OutlinePass(ModulePass):
    """Moves each group into a function of its own, named `kernel0`, `kernel1` and so on.

    Equal groups share one function, so they are scheduled and compiled once. A group whose sizes
    depend on a loop's index stays where it is.
    """

    name = "loop-outline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, OutlineGroup(op), repeat=False)
