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
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes.facts import less
from .arguments import library_function
from .creation import full
from .elementwise import exp, log, maximum, sqrt, square, where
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
    """`x` in the dtype of its sum: `dtype`, or as in NumPy 64 bits for integers and bools."""
    dtype = dtype or {"b": DType.i64, "i": DType.i64, "u": DType.u64}.get(x.dtype.kind, x.dtype)
    return x if dtype == x.dtype else x.astype(dtype)


@operator
def sum(x: Tensor, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`, or of all elements. Integers add in 64 bits unless `dtype` is given."""
    return _reduction("sum", widened(x, dtype), axis, keepdims)


@operator
def prod(x: Tensor, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product along `axis`, or of all elements. Its dtype is that of `sum`."""
    return _reduction("prod", widened(x, dtype), axis, keepdims)


@operator
def max(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`. Of none, it is the lowest value of the dtype."""
    return _reduction("max", x, axis, keepdims)


@operator
def min(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`. Of none, it is the highest value of the dtype."""
    return _reduction("min", x, axis, keepdims)


@operator
def any(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element along `axis` is not zero."""
    return max(x.astype(DType.bool), axis, keepdims)


@operator
def all(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether every element along `axis` is not zero."""
    return min(x.astype(DType.bool), axis, keepdims)


@operator
@rounding_once
def mean(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The mean along `axis`, or of all elements. That of integers is a float64."""
    count = math.prod(x.shape[n] for n in normalize_axes(axis, x.ndim))
    return sum(x, axis, None if x.dtype.kind == "f" else DType.f64, keepdims) / count


@operator
@rounding_once
def var(x: Tensor, axis: Axes | None = None, keepdims: bool = False, *, ddof: float = 0) -> Tensor:
    """The sum of the squared distances from the mean, divided by their number less `ddof`."""
    squares = square(x - mean(x, axis, keepdims=True))
    if ddof == 0:
        return mean(squares, axis, keepdims)
    count = math.prod(x.shape[n] for n in normalize_axes(axis, x.ndim))
    return sum(squares, axis, keepdims=keepdims) / maximum(full((), count, squares.dtype) - ddof, 0)


@operator
@rounding_once
def std(x: Tensor, axis: Axes | None = None, keepdims: bool = False, *, ddof: float = 0) -> Tensor:
    """The standard deviation: the square root of `var`."""
    return sqrt(var(x, axis, keepdims, ddof=ddof))


@operator
def count_nonzero(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The number of elements along `axis` that are not zero."""
    return sum(x.astype(DType.bool), axis, keepdims=keepdims)


@library_function
def truncating_mean(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The exact mean of integers, cut off towards 0, in 64 bits. Of floats, it is `mean`."""
    if x.dtype.kind == "f":
        return mean(x, axis, keepdims)
    x = x if x.dtype is DType.u64 else x.astype(DType.i64)
    count = math.prod(x.shape[n] for n in normalize_axes(axis, x.ndim))
    count = full((), sizes.maximum(count, 1), x.dtype)
    # The terms are divided first, so that their sum cannot wrap.
    whole, rest = (sum(part, axis, keepdims=keepdims) for part in (x // count, x % count))
    floor = whole + rest // count
    return where((floor < 0) & (rest % count != 0), floor + 1, floor)


def _as_floats(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" else x.astype(DType.f64)


@library_function
@rounding_once
def logsumexp(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, in a form that does not overflow."""
    largest = max(x := _as_floats(x), axis, keepdims=True)
    shift = where(abs(largest) < math.inf, largest, 0)
    result = log(sum(exp(x - shift), axis, keepdims=True)) + shift
    return result if keepdims else squeeze(result, range(x.ndim) if axis is None else axis)


@library_function
@rounding_once
def vector_norm(
    x: Tensor, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, for a finite and positive `ord`."""
    if not 0 < ord < math.inf:
        raise CompileError(f"vector_norm's ord must be a positive number, not {ord}")
    x = _as_floats(x)
    if ord == 2:
        return sqrt(sum(x * x, axis, keepdims=keepdims))
    return sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@operator
@rounding_once
def norm(x: Tensor, ord: Any = None, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """NumPy's `linalg.norm`: of vectors along one axis, or of matrices in two.

    Without an `ord`, it is the root of the sum of squares. The `ord` of a vector is any number,
    and that of a matrix is "fro", 1, -1, inf or -inf.
    """
    x, axes = _as_floats(x), normalize_axes(axis, x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return vector_norm(x, axes, keepdims)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = sum(abs(x), axes[0 if abs(ord) == 1 else 1], keepdims=True)
        return (max if ord > 0 else min)(sums, axes, keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise CompileError(f"norm has no ord {ord!r} for {len(axes)} axes of {x}")
    if abs(ord) == math.inf:
        return maximum(max(abs(x), axes, keepdims), 0) if ord > 0 else min(abs(x), axes, keepdims)
    if ord == 0:
        return count_nonzero(x, axes, keepdims).astype(x.dtype)
    return sum(abs(x) ** ord, axes, keepdims=keepdims) ** (1 / ord)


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
    """The position of the first largest element, or of the first NaN."""
    return _position_of("max", x, axis, keepdims)


@operator
def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element, or of the first NaN."""
    return _position_of("min", x, axis, keepdims)
