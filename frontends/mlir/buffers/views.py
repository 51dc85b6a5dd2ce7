"""Converts the ops that make a view of a memref, or ask about one.

Each view is checked to lie within its source, so an access need only be checked against the view.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.memref import (
    CollapseShapeOp,
    ExpandShapeOp,
    ExtractStridedMetaDataOp,
    SubviewOp,
)
from xdsl.ir import Operation

from ....dialects.upstream import memref
from ....lang.kernel.views import shortened
from ....lang.scalar import where
from ....support import sizes
from ....support.dtypes import DType
from ....support.errors import CompileError
from ....support.sizes import Shape, Size
from ....support.sizes.facts import Condition, at_most, equal, less
from ....support.sizes.layouts import linearize, row_major
from ..scalars import index
from .layouts import crowding, reach
from .memrefs import Memref, Value
from .translator import Converter, Translator


def require_unless_empty(
    t: Translator, shape: Shape, conditions: Iterable[Condition], reason: str
) -> None:
    """For conditions that matter only if the shape has elements."""
    facts = t.emitter.scope.facts
    if not any(facts.proves(at_most(extent, 0)) for extent in shape):
        doubtful = facts.assume(*(less(0, extent) for extent in shape))
        is_filled = facts.simplify(sizes.minimum(1, *shape))
        kept = (x.map(lambda size: size * is_filled) for x in conditions if not doubtful.proves(x))
        t.emitter.require(kept, reason)


def _view(
    t: Translator, source: Memref, offset: Size, shape: Iterable[Size], strides: Iterable[Size]
) -> Sequence[Value]:
    given = (offset, t.emitter.scope.facts.simplify(source.crowding), *strides)
    offset, crowded, *steps = (shortened(t.emitter, size) for size in given)
    return [replace(source, offset=offset, shape=(*shape,), strides=(*steps,), crowding=crowded)]


def _window(t: Translator, op: SubviewOp | memref.ReinterpretCastOp) -> tuple[Shape, Shape, Shape]:
    """The op's offsets, sizes and strides."""
    return (
        tuple(map(t.emitter.position, t.mixed(op.static_offsets, op.offsets))),
        t.memory.extents(t.mixed(op.static_sizes, op.sizes)),
        tuple(map(t.emitter.saturated, t.mixed(op.static_strides, op.strides))),
    )


def _subview(t: Translator, op: SubviewOp) -> Sequence[Value]:
    source, (starts, shape, steps) = t.memref(op.source), _window(t, op)
    if {len(starts), len(shape), len(steps)} != {len(source.shape)}:
        raise CompileError("a subview takes an offset, a size and a stride for each dimension")
    for axis, limit in enumerate(source.shape):
        first, extent, step = starts[axis], shape[axis], steps[axis]
        conditions = [Condition(first), at_most(first + extent, limit)]
        if step != 1:  # an empty one may start at the end
            last, room = (
                first + sizes.maximum(extent - 1, 0) * step,
                limit - sizes.minimum(extent, 1),
            )
            conditions = [x for end in (first, last) for x in (Condition(end), at_most(end, room))]
        t.emitter.require(conditions, f"a subview is out of range for axis {axis} of its source")
    kept = _kept_axes(op.static_sizes.get_values(), op.result.type.get_shape())
    offset = source.offset + linearize(starts, source.strides)
    strides = (source.strides[axis] * steps[axis] for axis in kept)
    crowded = sizes.maximum(source.crowding, *(crowding((shape[x],), [steps[x]]) for x in kept))
    return _view(t, replace(source, crowding=crowded), offset, (shape[x] for x in kept), strides)


def _kept_axes(given: Sequence[int], result: Sequence[int]) -> list[int]:
    """A subview may drop axes of one element."""
    kept = list[int]()
    for axis, extent in enumerate(given):
        if extent != 1 or list(result[len(kept) :][:1]) == [1]:
            kept.append(axis)
    return kept


def _whole_allocation(t: Translator, op: Operation) -> Memref:
    source = t.memref(op.operands[0])
    if any(root.is_window for root in source.roots):
        raise CompileError(f"{op.name} cannot take an argument of a recursive function")
    return source


def _reinterpret_cast(t: Translator, op: memref.ReinterpretCastOp) -> Sequence[Value]:
    source, ((offset,), shape, strides) = _whole_allocation(t, op), _window(t, op)
    low, high = (t.emitter.scope.facts.simplify(offset + x) for x in reach(shape, strides))
    reason = "a reinterpret_cast reaches outside its source's allocation"
    require_unless_empty(t, shape, (Condition(low), less(high, source.room)), reason)
    if_filled = t.emitter.scope.facts.assume(*(less(0, extent) for extent in shape))
    crowded = if_filled.simplify(crowding(shape, strides))
    return _view(t, replace(source, crowding=crowded), offset, shape, strides)


def _strided_metadata(t: Translator, op: ExtractStridedMetaDataOp) -> Sequence[Value]:
    source = _whole_allocation(t, op)
    base = replace(source, offset=0, shape=(), strides=(), crowding=0)
    return [base, *map(index, (source.offset, *source.shape, *source.strides))]


def _groups(op: CollapseShapeOp | ExpandShapeOp, few: int, many: int) -> list[list[int]]:
    """For each axis of the memref of lower rank, the axes of the other that make it up."""
    groups = [[axis.value.data for axis in group] for group in op.reassociation]
    axes = [axis for group in groups for axis in group]
    if len(groups) != few or not all(groups) or (few and axes != list(range(many))):
        raise CompileError(f"its groups must divide {many} axes, in order, among {few}")
    return groups


def _joint_stride(t: Translator, source: Memref, axes: Sequence[int]) -> Size:
    """Requires that these axes lie as one, and returns the stride of that."""
    axes = [axis for axis in axes if source.shape[axis] != 1] or axes[-1:]
    shape, stride = tuple(source.shape[axis] for axis in axes), source.strides[axes[-1]]
    gaps = (
        source.strides[x] - stride * step for x, step in zip(axes, row_major(shape), strict=True)
    )
    conditions = (equal(gap * (extent - 1), 0) for gap, extent in zip(gaps, shape, strict=True))
    require_unless_empty(t, source.shape, conditions, "the axes to join are not contiguous")
    return stride


def _collapse_shape(t: Translator, op: CollapseShapeOp) -> Sequence[Value]:
    source = t.memref(op.src)
    groups = _groups(op, op.result.type.get_num_dims(), len(source.shape))
    if not groups:
        t.emitter.require([equal(source.count, 1)], "only one element makes a memref of rank 0")
    shape = t.memory.extents([index(math.prod(source.shape[x] for x in each)) for each in groups])
    return _view(t, source, source.offset, shape, [_joint_stride(t, source, x) for x in groups])


def _expand_shape(t: Translator, op: ExpandShapeOp) -> Sequence[Value]:
    t.memory.require_element(source := t.memref(op.src))
    shape = t.memory.extents(t.mixed(op.static_output_shape, op.output_shape))
    groups = _groups(op, len(source.shape), len(shape)) or [list(range(len(shape)))]
    strides = list[Size]()
    for group, extent, stride in zip(
        groups, source.shape or (1,), source.strides or (1,), strict=True
    ):
        parts = tuple(shape[axis] for axis in group)
        reason = "the new sizes of an expand_shape must multiply to the old one"
        t.emitter.require([equal(math.prod(parts), extent)], reason)
        strides += (stride * step for step in row_major(parts))
    return _view(t, source, source.offset, shape, strides)


def _reshape(t: Translator, op: memref.ReshapeOp) -> Sequence[Value]:
    source, vector = t.memref(op.source), t.memref(op.shape)
    t.memory.require_element(source)
    if len(vector.shape) != 1 or not isinstance(rank := vector.shape[0], int):
        raise CompileError("the shape must be a vector of a fixed length")
    given = [t.memory.load(vector, [axis]) for axis in range(rank)]
    shape = t.memory.extents([x.astype(DType.i64) if x.dtype is DType.bool else x for x in given])
    reason = "a reshape must keep the number of elements"
    t.emitter.require([equal(math.prod(shape), source.count)], reason)
    stride = _joint_stride(t, source, range(len(source.shape))) if source.shape else 1
    return _view(t, source, source.offset, shape, (stride * x for x in row_major(shape)))


def _transpose(t: Translator, op: memref.TransposeOp) -> Sequence[Value]:
    source, permute = t.memref(op.source), op.permutation.data.apply_permutation
    return _view(t, source, source.offset, permute(source.shape), permute(source.strides))


def _dim(t: Translator, op: Operation) -> Sequence[Value]:
    shape, axis = t.memref(op.operands[0]).shape, t.scalar(op.operands[1])
    if isinstance(axis.constant, int) and axis.constant in range(len(shape)):
        return [index(shape[axis.constant])]
    t.emitter.check((axis >= 0) & (axis < len(shape)), "the memref has no such dimension")
    extent = index(0)
    for position, size in enumerate(shape):
        extent = where(axis == position, index(size), extent)
    return [extent]


def _same(t: Translator, op: Any) -> Sequence[Value]:
    """The translator checks each result's sizes against its type."""
    return [*map(t.memref, op.operands)]


CONVERTERS: Mapping[str, Converter] = {
    "memref.subview": _subview,
    "memref.reinterpret_cast": _reinterpret_cast,
    "memref.collapse_shape": _collapse_shape,
    "memref.expand_shape": _expand_shape,
    "memref.reshape": _reshape,
    "memref.transpose": _transpose,
    **dict.fromkeys(("memref.cast", "memref.memory_space_cast", "bufferization.to_buffer"), _same),
    **dict.fromkeys(("memref.assume_alignment", "memref.distinct_objects", "tensor.cast"), _same),
    **dict.fromkeys(("memref.dim", "tensor.dim"), _dim),
    "memref.rank": lambda t, op: [index(len(t.memref(op.source).shape))],
    "memref.extract_strided_metadata": _strided_metadata,
    "memref.extract_aligned_pointer_as_index": lambda t, op: [index(t.memref(op.source).address)],
}
