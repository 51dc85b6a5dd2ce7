"""Operators that join, pad, repeat or pick elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..lang import scalar
from ..lang.compute import compute
from ..lang.operator import operator
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor, as_tensor
from ..lang.tracer import known_facts, require
from ..support import sizes
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.facts import at_most, less
from .arguments import check_choice, library_function, require_shape
from .shapes import (
    Axes,
    as_shape,
    as_tuple,
    broadcast_element,
    broadcast_shapes,
    element,
    index_size,
    normalize_axes,
    normalize_axis,
    replaced,
    require_equal,
    stretched,
)
from .views import broadcast_to, diagonal, expand_dims, ravel, reshape


@operator
def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
    if not tensors or len({x.ndim for x in tensors}) != 1:
        raise CompileError(f"concatenate needs tensors of one rank, not {list(tensors)}")
    axis = normalize_axis(axis, tensors[0].ndim)
    shape = list(replaced(tensors[0].shape, axis, sum(x.shape[axis] for x in tensors)))
    reason = f"{list(tensors)} must agree on every axis but {axis} to be concatenated"
    for x in tensors[1:]:
        shape = [
            s if n == axis else require_equal(s, x.shape[n], reason) for n, s in enumerate(shape)
        ]

    def body(*at: Scalar) -> Scalar:
        result, start = tensors[0].get(at, 0), tensors[0].shape[axis]
        for x in tensors[1:]:
            here = x.get(replaced(at, axis, at[axis] - start), 0)
            result = scalar.where(at[axis] < start, result, here)
            start += x.shape[axis]
        return result

    return compute(shape, body)


@operator
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concatenate([expand_dims(x, axis) for x in tensors], axis)


@operator
def pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    """Extends each axis, in the `mode` "constant", "edge", "reflect" or "wrap".

    `pad_width` is one width, one `(before, after)`, or one such for each axis.
    """
    widths = pad_width if isinstance(pad_width, tuple) else (pad_width, pad_width)
    if not all(isinstance(width, tuple) for width in widths):
        widths = (widths * (2 if len(widths) == 1 else 1),)
    widths = widths * x.ndim if len(widths) == 1 else widths
    if len(widths) != x.ndim or any(len(pair) != 2 for pair in widths):
        raise CompileError(f"pad of {x} needs a (before, after) for each axis, not {pad_width}")
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    if mode not in ("constant", *_FOLDS):
        raise CompileError(f"pad's mode is one of constant, {', '.join(_FOLDS)}, not {mode!r}")
    for size, pair in zip(x.shape, widths, strict=True):
        if mode != "constant" and pair != (0, 0):
            require(less(0, size), f"pad cannot extend an empty axis of {x} in mode {mode}")

    def body(*at: Scalar) -> Scalar:
        inner = [index - before for index, (before, _) in zip(at, widths, strict=True)]
        if mode == "constant":
            return x.get(inner, constant_values)
        folded = zip(inner, x.shape, widths, strict=True)
        return element(x, [i if w == (0, 0) else _FOLDS[mode](i.size, n) for i, n, w in folded])

    return compute(shape, body)


def _reflect(position: Size, extent: Size) -> Size:
    period = sizes.maximum(2 * extent - 2, 1)
    return sizes.minimum(sizes.mod(position, period), period - sizes.mod(position, period))


_FOLDS: dict[str, Any] = {
    "edge": lambda position, extent: sizes.minimum(sizes.maximum(position, 0), extent - 1),
    "reflect": _reflect,
    "wrap": sizes.mod,
}


@operator
def tile(x: Tensor, reps: Sequence[Size]) -> Tensor:
    """Repeats the whole of `x`, `reps[n]` times along axis `n`."""
    counts = as_shape(reps)
    rank = max(x.ndim, len(counts))
    counts, old = ((1,) * (rank - len(each)) + each for each in (counts, x.shape))
    x = reshape(x, old)
    shape = [count * size for count, size in zip(counts, old, strict=True)]
    return compute(shape, lambda *at: element(x, [*map(sizes.mod, map(index_size, at), old)]))


@operator
def repeat(x: Tensor, repeats: Size | Sequence[int], axis: int | None = None) -> Tensor:
    """Repeats each slice along `axis`, or each element. `repeats` is one count, or one for each."""
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if isinstance(repeats, Tensor):
        raise CompileError("counts in a tensor give a size from data; use ops.dynamic_repeat")
    counts, length = as_shape(repeats), x.shape[axis]
    if len(counts) != 1:
        require_equal(len(counts), length, f"repeat needs a count for each slice of {x}")
        return take(x, as_tensor(np.arange(len(counts)).repeat(np.array(counts, int))), axis)
    copies = broadcast_to(expand_dims(x, axis + 1), replaced(x.shape, axis, length, *counts))
    return reshape(copies, replaced(x.shape, axis, length * counts[0]))


@operator
def roll(x: Tensor, shift: Size | Sequence[Size], axis: Axes | None = None) -> Tensor:
    """Moves the elements `shift` places along `axis`. What passes one end enters at the other."""
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts, axes = as_shape(shift), as_tuple(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise CompileError(f"roll needs a shift for each of the axes {list(axes)}, not {shift}")
    for distance, along in np.broadcast(np.array(shifts, object), np.array(axes, object)):
        x = _rolled(x, distance, normalize_axis(along, x.ndim))
    return x


def _rolled(x: Tensor, shift: Size, axis: int) -> Tensor:
    length = x.shape[axis]
    shift = known_facts().simplify(sizes.mod(shift, sizes.maximum(length, 1)))

    def body(*at: Scalar) -> Scalar:
        source = index_size(at[axis]) - shift
        wrapped, moved = (x.get(replaced(at, axis, n), 0) for n in (source + length, source))
        return scalar.where(at[axis] < shift, wrapped, moved)

    return compute(x.shape, body)


@operator
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times.

    `prepend` and `append` are first joined to the two ends of `x`.
    """
    axis = normalize_axis(axis, x.ndim)
    if n < 0:
        raise CompileError(f"diff's order cannot be negative, and is {n}")
    parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
    if n and len(parts) > 1:
        edge = replaced(x.shape, axis, 1)
        x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = (x[(*[slice(None)] * axis, part)] for part in (slice(1, None), slice(-1)))
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


@operator
def take(x: Tensor, indices: Tensor | Size, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or without an axis its flattened elements."""
    if axis is None:
        x, axis = reshape(x, (-1,)), 0
    axis = normalize_axis(axis, x.ndim)
    if not isinstance(indices, Tensor):
        return x[(*[slice(None)] * axis, list(indices) if isinstance(indices, tuple) else indices)]
    end = axis + indices.ndim
    shape = replaced(x.shape, axis, *indices.shape)
    return compute(shape, lambda *at: x[(*at[:axis], indices[at[axis:end]], *at[end:])])


@operator
def take_along_axis(x: Tensor, indices: Tensor, axis: int = -1) -> Tensor:
    """For each element of `indices`, that of `x` with its position along `axis` replaced."""
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise CompileError(f"take_along_axis needs indices of the rank of {x}, not {indices}")
    others = replaced(x.shape, axis, 1)
    shape = broadcast_shapes(indices.shape, others)

    def body(*at: Scalar) -> Scalar:
        position = element(indices, stretched(indices.shape, shape, at))
        return x[replaced(stretched(others, shape, at), axis, position)]

    return compute(shape, body)


@operator
def take_points(x: Tensor, tensors: Sequence[Tensor], axes: Axes, position: int = 0) -> Tensor:
    """`x[i, :, j]` and the like: indexes each of `axes` with one of the `tensors`.

    The tensors broadcast together, and their axes start at `position` in the result.
    """
    axes, points = normalize_axes(axes, x.ndim), broadcast_shapes(*(each.shape for each in tensors))
    kept = [size for n, size in enumerate(x.shape) if n not in axes]
    position = normalize_axis(position, len(kept) + 1)
    end = position + len(points)

    def body(*at: Scalar) -> Scalar:
        indices = (broadcast_element(each, points, at[position:end]) for each in tensors)
        chosen, others = dict(zip(axes, indices, strict=True)), iter(at[:position] + at[end:])
        return x[tuple(chosen[n] if n in chosen else next(others) for n in range(x.ndim))]

    return compute((*kept[:position], *points, *kept[position:]), body)


@operator
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The slices of `x` at the coordinates in the last axis of `indices`.

    The first `batch_dims` axes of the two are shared.
    """
    depth = indices.shape[-1] if indices.ndim > batch_dims >= 0 else 0
    if not isinstance(depth, int) or not 1 <= depth <= x.ndim - batch_dims:
        raise CompileError(f"the last axis of {indices} must hold coordinates in {x}")
    for axis in range(batch_dims):
        require(
            at_most(indices.shape[axis], x.shape[axis]), f"{x} and {indices} must share axis {axis}"
        )
    outer = indices.ndim - 1

    def body(*at: Scalar) -> Scalar:
        coordinates = (indices[(*at[:outer], n)] for n in range(depth))
        return x[(*at[:batch_dims], *coordinates, *at[outer:])]

    return compute((*indices.shape[:-1], *x.shape[batch_dims + depth :]), body)


@operator
def tril(x: Tensor, k: Size = 0) -> Tensor:
    """Zeroes what lies above diagonal `k` of the last two axes."""
    return compute(x.shape, lambda *at: scalar.where(at[-1] - at[-2] <= k, x[at], False))


@operator
def triu(x: Tensor, k: Size = 0) -> Tensor:
    """Zeroes what lies below diagonal `k` of the last two axes."""
    return compute(x.shape, lambda *at: scalar.where(at[-1] - at[-2] >= k, x[at], False))


@operator
def diag(x: Tensor, k: Size = 0) -> Tensor:
    """Diagonal `k` of a matrix, or the square matrix that has a vector as its diagonal `k`."""
    if x.ndim not in (1, 2):
        raise CompileError(f"diag takes a vector or a matrix, not {x}")
    if x.ndim == 2:
        return diagonal(x, k)
    side, skipped = x.shape[0] + sizes.maximum(k, -k), sizes.maximum(k, 0)
    return compute(
        (side, side), lambda i, j: scalar.where(j - i == k, x.get((j - skipped,), 0), False)
    )


_BLOCK_ORDERS = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}
"""How `depth_to_space` transposes, once it has cut the channels into three axes."""


def _block_order(x: Tensor, block_size: int, mode: str) -> tuple[int, ...]:
    require_shape("an image to rearrange", x, "batch", "channels", "height", "width")
    check_choice("the order of the channels", mode, _BLOCK_ORDERS)
    if block_size < 1:
        raise CompileError(f"a block's size must be positive, not {block_size}")
    return _BLOCK_ORDERS[mode]


@library_function
def depth_to_space(x: Tensor, block_size: int, mode: str = "DCR") -> Tensor:
    """Spreads the channels of each pixel over a square of `block_size` by `block_size` pixels.

    The new channel varies fastest among the old ones in the `mode` "DCR". It varies slowest in
    "CRD", which is PyTorch's `pixel_shuffle`.
    """
    order, size = _block_order(x, block_size, mode), block_size
    batch, channels, height, width = x.shape
    channels //= size**2
    depth = (size, size, channels) if mode == "DCR" else (channels, size, size)
    blocks = x.reshape(batch, *depth, height, width).transpose(order)
    return blocks.reshape(batch, channels, height * size, width * size)


@library_function
def space_to_depth(x: Tensor, block_size: int, mode: str = "DCR") -> Tensor:
    """The inverse of `depth_to_space`."""
    order, size = _block_order(x, block_size, mode), block_size
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // size, size, width // size, size)
    blocks = blocks.transpose([order.index(axis) for axis in range(6)])
    return blocks.reshape(batch, channels * size**2, height // size, width // size)
