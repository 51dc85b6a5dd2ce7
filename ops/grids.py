"""Samples images at a grid of points, whose coordinates run from -1 to 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..lang.compute import compute
from ..lang.scalar import Scalar, as_scalar
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.sizes import Size
from .arguments import check_choice, check_floats, library_function, require_shape
from .elementwise import clip, floor, minimum, where
from .interpolation import MODES, Images, unrolled_sum
from .precision import rounding_once
from .shapes import as_shape
from .views import moveaxis


@library_function
@rounding_once
def affine_grid(theta: Tensor, size: Sequence[Size], align_corners: bool = False) -> Tensor:
    """The grid with which `grid_sample` applies the affine maps `theta` to a batch of images.

    `size` is the shape of the sampled images, `[batch, channels, ...]`. With two spatial axes,
    `theta` is `[batch, 2, 3]`.
    """
    _, _, *extents = as_shape(size)
    rank, inset = len(extents), 0 if align_corners else 1
    check_floats("affine_grid", theta)
    require_shape("affine_grid's theta", theta, "batch", rank, rank + 1)

    def coordinate(index: Scalar, extent: Size) -> Scalar:
        span = as_scalar(sizes.maximum(extent - 1 + inset, 1)).astype(theta.dtype)
        return (2 * index + inset).astype(theta.dtype) / span - 1

    def body(n: Scalar, *at: Scalar) -> Scalar:
        *place, row = at
        point = [*map(coordinate, place, extents)][::-1]
        return unrolled_sum(theta[n, row, k] * x for k, x in enumerate(point)) + theta[n, row, rank]

    return compute((theta.shape[0], *extents, rank), body)


def _reflected(place: Scalar, low: Any, high: Any) -> Scalar:
    span = high - low
    offset = abs(place - low)
    offset -= 2 * span * floor(offset / (2 * span))
    return where(span > 0, low + minimum(offset, 2 * span - offset), low)


@library_function
@rounding_once
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Reads the images `x`, `[batch, channels, ...]`, at the points of `grid`.

    The last axis of `grid` holds a point's coordinates, that of the last axis of `x` first. -1 and
    1 are the image's edges, or with `align_corners` the centres of its corner pixels. `mode` is
    "nearest", "linear" or "cubic", and `padding_mode` is "zeros", "border" or "reflection".
    """
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    rank, inset = x.ndim - 2, 0 if align_corners else 0.5

    def real(size: Size) -> Scalar:
        return as_scalar(size).astype(grid.dtype)

    paddings = {
        "zeros": None,
        "border": lambda place, size: clip(place, 0, real(size - 1)),
        "reflection": lambda place, size: _reflected(place, -inset, real(size - 1) + inset),
    }
    check_choice("grid_sample's mode", mode, MODES)
    check_choice("grid_sample's padding_mode", padding_mode, paddings)
    check_floats("grid_sample's grid", grid)
    images = Images(x)
    require_shape(f"a grid of points in {x}", grid, "batch", *["extent"] * rank, rank)
    bring_inside = paddings[padding_mode]

    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        places = []
        for axis, size in enumerate(x.shape[2:]):
            place = (grid[(n, *at, rank - 1 - axis)] + 1) / 2 * (real(size - 1) + 2 * inset) - inset
            places.append(bring_inside(place, size) if bring_inside and mode != "cubic" else place)
        return images.interpolated(n, channel, places, mode, bring_inside).astype(x.dtype)

    (batch, channels), points = x.shape[:2], grid.shape[1:-1]
    if not images.has_channels_last:
        return compute((batch, channels, *points), body)
    pixels = compute((batch, *points, channels), lambda n, *at: body(n, at[-1], *at[:-1]))
    return moveaxis(pixels, -1, 1)
