"""`partition-match`: makes each match of a back end's pattern a composite function."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import device, graph, loop
from ...dialects.functions import functions
from ...dialects.locations import place_of
from ...runtime.regions import Placement
from ...support.errors import blaming
from ..calls import CallGraph
from ..plugins import Plugins, plugins_of
from ..rewriting import fresh_names, host_graphs
from .backend import Backend
from .extract import extract
from .patterns import Match, check_operators, operator_name


def known_operators(module: ModuleOp, plugins: Plugins) -> set[str]:
    return {*plugins.library, *filter(None, map(operator_name, module.walk()))}


def library_callers(calls: CallGraph) -> set[str]:
    """The names of the functions that call an extern from a library, however deeply."""
    externs = (x for x in calls.calls if isinstance(x, loop.ExternOp) and x.library)
    return {function.sym_name.data for function in calls.reaching(externs)}


class _Matcher:
    def __init__(self, module: ModuleOp, function: graph.FuncOp, names: Iterator[str]) -> None:
        self.function, self.names = function, names
        callees = functions(module)
        self.free = {
            op: list[str]()
            for op in function.block.ops
            if operator_name(op)
            and not (isinstance(op, graph.CallOp) and callees[op.callee_name].backend is not None)
        }
        """The nodes on the host, each with the reasons why."""
        self.nodes = {op: (place_of(op) or "", operator_name(op) or "") for op in self.free}
        self.owners: dict[Operation, str] = {}

    def claim(self, backend: Backend, barred: Collection[str]) -> None:
        """Backwards, so that a pattern meets its tail before it could match without it.

        Calls to the `barred` functions stay on the host.
        """
        refusals: dict[Operation, str] = {}
        patterns = dict(backend.patterns)
        for root in reversed(list(self.free)):
            for name, pattern in patterns.items() if root in self.free else ():
                attempt = Match()
                matches = pattern.matches(root.results[0], attempt)
                if match := next((x for x in matches if self._can_take(x, barred)), None):
                    self._take(match, backend, name)
                    break
                refusals |= {op: f"pattern {name!r}: {why}" for op, why in attempt.refusals.items()}
        named = {each.name for pattern in patterns.values() for each in pattern.operators()}
        for op, reasons in self.free.items():
            known = {None, operator_name(op)} & named
            otherwise = (
                "no pattern matches here" if known else f"no pattern has {operator_name(op)}"
            )
            reasons.append(f"{backend.name}: {refusals.get(op, otherwise)}")

    def _can_take(self, match: Match, barred: Collection[str]) -> bool:
        """Only the root's results may be read from outside, so a composite can make no cycle."""
        if not match.ops or not all(op in self.free for op in match.ops):
            return False
        for op in match.ops:
            if isinstance(op, graph.CallOp) and op.callee_name in barred:
                match.refusals.setdefault(op, "it calls an extern from a library")
                return False
        for op in match.ops[:-1]:
            if any(
                x in match.inputs or any(u.operation not in match.ops for u in x.uses)
                for x in op.results
            ):
                match.refusals.setdefault(op, "its result is also read outside the match")
                return False
        return True

    def _take(self, match: Match, backend: Backend, name: str) -> None:
        for op in match.ops:
            del self.free[op]
            self.owners[op] = backend.name
        marks = {"backend": StringAttr(backend.name), "composite": StringAttr(name)}
        extract(
            self.function,
            match.ops,
            match.inputs,
            match.ops[-1].results,
            next(self.names),
            **marks,
        )

    def placements(self) -> Iterator[Placement]:
        for op, (place, name) in self.nodes.items():
            yield Placement(place, name, self.owners.get(op), "; ".join(self.free.get(op, ())))


@dataclass(frozen=True)
class MatchPass(ModulePass):
    """Makes each match of a back end's pattern a composite function. Earlier back ends go first."""

    name = "partition-match"

    backends: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        plugins = plugins_of(ctx)
        backends: Sequence[Backend] = [*map(plugins.backend, self.backends)] or plugins.backends
        if not backends:
            return
        known, names = known_operators(op, plugins), fresh_names(op, "composite")
        barred = library_callers(CallGraph(op))
        matchers = [_Matcher(op, function, names) for function in host_graphs(op)]
        for backend in backends:
            with blaming(f"the back end {backend.name}"):
                for pattern in backend.patterns.values():
                    check_operators(pattern, known)
                for matcher in matchers:
                    matcher.claim(backend, barred if backend.translates_kernels else ())
        if not device.offload_of(op).placements:
            device.update_offload(
                op, placements=tuple(x for each in matchers for x in each.placements())
            )
