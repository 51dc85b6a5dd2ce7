"""The offset and the strides that a memref gets, given what its type says of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import AffineMapAttr, MemRefType, StridedLayoutAttr
from xdsl.ir import Attribute

from ....support import sizes
from ....support.sizes import Shape, Size
from ....support.sizes.facts import Condition, at_most
from ....support.sizes.layouts import row_major
from ..scalars import affine_values, index


@dataclass(frozen=True)
class Layout:
    """Where the elements lie in an allocation of `room` elements."""

    room: Size
    offset: Size
    strides: Shape
    conditions: tuple[Condition, ...] = ()
    """Under which the elements are all in the allocation, and apart unless a stride is 0."""


def dense_layout(shape: Shape) -> Layout:
    return Layout(math.prod(shape), 0, row_major(shape))


def reach(shape: Shape, strides: Sequence[Size]) -> tuple[Size, Size]:
    """The least and the greatest distance from the first element, if there are any elements."""
    pairs = list(zip(shape, strides, strict=True))
    return (
        sum(sizes.minimum(stride, 0) * (extent - 1) for extent, stride in pairs),
        sum(sizes.maximum(stride, 0) * (extent - 1) for extent, stride in pairs),
    )


def crowding(shape: Shape, strides: Sequence[Size]) -> Size:
    """At most 0 if each stride steps over all that the smaller ones reach, so no elements meet."""
    steps = [(sizes.maximum(x, -x), n) for x, n in zip(strides, shape, strict=True) if n != 1]
    span: Size = 1
    worst: Size = 0
    for step, extent in sorted(steps, key=lambda pair: sizes.estimate(pair[0])):
        worst, span = sizes.maximum(worst, span - step), span + step * (extent - 1)
    return worst


def layout_for(type: Attribute, shape: Shape) -> Layout:
    """It is row-major if the type allows that. A program may compute with a stride in a type."""
    offset, fixed = _fixed_by(type, len(shape))
    if not offset and all(row_major(shape)[axis] == stride for axis, stride in fixed.items()):
        return dense_layout(shape)
    strides, conditions = dict[int, Size](fixed), list[Condition]()
    span: Size = 1
    before: Size = 0
    for axis in sorted(fixed, key=lambda axis: abs(fixed[axis])):
        steps = sizes.maximum(shape[axis] - 1, 0)
        if fixed[axis]:
            conditions.append(Condition(sizes.minimum(steps, 1) * (abs(fixed[axis]) - span)))
        span, before = span + abs(fixed[axis]) * steps, before + max(-fixed[axis], 0) * steps
    for axis in reversed([axis for axis in range(len(shape)) if axis not in fixed]):
        strides[axis], span = span, span * shape[axis]
    start = before if offset is None else offset
    ordered = tuple(strides[axis] for axis in range(len(shape)))
    return Layout(start - before + span, start, ordered, (*conditions, at_most(before, start)))


def _fixed_by(type: Attribute, rank: int) -> tuple[int | None, dict[int, int]]:
    """The offset if it is a number, and the strides that are numbers, by their axes.

    A layout that strides cannot express fixes nothing, since no op can observe it.
    """
    layout = type.layout if isinstance(type, MemRefType) else None
    offset, strides = 0, ()
    if isinstance(layout, StridedLayoutAttr):
        offset, strides = layout.get_offset(), layout.get_strides()
    elif isinstance(layout, AffineMapAttr) and len((map := layout.data).results) == 1:
        names = [sizes.symbol(f"x{n}") for n in range(map.num_dims + map.num_symbols)]
        (position,) = (
            x.size for x in affine_values(map, [index(sizes.variable(x)) for x in names])
        )
        if position is not None and not any(sizes.calls(position)):
            offset = sizes.substitute(position, dict.fromkeys(names[:rank], 0))
            strides = [sizes.slope(position, name) for name in names[:rank]]
    fixed = {axis: x for axis, x in enumerate(strides[:rank]) if isinstance(x, int)}
    return offset if isinstance(offset, int) else None, fixed
