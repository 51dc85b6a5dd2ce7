"""NumPy's rules for `x[key]`, with slices, `None`, `...`, arrays of indices and masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Shape, Size, as_size
from ..support.sizes.facts import equal
from .tracer import Tracer, require

if TYPE_CHECKING:
    from .tensor import Tensor


def _call(name: str, *arguments: Any) -> Any:
    return Tracer.current().library[name](*arguments)


def _is_array(index: Any) -> bool:
    return hasattr(index, "ndim") and not isinstance(index, np.generic)


def is_mask(index: Any) -> bool:
    return _is_array(index) and index.dtype is DType.bool


def require_mask_fits(mask: Tensor, x: Tensor, axis: int) -> None:
    reason = f"the mask {mask} must fit {x}, from axis {axis} on"
    if axis + mask.ndim > x.ndim:
        raise CompileError(reason)
    for size, extent in zip(mask.shape, x.shape[axis:], strict=False):
        require(equal(size, extent), reason)


def _axes_taken(index: Any) -> int:
    return 0 if index is None or index is ... else index.ndim if is_mask(index) else 1


def _spare_axes(x: Tensor, key: Sequence[Any]) -> int:
    """How many axes a `...` stands for."""
    spare = x.ndim - sum(map(_axes_taken, key))
    if spare < 0 or sum(index is ... for index in key) > 1:
        raise CompileError(f"too many indices for {x}")
    return spare


def without_masks(
    x: Tensor, key: Sequence[Any], nonzero: Callable[[Tensor], Sequence[Tensor]]
) -> tuple[Tensor, list[Any]]:
    """The same key, with the coordinates that each mask picks in place of that mask."""
    spare, axis, result = _spare_axes(x, key), 0, []
    for index in key:
        if is_mask(index) and not index.ndim:  # it adds an axis, and keeps its one entry or not
            x, index = _call("expand_dims", x, axis), index.reshape(1)
        if is_mask(index):
            require_mask_fits(index, x, axis)
        result += nonzero(index) if is_mask(index) else [index]
        axis += spare if index is ... else _axes_taken(index)
    return x, result


@dataclass(frozen=True)
class Selection:
    """A key, as a view and the arrays of indices that then pick from some of the view's axes."""

    view: Tensor
    axes: tuple[int, ...]
    indices: tuple[Tensor, ...]
    position: int
    """Where the axes of the indices stand in the result."""

    @staticmethod
    def of(x: Tensor, key: Sequence[Any]) -> Selection:
        """The key may hold no mask."""
        spare, options, arrays = _spare_axes(x, key), [], dict[int, Any]()
        picking, first = list[int](), None
        for n, index in enumerate(key if any(index is ... for index in key) else (*key, ...)):
            axis = sum(not isinstance(each, Size) for each in options)
            if _is_array(index) or isinstance(index, Size | np.integer):
                picking.append(n)
                first = axis if first is None else first
            if _is_array(index):
                arrays[axis], index = index, slice(None)
            options += [(None, None, None)] * spare if index is ... else [_slice_option(index)]
        is_whole = arrays and all(each == (None, None, None) for each in options)
        view = x if is_whole else _call("strided_slice", x, tuple(options))
        are_together = picking and picking[-1] - picking[0] == len(picking) - 1
        return Selection(view, (*arrays,), (*arrays.values(),), (first or 0) if are_together else 0)

    def leading(self) -> Tensor:
        """The view, with the axes that the indices pick from in front."""
        return _moved(self.view, self.axes, range(len(self.axes)))

    @property
    def rank(self) -> int:
        """The rank to which the indices broadcast."""
        return max(each.ndim for each in self.indices)

    def taken(self) -> Tensor:
        if not self.indices:
            return self.view
        if self.axes == (self.position,):
            return _call("take", self.view, self.indices[0], self.position)
        return _call("take_points", self.view, self.indices, self.axes, self.position)

    def arranged(self, values: Tensor, index_shape: Shape) -> Tensor:
        """Values to write, broadcast to all that is picked, with the indices' axes in front."""
        at, rest = self.position, [x for n, x in enumerate(self.view.shape) if n not in self.axes]
        values = _call("broadcast_to", values, (*rest[:at], *index_shape, *rest[at:]))
        return _moved(values, range(at, at + self.rank), range(self.rank))


def _moved(x: Tensor, source: Sequence[int], destination: Sequence[int]) -> Tensor:
    return x if [*source] == [*destination] else _call("moveaxis", x, source, destination)


def _slice_option(index: Any) -> Any:
    if isinstance(index, slice):
        return tuple(x if x is None else as_size(x) for x in (index.start, index.stop, index.step))
    if isinstance(index, bool):
        raise CompileError("a bool is not an index")
    return None if index is None else as_size(index)
