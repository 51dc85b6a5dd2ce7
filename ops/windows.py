"""Convolution and pooling, over any number of spatial axes after a batch and a channel axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar, multiply, where
from ..lang.tensor import Tensor
from ..lang.tracer import require
from ..support import sizes
from ..support.errors import CompileError
from ..support.sizes import Shape, Size
from ..support.sizes.facts import less
from .precision import rounding_once
from .shapes import as_tuple, element, index_size, require_equal


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis."""

    extent: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    def count(self, ceil_mode: bool) -> Size:
        room = self.before + self.extent + self.after - self.span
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


def windows_over(x: Tensor, taps: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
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
    return [Window(extent, size, step, gap, *pad) for extent, size, step, gap, pad in columns]


def window_counts(x: Tensor, windows: Sequence[Window], ceil_mode: bool = False) -> Shape:
    counts = tuple(window.count(ceil_mode) for window in windows)
    for count, window in zip(counts, windows, strict=True):
        require(less(0, window.taps), "a window cannot be empty")
        require(less(0, count), f"a window of {window.taps} must fit in {x} and its padding")
    return counts


def convolve(
    x: Tensor,
    weight: Tensor,
    windows: Sequence[Window],
    groups: int,
    product: Callable[[Scalar, Scalar], Scalar],
    bias: Tensor | None = None,
) -> Tensor:
    """`conv`, with any product of two elements."""
    filters, depth = weight.shape[:2]

    def body(n: Scalar, filter: Scalar, *at: Scalar) -> Scalar:
        group = 0 if groups == 1 else sizes.floordiv(index_size(filter), filters // groups)

        def term(*point: Scalar) -> Scalar:
            *taps, channel = point
            place = map(Window.position, windows, at, taps)
            pixel = x.get((n, group * depth + channel, *place), 0)
            return product(pixel, weight[(filter, channel, *taps)])

        total = reduce("sum", (*weight.shape[2:], depth), term)
        return total if bias is None else total + element(bias, (filter,))

    return compute((x.shape[0], filters, *window_counts(x, windows)), body)


def check_groups(x: Tensor, weight: Tensor, groups: int, *, transposed: bool = False) -> None:
    if weight.ndim != x.ndim or x.ndim < 3 or groups < 1:
        raise CompileError(f"conv of {x} cannot take a weight of {weight} in {groups} groups")
    reason = f"conv of {x} with {weight} needs channels and filters that match in {groups} groups"
    require_equal(x.shape[1], weight.shape[0] if transposed else weight.shape[1] * groups, reason)
    require_equal(weight.shape[0] % groups, 0, reason)


def _check_bias(bias: Tensor | None, filters: Size) -> None:
    if bias is not None:
        require_equal(
            bias.size if bias.ndim == 1 else -1, filters, f"conv needs a bias of [{filters}]"
        )


@operator
@rounding_once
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
    check_groups(x, weight, groups)
    _check_bias(bias, weight.shape[0])
    windows = windows_over(x, weight.shape[2:], stride, padding, dilation)
    return convolve(x, weight, windows, groups, multiply, bias)


@operator
@rounding_once
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """`weight` is `[channels, filters / groups, ...]`.

    The outputs at each offset within a stride are a plain convolution with their share of the taps.
    """
    check_groups(x, weight, groups, transposed=True)
    windows = windows_over(x, weight.shape[2:], stride, padding, dilation)
    rank, depth, share = len(windows), x.shape[1] // groups, weight.shape[1]
    _check_bias(bias, filters := share * groups)
    extras = as_tuple(output_padding) * (rank if len(as_tuple(output_padding)) == 1 else 1)
    ends = [
        (w.extent - 1) * w.stride + w.span - w.after + n
        for w, n in zip(windows, extras, strict=True)
    ]
    strides = [w.stride for w in windows]
    steps = [sizes.ceildiv(w.span, w.stride) for w in windows]

    def offsets(phase: Sequence[Scalar], step: Sequence[Scalar]) -> list[Scalar]:
        return [r + j * s for r, j, s in zip(phase, step, strides, strict=True)]

    def first_channel(filter: Scalar) -> Size:
        return 0 if groups == 1 else sizes.floordiv(index_size(filter), share) * depth

    def shared_tap(*at: Scalar) -> Scalar:
        *point, channel, filter = at
        taps = (
            t // w.dilation
            for t, w in zip(offsets(point[:rank], point[rank:]), windows, strict=True)
        )
        own = filter if groups == 1 else sizes.mod(index_size(filter), share)
        return weight.get((first_channel(filter) + channel, own, *taps), 0)

    def phase_sum(n: Scalar, *at: Scalar) -> Scalar:
        phase, place, filter = at[:rank], at[rank:-1], at[-1]

        def term(*point: Scalar) -> Scalar:
            *step, channel = point
            source = (q - j for q, j in zip(place, step, strict=True))
            factors = [
                x.get((n, first_channel(filter) + channel, *source), 0),
                shares[(*phase, *step, channel, filter)],
            ]
            for t, w in zip(offsets(phase, step), windows, strict=True):
                if w.dilation > 1 or w.span % w.stride != 0:  # a gap must not spread an infinity
                    is_tap = (t < w.span) & (t % w.dilation == 0)
                    factors = [where(is_tap, each, 0) for each in factors]
            return multiply(*factors)

        return reduce("sum", (*steps, depth), term)

    def interleaved(n: Scalar, filter: Scalar, *at: Scalar) -> Scalar:
        places = [(index + w.before, w.stride) for index, w in zip(at, windows, strict=True)]
        total = sums.get((n, *(p % s for p, s in places), *(p // s for p, s in places), filter), 0)
        return total if bias is None else total + element(bias, (filter,))

    shares = compute((*strides, *steps, depth, filters), shared_tap)
    sums = compute((x.shape[0], *strides, *map(sizes.ceildiv, ends, strides), filters), phase_sum)
    shape = (end - w.before for end, w in zip(ends, windows, strict=True))
    return compute((x.shape[0], filters, *shape), interleaved)


def pool(
    kind: str,
    x: Tensor,
    windows: Sequence[Window],
    ceil_mode: bool,
    fill: float,
    finish: Callable[[Scalar, Sequence[Scalar]], Scalar] = lambda total, at: total,
) -> Tensor:
    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        def pixel(*taps: Scalar) -> Scalar:
            return x.get((n, channel, *map(Window.position, windows, at, taps)), fill)

        return finish(reduce(kind, [window.taps for window in windows], pixel), at)

    return compute((*x.shape[:2], *window_counts(x, windows, ceil_mode)), body)


@operator
def max_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    windows = windows_over(
        x, kernel_size, kernel_size if stride is None else stride, padding, dilation
    )
    lowest = -math.inf if x.dtype.kind == "f" else int(np.iinfo(x.dtype.numpy).min)
    return pool("max", x, windows, ceil_mode, lowest)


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
    windows = windows_over(
        x, kernel_size, kernel_size if stride is None else stride, padding, dilation
    )

    def average(total: Scalar, at: Sequence[Scalar]) -> Scalar:
        counts = (
            window.taps_inside(index_size(index), with_padding=count_include_pad)
            for window, index in zip(windows, at, strict=True)
        )
        return total / math.prod(counts)

    return pool("sum", x, windows, ceil_mode, 0, average)


conv1d = conv2d = conv3d = conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = conv_transpose
max_pool1d = max_pool2d = max_pool3d = max_pool
avg_pool1d = avg_pool2d = avg_pool3d = avg_pool
