"""Converts the ops on scalars: those of `arith` and `math`, and affine maps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from xdsl.dialects import cf
from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir import Operation, SSAValue

from ....dialects.primitives import FLOORDIVSI, MAXSI, MINSI, Primitive
from ....dialects.upstream import affine
from ....lang.scalar import Scalar
from ....support.dtypes import DType
from ....support.errors import CompileError
from ..scalars import SCALAR_OPS, affine_values, apply_primitive, index, translate
from .flows import is_memory
from .memrefs import Value
from .merging import branch
from .translator import Converter, Translator


def map_results(t: Translator, map: AffineMapAttr, operands: Sequence[SSAValue]) -> list[Scalar]:
    return affine_values(map.data, t.scalars(operands))


def extreme(primitive: Primitive, values: Sequence[Scalar]) -> Scalar:
    """The least or the greatest of a map's results."""
    if not values:
        raise CompileError("its map has no results")
    return reduce(lambda a, b: apply_primitive(primitive, a, b), values)


def both(a: Scalar, b: Scalar) -> Scalar:
    """`a & b`, without a side that is known to be true, so that facts can learn from the other."""
    return b if a.constant else a if b.constant else a & b


def _scalar_op(t: Translator, op: Operation) -> Sequence[Value]:
    if op.name == "arith.constant" and is_memory(op.results[0].type):
        return [t.values[op.results[0]]]
    if op.name == "arith.select" and is_memory(op.results[0].type):
        first, second = (t.values[x] for x in op.operands[1:])
        return branch(t.emitter, t.scalar(op.operands[0]), lambda: [first], lambda: [second])
    operands = t.scalars(op.operands)
    if op.name == "arith.andi" and operands[0].dtype is DType.bool:
        return [both(*operands)]
    return translate(op, operands)


def _assert(t: Translator, op: cf.AssertOp) -> Sequence[Value]:
    if (test := t.scalar(op.arg)).constant is not True:
        t.emitter.check(test, op.msg.data)
    return ()


def _apply(t: Translator, op: Any) -> Sequence[Value]:
    return map_results(t, op.map, op.operands)


def _delinearize(t: Translator, op: affine.DelinearizeIndexOp) -> Sequence[Value]:
    position, indices = t.scalar(op.position), list[Scalar]()
    for extent in t.mixed(op.static_basis, op.basis)[::-1][: len(op.results) - 1]:
        outer = apply_primitive(FLOORDIVSI, position, extent)
        indices.insert(0, position % extent if extent.constant else position - outer * extent)
        position = outer
    return [position, *indices]


def _linearize(t: Translator, op: affine.LinearizeIndexOp) -> Sequence[Value]:
    position, indices = index(0), t.scalars(op.indices)
    basis = [index(0), *t.mixed(op.static_basis, op.basis)][-len(indices) :]
    for each, extent in zip(indices, basis, strict=True):
        position = position * extent + each
    return [position]


CONVERTERS: Mapping[str, Converter] = {
    **dict.fromkeys(SCALAR_OPS, _scalar_op),
    "cf.assert": _assert,
    "affine.apply": _apply,
    "affine.min": lambda t, op: [extreme(MINSI, map_results(t, op.map, op.operands))],
    "affine.max": lambda t, op: [extreme(MAXSI, map_results(t, op.map, op.operands))],
    "affine.delinearize_index": _delinearize,
    "affine.linearize_index": _linearize,
}
