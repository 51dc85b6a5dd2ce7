"""Functions that go between images and their patches, where a patch is what a window covers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..lang.compute import compute, reduce
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.layouts import row_major
from .arguments import check_floats, library_function, require_shape
from .convolution import check_groups
from .elementwise import where
from .interpolation import Images
from .precision import rounding_once
from .shapes import as_shape, element, flat_position, require_equal
from .windows import Window, window_counts, windows_along, windows_over


@library_function
@rounding_once
def deform_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    mask: Tensor | None = None,
    groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    """A `conv` whose taps are each moved by an `offset`, and read by linear interpolation.

    `offset` is `[batch, offset_groups * taps * rank, *output]`, with a tap's moves along the
    spatial axes side by side. `mask`, `[batch, offset_groups * taps, *output]`, scales each tap.
    """
    check_groups(x, weight, groups)
    check_floats("deform_conv", x, offset, weight)
    images = Images(x)
    (batch, channels), (filters, depth, *taps) = x.shape[:2], weight.shape
    if offset_groups < 1:
        raise CompileError(f"deform_conv cannot have {offset_groups} groups of offsets")
    require_equal(channels % offset_groups, 0, f"{x} must split in {offset_groups} offset groups")
    windows, rank = windows_over(x, taps, stride, padding, dilation), len(taps)
    counts, tap_count = window_counts(x, windows), math.prod(taps)
    require_shape("deform_conv's offset", offset, batch, offset_groups * tap_count * rank, *counts)
    if mask is not None:
        require_shape("deform_conv's mask", mask, batch, offset_groups * tap_count, *counts)

    def sample(n: Scalar, *at: Scalar) -> Scalar:
        place, tap, channel = at[:rank], at[rank:-1], at[-1]
        group = channel // (channels // offset_groups)
        row = group * tap_count + flat_position(tap, row_major(tuple(taps)))
        starts = map(Window.position, windows, place, tap)
        moved = [offset[(n, row * rank + k, *place)] + start for k, start in enumerate(starts)]
        value = images.interpolated(n, channel, moved)
        return value if mask is None else value * mask[(n, row, *place)]

    patches = compute((batch, *counts, *taps, channels), sample)
    group_filters = filters // groups

    def product(n: Scalar, filter: Scalar, *place: Scalar) -> Scalar:
        first = filter // group_filters * depth if groups > 1 else 0

        def term(*at: Scalar) -> Scalar:
            *tap, k = at
            return element(patches, (n, *place, *tap, first + k)) * weight[(filter, k, *tap)]

        return reduce("sum", (*taps, depth), term)

    result = compute((batch, filters, *counts), product)
    return result if bias is None else result + bias.reshape((filters, *[1] * rank))


@library_function
def col2im(
    x: Tensor,
    output_size: Sequence[Size],
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor:
    """Adds patches, `[batch, channels * taps, patches]`, back into images, as PyTorch's `fold`."""
    require_shape("col2im's patches", x, "batch", "channels * taps", "patches")
    extents = as_shape(output_size)
    windows = windows_along(extents, kernel_size, stride, padding, dilation)
    taps = [window.taps for window in windows]
    shape = (x.shape[0], x.shape[1] // math.prod(taps), *extents)
    columns = x.reshape((*shape[:2], *taps, *(window.count(ceil_mode=False) for window in windows)))

    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        def term(*tap: Scalar) -> Scalar:
            starts = [
                (i - w.position(0, k), w.stride) for i, k, w in zip(at, tap, windows, strict=True)
            ]
            value = columns.get((n, channel, *tap, *(start // step for start, step in starts)), 0)
            for start, step in starts:
                value = where(start % step == 0, value, value.dtype(0))
            return value

        return reduce("sum", taps, term).astype(x.dtype)

    return compute(shape, body)
