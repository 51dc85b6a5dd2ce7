"""The call graph of a module, and changes to its calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ..dialects import loop
from ..dialects.functions import Call, Function, find_entry, functions
from ..support.sizes import Size
from .rewriting import erase, ops_in


class CallGraph:
    """As the module is when this is made."""

    def __init__(self, module: ModuleOp) -> None:
        self.functions = functions(module)
        self.calls = {function: ops_in(function, Call) for function in self.functions.values()}
        self.sites: dict[Function, list[Call]] = defaultdict(list)
        for calls in self.calls.values():
            for call in calls:
                self.sites[self.callee(call)].append(call)

    def callee(self, call: Call) -> Function:
        return self.functions[call.callee_name]

    def reached(self, roots: Iterable[Function]) -> list[Function]:
        """The roots and all that they call. Outside a cycle, a callee is before its callers."""
        seen: set[Function] = set()
        order: list[Function] = []

        def visit(function: Function) -> None:
            if function not in seen:
                seen.add(function)
                for call in self.calls[function]:
                    visit(self.callee(call))
                order.append(function)

        for root in roots:
            visit(root)
        return order

    def recursive(self) -> set[Function]:
        return {f for f, calls in self.calls.items() if f in self.reached(map(self.callee, calls))}


def remove_unused_functions(module: ModuleOp) -> None:
    """A module with no entry keeps them all."""
    if entry := find_entry(module):
        graph = CallGraph(module)
        for function in set(graph.calls).difference(
            graph.reached([entry, *scheduled_callees(module)])
        ):
            erase(function)


def scheduled_callees(module: ModuleOp) -> list[Function]:
    """The functions that a schedule will call, once it is applied."""
    groups = (op.schedule for op in ops_in(module, loop.GroupOp) if op.schedule)
    schedules = (*groups, *loop.schedules_in(module, loop.SCHEDULES).values())
    names = {name for schedule in schedules for name in schedule.callees}
    return [function for name, function in functions(module).items() if name in names]


def retarget(call: Call, callee: Function, bindings: Mapping[str, Size]) -> None:
    """Makes a call of any kind call this function, with arguments of exactly its types."""
    name, symbols = callee.sym_name.data, callee.symbols.data
    ops = loop.call_ops(
        name,
        symbols,
        callee.parameter_types,
        call.result_types,
        bindings,
        call.operands,
        type(call),
    )
    ops[-1].location = call.location
    Rewriter.replace_op(call, ops)
