"""Which of a module's functions call which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, cast

from typing_extensions import TypeVar
from xdsl.dialects.builtin import ModuleOp

from ...dialects import loop
from ...dialects.functions import Function
from ...dialects.interfaces.calls import CallLike, FunctionLike, UsesFunctions
from ..rewriting import functions_in, ops_in

F = TypeVar("F", bound=FunctionLike, default=Function)


class CallGraph(Generic[F]):
    """A snapshot of a module's functions and calls. `F` is the class of its functions."""

    def __init__(self, module: ModuleOp) -> None:
        self.functions = {x.function_name: cast(F, x) for x in functions_in(module, FunctionLike)}
        self.calls = {function: ops_in(function, CallLike) for function in self.functions.values()}
        self.sites: dict[F, list[CallLike]] = defaultdict(list)
        self._homes = {call: function for function, calls in self.calls.items() for call in calls}
        for call in self._homes:
            self.sites[self.callee(call)].append(call)

    def callee(self, call: CallLike) -> F:
        return self.functions[call.callee_name]

    def reached(self, roots: Iterable[F]) -> list[F]:
        """The roots and all that they call. Outside a cycle, a callee is before its callers."""
        return _postorder(roots, lambda function: map(self.callee, self.calls[function]))

    def reaching(self, targets: Iterable[F]) -> set[F]:
        """The targets, and all that call them."""
        return set(_postorder(targets, self._callers))

    def recursive(self) -> set[F]:
        """The functions that are in a cycle of calls, found by Kosaraju's algorithm."""
        seen: set[F] = set()
        found = {f for f, calls in self.calls.items() if f in map(self.callee, calls)}
        for function in reversed(self.reached(self.calls)):
            component = _postorder([function], self._callers, seen)
            found.update(component if len(component) > 1 else ())
        return found

    def _callers(self, function: F) -> Iterator[F]:
        return (self._homes[call] for call in self.sites[function])


def _postorder(
    roots: Iterable[F],
    neighbours: Callable[[F], Iterator[F]],
    seen: set[F] | None = None,
) -> list[F]:
    """The functions that the roots reach, depth first. It skips those `seen`, and adds to them."""
    seen, order = set() if seen is None else seen, list[F]()
    stack: list[tuple[F | None, Iterator[F]]] = [(None, iter(roots))]
    while stack:
        if (new := next((x for x in stack[-1][1] if x not in seen), None)) is not None:
            seen.add(new)
            stack.append((new, neighbours(new)))
        elif (done := stack.pop()[0]) is not None:
            order.append(done)
    return order


def scheduled_callees(module: ModuleOp) -> list[FunctionLike]:
    """The functions that nothing calls yet, but a schedule or another op will."""
    names = {name for op in ops_in(module, UsesFunctions) for name in op.function_names}
    names.update(*(each.callees for each in loop.schedules_in(module, loop.SCHEDULES).values()))
    return [each for each in functions_in(module, FunctionLike) if each.function_name in names]
