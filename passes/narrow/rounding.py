"""Rounds a weight to a narrow format, at compile time.

The cache runs these functions again on other weights, so they need nothing of the IR. Each takes a
float32 array whose last axes are those that a product sums.
"""

from __future__ import annotations

import numpy as np

from ...support.dtypes import DType
from ...support.errors import CompileError

BLOCK = 32
"""The 4-bit values that share a scale."""
_LEAST_F16 = 2.0**-11
"""If no weight is this large, float16 keeps fewer bits of most than bfloat16 does."""


class DoesNotFitError(CompileError):
    """The weight has values that the format cannot hold. The message says which."""


def _largest(weight: np.ndarray, axes: tuple[int, ...] | None = None) -> np.ndarray:
    largest = np.maximum(weight.max(axes), -weight.min(axes))
    if not np.isfinite(largest).all():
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


def channel_scales(summed: int, weight: np.ndarray) -> np.ndarray:
    """For int8: one scale for all the weights that an output sums."""
    return np.asarray(_largest(weight, tuple(range(-summed, 0))) / np.float32(127))


def as_int8(weight: np.ndarray, scales: np.ndarray) -> np.ndarray:
    steps = _steps(weight, scales.reshape(scales.shape + (1,) * (weight.ndim - scales.ndim)))
    return steps.clip(-127, 127).astype(np.int8)


def block_scales(weight: np.ndarray) -> np.ndarray:
    """For int4: a bfloat16 scale for each block of the last axis.

    The value of the greatest magnitude becomes -8, whatever its sign, so that no step is wasted.
    """
    _largest(weight)
    blocks = _in_blocks(weight)
    low, high = blocks.min(-1), blocks.max(-1)
    scales = (np.where(high > -low, high, low) / -8).astype(DType.bf16.numpy)
    with np.errstate(over="ignore"):
        if np.isinf(8 * scales.astype(np.float32)).any():
            raise DoesNotFitError("a value that would round to infinity")
    return scales


def as_int4(weight: np.ndarray, scales: np.ndarray) -> np.ndarray:
    steps = _steps(_in_blocks(weight), scales.astype(np.float32)[..., None]).clip(-8, 7)
    values = steps.astype(np.int8).reshape(*weight.shape[:-1], -1)[..., : weight.shape[-1]]
    return values.astype(DType.i4.numpy)


def _in_blocks(weight: np.ndarray) -> np.ndarray:
    if spare := -weight.shape[-1] % BLOCK:
        weight = np.pad(weight, [(0, 0)] * (weight.ndim - 1) + [(0, spare)])
    return weight.reshape(*weight.shape[:-1], -1, BLOCK)


def _steps(weight: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.rint(weight / np.where(scales == 0, np.float32(1), scales))
