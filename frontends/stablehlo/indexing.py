"""Slices, gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from xdsl.ir import SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.stablehlo import integers
from ...lang.measure import measure
from ...lang.tensor import Tensor
from ...lang.tracer import known_facts, require
from ...ops.slices import Start
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Shape, Size
from ...support.sizes.facts import at_most, less
from .movement import along, placed, reshaped, transposed
from .regions import as_operator
from .scope import Scope, Table, dtype_of, maker

table = Table()


def _sliced(x: Tensor, *bounds: Sequence[Size]) -> Tensor:
    """`bounds` are the starts, the lengths and the strides."""
    key = []
    for axis, (extent, start, length, stride) in enumerate(zip(x.shape, *bounds, strict=True)):
        for condition in (
            at_most(0, start),
            at_most(0, length),
            less(0, stride),
            at_most(start + length, extent),
        ):
            require(condition, f"a slice must run forwards within axis {axis} of {x}")
        key.append((start, start + length, stride))
    return ops.strided_slice(x, key) if key else x


@table.converts(hlo.SliceOp)
def _slice(op: hlo.SliceOp, scope: Scope) -> Tensor:
    starts, limits = integers(op.start_indices), integers(op.limit_indices)
    lengths = [limit - start for start, limit in zip(starts, limits, strict=True)]
    return _sliced(scope[op.operand], starts, lengths, integers(op.strides))


@table.converts(hlo.RealDynamicSliceOp)
def _real_dynamic_slice(op: hlo.RealDynamicSliceOp, scope: Scope) -> Tensor:
    starts, total = scope.sizes(op.start_indices), maker(op.limit_indices, "stablehlo.add")
    if total and total.operands[0] is op.start_indices:  # so its shape does not depend on data
        lengths = scope.sizes(total.operands[1])
    else:
        lengths = [b - a for a, b in zip(starts, scope.sizes(op.limit_indices), strict=True)]
    return _sliced(scope[op.operand], starts, lengths, scope.sizes(op.strides))


def known_position(scope: Scope, value: SSAValue) -> Size | None:
    """An integer as a size, if it is a sum of constants, sizes and the counters of loops."""

    def total(value: SSAValue, depth: int) -> Size | None:
        if (known := scope.counters.get(value, scope.number(value))) is not None:
            return known if isinstance(known, Size) else None
        if not depth or not (op := maker(value, "stablehlo.add", "stablehlo.subtract")):
            return None
        a, b = (total(operand, depth - 1) for operand in op.operands)
        return None if a is None or b is None else a + b if op.name == "stablehlo.add" else a - b

    if (size := total(value, depth=4)) is None:
        return None
    limits = np.iinfo(dtype_of(value).numpy)
    fits = at_most(int(limits.min), size), at_most(size, int(limits.max))
    return size if all(map(known_facts().proves, fits)) else None


def clamped(start: Start, room: Size) -> Start:
    """Limits a start to lie between 0 and `room`."""
    if not isinstance(start, Tensor):
        return known_facts().simplify(sizes.minimum(sizes.maximum(start, 0), room))
    limited = ops.minimum(start, sizes.LIMIT) if start.dtype is DType.u64 else start
    return ops.clip(limited.astype(DType.i64), 0, room)


def window_starts(
    scope: Scope, values: Sequence[SSAValue], shape: Shape, window: Shape
) -> list[Start]:
    """The starts of a dynamic slice or update, moved so that the window fits in `shape`."""
    starts: list[Start] = []
    for value, extent, size in zip(values, shape, window, strict=True):
        require(at_most(size, extent), f"a window of {list(window)} must fit in {list(shape)}")
        known = 0 if extent == size else known_position(scope, value)
        starts.append(clamped(scope[value].reshape(()) if known is None else known, extent - size))
    return starts


@table.converts(hlo.DynamicSliceOp)
def _dynamic_slice(op: hlo.DynamicSliceOp, scope: Scope) -> Tensor:
    """With sizes for its starts, it is a view."""
    x, window = scope[op.operand], integers(op.slice_sizes)
    starts = window_starts(scope, op.start_indices, x.shape, window)
    return ops.take_windows(
        x, [measure(a)[0] if isinstance(a, Tensor) else a for a in starts], window
    )


@table.converts(hlo.DynamicUpdateSliceOp)
def _dynamic_update_slice(op: hlo.DynamicUpdateSliceOp, scope: Scope) -> Tensor:
    x, update = scope[op.operand], scope[op.update]
    return ops.put_windows(x, window_starts(scope, op.start_indices, x.shape, update.shape), update)


class _Windows:
    """The windows of a gather or a scatter, in the terms of `ops.take_windows`."""

    def __init__(self, axes: hlo.GatherAxes, rank: int, indices: Tensor) -> None:
        vector = axes.index_vector_dim
        indices = indices[..., None] if vector == indices.ndim else indices
        others = [n for n in range(indices.ndim) if n != vector]
        indices = transposed(indices, [*others, vector])
        if indices.shape[-1] != len(axes.start_index_map):
            raise CompileError(f"each vector of {indices} must have an index for each mapped axis")
        self.batch = indices.shape[:-1]
        self.starts: list[Start] = [0] * rank
        for n, axis in enumerate(axes.start_index_map):
            self.starts[axis] = indices[..., n]
        for axis, n in zip(
            axes.operand_batching_dims,
            map(others.index, axes.start_indices_batching_dims),
            strict=True,
        ):
            self.starts[axis] = along(ops.arange(self.batch[n]), n, len(self.batch))
        dropped = (*axes.collapsed_slice_dims, *axes.operand_batching_dims)
        self.kept = [n for n in range(rank) if n not in dropped]
        """The axes of a window that a gather's result, or a scatter's updates, have."""
        count = len(self.batch) + len(self.kept)
        self.places = [*(n for n in range(count) if n not in axes.offset_dims), *axes.offset_dims]
        """Where that tensor has the axes of `batch`, and then the `kept` ones."""


@table.converts(hlo.GatherOp, hlo.DynamicGatherOp)
def _gather(op: hlo.GatherOp | hlo.DynamicGatherOp, scope: Scope) -> Tensor:
    x, given = scope[op.operand], op.slice_sizes
    shape = scope.sizes(given) if isinstance(given, SSAValue) else integers(given)
    windows = _Windows(op.dimension_numbers.data, x.ndim, scope[op.start_indices])
    taken = ops.take_windows(x, windows.starts, shape)
    if taken.shape != (full := (*windows.batch, *shape)):
        taken = ops.broadcast_to(taken, full)
    return placed(
        reshaped(taken, (*windows.batch, *(shape[n] for n in windows.kept))), windows.places
    )


@table.converts(hlo.ScatterOp)
def _scatter(op: hlo.ScatterOp, scope: Scope) -> Tensor:
    """As in XLA, a window that lies partly outside the input is left out."""
    if len(op.outputs) > 1:
        raise CompileError("a scatter into several tensors is not supported; use one for each")
    x, indices, updates = scope.each(op.arguments)
    windows = _Windows(hlo.GatherAxes(*astuple(op.scatter_dimension_numbers.data)), x.ndim, indices)
    updates, split = transposed(updates, windows.places), len(windows.batch)
    extents = dict(zip(windows.kept, updates.shape[split:], strict=True))
    updates = reshaped(updates, (*windows.batch, *(extents.get(n, 1) for n in range(x.ndim))))
    return ops.put_windows(x, windows.starts, updates, as_operator(scope, op.update_computation))
