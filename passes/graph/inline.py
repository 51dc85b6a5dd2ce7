"""`graph-inline`: copies each graph that another calls into its caller, so that they fuse."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.attributes import RequirementsAttr
from ...dialects.functions import Function
from ...dialects.interfaces.sizes import substitute_sizes
from ...dialects.locations import place_of
from ...support.errors import CompileError
from ..calls import CallGraph, remove_unused_functions
from ..rewriting import erase, host_graphs


def _inline(call: graph.CallOp, callee: Function, caller: graph.FuncOp) -> None:
    copy = callee.clone()
    substitute_sizes(copy, call.bindings(callee))
    facts, body = caller.facts, copy.block
    added = (each for each in copy.requirements.data if not facts.proves(each.condition))
    caller.requirements = RequirementsAttr((*caller.requirements.data, *added))
    for argument, operand in zip(body.args, call.operands, strict=True):
        argument.replace_all_uses_with(operand)
    for result, value in zip(call.results, graph.returned(body), strict=True):
        result.replace_all_uses_with(value)
    *ops, terminator = body.ops
    erase(terminator)
    Rewriter.insert_op([body.detach_op(op) for op in ops], InsertPoint.before(call))
    erase(call)


def inline_graphs(module: ModuleOp) -> bool:
    """Returns whether there was a call to inline."""
    calls, changed = CallGraph(module), False
    recursive, inlinable = calls.recursive(), set(host_graphs(module))
    for caller in calls.reached(calls.functions.values()):
        for call in calls.calls[caller]:
            callee = calls.callee(call)
            if isinstance(call, graph.CallOp) and callee in inlinable:
                if callee in recursive:
                    raise CompileError(
                        f"the graph @{call.callee_name} calls itself", place_of(call)
                    )
                if call.parent_op() is caller and isinstance(caller, graph.FuncOp):
                    _inline(call, callee, caller)
                    changed = True
    remove_unused_functions(module)
    return changed


@dataclass(frozen=True)
class InlineGraphsPass(ModulePass):
    """Copies each graph that another calls into its caller."""

    name = "graph-inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline_graphs(op)
