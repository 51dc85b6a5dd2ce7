"""Reads between a tensor's elements, for resampling, grid sampling and deformable convolution."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..lang import scalar
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..lang.tracer import require
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.facts import at_most
from .elementwise import clip, floor, maximum, rint, where
from .shapes import element
from .views import moveaxis

MODES = ("nearest", "linear", "cubic")
RADII = {"linear": 1, "cubic": 2}
"""How many elements a filter reads on each side of a place."""
_MANY_CHANNELS = 8


def filter_weight(distance: Scalar, mode: str, a: float = -0.75) -> Scalar:
    """The weight of an element at `distance` from a place. `a` is Keys's cubic coefficient."""
    d = abs(distance)
    if mode == "linear":
        return maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return where(d <= 1, near, where(d < 2, far, 0))


def unrolled_sum(terms: Iterable[Scalar]) -> Scalar:
    """Adds a few terms in order, with no loop."""
    return functools.reduce(scalar.add, terms)


class Images:
    """A batch of images, `[batch, channels, ...]`, to be read between their pixels.

    With many channels it reads a channels-last copy, in which one vector holds a pixel's channels.
    They then share the work of finding the neighbours of a place, and their weights.
    """

    def __init__(self, x: Tensor) -> None:
        require_pixels(x)
        self._extents = x.shape[2:]
        self.has_channels_last = sizes.estimate(x.shape[1]) >= _MANY_CHANNELS
        self._stored = moveaxis(x, 1, -1) if self.has_channels_last else x

    def _pixel(self, image: Any, channel: Any, at: Sequence[Scalar]) -> Scalar:
        indices = (image, *at, channel) if self.has_channels_last else (image, channel, *at)
        return element(self._stored, indices)

    def interpolated(
        self,
        image: Any,
        channel: Any,
        places: Sequence[Scalar],
        mode: str = "linear",
        bring_inside: Callable[[Scalar, Size], Scalar] | None = None,
    ) -> Scalar:
        """`x[image, channel, *places]`, where the places are floats.

        A neighbour outside is zero, unless `bring_inside(position, extent)` moves it inside.
        """
        choices = []
        for place, extent in zip(places, self._extents, strict=True):
            if mode == "nearest":
                taps = [(rint(place), None)]
            else:
                wholes = (floor(place) + n for n in range(1 - RADII[mode], 1 + RADII[mode]))
                taps = [(whole, filter_weight(whole - place, mode)) for whole in wholes]
            if bring_inside:
                taps = [(bring_inside(whole, extent), weight) for whole, weight in taps]
            choices.append([(whole.astype(DType.i64), weight, extent) for whole, weight in taps])

        def term(corner: Sequence[tuple[Scalar, Scalar | None, Size]]) -> Scalar:
            value = self._pixel(image, channel, [clip(x, 0, size - 1) for x, _, size in corner])
            if not bring_inside:
                tests = ((index >= 0) & (index < size) for index, _, size in corner)
                value = where(functools.reduce(scalar.bitwise_and, tests), value, value.dtype(0))
            weights = [weight for _, weight, _ in corner if weight is not None]
            return value * functools.reduce(scalar.multiply, weights) if weights else value

        return unrolled_sum(map(term, itertools.product(*choices)))


def require_pixels(x: Tensor) -> None:
    """Requires images that can be sampled: no spatial axis may be empty."""
    if x.ndim < 3:
        raise CompileError(f"expected a batch, a channel and at least one more axis, but got {x}")
    for size in x.shape[2:]:
        require(at_most(1, size), f"{x} has nothing to sample")
