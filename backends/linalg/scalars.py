"""Writes an expression as `arith` and `math` ops.

Upstream leaves undefined some cases that Lamina's primitives define, so these get guards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects import primitives
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Apply, Check, Expr, Given, Index, Literal, Load, Reduce
from ...dialects.primitives import EQ, OLE, OLT, ULT, UNE, Primitive, Signedness
from ...dialects.primitives.divisions import CEILDIVSI, CEILDIVUI
from ...dialects.scalars import constant_array, dtype_of, ir_type
from ...dialects.upstream.elementwise import OPS
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Condition
from .writer import INDEX, Values, Writer

_QUOTIENTS = (primitives.DIVSI, primitives.DIVUI, primitives.FLOORDIVSI, CEILDIVSI, CEILDIVUI)
_REMAINDERS = (primitives.REMSI, primitives.REMUI)
_SHIFTS = (primitives.SHLI, primitives.SHRUI, primitives.SHRSI)


def number(writer: Writer, value: float, dtype: DType) -> SSAValue:
    return writer.constant(Literal.of(value, dtype).array)


def write_primitive(writer: Writer, record: Primitive, operands: Values, dtype: DType) -> SSAValue:
    """With the same result as Lamina's for every operand."""
    if record in (*_QUOTIENTS, *_REMAINDERS) and dtype is not DType.bool:
        return _division(writer, record, *operands)
    if record in _SHIFTS:
        return _shift(writer, record, *operands)
    if record in (primitives.FPTOSI, primitives.FPTOUI):
        return _saturated(writer, record, operands[0], dtype)
    if record is primitives.TRUNCF_FTZ:
        return _plain(writer, primitives.TRUNCF, operands, dtype)
    if record is primitives.REMF:
        return writer.op("arith.remf", *operands)
    return _plain(writer, record, operands, dtype)


def _plain(writer: Writer, record: Primitive, operands: Values, dtype: DType) -> SSAValue:
    spelling = next((x for x in (record.spelling, *record.also_spelled) if x.op.name in OPS), None)
    if spelling is None:
        raise CompileError(f"upstream MLIR has no op for the primitive {record.name!r}")
    op = OPS[spelling.op.name].create(
        operands=operands,
        result_types=[operands[0].type] * spelling.result + [ir_type(dtype)],
        properties=spelling.properties,
    )
    return writer.add(op).results[-1]


def _division(writer: Writer, record: Primitive, a: SSAValue, b: SSAValue) -> SSAValue:
    """Where the machine would trap, the divisor is 0 or -1, and the quotient is `a * b`."""
    dtype = dtype_of(a.type)
    if (known := constant_array(b)) is not None and known > 0:
        return _plain(writer, record, (a, b), dtype)
    traps = writer.compare(EQ, b, number(writer, 0, dtype))
    if record.signedness is Signedness.SIGNED:
        traps = writer.op("arith.ori", traps, writer.compare(EQ, b, number(writer, -1, dtype)))
    safe = writer.op("arith.select", traps, number(writer, 1, dtype), b)
    result = _plain(writer, record, (a, safe), dtype)
    if record in _REMAINDERS:
        return result
    return writer.op("arith.select", traps, writer.op("arith.muli", a, b), result)


def _shift(writer: Writer, record: Primitive, a: SSAValue, b: SSAValue) -> SSAValue:
    dtype = dtype_of(a.type)
    if (known := constant_array(b)) is not None and 0 <= known < dtype.bits:
        return _plain(writer, record, (a, b), dtype)
    last = number(writer, dtype.bits - 1, dtype)
    result = _plain(writer, record, (a, writer.op("arith.minui", b, last)), dtype)
    if record is primitives.SHRSI:
        return result
    return writer.op("arith.select", writer.compare(ULT, last, b), number(writer, 0, dtype), result)


def _saturated(writer: Writer, record: Primitive, x: SSAValue, dtype: DType) -> SSAValue:
    source, kind = dtype_of(x.type), "i" if record is primitives.FPTOSI else "u"
    limits, result = np.iinfo(f"{kind}{dtype.itemsize}"), _plain(writer, record, [x], dtype)
    for test, value in (
        (writer.compare(OLT, x, number(writer, float(limits.min), source)), limits.min),
        (writer.compare(OLE, number(writer, float(limits.max + 1), source), x), limits.max),
        (writer.compare(UNE, x, x), 0),
    ):
        result = writer.op("arith.select", test, number(writer, value, dtype), result)
    return result


def position(writer: Writer, index: Size | SSAValue) -> SSAValue:
    """A size or an `i64`, as an `index`."""
    if isinstance(index, SSAValue):
        return writer.op("arith.index_cast", index, type=INDEX)
    return writer.size(index)


def write_expression(writer: Writer, root: Expr) -> SSAValue:
    """Each load's source, and each given value, is an upstream value already."""
    known = writer.known
    for node in expressions.postorder(root, lambda x: x in known or isinstance(x, Reduce)):
        if node not in known:
            known[node] = _node(writer, node)
    return known[root]


def _node(writer: Writer, node: Expr) -> SSAValue:
    known = writer.known
    match node:
        case Literal():
            return writer.constant(node.array)
        case Given():
            return node.value
        case Index(int(size)):
            return number(writer, (size + 2**63) % 2**64 - 2**63, DType.i64)
        case Index():
            return writer.op("arith.index_cast", writer.size(node.size), type=builtin.i64)
        case Apply():
            return write_primitive(
                writer, node.primitive, [known[x] for x in node.arguments], node.dtype
            )
        case Check():
            writer.require(known[node.passed], node.message)
            return known[node.value]
        case Reduce():
            start = writer.constant(node.identity.array)
            return _reduction(writer, node, node.axes, start)
    assert isinstance(node, Load)

    def read(inner: Writer) -> Values:
        indices = (known[x] if isinstance(x, Expr) else x for x in node.indices)
        return [inner.extract(node.source, [position(inner, x) for x in indices])]

    return guarded(writer, node.guard, read, node.fill and node.fill.array)


def guarded(
    writer: Writer,
    guard: Sequence[Condition],
    read: Callable[[Writer], Values],
    fill: np.ndarray | None,
) -> SSAValue:
    """What `read` gives, or the fill where the guard fails."""
    if not guard or fill is None:
        return read(writer)[0]
    return writer.branch(writer.holds(guard), read, lambda inner: [inner.constant(fill)])[0]


def _reduction(writer: Writer, node: Reduce, axes: Sequence[Axis], total: SSAValue) -> SSAValue:
    if not axes:
        term = write_expression(writer, node.body)
        return write_primitive(writer, node.combiner, (total, term), node.dtype)

    def step(inner: Writer, index: SSAValue, now: Values) -> Values:
        enter(inner, axes[0], index)
        return [_reduction(inner, node, axes[1:], now[0])]

    return writer.loop(writer.size(axes[0].extent), [total], step)[0]


def enter(writer: Writer, axis: Axis, index: SSAValue) -> None:
    """Tells the writer of a loop's body its index."""
    writer.bind(axis.variable, index)
    writer.facts = inside(writer.facts, [axis])
