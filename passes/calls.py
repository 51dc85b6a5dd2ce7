"""The call graph of a module, and changes to its calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ..dialects import loop
from ..dialects.functions import Call, Function, find_entry, functions
from ..support.sizes import Size, Variable
from .rewriting import erase, ops_in


class CallGraph:
    """As the module is when this is made."""

    def __init__(self, module: ModuleOp) -> None:
        self.functions = functions(module)
        self.calls = {function: ops_in(function, Call) for function in self.functions.values()}
        self.sites: dict[Function, list[Call]] = defaultdict(list)
        self._homes = {call: function for function, calls in self.calls.items() for call in calls}
        for call in self._homes:
            self.sites[self.callee(call)].append(call)

    def callee(self, call: Call) -> Function:
        return self.functions[call.callee_name]

    def reached(self, roots: Iterable[Function]) -> list[Function]:
        """The roots and all that they call. Outside a cycle, a callee is before its callers."""
        return _postorder(roots, lambda function: map(self.callee, self.calls[function]))

    def reaching(self, targets: Iterable[Function]) -> set[Function]:
        """The targets, and all that call them."""
        return set(_postorder(targets, self._callers))

    def recursive(self) -> set[Function]:
        """Kosaraju's algorithm: in this order, a search through callers finds one cycle's."""
        seen: set[Function] = set()
        found = {f for f, calls in self.calls.items() if f in map(self.callee, calls)}
        for function in reversed(self.reached(self.calls)):
            component = _postorder([function], self._callers, seen)
            found.update(component if len(component) > 1 else ())
        return found

    def _callers(self, function: Function) -> Iterator[Function]:
        return (self._homes[call] for call in self.sites[function])


def _postorder(
    roots: Iterable[Function],
    neighbours: Callable[[Function], Iterator[Function]],
    seen: set[Function] | None = None,
) -> list[Function]:
    """Depth first. It leaves out those that are `seen`, and adds to them."""
    seen, order = set() if seen is None else seen, list[Function]()
    stack: list[tuple[Function | None, Iterator[Function]]] = [(None, iter(roots))]
    while stack:
        if (new := next((x for x in stack[-1][1] if x not in seen), None)) is not None:
            seen.add(new)
            stack.append((new, neighbours(new)))
        elif (done := stack.pop()[0]) is not None:
            order.append(done)
    return order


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


def retarget(call: Call, callee: Function, bindings: Mapping[Variable, Size]) -> None:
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
