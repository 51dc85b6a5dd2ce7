"""`graph-convert`: replaces authors' ops by operators, and their types by Lamina's."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from ...dialects import graph
from ...dialects.diagnostics import NotLoweredError, blaming_op
from ...dialects.interfaces.lowering import Expandable
from ...dialects.interfaces.sizes import block_arguments
from ...dialects.interfaces.types import ConvertibleType
from ...dialects.shortcuts import walk
from ..rewriting import apply_patterns, functions_in
from .rewrite import replace_with


class ExpandOp(RewritePattern):
    """Replaces an `Expandable` op by the trace of its `expand`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: Expandable, rewriter: PatternRewriter) -> None:
        with blaming_op(op):
            replace_with(op, op.expand, rewriter)


def _convert_types(function: Operation) -> None:
    for op in walk(function):
        for value in (*block_arguments(op), *op.results):
            if isinstance(value.type, ConvertibleType):
                if op.results and op.dialect_name() != graph.Graph.name:
                    raise NotLoweredError(op, f"gives a {value.type}, and so must be Expandable")
                Rewriter.replace_value_with_new_type(value, value.type.storage)


@dataclass(frozen=True)
class ConvertPass(ModulePass):
    """Replaces authors' `Expandable` ops by operators, and their types by Lamina's.

    Each op is replaced by the trace of its `expand`. Each value of a `ConvertibleType` then gets
    that type's storage. The passes after this one therefore fuse and fold the op without knowing
    it.
    """

    name = "graph-convert"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Backwards, so that an op still sees the types of its operands.
        apply_patterns(op, ExpandOp(), backwards=True)
        for function in functions_in(op, graph.FuncOp):
            _convert_types(function)
