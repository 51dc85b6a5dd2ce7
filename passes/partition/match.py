"""`partition-match`: makes each match of a back end's pattern a composite function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects import device, graph, loop
from ...dialects.diagnostics import is_foreign
from ...dialects.functions import functions
from ...dialects.interfaces.lowering import Expandable
from ...dialects.locations import place_of
from ...dialects.primitives.ops import PrimitiveOp
from ...runtime.regions import Placement
from ...support.errors import blaming
from ..backend import Backend
from ..calls.call_graph import CallGraph
from ..calls.outline import outline_tensors
from ..patterns import Match, check_operators, known_operators, operator_name
from ..plugins import plugins_of
from ..rewriting import apply_patterns, fresh_names, host_graphs, ops_in


def untranslatable(calls: CallGraph) -> dict[str, str]:
    """The functions that only the host can run, by name, each with the reason."""
    externs = (x for x in calls.calls if isinstance(x, loop.ExternOp) and x.library)
    opaque = (x for x in calls.calls if any(map(_is_opaque, x.walk())))
    return {
        function.function_name: reason
        for roots, reason in (
            (opaque, "it reaches an op that an extension lowers"),
            (externs, "it calls an extern from a library"),
        )
        for function in calls.reaching(roots)
    }


def _is_opaque(op: Operation) -> bool:
    return is_foreign(type(op)) and not isinstance(op, Expandable | PrimitiveOp)


class MakeComposite(RewritePattern):
    """Moves the first match of a back end's patterns at a node into a function of its own."""

    def __init__(self, backend: Backend, nodes: _Nodes, barred: Mapping[str, str]) -> None:
        """Calls to the `barred` functions stay on the host."""
        self.backend, self.nodes, self.barred = backend, nodes, barred
        self.patterns = dict(backend.patterns)
        self.refusals: dict[Operation, str] = {}

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for name, pattern in self.patterns.items() if op in self.nodes.free else ():
            attempt = Match()
            if match := next(filter(self._can_take, pattern.matches(op.results[0], attempt)), None):
                self.nodes.give(match.ops, self.backend)
                marks = {"backend": StringAttr(self.backend.name), "composite": StringAttr(name)}
                function = next(self.nodes.names)
                outline_tensors(match.ops, match.inputs, op.results, function, rewriter, **marks)
                return
            self.refusals |= {x: f"pattern {name!r}: {why}" for x, why in attempt.refusals.items()}

    def why_not(self, op: Operation) -> str:
        named = {each.name for pattern in self.patterns.values() for each in pattern.operators()}
        known = {None, name := operator_name(op)} & named
        otherwise = "no pattern matches here" if known else f"no pattern has {name}"
        return f"{self.backend.name}: {self.refusals.get(op, otherwise)}"

    def _can_take(self, match: Match) -> bool:
        """Whether a match is free to take, and only its root's results are read outside it.

        Such a composite cannot make a cycle.
        """
        if not match.ops or not all(op in self.nodes.free for op in match.ops):
            return False
        for op in match.ops:
            for call in ops_in(op, graph.CallOp):
                if reason := self.barred.get(call.callee_name):
                    match.refusals.setdefault(op, reason)
                    return False
        for op in match.ops[:-1]:
            if any(
                x in match.inputs or any(u.operation not in match.ops for u in x.uses)
                for x in op.results
            ):
                match.refusals.setdefault(op, "its result is also read outside the match")
                return False
        return True


class _Nodes:
    """The nodes of the host's graphs, and which back end has taken each."""

    def __init__(self, module: ModuleOp) -> None:
        self.names, callees = fresh_names(module, "composite"), functions(module)
        self.free = {
            op: list[str]()
            for function in host_graphs(module)
            for op in function.block.ops
            if operator_name(op)
            and not (isinstance(op, graph.CallOp) and callees[op.callee_name].backend is not None)
        }
        """The nodes that no back end has taken, each with the reasons why."""
        self.nodes = {op: (place_of(op) or "", operator_name(op) or "") for op in self.free}
        self.owners: dict[Operation, str] = {}

    def give(self, ops: Iterable[Operation], backend: Backend) -> None:
        for op in ops:
            del self.free[op]
            self.owners[op] = backend.name

    def placements(self) -> Iterator[Placement]:
        for op, (place, name) in self.nodes.items():
            yield Placement(place, name, self.owners.get(op), "; ".join(self.free.get(op, ())))


@dataclass(frozen=True)
class MatchPass(ModulePass):
    """Moves each match of a back end's pattern into a function of its own, called a composite.

    Earlier back ends choose first, and the pass records why each other node stays on the host.
    `backends` names the back ends to use, and by default they are those of the compile.
    """

    name = "partition-match"

    backends: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        plugins = plugins_of(ctx)
        backends: Sequence[Backend] = [*map(plugins.backend, self.backends)] or plugins.backends
        if not backends:
            return
        known, barred = known_operators(op, plugins.library), untranslatable(CallGraph(op))
        nodes, graphs = _Nodes(op), host_graphs(op)
        for backend in backends:
            with blaming(f"the back end {backend.name}"):
                for pattern in backend.patterns.values():
                    check_operators(pattern, known)
                rule = MakeComposite(backend, nodes, barred if backend.translates_kernels else {})
                for function in graphs:
                    # Backwards, so that a pattern meets its tail before it could match without it.
                    apply_patterns(function, rule, repeat=False, backwards=True)
            for node, reasons in nodes.free.items():
                reasons.append(rule.why_not(node))
        if not device.offload_of(op).placements:
            device.update_offload(op, placements=tuple(nodes.placements()))
