"""Patterns for `arith` and `math`, on scalars and on tensors, and for arithmetic on indices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.dialects.utils import get_dynamic_index_list
from xdsl.ir import Operation

from ....dialects.primitives import FLOORDIVSI, MAXSI, MINSI, Primitive
from ....dialects.upstream.elements import array_of
from ....lang.compute import compute
from ....lang.scalar import Scalar
from ....lang.tensor import Tensor
from ....lang.tracer import Tracer
from ..scalars import SCALAR_OPS, affine_values, apply_primitive, constant, translate
from .scope import ConversionPattern, Converted, Scope, Splat


def _constant(op: Operation, scope: Scope) -> Converted:
    values = array_of(op.properties["value"])
    if not isinstance(op.results[0].type, TensorType):
        return constant(values)
    if values.size == 1 or (values.size and not any(values.strides)):
        return Splat(values.shape, constant(np.asarray(values.flat[0])))
    return Tensor(Tracer.current().constant(values))


def _elementwise(op: Operation, scope: Scope) -> Sequence[Converted]:
    def element(result: int, *at: Scalar) -> Scalar:
        return translate(op, [scope.element(x, at) for x in op.operands])[result]

    if not (tensors := [x for x in op.operands if isinstance(x.type, TensorType)]):
        return translate(op, [*map(scope.scalar, op.operands)])
    shape, results = scope.common_shape(tensors), range(len(op.results))
    if all(isinstance(scope[x], Splat) for x in tensors):
        return [Splat(shape, element(n)) for n in results]
    return [compute(shape, partial(element, n)) for n in results]


def _affine(combiner: Primitive, op: Any, scope: Scope) -> Scalar:
    """`affine.apply` has one result to combine."""
    if not (values := affine_values(op.map.data, [*map(scope.scalar, op.operands)])):
        raise scope.error("its map has no result")
    return reduce(partial(apply_primitive, combiner), values)


def _inner_basis(op: Any, scope: Scope, rank: int) -> list[Scalar]:
    """The extents of all the axes but the outermost, which is not needed and may be left out."""
    basis = get_dynamic_index_list(op.static_basis.get_values(), op.basis, DYNAMIC_INDEX)
    return [*map(scope.scalar, basis[len(basis) - rank + 1 :])]


def _linearize(op: Any, scope: Scope) -> Scalar:
    position, *others = map(scope.scalar, op.indices)
    for each, extent in zip(others, _inner_basis(op, scope, len(op.indices)), strict=True):
        position = position * extent + each
    return position


def _delinearize(op: Any, scope: Scope) -> list[Scalar]:
    position, inner = scope.scalar(op.position), list[Scalar]()
    for extent in reversed(_inner_basis(op, scope, len(op.results))):
        outer = apply_primitive(FLOORDIVSI, position, extent)
        position, inner = outer, [position - outer * extent, *inner]
    return [position, *inner]


PATTERNS: Mapping[str, ConversionPattern] = {
    **dict.fromkeys(SCALAR_OPS, _elementwise),
    "arith.constant": _constant,
    "affine.apply": partial(_affine, MINSI),
    "affine.min": partial(_affine, MINSI),
    "affine.max": partial(_affine, MAXSI),
    "affine.linearize_index": _linearize,
    "affine.delinearize_index": _delinearize,
}
