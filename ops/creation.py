"""Operators that make a tensor from numbers and sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..lang.compute import compute
from ..lang.measure import measure
from ..lang.operator import operator
from ..lang.scalar import as_scalar
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from .arguments import library_function
from .elementwise import absolute, ceil, fmod, maximum, rint, sign
from .precision import as_dtype, in_single
from .shapes import as_shape, normalize_axis, replaced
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
def zeros_like(x: Tensor) -> Tensor:
    """Zeros of the shape and dtype of `x`."""
    return full(x.shape, 0, x.dtype)


@operator
def ones_like(x: Tensor) -> Tensor:
    """Ones of the shape and dtype of `x`."""
    return full(x.shape, 1, x.dtype)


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
