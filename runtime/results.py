"""Memory for large results. Once the caller has dropped one, a later call reuses its pages.

Fresh pages cost the system about as much to clear and map as a kernel takes to fill them.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np

from ..support.archive import aligned_empty

LARGE_BYTES = 1 << 20


class _Lease:
    """The base of a result, and so of each view of it. Its end shows that all those are gone."""

    def __init__(self, memory: np.ndarray, array: np.ndarray, idle: deque[np.ndarray]) -> None:
        self.__array_interface__ = array.__array_interface__
        self._memory, self._idle = memory, idle

    def __del__(self) -> None:
        self._idle.append(self._memory)


class Results:
    """For one output of one program. It keeps at most one idle buffer."""

    def __init__(self) -> None:
        self._idle = deque[np.ndarray](maxlen=1)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = None
        if memory is None or not size <= memory.size <= 2 * size:
            del memory
            memory = aligned_empty((size,), np.dtype(np.uint8))
        return np.asarray(_Lease(memory, memory[:size].view(dtype).reshape(shape), self._idle))
