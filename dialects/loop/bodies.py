"""Converts between the scalar ops in a block and the expressions that passes work on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeGuard

from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue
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
    attr_literal,
    find,
    literal_attr,
    postorder,
)
from ..interfaces.calls import FunctionLike
from ..primitives import primitives_of
from ..scalars import dtype_of, ir_type
from ..shortcuts import Snapshot, append, create
from .control import ReduceOp, YieldOp, yielded
from .values import CheckOp, IndexOp, LoadOp

_KNOWN = ContextVar[dict[Region, tuple[Snapshot, Expr]] | None]("bodies", default=None)


@contextmanager
def remembering_bodies() -> Iterator[None]:
    """Inside, `read` does not read again a region that it has seen, unless that has changed."""
    token = _KNOWN.set({})
    try:
        yield
    finally:
        _KNOWN.reset(token)


def _remember(region: Region, root: Expr) -> None:
    if (known := _KNOWN.get()) is not None:
        known[region] = Snapshot(region), root


def _recall(region: Region) -> Expr | None:
    entry = (_KNOWN.get() or {}).get(region)
    return entry[1] if entry and entry[0].is_same(Snapshot(region)) else None


def emit(root: Expr, block: Block, values: dict[Expr, SSAValue] | None = None) -> SSAValue:
    """Appends the ops that compute an expression, and returns its value.

    `values` holds the subexpressions that are computed already. The new ones are added to it.
    """
    values = {} if values is None else values
    for node in postorder(root, lambda node: node in values or isinstance(node, Reduce)):
        if isinstance(node, Given):
            values[node] = node.value
        elif node not in values:
            op = _operation(node, values)
            append(block, op)
            *_, values[node] = op.results
    return values[root]


def body_region(root: Expr, known: Mapping[Expr, SSAValue] | None = None) -> Region:
    block = Block()
    block.add_op(create(YieldOp, [emit(root, block, dict(known or {}))], None, {}))
    region = Region(block)
    if known is None and not find(root, Given):
        _remember(region, root)
    return region


def _operation(node: Expr, values: Mapping[Expr, SSAValue]) -> Operation:
    type = ir_type(node.dtype)
    match node:
        case Literal():
            return create(arith.ConstantOp, (), type, {"value": literal_attr(node)})
        case Index():
            return IndexOp.of(node.size, type)
        case Load():
            positions = [values[x] if isinstance(x, Expr) else x for x in node.indices]
            fill = node.fill and literal_attr(node.fill)
            return LoadOp.of(node.source, positions, type, node.guard, fill)
        case Apply():
            return node.primitive.spelling.build([values[x] for x in node.arguments], type).op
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
    """The expression that a region yields.

    A scalar from outside the region is looked up in `outer`, or read again if `can_repeat` allows,
    or else becomes a `Given`.
    """
    if outer:
        return _Reader(outer).body(region)
    if (root := _recall(region)) is None:
        root = (reader := _Reader({})).body(region)
        if reader.is_closed:
            _remember(region, root)
    return root


def is_scalar_op(op: Operation) -> bool:
    """Whether it is a constant, an index, a load or a primitive: a node of an expression."""
    return isinstance(op, arith.ConstantOp | IndexOp | LoadOp) or bool(primitives_of(op))


def can_repeat(op: Operation | Block) -> TypeGuard[Operation]:
    """Whether a stage's body should compute again the scalar that an op outside it gives.

    In a function of tensors it must, since a stage there cannot take a scalar from outside.
    """
    if isinstance(op, Block) or not is_scalar_op(op):
        return False
    return not op.operands or (
        isinstance(parent := op.parent_op(), FunctionLike) and parent.ON_TENSORS
    )


class _Reader:
    def __init__(self, known: Mapping[SSAValue, Expr]) -> None:
        self.nodes = dict(known)
        self.is_closed = True
        """Whether all that it has read was inside the region."""

    def body(self, region: Region) -> Expr:
        for op in region.block.ops:
            if not isinstance(op, YieldOp):
                self.add(op)
        return self.node(yielded(region))

    def node(self, value: SSAValue) -> Expr:
        if value not in self.nodes:
            self.is_closed = False
            if can_repeat(value.owner):
                self.add(value.owner)
            else:
                self.nodes[value] = Given(dtype_of(value.type), value)
        return self.nodes[value]

    def add(self, op: Operation) -> None:
        if primitives := primitives_of(op):
            arguments = tuple(map(self.node, op.operands))
            for primitive, result in zip(primitives, op.results, strict=True):
                self.nodes[result] = Apply(dtype_of(result.type), primitive, arguments)
        else:
            node = self._expression(op)
            self.nodes[op.results[0]] = node

    def _expression(self, op: Operation) -> Expr:
        node = self.node
        match op:
            case LoadOp():
                indices = tuple(node(x) if isinstance(x, SSAValue) else x for x in op.positions)
                fill = None if op.fill is None else attr_literal(op.fill)
                return Load(dtype_of(op.result.type), op.accessed, indices, op.guard.data, fill)
            case arith.ConstantOp():
                return attr_literal(op.value)
            case IndexOp():
                return Index(op.size.data)
            case ReduceOp():
                body = (inner := _Reader(self.nodes)).body(op.body)
                self.is_closed &= inner.is_closed
                return Reduce(body.dtype, op.combiner.data, op.axes.data, body)
            case CheckOp():
                value = node(op.value)
                return Check(value.dtype, node(op.passed), value, op.message.data)
        raise VerifyException(f"{op.name} cannot be in the body of a compute op")
