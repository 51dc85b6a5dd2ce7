"""The ops that make tensors, and those that rearrange them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.stablehlo import integers
from ...dialects.upstream.elements import array_of
from ...lang.tensor import Tensor
from ...lang.tracer import Tracer, known_facts, require
from ...ops.shapes import normalize_axes, replaced, require_equal
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.facts import at_most, equal
from .elementwise import as_dtype, convert_elementwise
from .scope import Broadcast, Scope, Table, declared_shape, dtype_of, fixed_shape

table = Table()


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x.reshape(shape)`, with no operator if that changes nothing."""
    return x if x.shape == tuple(shape) else x.reshape(tuple(shape))


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x.transpose(order)`, with no operator if that changes nothing."""
    return x if list(order) == list(range(x.ndim)) else ops.transpose(x, tuple(order))


def placed(x: Tensor, places: Sequence[int]) -> Tensor:
    """Moves axis `n` to `places[n]`, which is the inverse of `transposed`."""
    return transposed(x, [places.index(n) for n in range(x.ndim)])


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return reshaped(x, replaced([1] * rank, axis, x.size))


def padded(
    x: Tensor, fill: Any, low: Sequence[Size], high: Sequence[Size], gaps: Sequence[Size]
) -> Tensor:
    """Puts a number, or a tensor of rank 0, before, after and between the elements."""
    if isinstance(fill, Tensor):
        inside = padded(ops.ones(x.shape, DType.bool), False, low, high, gaps)
        return ops.where(inside, padded(x, False, low, high, gaps), fill)
    if any(gap != 0 for gap in gaps):
        for gap in gaps:
            require(at_most(0, gap), "the padding between elements cannot be negative")
        # Each element gets a gap after it, and the last gap is taken off the padding at the end.
        axes = list(zip(x.shape, gaps, high, strict=True))
        x = x.reshape([size for extent in x.shape for size in (extent, 1)])
        x = ops.pad(x, [pair for gap in gaps for pair in ((0, 0), (0, gap))], "constant", fill)
        x = x.reshape([extent * (gap + 1) for extent, gap, _ in axes])
        high = [after - gap * sizes.minimum(extent, 1) for extent, gap, after in axes]
    widths = list(zip(low, map(known_facts().simplify, high), strict=True))
    return x if all(pair == (0, 0) for pair in widths) else ops.pad(x, widths, "constant", fill)


def fill_value(scope: Scope, value: SSAValue) -> Any:
    """A number where it can be, since then the padding costs no copy."""
    number = scope.number(value)
    return number if isinstance(number, int | float) else scope[value].reshape(())


@table.converts(hlo.ConstantOp)
def _constant(op: hlo.ConstantOp, scope: Scope) -> Broadcast:
    array = array_of(op.value)
    distinct = array if any(array.strides) else np.array(array.flat[0])
    return Broadcast(Tensor(Tracer.current().constant(distinct)), array.shape)


@table.converts(hlo.IotaOp, hlo.DynamicIotaOp)
def _iota(op: hlo.IotaOp | hlo.DynamicIotaOp, scope: Scope) -> Broadcast:
    shape, axis = _result_shape(op, scope, 0), op.iota_dimension.value.data
    return Broadcast(
        along(ops.arange(shape[axis], dtype=dtype_of(op.result)), axis, len(shape)), shape
    )


def _result_shape(op: Any, scope: Scope, position: int) -> tuple[Size, ...]:
    """From the operand at `position` if the op is dynamic and so has one, or else from its type."""
    if not (given := op.operands[position:]):
        return fixed_shape(op.result)
    reason = f"{op.name} must be given the shape of {op.result.type}"
    pairs = zip(scope.sizes(given[0]), declared_shape(op.result), strict=True)
    return tuple(a if b == DYNAMIC_INDEX else require_equal(a, b, reason) for a, b in pairs)


@table.converts(hlo.GetDimensionSizeOp)
def _dimension_size(op: hlo.GetDimensionSizeOp, scope: Scope) -> Tensor:
    extent = scope.unexpanded(op.operand).shape[op.dimension.value.data]
    return ops.asarray(np.array(extent, object), dtype_of(op.result))


@table.converts(hlo.BitcastConvertOp)
def _bitcast(op: hlo.BitcastConvertOp, scope: Scope) -> Tensor | Broadcast:
    if dtype_of(op.operand).bits == dtype_of(op.result).bits:
        return convert_elementwise(op, scope)
    return reinterpreted(scope[op.operand], dtype_of(op.result))


def reinterpreted(x: Tensor, dtype: DType) -> Tensor:
    """The bits as a dtype of another width. A last axis holds the narrow parts, lowest first."""
    if DType.bool in (x.dtype, dtype):
        raise CompileError(f"the bits of {x} cannot be read as {dtype}")
    narrow, wide = sorted((x.dtype.bits, dtype.bits))
    bits, result = ops.bitcast(x, DType[f"u{x.dtype.bits}"]), DType[f"u{dtype.bits}"]
    shifts = ops.arange(0, wide, narrow, DType[f"u{wide}"])
    if dtype.bits == narrow:
        return ops.bitcast(as_dtype(bits[..., None] >> shifts, result), dtype)
    require(equal(x.shape[-1], shifts.size), f"the last axis of {x} must make one {dtype}")
    return ops.bitcast(ops.sum(bits.astype(result) << shifts, -1, result), dtype)


@table.converts(hlo.ReshapeOp, hlo.DynamicReshapeOp)
def _reshape(op: hlo.ReshapeOp | hlo.DynamicReshapeOp, scope: Scope) -> Tensor:
    return reshaped(scope[op.operand], _result_shape(op, scope, 1))


@table.converts(hlo.TransposeOp)
def _transpose(op: hlo.TransposeOp, scope: Scope) -> Tensor:
    return transposed(scope[op.operand], integers(op.permutation))


@table.converts(hlo.ReverseOp)
def _reverse(op: hlo.ReverseOp, scope: Scope) -> Tensor:
    return ops.flip(scope[op.operand], integers(op.dimensions))


@table.converts(hlo.BroadcastOp)
def _broadcast(op: hlo.BroadcastOp, scope: Scope) -> Broadcast:
    x = scope.unexpanded(op.operand)
    return Broadcast(x.tensor, (*integers(op.broadcast_sizes), *x.shape))


@table.converts(hlo.BroadcastInDimOp, hlo.DynamicBroadcastInDimOp)
def _broadcast_in_dim(
    op: hlo.BroadcastInDimOp | hlo.DynamicBroadcastInDimOp, scope: Scope
) -> Tensor | Broadcast:
    shape, source = _result_shape(op, scope, 1), scope.unexpanded(op.operand)
    places = normalize_axes(integers(op.broadcast_dimensions), len(shape))
    pairs = [(extent, shape[n]) for extent, n in zip(source.shape, places, strict=True)]
    is_plain = all(a in (1, b) or known_facts().proves(equal(a, b)) for a, b in pairs)
    x = source.tensor if is_plain else scope[op.operand]
    if x.ndim:
        x = reshaped(x, (*[1] * (len(places) - x.ndim), *x.shape))
        extents = dict(zip(places, x.shape, strict=True))
        x = transposed(x, sorted(range(x.ndim), key=places.__getitem__))
        x = reshaped(x, [extents.get(n, 1) for n in range(len(shape))])
    return Broadcast(x, shape) if is_plain else ops.broadcast_to(x, shape)


@table.converts(hlo.ConcatenateOp)
def _concatenate(op: hlo.ConcatenateOp, scope: Scope) -> Tensor:
    return ops.concatenate(scope.each(op.inputs), op.dimension.value.data)


@table.converts(hlo.PadOp)
def _pad(op: hlo.PadOp, scope: Scope) -> Tensor:
    widths = map(integers, (op.edge_padding_low, op.edge_padding_high, op.interior_padding))
    return padded(scope[op.operand], fill_value(scope, op.padding_value), *widths)


@table.converts(hlo.DynamicPadOp)
def _dynamic_pad(op: hlo.DynamicPadOp, scope: Scope) -> Tensor:
    widths = (scope.sizes(value, signed=True) for value in op.operands[2:])
    return padded(scope[op.operand], fill_value(scope, op.padding_value), *widths)
