"""Parts of NumPy that need loops. They are written as kernels are, and translated where used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .iteration import grid


def nonzero(mask: Any) -> Any:
    found = np.empty((mask.ndim, mask.size + 1), np.int64)
    count = 0
    for at in np.ndindex(mask.shape):
        for axis, position in enumerate(at):
            found[axis, count] = position  # kept only if the count moves on, which needs no branch
        count += bool(mask[at])
    return tuple([found[axis, :count] for axis in range(mask.ndim)])


def flatnonzero(mask: Any) -> Any:
    return nonzero(mask.reshape(mask.size))[0]


def scatter(target: Any, indices: Any, values: Any) -> None:
    """Writes in order, so the last of equal indices wins. The indices have one shape."""
    for at in grid(*indices[0].shape):
        target[tuple([each[at] for each in indices])] = values[at]


def fold(total: Any, parts: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for part in parts:
        total = combine(total, part)
    return total


def fold_in_place(total: Any, parts: Any, combine: Callable[[Any, Any], Any]) -> None:
    for n in range(len(parts)):
        total[...] = combine(total, parts[n, ...])
