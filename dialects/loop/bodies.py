"""Between scalar ops in a block and the expressions that passes work on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..compute.expressions import (
    Apply,
    Check,
    Expr,
    Given,
    Index,
    Literal,
    Load,
    Reduce,
    postorder,
)
from ..compute.primitives import (
    COMPARISONS,
    CONVERSIONS,
    FLOAT_ARITHMETIC,
    INTEGER_ARITHMETIC,
    MATH,
)
from ..scalars import attr_literal, dtype_of, ir_type, literal_attr
from .control import ReduceOp, YieldOp, yielded
from .values import (
    CheckOp,
    CompareOp,
    ConvertOp,
    DotOp,
    IndexOp,
    LoadOp,
    NamedPrimitive,
    RemfOp,
    SelectOp,
)

_UPSTREAM = {op.name: op for op in (*arith.Arith.operations, *math.Math.operations)}
_OPS: Mapping[str, type[Operation]] = {
    **{name: _UPSTREAM[f"arith.{name}"] for name in (*INTEGER_ARITHMETIC, *FLOAT_ARITHMETIC)},
    **{name: _UPSTREAM[f"math.{name}"] for name in MATH},
    "select": SelectOp,
    "remf": RemfOp,
    "dot": DotOp,
}
_PRIMITIVES = {op: name for name, op in _OPS.items()}


def primitive_of(op: Operation) -> str | None:
    return op.kind.data if isinstance(op, NamedPrimitive) else _PRIMITIVES.get(type(op))


def primitive_op(name: str, operands: Sequence[SSAValue], type: Attribute) -> Operation:
    if name in COMPARISONS:
        return CompareOp.of(name, operands, type)
    if name in CONVERSIONS:
        return ConvertOp.of(name, operands, type)
    return _OPS[name].create(operands=operands, result_types=[type])


def emit(root: Expr, block: Block, values: dict[Expr, SSAValue] | None = None) -> SSAValue:
    """Appends the ops that compute an expression, but for the `values` there are, and adds its."""
    values = {} if values is None else values
    for node in postorder(root, lambda node: node in values or isinstance(node, Reduce)):
        if isinstance(node, Given):
            values[node] = node.value
        elif node not in values:
            op = _operation(node, values)
            block.add_op(op)
            values[node] = op.results[0]
    return values[root]


def body_region(root: Expr, known: Mapping[Expr, SSAValue] | None = None) -> Region:
    block = Block()
    block.add_op(YieldOp.create(operands=[emit(root, block, dict(known or {}))]))
    return Region(block)


def _operation(node: Expr, values: Mapping[Expr, SSAValue]) -> Operation:
    type = ir_type(node.dtype)
    match node:
        case Literal():
            properties = {"value": literal_attr(node)}
            return arith.ConstantOp.create(properties=properties, result_types=[type])
        case Index():
            return IndexOp.of(node.size, type)
        case Load():
            positions = [values[x] if isinstance(x, Expr) else x for x in node.indices]
            fill = node.fill and literal_attr(node.fill)
            return LoadOp.of(node.source, positions, type, node.guard, fill)
        case Apply():
            return primitive_op(node.primitive, [values[x] for x in node.arguments], type)
        case Reduce():
            return ReduceOp.of(node.combiner, node.axes, type, body_region(node.body, values))
        case Check():
            return CheckOp.create(
                operands=[values[x] for x in node.operands],
                properties={"message": StringAttr(node.message)},
                result_types=[type],
            )
    raise AssertionError(f"unknown expression {node}")


def read(region: Region, outer: Mapping[SSAValue, Expr] | None = None) -> Expr:
    """The expression that a region yields."""
    nodes = dict(outer or {})

    def node(value: SSAValue) -> Expr:
        if value not in nodes:
            raise VerifyException("the body of a compute op uses only its own scalars")
        return nodes[value]

    for op in region.block.ops:
        if isinstance(op, YieldOp):
            break
        if len(op.results) != 1:
            raise VerifyException(f"{op.name} cannot be in the body of a compute op")
        dtype = dtype_of(op.results[0].type)
        if isinstance(op, LoadOp):
            indices = tuple(node(x) if isinstance(x, SSAValue) else x for x in op.positions)
            fill = None if op.fill is None else attr_literal(op.fill)
            expression = Load(dtype, op.accessed, indices, op.guard.data, fill)
        elif primitive := primitive_of(op):
            expression = Apply(dtype, primitive, tuple(map(node, op.operands)))
        elif isinstance(op, arith.ConstantOp):
            expression = attr_literal(op.value)
        elif isinstance(op, IndexOp):
            expression = Index(op.size.data)
        elif isinstance(op, ReduceOp):
            expression = Reduce(dtype, op.combiner.data, op.axes.data, read(op.body, nodes))
        elif isinstance(op, CheckOp):
            expression = Check(dtype, node(op.passed), node(op.value), op.message.data)
        else:
            raise VerifyException(f"{op.name} cannot be in the body of a compute op")
        nodes[op.results[0]] = expression
    return node(yielded(region))
