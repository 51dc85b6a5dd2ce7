"""What Winograd's convolution computes from the weights, at compile time.

The cache runs these functions again on other weights, so they need nothing of the IR.
"""

from __future__ import annotations

import numpy as np

_WEIGHT_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_TAP_RANGE, _CHANNEL_RANGE, _FILTER_RANGE = 32, 256, 256
_MAX_WEIGHT, _MIN_SHARE = 1e9, 1e-6
"""With the guard's limit on pixels, these keep the transforms from overflowing."""
_WHOLE_BITS = 8


def weight_transform(weights: np.ndarray) -> np.ndarray:
    """From (row, column, channel, filter), the same axes with a patch's rows and columns."""
    patch = len(_WEIGHT_TRANSFORM)
    both = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM).astype(np.float32)
    return (both @ weights.reshape(both.shape[1], -1)).reshape(patch, patch, *weights.shape[2:])


def channel_shares(weights: np.ndarray) -> np.ndarray | None:
    """How much each channel can matter to a filter, up to 1. None if the weights are uneven.

    `weights` has the axes (row, column, channel, filter).
    """
    magnitudes = np.abs(weights).reshape(-1, *weights.shape[2:])
    taps, channels = magnitudes.sum(axis=1), magnitudes.max(axis=0)
    largest = channels.max(axis=0)
    if not 0 < largest.max() < _MAX_WEIGHT or _are_whole_numbers(magnitudes):
        return None
    has_even_taps = taps.max(axis=0) <= _TAP_RANGE * taps.min(axis=0)
    uses_most_channels = (_CHANNEL_RANGE * channels >= largest).mean(axis=0) >= 0.5
    if not (has_even_taps & uses_most_channels).all():
        return None
    is_live = largest > _MIN_SHARE * largest.max()
    shares = np.maximum(channels[:, is_live] / largest[is_live], _MIN_SHARE)
    # A channel that some filters ignore could hide an outlier from them.
    is_shared = (shares.max(axis=1) <= _FILTER_RANGE * shares.min(axis=1)).all()
    return shares.max(axis=1) if is_shared else None


def _are_whole_numbers(magnitudes: np.ndarray) -> bool:
    """Whether the weights are small integers times a power of two, so a plain sum is exact."""
    shift = _WHOLE_BITS - np.frexp(magnitudes.max())[1]
    rows = (np.ldexp(row, shift) for row in magnitudes)
    return all((scaled == np.rint(scaled)).all() for scaled in rows)
