"""The standard's four forms of `unique`. Values come sorted, and each NaN is distinct."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import ops
from ..lang.tensor import Tensor


class UniqueAll(NamedTuple):
    """What `unique_all` gives."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """What `unique_counts` gives."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """What `unique_inverse` gives."""

    values: Tensor
    inverse_indices: Tensor


def _unique(x: Tensor, **wanted: bool) -> Any:
    return ops.unique(x, equal_nan=False, **wanted)


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements."""
    return _unique(x)


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    return UniqueCounts(*_unique(x, return_counts=True))


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct elements, and for each element of `x` its position among them."""
    values, inverse = _unique(x, return_inverse=True)
    return UniqueInverse(values, inverse.reshape(x.shape))


def unique_all(x: Tensor, /) -> UniqueAll:
    """All that the other forms give, and where each value first occurs in the flattened `x`."""
    values, first, inverse, counts = _unique(
        x, return_index=True, return_inverse=True, return_counts=True
    )
    return UniqueAll(values, first, inverse.reshape(x.shape), counts)
