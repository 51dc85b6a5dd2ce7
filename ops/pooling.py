"""Pooling, over any number of spatial axes after a batch and a channel axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar, as_scalar, multiply, where
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.layouts import row_major
from .arguments import library_function
from .creation import zeros
from .precision import rounding_once
from .shapes import as_shape, flat_position, index_size
from .updates import scatter
from .windows import Window, window_counts, windows_over

_PASS_COST = 4
"""About how many reads of a window take as long as storing an element for another pass."""


def _pooling_windows(
    x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any
) -> list[Window]:
    """Without a stride, the windows lie side by side."""
    return windows_over(x, size, size if stride is None else stride, padding, dilation)


def _pool(
    kind: str,
    x: Tensor,
    windows: Sequence[Window],
    ceil_mode: bool,
    fill: float,
    finish: Callable[[Scalar, Sequence[Scalar]], Scalar] = lambda total, at: total,
) -> Tensor:
    """Reduces each window, and gives `finish(total, position)`."""
    counts, axes = window_counts(x, windows, ceil_mode), range(len(windows))

    def along(x: Tensor, chosen: Sequence[int]) -> Tensor:
        def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
            def pixel(*taps: Scalar) -> Scalar:
                moved = {
                    k: windows[k].position(at[k], t) for k, t in zip(chosen, taps, strict=True)
                }
                return x.get((n, channel, *map(moved.get, axes, at)), fill)

            total = reduce(kind, [windows[k].taps for k in chosen], pixel)
            return finish(total, at) if axes[-1] in chosen else total

        extents = (counts[k] if k in chosen else x.shape[2 + k] for k in axes)
        return compute((*x.shape[:2], *extents), body)

    return functools.reduce(along, [[k] for k in axes] if _is_separable(windows) else [axes], x)


def _is_separable(windows: Sequence[Window]) -> bool:
    """Whether a pass along each axis in turn is less work than one over whole windows."""
    taps = [sizes.estimate(window.taps) for window in windows]
    reads = 0
    for count, window in zip(taps, windows, strict=True):
        # An axis's stride thins out the results of the passes before it.
        reads = (reads + _PASS_COST) * window.stride + count if reads else count
    return reads < math.prod(taps)


@operator
def max_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window. `ceil_mode` keeps a last window that is partial."""
    windows = _pooling_windows(x, kernel_size, stride, padding, dilation)
    lowest = -math.inf if x.dtype.kind == "f" else x.dtype.limits[0]
    return _pool("max", x, windows, ceil_mode, lowest)


@operator
@rounding_once
def avg_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    dilation: Any = 1,
) -> Tensor:
    """The mean of each window. Padding counts as zeros, or is left out of the count."""
    windows = _pooling_windows(x, kernel_size, stride, padding, dilation)

    def average(total: Scalar, at: Sequence[Scalar]) -> Scalar:
        counts = (
            window.taps_inside(index_size(index), with_padding=count_include_pad)
            for window, index in zip(windows, at, strict=True)
        )
        dtype = total.dtype if total.dtype.kind == "f" else DType.f64
        return total / functools.reduce(multiply, (as_scalar(n).astype(dtype) for n in counts))

    return _pool("sum", x, windows, ceil_mode, 0, average)


@library_function
@rounding_once
def lp_pool(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
    padding: Any = 0,
    dilation: Any = 1,
) -> Tensor:
    """The norm of each window: `sum(abs(x) ** norm_type) ** (1 / norm_type)`."""
    if not 0 < norm_type < math.inf:
        raise CompileError(f"lp_pool's norm_type must be a positive number, not {norm_type}")
    windows = _pooling_windows(x, kernel_size, stride, padding, dilation)
    return _pool("sum", abs(x) ** norm_type, windows, ceil_mode, 0) ** (1 / norm_type)


@library_function
def max_pool_with_indices(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    column_major: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool`, and where each window's first maximum lies in the whole of `x`, flattened.

    `column_major` numbers the pixels of each image with the first spatial axis varying fastest.
    """
    largest = max_pool(x, kernel_size, stride, padding, dilation, ceil_mode)
    windows, extents = _pooling_windows(x, kernel_size, stride, padding, dilation), x.shape[2:]
    taps = tuple(window.taps for window in windows)
    strides = row_major(extents[::-1])[::-1] if column_major else row_major(extents)

    def first_tap(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        def candidate(*point: Scalar) -> Scalar:
            places = [*map(Window.position, windows, at, point)]
            value = x.get((n, channel, *places), 0)
            is_best = (value == largest[(n, channel, *at)]) | (value != value)
            for place, extent in zip(places, extents, strict=True):
                is_best &= (place >= 0) & (place < extent)
            return where(is_best, flat_position(point, row_major(taps)), math.prod(taps))

        return reduce("min", taps, candidate)

    def position(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        number = chosen[(n, channel, *at)]
        point = (number // step % size for step, size in zip(row_major(taps), taps, strict=True))
        start = (n * x.shape[1] + channel) * math.prod(extents)
        return start + flat_position(map(Window.position, windows, at, point), strides)

    chosen = compute(largest.shape, first_tap)
    return largest, compute(largest.shape, position)


@library_function
def max_unpool(
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_shape: Sequence[Size] | None = None,
    dilation: Any = 1,
) -> Tensor:
    """Puts `x` into zeros, at the `indices` that `max_pool_with_indices` gave.

    The result has the least shape that pools to that of `x`, unless `output_shape` gives another.
    """
    windows = _pooling_windows(x, kernel_size, stride, padding, dilation)
    least = (*x.shape[:2], *(window.unpooled_extent for window in windows))
    shape = least if output_shape is None else as_shape(output_shape)
    flat = zeros(math.prod(shape), x.dtype)
    return scatter(flat, 0, indices.reshape(-1), x.reshape(-1)).reshape(shape)


max_pool1d = max_pool2d = max_pool3d = max_pool
avg_pool1d = avg_pool2d = avg_pool3d = avg_pool
