"""`convert-stablehlo-to-graph`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, TensorType
from xdsl.ir import Attribute, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import stablehlo as hlo
from ...dialects.attributes import SizesAttr
from ...dialects.functions import names_attr
from ...dialects.locations import located_at
from ...dialects.upstream.elements import element_dtype
from ...lang.builder import GraphBuilder
from ...lang.tensor import value_of
from ...lang.unit import Unit
from ...ops.library import LIBRARY
from ...passes.rewriting import apply_patterns, erase
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.errors import CompileError
from ...support.sizes.facts import less
from ..mlir.conversion import ConversionPass, is_tensor_type
from ..mlir.entry import argument_names, symbols_of
from .patterns import InlineCall, SwapTransposedProduct, callees_first
from .scope import Scope, key_of
from .table import CONVERTERS

SYMBOLIC_SHAPE = "jax.shape"
"""An argument's attribute that gives its sizes. As in JAX, each symbol in them is at least 1."""

_STRUCTURE = (func.FuncOp, func.CallOp, func.ReturnOp, hlo.CompositeOp, hlo.ReturnOp, hlo.MeshOp)
"""The ops that need no converter."""


@dataclass
class ConvertFunction(RewritePattern):
    """Replaces a function with no calls by a `graph.func`, which its ops' converters build.

    It converts the whole function at once, because StableHLO has no symbolic sizes. They come from
    the tensors of integers that earlier ops have computed.
    """

    functions: dict[str, func.FuncOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        scope, names = Scope(CONVERTERS, self.functions, op), argument_names(op)
        builder = GraphBuilder(Unit(LIBRARY), lambda: scope.op.location)
        with located_at(op), builder.active():
            inputs = [
                builder.add_input(_input_spec(op, n, x, builder), x) for n, x in enumerate(names)
            ]
            results = scope.run(op.body, inputs)
            if not results:
                raise CompileError("the function gives no result")
            main = builder.finish([*map(value_of, results)], inputs=names_attr(names))
        rewriter.replace(op, [*builder.unit.functions, main])


def _input_spec(
    function: func.FuncOp, position: int, name: str, builder: GraphBuilder
) -> TensorSpec:
    """Without a `SYMBOLIC_SHAPE`, each `?` is a symbol of its own, such as `x_0`."""
    type, marks = function.args[position].type, function.arg_attrs
    assert isinstance(type, TensorType)
    given = marks.data[position].data.get(SYMBOLIC_SHAPE) if marks else None
    if isinstance(given, SizesAttr) and len(given.data) == type.get_num_dims():
        for symbol in sorted(sizes.variables(*given.data)):
            builder.require(less(0, sizes.variable(symbol)), f"{symbol} must be at least 1")
        return TensorSpec(element_dtype(type), given.data)
    shape = (
        sizes.variable(sizes.symbol(f"{name}_{axis}")) if extent == DYNAMIC_INDEX else extent
        for axis, extent in enumerate(type.get_shape())
    )
    return TensorSpec(element_dtype(type), tuple(shape))


@dataclass(frozen=True)
class ConvertStableHLOPass(ConversionPass):
    """Converts a module of StableHLO and CHLO to one function of the graph dialect."""

    name = "convert-stablehlo-to-graph"

    def takes_op(self, op: Operation) -> bool:
        if isinstance(op, func.FuncOp):
            return len(op.body.blocks) == 1
        return isinstance(op, _STRUCTURE) or key_of(op) in CONVERTERS

    def takes_type(self, type: Attribute) -> bool:
        return is_tensor_type(type)

    def describe_op(self, op: Operation) -> str:
        is_call = isinstance(op, hlo.CustomCallOp)
        return f"{op.name} {key_of(op)}" if is_call else super().describe_op(op)

    def convert(self, context: Context, module: ModuleOp, entry: func.FuncOp) -> None:
        functions = {key: x for key, x in symbols_of(module).items() if isinstance(x, func.FuncOp)}
        for function in callees_first(functions):
            apply_patterns(function, InlineCall(functions), repeat=False)
        apply_patterns(entry, SwapTransposedProduct(), repeat=False)
        others = [op for op in module.ops if op is not entry]
        ConvertFunction(functions).match_and_rewrite(entry, PatternRewriter(entry))
        for op in others:
            erase(op)
