"""Patterns for the ops that move part of a tensor: slices, padding and tiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue

from ....dialects.compute.expressions import holds
from ....dialects.upstream import linalg, tensor
from ....lang.compute import compute
from ....lang.scalar import Scalar, where
from ....lang.tensor import Tensor
from ....lang.tracer import known_facts
from ....support import sizes
from ....support.dtypes import DType
from ....support.sizes import Shape, Size
from ....support.sizes.facts import Condition, at_most, equal, less
from ..scalars import constant
from .scope import ConversionPattern, Converted, Scope, Splat, element_of
from .shapes import generated


def _sizes_of(at: Sequence[Scalar]) -> list[Size]:
    return [sizes.as_size(each.size) for each in at]


def _or_else(
    source: Tensor, position: Sequence[Size], other: Scalar, also: Sequence[Condition] = ()
) -> Scalar:
    """An element, or `other` if the position is outside the tensor or a condition fails."""
    if other.constant is not None and not also:
        return source.get(position, other)  # pyright: ignore[reportArgumentType]
    bounds = (*map(Condition, position), *map(less, position, source.shape))
    is_inside = holds(known_facts().simplify_all((*bounds, *also)))
    return where(Scalar(is_inside, DType.bool), source.get(position, 0), other)


@dataclass(frozen=True)
class _Range:
    """A slice along one axis."""

    offset: Size
    size: Size
    stride: Size
    is_kept: bool
    """A slice's type may leave out an axis of size 1."""


def _ranges(op: Any, scope: Scope, whole: Shape, part: SSAValue) -> list[_Range]:
    """Those of a slice, which must lie inside the `whole`."""
    lists = (
        scope.sizes(op.static_offsets, op.offsets),
        scope.sizes(op.static_sizes, op.sizes),
        scope.sizes(op.static_strides, op.strides, signed=True),
    )
    assert isinstance(part.type, TensorType)
    left, kept = list(part.type.get_shape()), list[bool]()
    for size in op.static_sizes.get_values():
        kept.append(size != 1 or left[:1] == [1] or len(left) == len(whole) - len(kept))
        del left[: kept[-1]]
    if {*map(len, lists)} != {len(whole)} or sum(kept) != part.type.get_num_dims():
        raise scope.error(
            f"its offsets, sizes and strides do not fit {part.type} and {list(whole)}"
        )
    ranges = [*map(_Range, *lists, kept)]
    for axis, (each, extent) in enumerate(zip(ranges, whole, strict=True)):
        reason = f"the slice must lie within axis {axis} of the shape {list(whole)}"
        scope.require(Condition(each.size), reason)
        for end in (each.offset, each.offset + (each.size - 1) * each.stride):
            for bound in (Condition(end), less(end, extent)):
                require_unless_empty(scope, bound, [each.size], reason)
    return ranges


def require_unless_empty(
    scope: Scope, bound: Condition, extents: Shape | list[Size], reason: str
) -> None:
    """Requires an inequality, unless one of the extents is 0, so that nothing is read."""
    if not (facts := known_facts()).proves(bound):
        open = (-extent for extent in extents if not facts.proves(less(0, extent)))
        scope.require(Condition(sizes.maximum(bound.size, *open)), reason)


def _extract_slice(op: tensor.ExtractSliceOp, scope: Scope) -> Converted:
    ranges = _ranges(op, scope, scope.shape(op.source), op.result)
    shape = tuple(each.size for each in ranges if each.is_kept)

    def element(*at: Scalar) -> Scalar:
        steps = iter(_sizes_of(at))
        position = [x.offset + next(steps) * x.stride if x.is_kept else x.offset for x in ranges]
        return scope.element(op.source, position)

    source = scope[op.source]
    return Splat(shape, source.element) if isinstance(source, Splat) else compute(shape, element)


def inserted(op: Any, scope: Scope, destination: Converted) -> Converted:
    """The destination, with the op's source in the place of a slice."""
    whole, source = scope.shape(op.dest), scope.tensor(op.source)
    ranges = _ranges(op, scope, whole, op.source)
    for each, size in zip((x for x in ranges if x.is_kept), source.shape, strict=True):
        scope.require(equal(each.size, size), f"the source {source} must have the slice's sizes")
    for each in ranges:
        if not isinstance(each.stride, int) or each.stride == 0:
            require_unless_empty(
                scope, less(0, each.stride), [each.size], "a stride must be positive"
            )

    def element(*at: Scalar) -> Scalar:
        position, conditions = list[Size](), list[Condition]()
        for each, own in zip(ranges, _sizes_of(at), strict=True):
            sign = -1 if isinstance(each.stride, int) and each.stride < 0 else 1
            distance = sign * (own - each.offset)
            stride = known_facts().simplify(sizes.maximum(sign * each.stride, 1))
            if not each.is_kept:
                conditions.append(equal(distance, 0))
                continue
            position.append(sizes.floordiv(distance, stride))
            conditions += [equal(sizes.mod(distance, stride), 0)] * (stride != 1)
        return _or_else(source, position, element_of(destination, at), conditions)

    return compute(whole, element)


def _pad(op: tensor.PadOp, scope: Scope) -> Converted:
    source = scope.tensor(op.source)
    low, high = scope.sizes(op.static_low, op.low), scope.sizes(op.static_high, op.high)
    if not len(low) == len(high) == source.ndim:
        raise scope.error(f"it needs a low and a high width for each axis of {source}")
    shape = [a + size + b for a, size, b in zip(low, source.shape, high, strict=True)]

    def element(*at: Scalar) -> Scalar:
        position = [own - width for own, width in zip(_sizes_of(at), low, strict=True)]
        return _or_else(source, position, generated(op, scope, at))

    return compute(shape, element)


def _tiles(
    op: linalg.PackOp | linalg.UnpackOp, scope: Scope, plain: Shape, packed: Shape
) -> dict[int, Size]:
    """By the plain tensor's axis, a tile's size. The packed tensor must have room for all."""
    tiles = dict(
        zip(op.tiled_axes, scope.sizes(op.static_inner_tiles, op.inner_tiles), strict=True)
    )
    reason = f"the shape {list(packed)} must hold {list(plain)} in tiles of {list(tiles.values())}"
    if len(packed) != len(plain) + len(tiles):
        raise scope.error(reason)
    for size, tile in zip(packed[len(plain) :], tiles.values(), strict=True):
        scope.require(less(0, tile), reason)
        scope.require(equal(size, tile), reason)
    has_spare = isinstance(op, linalg.UnpackOp) or op.padding is not None
    for count, axis in zip(packed, op.outer_axes, strict=False):
        relation = at_most if has_spare and axis in tiles else equal
        scope.require(relation(plain[axis], count * tiles.get(axis, 1)), reason)
    return tiles


def _pack(op: linalg.PackOp, scope: Scope) -> Converted:
    source, shape = scope.tensor(op.source), scope.shape(op.dest)
    tiles = _tiles(op, scope, source.shape, shape)
    fill = scope.scalar(op.padding) if op.padding else constant(np.zeros((), source.dtype.numpy))

    def element(*at: Scalar) -> Scalar:
        own, rank = _sizes_of(at), source.ndim
        outer = dict(zip(op.outer_axes, own[:rank], strict=True))
        inner = dict(zip(tiles, own[rank:], strict=True))
        position = [outer[n] * tiles.get(n, 1) + inner.get(n, 0) for n in range(rank)]
        return _or_else(source, position, fill) if op.padding else element_of(source, position)

    return compute(shape, element)


def _unpack(op: linalg.UnpackOp, scope: Scope) -> Converted:
    tiles = _tiles(op, scope, shape := scope.shape(op.dest), scope.shape(op.source))

    def element(*at: Scalar) -> Scalar:
        own = _sizes_of(at)
        outer = (sizes.floordiv(own[axis], tiles.get(axis, 1)) for axis in op.outer_axes)
        inner = (sizes.mod(own[axis], tile) for axis, tile in tiles.items())
        return scope.element(op.source, [*outer, *inner])

    return compute(shape, element)


PATTERNS: Mapping[str, ConversionPattern] = {
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": lambda op, scope: inserted(op, scope, scope[op.dest]),
    "tensor.pad": _pad,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
}
