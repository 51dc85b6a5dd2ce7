"""Convolution and pooling, over any number of spatial axes after a batch and a channel axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..lang.tracer import require
from ..support import sizes
from ..support.errors import CompileError
from ..support.facts import less
from ..support.sizes import Shape, Size
from .shapes import as_tuple, element, index_size, require_equal


@dataclass(frozen=True)
class _Window:
    """How a window slides along one axis."""

    extent: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size

    def count(self, ceil_mode: bool) -> Size:
        room = self.before + self.extent + self.after - (self.taps - 1) * self.dilation - 1
        if not ceil_mode:
            return room // self.stride + 1
        # A partial window is kept unless it would start in the padding after the end.
        starts = sizes.ceildiv(self.before + self.extent, self.stride)
        return sizes.minimum(sizes.ceildiv(room, self.stride) + 1, starts)

    def position(self, output: Any, tap: Any) -> Any:
        return output * self.stride + tap * self.dilation - self.before

    def taps_inside(self, output: Size, *, with_padding: bool) -> Size:
        low, high = (-self.before, self.extent + self.after) if with_padding else (0, self.extent)
        first, end = (
            sizes.ceildiv(x - self.position(output, 0), self.dilation) for x in (low, high)
        )
        return sizes.minimum(end, self.taps) - sizes.maximum(first, 0)


def _windows(x: Tensor, taps: Any, stride: Any, padding: Any, dilation: Any) -> list[_Window]:
    """Each argument is one value, or one for each axis. A padding may be `(before, after)`."""
    extents = x.shape[2:]
    if not extents:
        raise CompileError(f"expected a batch, a channel and at least one more axis, but got {x}")

    def each(name: str, value: Any, positive: bool = False) -> tuple[Any, ...]:
        values = as_tuple(value) * (len(extents) if len(as_tuple(value)) == 1 else 1)
        if len(values) != len(extents) or (positive and not all(n >= 1 for n in values)):
            raise CompileError(f"the {name} {value} does not fit the {len(extents)} axes of {x}")
        return values

    pads = [pad if isinstance(pad, tuple) else (pad, pad) for pad in each("padding", padding)]
    steps = each("stride", stride, positive=True), each("dilation", dilation, positive=True)
    columns = zip(extents, each("window", taps), *steps, pads, strict=True)
    return [_Window(extent, size, step, gap, *pad) for extent, size, step, gap, pad in columns]


def _counts(x: Tensor, windows: Sequence[_Window], ceil_mode: bool = False) -> Shape:
    counts = tuple(window.count(ceil_mode) for window in windows)
    for count, window in zip(counts, windows, strict=True):
        require(less(0, window.taps), "a window cannot be empty")
        require(less(0, count), f"a window of {window.taps} must fit in {x} and its padding")
    return counts


@operator
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`x` is `[batch, channels, ...]`, and `weight` is `[filters, channels / groups, ...]`."""
    if weight.ndim != x.ndim or groups < 1:
        raise CompileError(f"conv of {x} cannot take a weight of {weight} in {groups} groups")
    windows = _windows(x, weight.shape[2:], stride, padding, dilation)
    filters, depth = weight.shape[:2]
    reason = f"conv of {x} with {weight} needs channels and filters that match in {groups} groups"
    require_equal(x.shape[1], depth * groups, reason)
    require_equal(filters % groups, 0, reason)
    if bias is not None:
        require_equal(
            bias.size if bias.ndim == 1 else -1, filters, f"conv needs a bias of [{filters}]"
        )

    def body(n: Scalar, filter: Scalar, *at: Scalar) -> Scalar:
        group = 0 if groups == 1 else sizes.floordiv(index_size(filter), filters // groups)

        def product(*point: Scalar) -> Scalar:
            *taps, channel = point
            place = map(_Window.position, windows, at, taps)
            pixel = x.get((n, group * depth + channel, *place), 0)
            return pixel * weight[(filter, channel, *taps)]

        total = reduce("sum", (*weight.shape[2:], depth), product)
        return total if bias is None else total + element(bias, (filter,))

    return compute((x.shape[0], filters, *_counts(x, windows)), body)


def _pool(
    kind: str,
    x: Tensor,
    windows: Sequence[_Window],
    ceil_mode: bool,
    fill: float,
    finish: Callable[[Scalar, Sequence[Scalar]], Scalar] = lambda total, at: total,
) -> Tensor:
    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        def pixel(*taps: Scalar) -> Scalar:
            return x.get((n, channel, *map(_Window.position, windows, at, taps)), fill)

        return finish(reduce(kind, [window.taps for window in windows], pixel), at)

    return compute((*x.shape[:2], *_counts(x, windows, ceil_mode)), body)


@operator
def max_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    windows = _windows(x, kernel_size, kernel_size if stride is None else stride, padding, dilation)
    lowest = -math.inf if x.dtype.kind == "f" else int(np.iinfo(x.dtype.numpy).min)
    return _pool("max", x, windows, ceil_mode, lowest)


@operator
def avg_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    dilation: Any = 1,
) -> Tensor:
    windows = _windows(x, kernel_size, kernel_size if stride is None else stride, padding, dilation)

    def average(total: Scalar, at: Sequence[Scalar]) -> Scalar:
        counts = (
            window.taps_inside(index_size(index), with_padding=count_include_pad)
            for window, index in zip(windows, at, strict=True)
        )
        return total / math.prod(counts)

    return _pool("sum", x, windows, ceil_mode, 0, average)


conv1d = conv2d = conv3d = conv
max_pool1d = max_pool2d = max_pool3d = max_pool
avg_pool1d = avg_pool2d = avg_pool3d = avg_pool
