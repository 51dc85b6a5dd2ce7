"""Rewrites within StableHLO, which come before its conversion."""

from __future__ import annotations

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import stablehlo as hlo
from ...dialects.locations import place_of
from ...dialects.stablehlo.attributes import DotAttr
from ...dialects.stablehlo.syntax import array_of
from ...support.errors import CompileError
from .scope import declared_shape, maker


def _callee(op: Operation) -> SymbolRefAttr | None:
    if isinstance(op, hlo.CompositeOp):
        return op.decomposition
    return op.callee if isinstance(op, func.CallOp) else None


@dataclass
class InlineCall(RewritePattern):
    """Replaces a call or a composite by its function's body, so that sizes flow through it."""

    functions: dict[str, func.FuncOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: func.CallOp | hlo.CompositeOp, rewriter: PatternRewriter
    ) -> None:
        name = _callee(op)
        assert name is not None
        block = self.functions[name.string_value()].body.block
        *body, end = block.ops
        values = dict[SSAValue, SSAValue](zip(block.args, op.operands, strict=True))
        copies = [each.clone(values) for each in body]
        rewriter.replace(op, copies, [values[each] for each in end.operands])


def callees_first(functions: dict[str, func.FuncOp]) -> list[func.FuncOp]:
    """The order in which to inline. It refuses a call that is recursive, or has the wrong types."""
    order = TopologicalSorter[str]()
    for name, function in functions.items():
        calls = [(op, x.string_value()) for op in function.walk() if (x := _callee(op))]
        for op, callee in calls:
            if callee not in functions:
                raise CompileError(f"there is no function @{callee}", place_of(op))
            type = functions[callee].function_type
            if (type.inputs.data, type.outputs.data) != (op.operand_types, op.result_types):
                raise CompileError(f"{op.name} does not have the types of @{callee}", place_of(op))
        order.add(name, *(callee for _, callee in calls))
    try:
        return [functions[name] for name in order.static_order()]
    except CycleError as error:
        name = error.args[1][0]
        raise CompileError(f"@{name} calls itself", place_of(functions[name])) from None


class SwapTransposedProduct(RewritePattern):
    """Turns `(a @ b).T` into `b.T @ a.T`, so that a product's vectors lie along the last axis.

    JAX writes a weight's gradient and many an einsum in the first way.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.TransposeOp, rewriter: PatternRewriter) -> None:
        dot, order = maker(op.operand, hlo.DotGeneralOp.name), hlo.integers(op.permutation)
        if not dot or not op.operand.has_one_use():
            return
        axes, shape = dot.dot_dimension_numbers.data, declared_shape(op.operand)
        shared = len(axes.lhs_batching_dimensions)
        rows = range(shared, len(declared_shape(dot.lhs)) - len(axes.lhs_contracting_dimensions))
        old_axes = [*range(shared), *range(rows.stop, len(shape)), *rows]
        if (
            not sorted(order) == sorted(old_axes) == [*range(len(shape))]
            or not order
            or order[-1] not in rows
        ):
            return
        swapped = hlo.DotAxes(
            axes.rhs_batching_dimensions,
            axes.lhs_batching_dimensions,
            axes.rhs_contracting_dimensions,
            axes.lhs_contracting_dimensions,
        )
        type = TensorType(dot.result.type.element_type, [shape[n] for n in old_axes])
        product = hlo.DotGeneralOp.of(
            (dot.rhs, dot.lhs), [type], {"dot_dimension_numbers": DotAttr(swapped)}
        )
        product.location = dot.location
        permutation = {"permutation": array_of(map(old_axes.index, order))}
        rewriter.replace(
            op, [product, hlo.TransposeOp.of(product.results, op.result_types, permutation)]
        )
        rewriter.erase(dot)
