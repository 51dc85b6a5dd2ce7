"""Operators that make a tensor from numbers and sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..lang.compute import compute
from ..lang.operator import operator
from ..lang.scalar import as_scalar
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from .shapes import as_shape
from .views import broadcast_to


@operator
def full(shape: Sequence[Size], fill_value: Any, dtype: Any = None) -> Tensor:
    if isinstance(fill_value, Tensor):
        return broadcast_to(fill_value.astype(dtype or fill_value.dtype), shape)
    value = as_scalar(fill_value)
    return compute(as_shape(shape), lambda *_: value.astype(dtype or value.dtype))


@operator
def zeros(shape: Sequence[Size], dtype: Any = DType.f64) -> Tensor:
    return full(shape, 0, dtype)


@operator
def empty(shape: Sequence[Size], dtype: Any = DType.f64) -> Tensor:
    """In a kernel, a buffer that is not cleared. In a graph, zeros."""
    return full(shape, 0, dtype)


@operator
def ones(shape: Sequence[Size], dtype: Any = DType.f64) -> Tensor:
    return full(shape, 1, dtype)


@operator
def zeros_like(x: Tensor) -> Tensor:
    return full(x.shape, 0, x.dtype)


@operator
def ones_like(x: Tensor) -> Tensor:
    return full(x.shape, 1, x.dtype)


@operator
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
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
