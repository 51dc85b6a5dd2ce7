"""What OpenCL and CUDA have in common: one device, one queue, and memory that is reused."""

from __future__ import annotations

import heapq
import importlib
import os
import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType

import numpy as np

from ...support.errors import DeviceError
from .code import GpuCode, Kernel

Launch = tuple[int, ...]
"""A kernel's number, its blocks, its sizes, and its buffers' addresses."""

_MAX_BYTES = 1 << 48
_MIN_BLOCK_BYTES = 256
_MIN_IDLE_BYTES = 256 << 20
"""What may stay allocated though nothing uses it."""


class Module(ABC):
    """A program's kernels, loaded on the device."""

    def __init__(self, code: GpuCode, status: int) -> None:
        self.code, self.status = code, status

    @abstractmethod
    def run(self, launches: Sequence[Launch]) -> None:
        """Queues them."""

    @abstractmethod
    def unload(self) -> None: ...


def failed_launch(kernel: Kernel, cause: object) -> DeviceError:
    return DeviceError(f"the launch of {kernel.name} failed: {cause}", kernel.place or None)


def import_bindings(name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DeviceError(
            f"the target {extra!r} needs Lamina's extra of that name, as in "
            f"pip install '.[{extra}]': {error}"
        ) from None


class Driver(ABC):
    """Its users take turns, through `held`. An offset can be added to an address."""

    name: str

    def __init__(self) -> None:
        self._lock, self._process = threading.RLock(), os.getpid()
        self._sizes: dict[int, int] = {}
        self._idle = defaultdict[int, list[int]](list)
        self._chores = deque[Callable[[], None]]()

    @abstractmethod
    def load(self, code: GpuCode, status: int) -> Module: ...

    @abstractmethod
    def upload(self, address: int, data: np.ndarray) -> None:
        """Queues it. The bytes must not change before the next `wait`."""

    @abstractmethod
    def download(self, data: np.ndarray, address: int) -> None:
        """Queues it."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def _allocate(self, size: int) -> int | None: ...

    @abstractmethod
    def _free(self, address: int) -> None: ...

    def _current(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def held(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError(
                f"{self.name} was opened before a fork, and cannot be used after it; "
                "start worker processes with 'spawn'"
            )
        with self._lock, self._current():
            while self._chores:
                self._chores.popleft()()
            yield

    @property
    def held_bytes(self) -> int:
        return sum(self._sizes.values())

    def later(self, chore: Callable[[], None]) -> None:
        """For a finalizer, which may run on any thread and in the middle of a call."""
        self._chores.append(chore)

    def check_size(self, size: int) -> None:
        """The host code asks for -1 bytes in place of more than it can count."""
        if not 0 <= size < _MAX_BYTES:
            raise DeviceError(f"{self.name} has too little memory for a buffer of over 2^48 bytes")

    def allocate(self, size: int) -> int:
        """Equal calls get equal addresses, which lets their launches be replayed."""
        self.check_size(size)
        step = max(1 << max(size.bit_length() - 4, 0), _MIN_BLOCK_BYTES)
        rounded = max(-(-size // step), 1) * step
        if idle := self._idle[rounded]:
            return heapq.heappop(idle)
        if sum(n * len(blocks) for n, blocks in self._idle.items()) > max(size, _MIN_IDLE_BYTES):
            self.trim()
        if (address := self._allocate(rounded)) is None:
            self.trim()
            address, rounded = self._allocate(max(size, 1)), size
        if address is None:
            raise DeviceError(
                f"{self.name} has too little memory for {size:,} more bytes; "
                f"Lamina holds {self.held_bytes:,} bytes there"
            )
        self._sizes[address] = rounded
        return address

    def release(self, address: int) -> None:
        """Work that is queued may still use it, since whatever reuses it is queued later."""
        heapq.heappush(self._idle[self._sizes[address]], address)

    def trim(self) -> None:
        self.wait()
        while self._idle:
            for address in self._idle.popitem()[1]:
                del self._sizes[address]
                self._free(address)
