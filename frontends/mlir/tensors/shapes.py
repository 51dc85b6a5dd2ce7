"""Patterns for the `tensor` ops that make a tensor, reshape one, or reach one element."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from .... import ops
from ....dialects.locations import place_of
from ....dialects.primitives import EQ
from ....dialects.upstream import tensor
from ....dialects.upstream.elements import element_dtype
from ....dialects.upstream.linalg import rank_of
from ....lang.compute import compute
from ....lang.scalar import Scalar, as_scalar, where
from ....lang.tensor import as_tensor
from ....support.dtypes import DType
from ....support.sizes import Shape
from ....support.sizes.facts import Condition, equal
from ....support.sizes.layouts import row_major
from ..scalars import apply_primitive, constant, index
from .accesses import checked, checked_read, range_tests
from .scope import ConversionPattern, Converted, Scope, Splat


def _result_shape(op: Any, scope: Scope, values: Sequence[SSAValue]) -> Shape:
    """That of its type, with `values` for the dynamic sizes."""
    shape = scope.sizes(op.results[0].type.get_shape(), values)
    for size in shape:
        scope.require(Condition(size), f"the shape {list(shape)} cannot have a negative size")
    return shape


def _empty(op: Any, scope: Scope) -> Converted:
    """Its elements are zeros, so that a program which reads them is still deterministic."""
    if (original := getattr(op, "copy", None)) is not None:
        return scope[original]
    zero = np.zeros((), element_dtype(op.results[0].type).numpy)
    return Splat(_result_shape(op, scope, op.dynamic_sizes), constant(zero))


def _splat(op: tensor.SplatOp, scope: Scope) -> Converted:
    return Splat(_result_shape(op, scope, op.dynamicSizes), scope.scalar(op.input))


def generated(op: tensor.GenerateOp | tensor.PadOp, scope: Scope, at: Sequence[Scalar]) -> Scalar:
    """The element that an op's body gives for a position."""

    def element() -> Scalar:
        match scope.inner().run(op.body.block, [each.astype(DType.i64) for each in at]):
            case [Scalar() as value] if value.dtype is element_dtype(op.result.type):
                return value
        raise scope.error("its body must yield one element")

    return scope.asserting(element)


def _generate(op: tensor.GenerateOp, scope: Scope) -> Converted:
    return compute(_result_shape(op, scope, op.dynamic_sizes), lambda *at: generated(op, scope, at))


def _pick(position: Scalar, options: Sequence[Scalar]) -> Scalar:
    """By a tree of selects. The position is in range."""
    if len(options) == 1:
        return options[0]
    half = len(options) // 2
    return where(
        position < half, _pick(position, options[:half]), _pick(position - half, options[half:])
    )


def _from_elements(op: tensor.FromElementsOp, scope: Scope) -> Converted:
    elements, shape = [*map(scope.scalar, op.elements)], _result_shape(op, scope, ())
    dtype = element_dtype(op.result.type)
    if len(elements) != math.prod(shape):
        raise scope.error(f"{op.result.type} does not have {len(elements)} elements")
    numbers, known = [each.constant for each in elements], [each.size for each in elements]
    for values, kind in ((numbers, dtype.numpy), (known, object)):
        if all(each is not None for each in values):
            return as_tensor(np.array(values, kind).reshape(op.result.type.get_shape()))

    def element(*at: Scalar) -> Scalar:
        terms = (each * stride for each, stride in zip(at, row_major(shape), strict=True))
        return _pick(sum(terms, as_scalar(0)), elements)

    return compute(shape, element)


def _dim(op: tensor.DimOp, scope: Scope) -> Scalar:
    axis, shape = scope.scalar(op.index), [*map(index, scope.shape(op.source))]
    if not isinstance(axis.size, int):
        return checked(_pick(axis, shape), range_tests([axis], (len(shape),))[2], "no such axis")
    if not 0 <= axis.size < len(shape):
        raise scope.error(f"{op.source.type} has no axis {axis.size}")
    return shape[axis.size]


def _position(op: tensor.ExtractOp | tensor.InsertOp, scope: Scope, shape: Shape) -> list[Scalar]:
    if len(op.indices) != len(shape):
        raise scope.error(f"expected {len(shape)} indices, but got {len(op.indices)}")
    return [*map(scope.scalar, op.indices)]


def _extract(op: tensor.ExtractOp, scope: Scope) -> Scalar:
    shape = scope.shape(op.tensor)
    # The check runs in whichever stage uses the element, so its message names this op.
    message = f"an index is out of range for the shape {list(shape)}, in the read at {place_of(op)}"
    return checked_read(scope[op.tensor], shape, _position(op, scope, shape), message)


def _insert(op: tensor.InsertOp, scope: Scope) -> Converted:
    shape = scope.shape(op.dest)
    position = _position(op, scope, shape)
    reason = f"an index is out of range for the shape {list(shape)}"
    for size in shape:
        scope.require(Condition(size - 1), reason)

    def element(*at: Scalar) -> Scalar:
        is_there = as_scalar(True)
        for own, wanted in zip(at, position, strict=True):
            is_there &= apply_primitive(EQ, own, wanted)
        chosen = where(is_there, scope.scalar(op.scalar), scope.element(op.dest, at))
        return checked(chosen, range_tests(position, shape)[2], reason)

    return compute(shape, element)


def _reshaped(value: SSAValue, scope: Scope, shape: Shape) -> Converted:
    old = scope.shape(value)
    reason = f"the shape {list(old)} cannot become {list(shape)}"
    for condition in (*map(Condition, shape), equal(math.prod(old), math.prod(shape))):
        scope.require(condition, reason)
    found = scope[value]
    return Splat(shape, found.element) if isinstance(found, Splat) else ops.reshape(found, shape)


def _grouped(
    op: tensor.CollapseShapeOp | tensor.ExpandShapeOp, scope: Scope, shape: Shape
) -> Shape:
    """The shape with each of the op's groups of axes joined."""
    groups = [[axis.value.data for axis in group] for group in op.reassociation]
    if groups and [axis for group in groups for axis in group] != [*range(len(shape))]:
        raise scope.error(f"its groups must list the {len(shape)} axes in order")
    return tuple(math.prod(shape[axis] for axis in group) for group in groups)


def _collapse_shape(op: tensor.CollapseShapeOp, scope: Scope) -> Converted:
    return _reshaped(op.src, scope, _grouped(op, scope, scope.shape(op.src)))


def _expand_shape(op: tensor.ExpandShapeOp, scope: Scope) -> Converted:
    old, shape = scope.shape(op.src), scope.sizes(op.static_output_shape, op.output_shape)
    reason = f"the shape {list(old)} cannot be split into {list(shape)}"
    if len(joined := _grouped(op, scope, shape)) != len(old):
        raise scope.error(reason)
    for condition in map(equal, old, joined):
        scope.require(condition, reason)
    return _reshaped(op.src, scope, shape)


def _reshape(op: tensor.ReshapeOp, scope: Scope) -> Converted:
    rank = rank_of(op.result)
    if scope.shape(op.shape) != (rank,) or element_dtype(op.shape.type).kind == "f":
        raise scope.error(f"its shape must be {rank} integers")
    shape = tuple(scope.size(scope.element(op.shape, [axis])) for axis in range(rank))
    return _reshaped(op.source, scope, shape)


def _bitcast(op: tensor.BitcastOp, scope: Scope) -> Converted:
    dtype = element_dtype(op.result.type)
    return compute(scope.shape(op.source), lambda *at: scope.element(op.source, at).bitcast(dtype))


def _concat(op: tensor.ConcatOp, scope: Scope) -> Converted:
    return ops.concatenate([*map(scope.tensor, op.inputs)], op.dim.value.data)


def _materialize(op: Any, scope: Scope) -> Converted:
    scope.common_shape(op.operands)
    return scope[op.source]


PATTERNS: Mapping[str, ConversionPattern] = {
    "tensor.empty": _empty,
    "tensor.splat": _splat,
    "tensor.generate": _generate,
    "tensor.from_elements": _from_elements,
    "tensor.dim": _dim,
    "tensor.rank": lambda op, scope: index(len(scope.shape(op.source))),
    "tensor.extract": _extract,
    "tensor.insert": _insert,
    "tensor.cast": lambda op, scope: scope[op.source],  # the scope checks each result's type
    "tensor.bitcast": _bitcast,
    "tensor.collapse_shape": _collapse_shape,
    "tensor.expand_shape": _expand_shape,
    "tensor.reshape": _reshape,
    "tensor.concat": _concat,
    "bufferization.alloc_tensor": _empty,
    "bufferization.materialize_in_destination": _materialize,
}
