"""`convert-tensors-to-graph`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, TensorType
from xdsl.ir import Attribute, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ....dialects.functions import names_attr
from ....dialects.locations import located_at
from ....dialects.upstream import linalg, tensor
from ....dialects.upstream.elements import element_dtype
from ....lang.builder import GraphBuilder
from ....lang.tensor import value_of
from ....lang.unit import Library, Unit
from ....passes.plugins import plugins_of
from ....passes.rewriting import ancestors
from ....support import sizes
from ....support.dtypes import TensorSpec
from ....support.errors import CompileError
from ..conversion import ConversionPass, is_scalar_type, is_tensor_type
from ..entry import argument_names, symbols_of
from ..scalars import SCALAR_OPS, is_scalar_op
from . import control, elementwise, shapes, slices, structured
from .scope import Conversion, ConversionPattern, Converted, Scope, element_of, stored

PATTERNS: Mapping[str, ConversionPattern] = {
    name: pattern
    for family in (elementwise, shapes, slices, structured, control)
    for name, pattern in family.PATTERNS.items()
}
_PARTS = frozenset(
    "func.func func.return linalg.yield tensor.yield tensor.parallel_insert_slice scf.yield "
    "scf.condition scf.forall.in_parallel".split()
)
"""The ops that are converted with the op around them."""
TENSOR_OPS = frozenset({*PATTERNS, *_PARTS})
"""The names of the ops that the pass takes."""
_ONLY_BETWEEN_TENSORS = ("scf.while", "scf.forall")


class ConvertEntry(RewritePattern):
    """Replaces a function by a graph, and removes the functions that it has taken in."""

    def __init__(self, library: Library, symbols: Mapping[str, Operation]) -> None:
        self._library, self._symbols = library, symbols

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        conversion = Conversion(PATTERNS, self._symbols, op, (op.sym_name.data,))
        builder = GraphBuilder(unit := Unit(self._library), lambda: conversion.op.location)
        names = argument_names(op)
        with builder.active(), located_at(op):
            arguments = [*map(_argument, [builder] * len(names), names, op.body.block.arg_types)]
            if not (results := Scope(conversion).run(op.body.block, arguments)):
                raise CompileError("a function on tensors must return something")
            returned = [value_of(stored(each)) for each in results]
            function = builder.finish(returned, inputs=names_attr(names))
        function.location = op.location
        rewriter.replace(op, [*unit.functions, function])
        for callee in self._symbols.values():
            if callee is not op:
                rewriter.erase(callee)


def _argument(builder: GraphBuilder, name: str, type: Attribute) -> Converted:
    """Each `?` becomes a symbol, named after the argument and the axis."""
    declared = type.get_shape() if isinstance(type, TensorType) else ()
    shape = tuple(
        sizes.variable(sizes.symbol(f"{name}_{axis}")) if size == DYNAMIC_INDEX else size
        for axis, size in enumerate(declared)
    )
    value = builder.add_input(TensorSpec(element_dtype(type), shape), name)
    return value if isinstance(type, TensorType) else element_of(value, ())


def _is_in_body(op: Operation) -> bool:
    """Whether it computes part of one element."""
    kinds = linalg.StructuredOp | tensor.GenerateOp | tensor.PadOp
    return any(isinstance(each, kinds) for each in ancestors(op))


@dataclass(frozen=True)
class ConvertTensorsPass(ConversionPass):
    """Converts upstream's `linalg`, `tensor`, `scf`, `arith` and `math` on tensors to a graph.

    A structured op becomes stages, which are fused and scheduled like those of any operator. Each
    `?` in an argument's type becomes a symbol, and each rule on sizes becomes a requirement.
    """

    name = "convert-tensors-to-graph"

    def takes_op(self, op: Operation) -> bool:
        return op.name in TENSOR_OPS and self._obstacle(op) is None

    def describe_op(self, op: Operation) -> str:
        is_known = op.name in TENSOR_OPS
        return super().describe_op(op) + (f" {self._obstacle(op)}" if is_known else "")

    @staticmethod
    def _obstacle(op: Operation) -> str | None:
        """What keeps this use of a known op from being converted."""
        if op.name in SCALAR_OPS and not is_scalar_op(op):
            return "with this rounding mode" if op.name == "arith.truncf" else "between these types"
        if any(len(region.blocks) > 1 for region in op.regions):
            return "with several blocks, on tensors"
        if isinstance(op, func.FuncOp) and op.is_declaration:
            return "with no body"
        gives_tensors = op.name != "arith.constant" and any(map(is_tensor_type, op.result_types))
        if (gives_tensors or op.name in _ONLY_BETWEEN_TENSORS) and _is_in_body(op):
            return "in the body of an op on tensors"
        return None

    def takes_type(self, type: Attribute) -> bool:
        return is_scalar_type(type) or is_tensor_type(type)

    def convert(self, context: Context, module: ModuleOp, entry: func.FuncOp) -> None:
        pattern = ConvertEntry(plugins_of(context).library, symbols_of(module))
        pattern.match_and_rewrite(entry, PatternRewriter(entry))
