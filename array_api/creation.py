"""The standard's functions that make a tensor. Each takes a `device`, and None for a dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..lang.tensor import Tensor, check_device
from ..support.dtypes import DType
from ..support.sizes import Size

_Shape = Size | Sequence[Size]


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Any = None, copy: bool | None = None
) -> Tensor:
    """A tensor as it is, or a constant from an array or nested lists. `copy` has no effect."""
    check_device(device)
    return ops.asarray(obj, dtype)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A constant from another library's array."""
    return asarray(x if isinstance(x, Tensor) else np.from_dlpack(x), device=device)


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Converts to another dtype. `copy` has no effect."""
    check_device(device)
    return ops.astype(x, dtype)


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    *,
    dtype: DType | None = None,
    device: Any = None,
) -> Tensor:
    """The numbers from `start` up to `stop`, `step` apart."""
    check_device(device)
    return ops.arange(start, stop, step, dtype or (DType.f64 if isinstance(stop, float) else None))


def linspace(
    start: Any,
    stop: Any,
    /,
    num: Size,
    *,
    dtype: DType | None = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start`. With `endpoint`, the last of them is `stop`."""
    check_device(device)
    return ops.linspace(start, stop, num, endpoint, dtype=dtype)


def eye(
    n_rows: Size,
    n_cols: Size | None = None,
    /,
    *,
    k: Size = 0,
    dtype: DType | None = None,
    device: Any = None,
) -> Tensor:
    """A matrix with ones on diagonal `k`, and zeros off it."""
    check_device(device)
    return ops.eye(n_rows, n_cols, k, dtype)


def full(
    shape: _Shape, fill_value: Any, *, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """A tensor of one number, whose type gives the default dtype."""
    check_device(device)
    return ops.full(shape, fill_value, dtype)


def zeros(shape: _Shape, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """A tensor of zeros, in float64 by default."""
    return full(shape, 0, dtype=dtype or DType.f64, device=device)


def ones(shape: _Shape, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """A tensor of ones, in float64 by default."""
    return full(shape, 1, dtype=dtype or DType.f64, device=device)


def full_like(
    x: Tensor, /, fill_value: Any, *, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """A tensor of one number, with the shape of `x`, and by default its dtype."""
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Zeros with the shape of `x`, and by default its dtype."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Ones with the shape of `x`, and by default its dtype."""
    return full_like(x, 1, dtype=dtype, device=device)


empty, empty_like = zeros, zeros_like
