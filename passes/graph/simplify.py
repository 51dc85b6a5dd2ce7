"""`graph-simplify`: removes operators that do nothing, repeat another, or go unused."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.traits import is_side_effect_free

from ...dialects import graph
from ..rewriting import apply_patterns, canonical_forms, erase_unused, host_graphs


class CloseBody(RewritePattern):
    """Copies into a stage the scalars that it takes from its function, so that it can move."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ComputeOp, rewriter: PatternRewriter) -> None:
        if op.close_body():
            rewriter.notify_op_modified(op)


def _canonical_forms(function: graph.FuncOp) -> list[RewritePattern]:
    """The canonicalization patterns of `graph.apply`, and of each author's op in a function."""
    kinds = dict.fromkeys(type(op) for op in function.block.ops)
    authors = (kind for kind in kinds if kind.dialect_name() not in ("graph", "loop", "arith"))
    return [pattern for kind in (graph.ApplyOp, *authors) for pattern in canonical_forms(kind)]


def merge_repeats(ops: Iterable[Operation]) -> None:
    """Replaces the uses of each op by those of an equal, earlier one.

    xDSL's `cse` gives the same, but takes quadratic time on many stages of one type.
    """
    seen: dict[Hashable, Operation] = {}
    for op in ops:
        if isinstance(op, graph.ComputeOp):
            key = (op.stage, op.result.type)
        elif op.results and not op.regions and is_side_effect_free(op):
            key = (op.name, tuple(op.operands), *op.properties.items(), *op.result_types)
        else:
            continue
        if (first := seen.setdefault(key, op)) is not op:
            for old, new in zip(op.results, first.results, strict=True):
                old.replace_all_uses_with(new)


@dataclass(frozen=True)
class SimplifyPass(ModulePass):
    """Removes the operators that do nothing, repeat another, or go unused.

    It also joins chains of reshapes and of transposes, and applies the folders and canonicalization
    patterns of authors' ops. Patterns and back ends then see a graph in its simplest form.
    """

    name = "graph-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_graphs(op):
            apply_patterns(function, *_canonical_forms(function), CloseBody())
            merge_repeats(function.block.ops)
            erase_unused(function.block)
