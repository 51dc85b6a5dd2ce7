"""A source's nodes under names of their own, and the kernels that they end up in."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp, NameLoc
from xdsl.ir import Operation

from ..dialects import graph, loop
from ..dialects.compute.expressions import Apply, Expr, Reduce, postorder
from ..dialects.functions import Call, Function, entry_function
from ..dialects.locations import node_location, parts, place_of
from ..dialects.primitives import DOTS
from ..passes.calls.call_graph import CallGraph
from ..passes.patterns import operator_name
from ..passes.rewriting import ops_in
from ..support import sizes
from ..support.sizes import Size


def name_nodes(module: ModuleOp) -> None:
    """A model's nodes keep their names. Others are named by operator and line."""
    seen = Counter[str]()
    for op in module.walk():
        at = op.location
        if isinstance(op.parent_op(), graph.FuncOp) and isinstance(at, FileLineColLoc):
            name = f"{operator_name(op) or op.name} at {Path(at.filename.data).name}:{at.line.data}"
            seen[name] += 1
            op.location = node_location(name + (f" #{seen[name]}" if seen[name] > 1 else ""))


def node_names(op: Operation) -> list[str]:
    return [part.desc.data for part in parts(op.location) if isinstance(part, NameLoc)]


@dataclass(frozen=True)
class EntryStep:
    """One of the entry's own steps, once its groups are functions."""

    op: Operation
    callee: Function | None
    nodes: list[str]
    flops: Size | None
    """None unless it is one group."""


def entry_work(module: ModuleOp) -> list[EntryStep]:
    calls, found = CallGraph(module), []
    for op in entry_function(module).block.ops:
        if isinstance(op, Call):
            callee = calls.callee(op)
            stages = [each.stage for each in ops_in(callee, loop.ComputeOp)]
            total: Size = sum(stage.spec.count * _flops(stage.body) for stage in stages)
            flops = sizes.substitute(total, op.bindings(callee)) if stages else None
            found.append(
                EntryStep(op, callee, node_names(op) or [place_of(op) or op.callee_name], flops)
            )
        elif op.regions:
            found.append(EntryStep(op, None, node_names(op) or [place_of(op) or op.name], None))
    return found


def _flops(root: Expr) -> Size:
    """Any operation on floats counts as one, and a dot of two pairs of them as three."""
    total: Size = 0
    for node in postorder(root, lambda node: isinstance(node, Reduce)):
        if isinstance(node, Reduce):
            steps = math.prod(axis.extent for axis in node.axes) if node.is_rectangular else 1
            total += steps * (_flops(node.body) + (node.dtype.kind == "f"))
        elif isinstance(node, Apply) and node.dtype.kind == "f":
            total += 3 if node.primitive in DOTS.values() else 1
    return total
