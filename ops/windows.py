"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..lang.tensor import Tensor
from ..lang.tracer import known_facts, require
from ..support import sizes
from ..support.errors import CompileError
from ..support.sizes import Shape, Size
from ..support.sizes.facts import less
from .shapes import as_tuple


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

    @property
    def unpooled_extent(self) -> Size:
        """The least length over which the window takes `extent` positions."""
        return (self.extent - 1) * self.stride + self.span - self.before - self.after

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
    """A window for each axis of `x` after its batch and its channels."""
    if x.ndim < 3:
        raise CompileError(f"expected a batch, a channel and at least one more axis, but got {x}")
    return windows_along(x.shape[2:], taps, stride, padding, dilation)


def windows_along(
    extents: Shape, taps: Any, stride: Any, padding: Any, dilation: Any
) -> list[Window]:
    """A window for each extent.

    Each other argument is one value, or one for each axis. A padding may be `(before, after)`.
    """

    def each(name: str, value: Any, positive: bool = False) -> tuple[Any, ...]:
        values = as_tuple(value) * (len(extents) if len(as_tuple(value)) == 1 else 1)
        if len(values) != len(extents) or (positive and not all(n >= 1 for n in values)):
            raise CompileError(
                f"the {name} {value} does not fit the {len(extents)} axes of {list(extents)}"
            )
        return values

    pads = [pad if isinstance(pad, tuple) else (pad, pad) for pad in each("padding", padding)]
    steps = each("stride", stride, positive=True), each("dilation", dilation, positive=True)
    columns = zip(extents, each("window", taps), *steps, pads, strict=True)
    return [Window(extent, size, step, gap, *pad) for extent, size, step, gap, pad in columns]


def window_counts(x: Tensor, windows: Sequence[Window], ceil_mode: bool = False) -> Shape:
    """How many positions each window takes. Requires at least one."""
    counts = tuple(window.count(ceil_mode) for window in windows)
    for count, window in zip(counts, windows, strict=True):
        require(less(0, window.taps), "a window cannot be empty")
        require(less(0, count), f"a window of {window.taps} must fit in {x} and its padding")
    return counts


def same_padding(window: Window) -> tuple[Size, Size]:
    """The padding that leaves `ceil(extent / stride)` positions. An odd element goes at the end."""
    covered = (sizes.ceildiv(window.extent, window.stride) - 1) * window.stride + window.span
    total = known_facts().simplify(sizes.maximum(covered - window.extent, 0))
    return total // 2, total - total // 2
