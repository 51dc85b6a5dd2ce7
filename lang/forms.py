"""What a function is specialized for, when a parameter of it has no type."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ..support import sizes
from ..support.dtypes import DType, TensorSpec
from ..support.errors import InputError
from .scalar import Scalar
from .tensor import Tensor

_NUMBERS = {bool: DType.bool, int: DType.i64, float: DType.f64}


class Typed(NamedTuple):
    """An array of some dtype and rank, or a scalar, whose value comes as the program runs."""

    dtype: Any
    rank: int | None = None
    is_weak: bool = False

    def type_for(self, name: str) -> TensorSpec | DType:
        dtype = DType.of(self.dtype)
        if self.rank is None:
            return dtype
        dims = (sizes.symbol(f"{name}.shape[{axis}]") for axis in range(self.rank))
        return dtype[tuple(map(sizes.variable, dims))]


class Fixed(NamedTuple):
    """An argument that is a constant of the program, such as None, a string or a function."""

    value: Any
    text: str
    """Its `repr`, which tells 1 from 1.0."""


Form = Typed | Fixed


def form_of(name: str, value: Any, *, fixes_numbers: bool) -> Form:
    if isinstance(value, np.ndarray | Tensor):
        return Typed(value.dtype, value.ndim)
    if isinstance(value, np.generic | Scalar):
        return Typed(value.dtype, None, isinstance(value, Scalar) and value.weak)
    if not fixes_numbers and isinstance(value, (*_NUMBERS, sizes.Symbolic)):
        return Typed(
            next((x for kind, x in _NUMBERS.items() if isinstance(value, kind)), DType.i64),
            None,
            True,
        )
    if hasattr(value, "__dlpack__"):
        return Typed(str(value.dtype).rpartition(".")[2], len(value.shape))
    if not _is_constant(value):
        raise InputError(
            f"input {name!r} must be an array, a number or a constant, not {type(value).__name__}"
        )
    return Fixed(value, repr(value))


def _is_constant(value: Any) -> bool:
    """Whether it cannot change after the compile."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    plain = isinstance(value, int | float | str | np.generic | np.dtype | range | None)
    return plain or (callable(value) and isinstance(value, Hashable))
