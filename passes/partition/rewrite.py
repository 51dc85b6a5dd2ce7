"""Users' own graph rewrites: a pattern, and Python that gives what takes its place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.attributes import RequirementsAttr
from ...dialects.functions import functions
from ...dialects.locations import place_of
from ...lang.builder import GraphBuilder
from ...lang.operator import as_results
from ...lang.tensor import Tensor
from ...lang.unit import Unit
from ...ops.library import LIBRARY
from ...support.errors import located
from ..plugins import plugins_of
from ..rewriting import erase_unused, function_of, host_graphs
from .match import known_operators
from .patterns import Match, Pattern, check_operators


def replace_with(
    op: Operation,
    function: Callable[..., Any],
    rewriter: PatternRewriter | None = None,
    operands: Sequence[SSAValue] | None = None,
) -> None:
    """Replaces an op in a graph by the trace of `function`, given its operands as tensors."""
    caller = function_of(op)
    module = caller.parent_op()
    assert isinstance(module, ModuleOp)
    builder = GraphBuilder(Unit(LIBRARY, functions(module)), lambda: op.location)
    with located(place_of(op)), builder.active():
        builder.assume(caller.requirements.data)
        tensors = [Tensor(builder.wrap(x)) for x in (op.operands if operands is None else operands)]
        results = [*map(builder.result_of, as_results(function(*tensors), "the replacement"))]
        builder.require_types(results, op.results, "the replacement")
    caller.requirements = RequirementsAttr(tuple(builder.requirements))
    Rewriter.insert_op(builder.unit.functions, InsertPoint.before(caller))
    ops = [builder.block.detach_op(each) for each in list(builder.block.ops)]
    (rewriter.replace if rewriter else Rewriter.replace_op)(op, ops, results)


def rewrite(name: str, pattern: Pattern, replacement: Callable[..., Any]) -> ModulePass:
    """A pass that replaces each match by `replacement(*inputs)`, traced as a graph is."""
    label = name

    @dataclass(frozen=True)
    class Rewrite(ModulePass):
        name = label

        def apply(self, ctx: Context, op: ModuleOp) -> None:
            check_operators(pattern, known_operators(op, plugins_of(ctx)))
            for function in host_graphs(op):
                for root in reversed(list(function.block.ops)):
                    matches = pattern.matches(root.results[0], Match()) if _is_used(root) else ()
                    if match := next((each for each in matches if each.ops), None):
                        replace_with(root, replacement, operands=match.inputs)
                erase_unused(function.block)

    return Rewrite()


def _is_used(op: Operation) -> bool:
    return any(result.uses for result in op.results)
