"""Changes of dtype, and how an operator of several steps treats 16-bit floats."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..lang.operator import map_tensors, tensors_in
from ..lang.scalar import Scalar, promote
from ..lang.tensor import Tensor
from ..support.dtypes import DType

F = TypeVar("F", bound=Callable[..., Any])


def as_dtype(x: Tensor, dtype: DType) -> Tensor:
    """`x.astype(dtype)`, with no operator in the graph if `x` has that dtype already."""
    return x if x.dtype is dtype else x.astype(dtype)


def in_single(x: Tensor) -> Tensor:
    """`x`, in float32 if it holds 16-bit floats."""
    return x.astype(DType.f32) if x.dtype.is_half else x


def _widened(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_widened, value))
    is_half = isinstance(value, Tensor | Scalar) and value.dtype.is_half
    return value.astype(DType.f32) if is_half else value


def rounding_once(function: F) -> F:
    """Makes a function of tensors, or of scalars, work in float32, and round only its result."""

    @functools.wraps(function)
    def wrapped(*positional: Any, **named: Any) -> Any:
        given = (*positional, *named.values())
        scalars = (x for x in given if isinstance(x, Scalar) and not x.weak)
        dtypes = [x.dtype for x in (*tensors_in(given), *scalars) if x.dtype.kind == "f"]
        if not any(dtype.is_half for dtype in dtypes):
            return function(*positional, **named)
        result = function(*_widened(positional), **{k: _widened(v) for k, v in named.items()})
        dtype = promote(*(dtype(0) for dtype in dtypes))[0].dtype
        if isinstance(result, Scalar):
            return result.astype(dtype)
        return map_tensors(result, lambda x: x.astype(dtype) if x.dtype is DType.f32 else x)

    return cast(F, wrapped)
