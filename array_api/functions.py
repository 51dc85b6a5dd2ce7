"""The standard's functions of tensors whose arguments or rules differ from NumPy's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import ops
from ..lang.tensor import Tensor
from ..ops import shapes
from ..ops.precision import as_dtype
from ..ops.shapes import Axes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Shape, Size
from .dtypes import iinfo


def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    """Limits `x` to lie between `min` and `max`. The result has the dtype of `x`."""
    if x.dtype.kind in "iu":  # a bound beyond the dtype's range limits nothing
        min = None if isinstance(min, int) and min < iinfo(x).min else min
        max = None if isinstance(max, int) and max > iinfo(x).max else max
    return as_dtype(ops.clip(x, min, max), x.dtype)


def broadcast_shapes(*each: Shape) -> Shape:
    """The shape that these broadcast to."""
    return shapes.broadcast_shapes((), *each)


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Each tensor, with the shape that they all broadcast to."""
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(ops.broadcast_to(x, shape) for x in arrays)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Joins tensors along `axis`. With None, it flattens each first."""
    if axis is None:
        return ops.concatenate([x.ravel() for x in arrays])
    return ops.concatenate(arrays, axis)


def expand_dims(x: Tensor, /, axis: Axes = 0) -> Tensor:
    """Adds axes of size 1 at these positions of the result."""
    return ops.expand_dims(x, axis)


def reshape(x: Tensor, /, shape: Sequence[Size], *, copy: bool | None = None) -> Tensor:
    """The same elements with another shape. `copy` has no effect."""
    return ops.reshape(x, shape)


def repeat(x: Tensor, repeats: Size | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeats each slice along `axis`. Counts in a tensor give a size that depends on data."""
    if isinstance(repeats, Tensor):
        return ops.dynamic_repeat(x, repeats, axis)
    return ops.repeat(x, repeats, axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along `axis`, whose size must be a number."""
    slices = ops.moveaxis(x, axis, 0)
    if not isinstance(slices.shape[0], int):
        raise CompileError(
            f"unstack gives a tensor for each slice, so {x} needs a fixed axis {axis}"
        )
    return tuple(slices)


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `x` along `axis`. It is always stable."""
    return ops.argsort(x, axis, descending)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Sorts along `axis`. It is always stable."""
    return ops.sort(x, axis, descending)


def var(
    x: Tensor, /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance. Its divisor is the number of elements less `correction`."""
    return ops.var(x, axis, keepdims, ddof=correction)


def std(
    x: Tensor, /, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return ops.std(x, axis, keepdims, ddof=correction)


def _running(
    function: Callable[..., Tensor], x: Tensor, axis: int | None, dtype: Any, initial: int | None
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise CompileError(f"a running total of {x} needs an axis")
    totals = function(x, axis, dtype)
    if initial is None:
        return totals
    axis = shapes.normalize_axis(axis or 0, totals.ndim)
    widths = shapes.replaced([(0, 0)] * totals.ndim, axis, (1, 0))
    return ops.pad(totals, widths, constant_values=initial)


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sums along `axis`. With `include_initial`, a 0 comes before them."""
    return _running(ops.cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running products along `axis`. With `include_initial`, a 1 comes before them."""
    return _running(ops.cumprod, x, axis, dtype, 1 if include_initial else None)
