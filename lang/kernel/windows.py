"""An array as a buffer and a list of sizes, from which it can be made again in another block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...dialects import loop
from ...dialects.interfaces.views import origin
from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes import Shape, Size
from ...support.sizes.layouts import delinearize, linearize
from .arrays import Array, Arrays, axes_for
from .overlap import Part


@dataclass(frozen=True)
class Varying:
    """Stands for a size that is kept in a cell."""

    limit: Size | None = None
    """For an extent: the most that it can be, if that is known."""


@dataclass(frozen=True)
class Window:
    whole: Array
    """The buffer that holds the elements."""
    rank: int
    is_flat: bool
    """Whether it has one coordinate, the position in `whole`, and not one for each axis of that."""
    frozen: str | None
    sizes: tuple[Size | Varying, ...]
    """The extents, and then for each coordinate its first value and its step along each axis."""

    @staticmethod
    def of(array: Array, whole: Array) -> Window:
        """`whole` is the array's root, or a larger buffer at whose start that root lies."""
        part, (memory, offset) = array.part, origin(array.buffer)
        names = [axis.variable for axis in part.axes]
        rows = [_coefficients(index, names) for index in part.indices]
        is_flat = None in rows or part.root.shape != whole.spec.shape
        if is_flat and not loop.buffer_of(memory).is_dense:
            raise CompileError("this reshaped view cannot outlive its block; name a copy of it")
        if is_flat:
            rows = [[offset, *loop.buffer_of(array.buffer).strides]]
        found = (*array.spec.shape, *(size for row in rows for size in row or ()))
        return Window(
            whole, len(names), is_flat and len(whole.spec.shape) != 1, array.frozen, found
        )

    @property
    def kind(self) -> Window:
        """What two windows must have in common, for one state to cover both."""
        return replace(self, sizes=())

    def array(self, arrays: Arrays, read: Callable[[int], Size]) -> Array:
        """Makes the view. `read` gives the value of the varying size at a position."""

        def value(position: int, size: Size | Varying) -> Size:
            if not isinstance(size, Varying):
                return size
            if position >= self.rank:
                return read(position)
            extent = sizes.maximum(read(position), 0)
            return extent if size.limit is None else sizes.minimum(extent, size.limit)

        values, rank = [value(*each) for each in enumerate(self.sizes)], self.rank
        axes, memory = axes_for(tuple(values[:rank])), loop.buffer_of(self.whole.buffer)
        rows = [values[n : n + rank + 1] for n in range(rank, len(values), rank + 1)]
        indices: Shape = tuple(x[0] + linearize((a.index for a in axes), x[1:]) for x in rows)
        scales = (1,) if self.is_flat else memory.strides
        offset, *strides = (linearize((x[n] for x in rows), scales) for n in range(rank + 1))
        if self.is_flat:
            indices = tuple(delinearize(indices[0], memory.spec.shape))
        part = Part(self.whole.part.root, indices, axes)
        if part == self.whole.part:
            return replace(self.whole, frozen=self.frozen)
        return Array(arrays.emit_view(self.whole.buffer, offset, part, strides), part, self.frozen)


def _coefficients(index: Size, names: Sequence[sizes.Variable]) -> list[Size] | None:
    """An index's value at the origin and its step along each axis, or None if it is not linear."""
    steps = [step for name in names if (step := sizes.slope(index, name)) is not None]
    if len(steps) != len(names) or not sizes.variables(*steps).isdisjoint(names):
        return None
    return [sizes.substitute(index, dict.fromkeys(names, 0)), *steps]
