"""The memory that a program keeps between calls: its workspace, and the pages of large results.

Fresh pages cost the system about as much to clear and map as a kernel takes to fill them. So they
are reused, until a whole period of calls has not needed them.
"""

from __future__ import annotations

import math
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from ..support.archive import aligned_empty

LARGE_BYTES = 1 << 20
PERIOD = 64
"""The calls from one `free_unused` to the next."""


class _Lease:
    """The base of a result and its views. When all are gone, it offers the memory for reuse."""

    def __init__(self, memory: np.ndarray, array: np.ndarray, idle: deque[np.ndarray]) -> None:
        self.__array_interface__ = array.__array_interface__
        self._memory, self._idle = memory, idle

    def __del__(self) -> None:
        self._idle.append(self._memory)


class Results:
    """Allocates one output of one program, and keeps at most one idle buffer for reuse."""

    def __init__(self) -> None:
        self._idle = deque[np.ndarray](maxlen=1)
        self._is_used = False

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        size, self._is_used = math.prod(shape) * dtype.itemsize, True
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = None
        if memory is None or not size <= memory.size <= 2 * size:
            del memory
            memory = aligned_empty((size,), np.dtype(np.uint8))
        return np.asarray(_Lease(memory, memory[:size].view(dtype).reshape(shape), self._idle))

    def copy_of(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes < LARGE_BYTES:
            return array.copy()
        np.copyto(copy := self.empty(array.shape, array.dtype), array)
        return copy

    def free_unused(self) -> None:
        if not self._is_used:
            self._idle.clear()
        self._is_used = False


class Workspaces:
    """One program's workspaces. Calls that are in progress at once each hold their own."""

    def __init__(self) -> None:
        self._idle = list[np.ndarray]()
        self._most_needed = 0
        self.give_back = self._idle.append

    def take(self, size: int) -> np.ndarray:
        if size > self._most_needed:
            self._most_needed = size
        try:
            workspace = self._idle.pop()
        except IndexError:
            return np.empty(size, np.uint8)
        return workspace if workspace.size >= size else np.empty(size, np.uint8)

    def free_unused(self) -> None:
        """Frees all idle workspaces but one, and that too if it is over twice what calls need."""
        limit, self._most_needed = max(2 * self._most_needed, LARGE_BYTES), 0
        del self._idle[:-1]
        with suppress(IndexError):
            if (workspace := self._idle.pop()).size <= limit:
                self._idle.append(workspace)
