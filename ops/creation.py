"""Operators that make a tensor from numbers and sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..lang.compute import compute
from ..lang.measure import measure
from ..lang.operator import operator
from ..lang.scalar import Scalar, as_scalar, promote
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from .arguments import check_choice, library_function
from .elementwise import absolute, ceil, floor, fmod, maximum, rint, sign, where
from .precision import as_dtype, in_single
from .shapes import as_shape, broadcast_element, broadcast_shapes, normalize_axis, replaced
from .views import broadcast_to, expand_dims


@operator
def full(shape: Sequence[Size], fill_value: Any, dtype: Any = None) -> Tensor:
    """A tensor of one number or size, or of another tensor broadcast to `shape`."""
    if isinstance(fill_value, Tensor):
        return broadcast_to(fill_value.astype(dtype or fill_value.dtype), shape)
    value = as_scalar(fill_value)
    return compute(as_shape(shape), lambda *_: value.astype(dtype or value.dtype))


@operator
def zeros(shape: Sequence[Size], dtype: Any = DType.f64) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0, dtype)


@operator
def empty(shape: Sequence[Size], dtype: Any = DType.f64) -> Tensor:
    """In a kernel, a buffer that is not cleared. In a graph, zeros."""
    return full(shape, 0, dtype)


@operator
def ones(shape: Sequence[Size], dtype: Any = DType.f64) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1, dtype)


@operator
def full_like(x: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    """`full`, with the shape of `x`, and its dtype unless another is given."""
    return full(x.shape, fill_value, dtype or x.dtype)


@operator
def zeros_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Zeros of the shape of `x`, and of its dtype unless another is given."""
    return full_like(x, 0, dtype)


@operator
def empty_like(x: Tensor, dtype: Any = None) -> Tensor:
    """`empty`, with the shape of `x`, and its dtype unless another is given."""
    return full_like(x, 0, dtype)


@operator
def ones_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Ones of the shape of `x`, and of its dtype unless another is given."""
    return full_like(x, 1, dtype)


@operator
def eye(N: Size, M: Size | None = None, k: Size = 0, dtype: Any = DType.f64) -> Tensor:  # noqa: N803
    """A matrix of `N` rows and `M` or `N` columns, with ones on diagonal `k` and zeros off it."""
    shape = as_shape((N, N if M is None else M))
    return compute(shape, lambda i, j: (j - i == k).astype(dtype or DType.f64))


@operator
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """The numbers from `start` up to `stop`, `step` apart. The two ends may be sizes."""
    if stop is None:
        start, stop = 0, start
    if not isinstance(step, int | float) or step == 0:
        raise CompileError(f"arange's step must be a number other than 0, not {step}")
    if all(isinstance(value, Size) for value in (start, stop, step)):
        count = sizes.ceildiv((stop - start) * (1 if step > 0 else -1), abs(int(step)))
    else:
        count = math.ceil((stop - start) / step)

    def body(index: Any) -> Any:
        value = start + index * step
        return value.astype(dtype or value.dtype)

    return compute((sizes.maximum(count, 0),), body)


@operator
def linspace(
    start: Any, stop: Any, num: Size = 50, endpoint: bool = True, *, dtype: Any = None
) -> Tensor:
    """`num` evenly spaced numbers from `start`. With `endpoint`, the last of them is `stop`."""
    shape = broadcast_shapes((), *(x.shape for x in (start, stop) if isinstance(x, Tensor)))
    steps = sizes.maximum(num - 1 if endpoint else num, 1)

    def body(n: Scalar, *at: Scalar) -> Scalar:
        ends = (
            broadcast_element(x, shape, at) if isinstance(x, Tensor) else x for x in (start, stop)
        )
        first, last, _ = promote(*ends, 0.0)
        value = where(n == steps, last, first + n * ((last - first) / steps))
        wanted = DType.of(dtype or value.dtype)
        return (floor(value) if wanted.kind in "iu" else value).astype(wanted)

    return compute((num, *shape), body)


@operator
def meshgrid(*tensors: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """The coordinates of a grid's points, from the coordinates along each of its axes.

    With the `indexing` "ij", the nth tensor varies along axis `n`. "xy" swaps the first two axes.
    """
    check_choice("meshgrid's indexing", indexing, ("xy", "ij"))
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape, units = [tensors[n].size for n in axes], [1] * len(axes)
    lines = (x.reshape(replaced(units, n, x.size)) for x, n in zip(tensors, axes, strict=True))
    return tuple(broadcast_to(line, shape) for line in lines)


def _step_count(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    """`ceil((stop - start) / step)`, as NumPy works it out in float64."""
    if step.dtype.kind != "f":
        return -((start - stop) // step)
    if step.dtype is DType.f64:
        return ceil((stop - start) / step).astype(DType.i64)
    # Many GPUs have no float64. The remainder is exact, and `lost` is what `length` rounds off.
    a, b, step = stop * sign(step), -start * sign(step), absolute(step)
    length = a + b
    lost = (a - (length - (length - a))) + (b - (length - a))
    rest = fmod(length, step)
    whole = rint((length - rest) / step).astype(DType.i64)
    return whole + (rest + lost > 0) + (rest - step + lost > 0)


@library_function
def dynamic_arange(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    """`arange` of three tensors of one element, so that its length depends on data."""
    dtype = start.dtype
    wide = in_single(start).dtype if dtype.kind == "f" else DType.i64
    start, stop, step = (x.reshape(()).astype(wide) for x in (start, stop, step))
    (count,) = measure(maximum(_step_count(start, stop, step), 0))
    return (start + arange(count).astype(wide) * step).astype(dtype)


@library_function
def one_hot(indices: Tensor, num_classes: Size, axis: int = -1, dtype: Any = DType.i64) -> Tensor:
    """Adds an `axis` that is 1 at each index, and otherwise 0. An index out of range gives no 1."""
    if indices.dtype.kind not in "iu":
        raise CompileError(f"one_hot takes integers, not {indices}")
    axis = normalize_axis(axis, indices.ndim + 1)
    indices = expand_dims(indices, axis)
    classes = arange(num_classes).reshape(replaced([1] * indices.ndim, axis, num_classes))
    return as_dtype(indices == classes, DType.of(dtype))
