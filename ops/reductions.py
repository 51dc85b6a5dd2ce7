"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..lang import scalar
from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..lang.tracer import require
from ..support.dtypes import DType
from ..support.sizes.facts import less
from .elementwise import square
from .precision import rounding_once
from .shapes import Axes, normalize_axes, normalize_axis, replaced
from .views import reshape, squeeze


def _reduction(
    kind: str,
    x: Tensor,
    axis: Axes | None,
    keepdims: bool,
    term: Callable[[tuple[Any, ...]], Scalar] | None = None,
) -> Tensor:
    """Reduces `term(indices)`, which is `x[indices]` unless given."""
    reduced = sorted(normalize_axes(axis, x.ndim))
    kept = [n for n in range(x.ndim) if keepdims or n not in reduced]

    def body(*at: Scalar) -> Scalar:
        def at_point(*point: Scalar) -> Scalar:
            indices = dict(zip(kept, at, strict=True)) | dict(zip(reduced, point, strict=True))
            return (term or x.__getitem__)(tuple(indices[n] for n in range(x.ndim)))

        return reduce(kind, [x.shape[n] for n in reduced], at_point)

    return compute([1 if n in reduced else x.shape[n] for n in kept], body)


def widened(x: Tensor, dtype: Any) -> Tensor:
    """NumPy sums narrow integers in 64 bits."""
    dtype = dtype or {"b": DType.i64, "i": DType.i64, "u": DType.u64}.get(x.dtype.kind, x.dtype)
    return x if dtype == x.dtype else x.astype(dtype)


@operator
def sum(x: Tensor, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return _reduction("sum", widened(x, dtype), axis, keepdims)


@operator
def prod(x: Tensor, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return _reduction("prod", widened(x, dtype), axis, keepdims)


@operator
def max(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Of no elements, it is the lowest value of the dtype."""
    return _reduction("max", x, axis, keepdims)


@operator
def min(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Of no elements, it is the highest value of the dtype."""
    return _reduction("min", x, axis, keepdims)


@operator
def any(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    return max(x.astype(DType.bool), axis, keepdims)


@operator
def all(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    return min(x.astype(DType.bool), axis, keepdims)


@operator
@rounding_once
def mean(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    count = math.prod(x.shape[n] for n in normalize_axes(axis, x.ndim))
    return sum(x, axis, None if x.dtype.kind == "f" else DType.f64, keepdims) / count


@operator
@rounding_once
def var(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    return mean(square(x - mean(x, axis, keepdims=True)), axis, keepdims)


def _position_of(kind: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    """The first position of the extreme value, or of a NaN."""
    if axis is None:
        position = _position_of(kind, reshape(x, (-1,)), 0, keepdims=False)
        return reshape(position, (1,) * x.ndim) if keepdims else position
    axis = normalize_axis(axis, x.ndim)
    require(less(0, x.shape[axis]), f"arg{kind} needs an element along axis {axis} of {x}")
    best = _reduction(kind, x, axis, keepdims=True)

    def candidate(at: tuple[Any, ...]) -> Scalar:
        found = (x[at] == best[replaced(at, axis, 0)]) | (x[at] != x[at])
        return scalar.where(found, at[axis], x.shape[axis])

    position = _reduction("min", x, axis, keepdims=True, term=candidate)
    return position if keepdims else squeeze(position, axis)


@operator
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _position_of("max", x, axis, keepdims)


@operator
def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _position_of("min", x, axis, keepdims)
