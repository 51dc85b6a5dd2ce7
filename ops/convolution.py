"""Convolutions, over any number of spatial axes after a batch and a channel axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar, multiply, where
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.errors import CompileError
from ..support.sizes import Size
from .precision import rounding_once
from .shapes import as_tuple, element, index_size, require_equal
from .windows import Window, window_counts, windows_over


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
    """Requires that the channels of `x` and the filters of `weight` split into `groups`."""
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
    """Slides each filter over `x`, and sums its products with the pixels that it covers.

    `x` is `[batch, channels, ...]`, and `weight` is `[filters, channels / groups, ...]`.
    """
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
    """The transpose of `conv`. `weight` is `[channels, filters / groups, ...]`.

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
        place, phase, filter = at[0:-1:2], at[1:-1:2], at[-1]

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

        total = reduce("sum", (*steps, depth), term)
        return total + element(bias, (filter,)) if bias is not None and is_cropped else total

    def interleaved(n: Scalar, filter: Scalar, *at: Scalar) -> Scalar:
        places = ((index + w.before, w.stride) for index, w in zip(at, windows, strict=True))
        place = (n, *(part for p, s in places for part in (p // s, p % s)), filter)
        if is_cropped:
            return sums[place]
        return sums.get(place, 0) + (0 if bias is None else element(bias, (filter,)))

    # The phases lie between the places, so the result is a view of the sums, which take the bias.
    # But negative padding adds elements that are no sum, and the bias must reach those too.
    is_cropped = all(isinstance(w.before, int) and w.before >= 0 for w in windows)
    shares = compute((*strides, *steps, depth, filters), shared_tap)
    grid = (n for end, s in zip(ends, strides, strict=True) for n in (sizes.ceildiv(end, s), s))
    sums = compute((x.shape[0], *grid, filters), phase_sum)
    shape = (end - w.before for end, w in zip(ends, windows, strict=True))
    return compute((x.shape[0], filters, *shape), interleaved)


conv1d = conv2d = conv3d = conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = conv_transpose
