"""Sorting and searching, and the operators whose results have a size that depends on the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..lang import scalar
from ..lang.compute import compute, reduce
from ..lang.kernel.definitions import call
from ..lang.measure import measure
from ..lang.operator import operator
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor, as_tensor
from ..lang.tracer import require
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.facts import at_most
from . import kernels
from .arguments import check_choice, library_function, require_shape
from .creation import arange, zeros
from .elementwise import elementwise, isnan, where
from .movement import stack, take, take_along_axis
from .precision import as_dtype
from .shapes import element, normalize_axis
from .sorting_kernels import key_dtype, ranker, tuple_ranker
from .updates import cumsum, scatter
from .views import broadcast_to, ravel, swapaxes

_MAX_COUNTED = 16
"""Along a fixed axis up to this long, all pairs are compared."""


@elementwise
def sort_key(x: Scalar) -> Scalar:
    """An integer that sorts as NumPy sorts `x`: NaN last, and both zeros together."""
    key = key_dtype(x.dtype)
    largest = 2 ** (key.bits - 1) - 1
    if x.dtype.kind != "f":
        return x.astype(key) ^ (~largest if x.dtype in (DType.u32, DType.u64) else 0)
    bits = x.bitcast(DType[f"i{x.dtype.bits}"]).astype(key)
    size = bits & ((1 << (x.dtype.bits - 1)) - 1)
    return scalar.where(x != x, largest, scalar.where(bits < 0, -size, size))


@elementwise
def descending_key(x: Scalar) -> Scalar:
    """An integer that sorts in the opposite order to `sort_key`."""
    return ~sort_key(x)


def _ranked(x: Tensor, count: Size, axis: int, *, descending: bool) -> Tensor:
    *outer, length = (rows := swapaxes(x, axis, -1)).shape
    key_of = descending_key if descending else sort_key
    if isinstance(length, int) and length <= _MAX_COUNTED:
        return swapaxes(_ranked_by_counting(key_of(rows), count), axis, -1)
    rows = rows.reshape(math.prod(outer), length)
    rank = ranker(x.dtype, key_of, takes_all=count == length)
    order = call(rank, rows, out=DType.i64[rows.shape[0], count])
    return swapaxes(order.reshape((*outer, count)), axis, -1)


def _ranked_by_counting(keys: Tensor, count: Size) -> Tensor:
    """A key's rank is the number that come before it. These stages can also run on a GPU."""
    *outer, length = keys.shape
    places = arange(length, dtype=DType.i32)
    own, others = keys[..., None], keys[..., None, :]
    is_before = (others < own) | ((others == own) & (places < places[:, None]))
    ranks = is_before.sum(-1, DType.i32)

    def position(*at: Scalar) -> Scalar:
        *row, rank = at

        def term(n: Scalar) -> Scalar:
            return where(ranks[(*row, n)] == rank.astype(DType.i32), places[n], 0)

        return reduce("sum", length, term).astype(DType.i64)

    return compute((*outer, count), position)


def _ranked_tuples(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The order of each matrix's rows, and whether each sorted row differs from the one before."""
    shape = keys.shape[:2]
    return call(tuple_ranker(keys.dtype), keys, out=(DType.i64[shape], DType.bool[shape]))


@operator
def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """The positions that sort `x` along `axis`. Equal elements keep their order."""
    return _ranked(x, x.shape[normalize_axis(axis, x.ndim)], axis, descending=descending)


@operator
def lexsort(tensors: Sequence[Tensor], axis: int = -1) -> Tensor:
    """The positions that sort along `axis` by the last tensor, and ties by those before it."""
    keys = stack([swapaxes(sort_key(x), axis, -1) for x in reversed(tensors)], -1)
    *outer, length, count = keys.shape
    order, _ = _ranked_tuples(keys.reshape(math.prod(outer), length, count))
    return swapaxes(order.reshape((*outer, length)), axis, -1)


@operator
def sort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """Sorts along `axis`. NaN counts as the largest."""
    return take_along_axis(x, argsort(x, axis, descending), axis)


@operator
def topk(x: Tensor, k: Size, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values along `axis`, best first, and their positions."""
    require(at_most(k, x.shape[normalize_axis(axis, x.ndim)]), f"{x} must have {k} along {axis}")
    order = _ranked(x, k, axis, descending=largest)
    return take_along_axis(x, order, axis), order


@operator
def searchsorted(x: Tensor, v: Any, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    """Where each element of `v` belongs in the sorted vector `x`: on this `side` of its equals.

    If `x` is not sorted, `sorter` gives the positions that sort it.
    """
    check_choice("searchsorted's side", side, ("left", "right"))
    require_shape("the tensor to search", x, "length")
    if sorter is not None:
        require_shape("the sorter", sorter, *x.shape)
        x = take(x, sorter)
    v = as_tensor(v)
    dtype = scalar.promote(x.dtype(0), v.dtype(0))[0].dtype
    keys, wanted = (sort_key(as_dtype(each, dtype)) for each in (x, ravel(v)))
    places = call(
        kernels.searcher(keys.dtype, side == "right"), keys, wanted, out=DType.i64[v.size]
    )
    return places.reshape(v.shape)


@operator
def isin(x: Any, test_elements: Any, *, invert: bool = False) -> Tensor:
    """Whether each element of `x` equals one of `test_elements`, or with `invert` none of them."""
    x, members = as_tensor(x), sort(ravel(as_tensor(test_elements)))
    places = searchsorted(members, x)

    def body(*at: Scalar) -> Scalar:
        place = element(places, at)
        found = (place < members.size) & (members.get((place,), 0) == element(x, at))
        return ~found if invert else found

    return compute(x.shape, body)


@library_function
def dynamic_repeat(x: Tensor, repeats: Tensor, axis: int | None = None) -> Tensor:
    """`repeat` with the counts in a tensor, so that the result's length depends on data."""
    x, axis = (ravel(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if repeats.dtype.kind not in "iu":
        raise CompileError(f"the counts of repeats must be integers, not {repeats}")
    counts = broadcast_to(as_dtype(repeats, DType.i64), (x.shape[axis],))
    # A negative count takes the place of the total, which is then refused as a size.
    (total,) = measure(where(counts.min() < 0, counts.min(), counts.sum()))
    require(at_most(0, total), "a count of repeats cannot be negative")
    return take(x, searchsorted(cumsum(counts), arange(total), "right"), axis)


def nonzero_points(x: Tensor) -> Tensor:
    """A column of coordinates for each element that is not zero."""
    mask = as_tensor(x, DType.bool)
    *outer, length = mask.shape
    rows = mask.reshape(math.prod(outer), length)
    (count,) = measure(rows.sum(1).sum(), [mask.size])
    shape = np.array(outer, object) if outer else np.zeros(0, np.int64)
    return call(kernels.list_points, rows, as_tensor(shape), out=DType.i64[mask.ndim, count])


def flatnonzero(x: Tensor) -> Tensor:
    """The positions of the elements that are not zero, in the flattened tensor."""
    return nonzero_points(ravel(as_tensor(x)))[0]


def nonzero(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, the coordinates of the elements that are not zero."""
    points = nonzero_points(x if x.ndim else x[None])
    return tuple(points[axis] for axis in range(x.ndim))


def compress(condition: Tensor, x: Tensor, axis: int | None = None) -> Tensor:
    """The slices of `x` along `axis` where `condition` holds."""
    return take(x, flatnonzero(condition), axis)


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    """The sorted distinct elements, or slices along `axis`, as in NumPy. The inverse is flat.

    Without `equal_nan`, each NaN is distinct from every other.
    """
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    others = [n for n in range(x.ndim) if n != axis]
    length, width = x.shape[axis], math.prod(x.shape[n] for n in others)
    keys = sort_key(x).transpose((axis, *others)).reshape(length, width)
    order, is_first = (each[0] for each in _ranked_tuples(keys[None]))
    if not equal_nan and x.dtype.kind == "f":
        is_first |= take(isnan(x).any(others), order)

    def count(n: Scalar) -> Scalar:
        return scalar.where(n + 1 < starts.size, starts.get((n + 1,), 0), length) - starts[n]

    starts = flatnonzero(is_first)
    index = take(order, starts)
    extras = (
        *[index] * return_index,
        *[scatter(zeros(length, DType.i64), 0, order, cumsum(is_first) - 1)] * return_inverse,
        *[compute(starts.shape, count)] * return_counts,
    )
    return (take(x, index, axis), *extras) if extras else take(x, index, axis)
