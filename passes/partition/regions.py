"""`partition-merge` numbers the regions, and `partition-outline` makes each a function."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.functions import functions
from ...dialects.interfaces.sizes import FindsSizes, free_variables
from ...dialects.locations import place_of
from ...support.errors import CompileError
from ..calls.outline import outline_tensors
from ..rewriting import apply_patterns, host_graphs, is_constant_op
from .clusters import cluster


def _owners(module: ModuleOp) -> dict[str, str]:
    """The back end of each composite."""
    graphs = (op for op in module.ops if isinstance(op, graph.FuncOp))
    return {each.function_name: each.backend or "" for each in graphs if each.composite}


def _owner(op: Operation, owners: dict[str, str]) -> str | None:
    return owners.get(op.callee_name) if isinstance(op, graph.CallOp) else None


def _sources(ops: Sequence[Operation]) -> list[list[int]]:
    makers: dict[SSAValue, int] = {result: n for n, op in enumerate(ops) for result in op.results}
    sources = [[makers[x] for y in op.walk() for x in y.operands if x in makers] for op in ops]
    # An op also waits for the sizes that it uses.
    measures = {x: n for n, op in enumerate(ops) if isinstance(op, FindsSizes) for x in op.names}
    for n, op in enumerate(ops if measures else ()):
        sources[n] += {measures.get(name, n) for name in free_variables(op)} - {n}
    return sources


@dataclass(frozen=True)
class MergePass(ModulePass):
    """Gathers each back end's neighbouring composites into the largest regions with no cycle.

    One region becomes one C function, and its values can stay on the device. The pass only sets a
    `region` number on each call, for `partition-outline`.
    """

    name = "partition-merge"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        owners = _owners(op)
        for function in host_graphs(op) if owners else ():
            ops = [each for each in function.block.ops if not is_constant_op(each)]
            readers = defaultdict[SSAValue, list[int]](list)
            for n, each in enumerate(ops):
                for operand in each.operands:
                    if not is_constant_op(operand.owner):
                        readers[operand].append(n)
            found = cluster([_owner(each, owners) for each in ops], _sources(ops), readers.values())
            numbers: dict[int, int] = {}
            for each, key in zip(ops, found, strict=True):
                if isinstance(each, graph.CallOp) and _owner(each, owners):
                    each.region = IntegerAttr(numbers.setdefault(key, len(numbers)), i64)


def _in_order(function: graph.FuncOp, owners: dict[str, str]) -> list[list[Operation]]:
    """Sorts the ops into units, each a region or one host op, as near their old order as can be."""
    ops, firsts = list(function.block.ops), dict[Hashable, int]()
    keys = (
        (owner, op.properties.get("region", op)) if (owner := _owner(op, owners)) else op
        for op in ops
    )
    homes = [firsts.setdefault(key, n) for n, key in enumerate(keys)]
    units, readers, waiting = defaultdict(list), defaultdict(list), dict.fromkeys(homes, 0)
    for op, home, sources in zip(ops, homes, _sources(ops), strict=True):
        units[home].append(op)
        for source in (homes[n] for n in sources if homes[n] != home):
            readers[source].append(home)
            waiting[home] += 1
    ready, order = [home for home, count in waiting.items() if not count], []
    while ready:
        order.append(home := heapq.heappop(ready))
        for reader in readers[home]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) != len(units):
        raise CompileError("the regions form a cycle", place_of(function))
    return [units[home] for home in order]


class OutlineRegion(RewritePattern):
    """At the last composite of a region, makes the region a function."""

    def __init__(self, module: ModuleOp, owners: dict[str, str]) -> None:
        self.regions: Mapping[Operation, Sequence[Operation]] = {}
        """Each region's ops, which are next to each other, by the last of them."""
        self._owners, self._taken, self._numbers = owners, set(functions(module)), itertools.count()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.CallOp, rewriter: PatternRewriter) -> None:
        if not (ops := self.regions.get(op)) or not (backend := _owner(op, self._owners)):
            return
        inside = set(ops)
        inputs = dict.fromkeys(x for each in ops for x in each.operands if x.owner not in inside)
        results = [x for each in ops for x in each.results]
        outputs = [x for x in results if any(use.operation not in inside for use in x.uses)]
        for each in ops:
            each.properties.pop("region", None)
        ordered = sorted(inputs, key=lambda value: is_constant_op(value.owner))
        names = (f"{backend}_region{n}" for n in self._numbers)
        name = next(each for each in names if each not in self._taken)
        outline_tensors(
            ops, ordered, outputs or results[-1:], name, rewriter, backend=StringAttr(backend)
        )


@dataclass(frozen=True)
class OutlineRegionsPass(ModulePass):
    """Moves the composites of each region into one function, marked with their back end.

    It first reorders the graph, so that a region's composites are next to each other. The function
    takes the region's constants as its last inputs.
    """

    name = "partition-outline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        owners = _owners(op)
        pattern = OutlineRegion(op, owners)
        for function in host_graphs(op) if owners else ():
            units, terminator = _in_order(function, owners), function.block.last_op
            for each in (*(each for unit in units for each in unit), terminator):
                assert each is not None
                function.block.add_op(function.block.detach_op(each))
            pattern.regions = {unit[-1]: unit for unit in units}
            apply_patterns(function, pattern, repeat=False)
