"""Rounds a weight to a narrow format, at compile time.

The cache runs these functions again on other weights, so they need nothing of the IR. Each takes a
float32 array whose last axis is one that a product sums.
"""

from __future__ import annotations

import numpy as np

from ...support.dtypes import DType
from ...support.errors import CompileError

BLOCK = 32
"""The integers that share a scale. One scale for a whole output would lose too much to outliers."""
_EXTREME = {DType.i4: -8, DType.i8: -127}
"""What a block's value of the greatest magnitude becomes, whatever its sign."""
_LEAST_F16 = 2.0**-11
"""If no weight is this large, float16 keeps fewer bits of most than bfloat16 does."""


class DoesNotFitError(CompileError):
    """The weight has values that the format cannot hold. The message says which."""


def _largest(weight: np.ndarray) -> np.floating:
    if not np.isfinite(largest := np.maximum(weight.max(), -weight.min())):
        raise DoesNotFitError("an infinity or a NaN")
    return largest


def as_halves(dtype: DType, weight: np.ndarray) -> np.ndarray:
    largest = _largest(weight)
    with np.errstate(over="ignore"):
        if np.isinf(largest.astype(dtype.numpy)):
            raise DoesNotFitError(f"{largest:g}, which is past the range of {dtype}")
    if dtype is DType.f16 and 0 < largest < _LEAST_F16:
        raise DoesNotFitError(f"nothing above {largest:g}, which is too small for {dtype}")
    return weight.astype(dtype.numpy)


def block_scales(dtype: DType, weight: np.ndarray) -> np.ndarray:
    """A bfloat16 scale for each block of the last axis."""
    _largest(weight)
    blocks = _in_blocks(weight)
    low, high = blocks.min(-1), blocks.max(-1)
    scales = (np.where(high > -low, high, low) / _EXTREME[dtype]).astype(DType.bf16.numpy)
    with np.errstate(over="ignore"):
        if np.isinf(dtype.limits[0] * scales.astype(np.float32)).any():
            raise DoesNotFitError("a value that would round to infinity")
    return scales


def as_integers(dtype: DType, weight: np.ndarray, scales: np.ndarray) -> np.ndarray:
    divisors = np.where(scales == 0, 1, scales.astype(np.float32))[..., None]
    steps = np.rint(_in_blocks(weight) / divisors).clip(*dtype.limits).astype(np.int8)
    return steps.reshape(*weight.shape[:-1], -1)[..., : weight.shape[-1]].astype(dtype.numpy)


def _in_blocks(weight: np.ndarray) -> np.ndarray:
    if spare := -weight.shape[-1] % BLOCK:
        weight = np.pad(weight, [(0, 0)] * (weight.ndim - 1) + [(0, spare)])
    return weight.reshape(*weight.shape[:-1], -1, BLOCK)
