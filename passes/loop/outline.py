"""`loop-outline`: makes each group a function. Equal groups share one, and so compile once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.interfaces.sizes import free_variables
from ...dialects.scoping import captured_values
from ...support import sizes
from ..outlining import moved_to_block
from ..rewriting import erase, fresh_names, function_of, ops_in


def _fingerprint(group: loop.GroupOp, captured: Sequence[SSAValue]) -> Hashable:
    buffers = [*captured, *(result for op in group.body.ops for result in op.results)]
    stages = (
        (buffers.index(op.target), op.stage.map_sources(buffers.index)) for op in group.computes
    )
    return tuple(stages), tuple(buffer.type for buffer in buffers), group.schedule


@dataclass(frozen=True)
class OutlinePass(ModulePass):
    """Makes each group a function of its own. Equal groups share one."""

    name = "loop-outline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        names = fresh_names(op, "kernel")
        outlined: dict[Hashable, str] = {}
        for group in ops_in(op, loop.GroupOp):
            caller = function_of(group)
            symbols = sorted(free_variables(group))
            if loop.is_kernel(caller) or any(x.is_index for x in symbols):
                continue
            captured, requirements = captured_values(group), caller.requirements_on(symbols)
            key = (_fingerprint(group, captured), tuple(requirements))
            is_new = key not in outlined
            if is_new:
                outlined[key] = next(names)
            call = loop.CallOp.of(outlined[key], map(sizes.variable, symbols), captured)
            call.location = group.location
            Rewriter.insert_op(call, InsertPoint.before(group))
            if not is_new:
                erase(group)
                continue
            copy = UnitAttr() if all(x.stage.is_copy for x in group.computes) else None
            block = moved_to_block([group], captured)
            kernel = loop.FuncOp.of(
                outlined[key], symbols, block, requirements, kernel=UnitAttr(), copy=copy
            )
            Rewriter.insert_op(kernel, InsertPoint.before(caller))
