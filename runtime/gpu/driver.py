"""What OpenCL and CUDA have in common: one device, one queue, and memory that is reused."""

from __future__ import annotations

import heapq
import importlib
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import ModuleType

import numpy as np

from ...support.errors import DeviceError
from ..gpu_code import GpuCode, GpuKernel
from ..memory import LARGE_BYTES, PERIOD

Launch = tuple[int, ...]
"""A kernel's number, its blocks, its sizes, and its buffers' addresses."""

_MAX_BYTES = 1 << 48
_MIN_BLOCK_BYTES = 256
_MIN_IDLE_BYTES = 256 << 20
"""How much idle memory may stay allocated."""


class Module(ABC):
    """A program's kernels, loaded on the device."""

    def __init__(self, code: GpuCode, status: int) -> None:
        self.code, self.status = code, status

    @abstractmethod
    def run(self, launches: Sequence[Launch]) -> None:
        """Adds these launches to the queue."""

    @abstractmethod
    def unload(self) -> None: ...


def failed_launch(kernel: GpuKernel, cause: object) -> DeviceError:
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
    """One device, its queue and its memory. Threads take turns to use it, through `held`.

    An address is an integer, to which a byte offset can be added.
    """

    name: str

    def __init__(self) -> None:
        self._lock, self._process = threading.RLock(), os.getpid()
        self._sizes: dict[int, int] = {}
        self._idle = defaultdict[int, list[int]](list)
        self._used = set[int]()
        """The blocks that this period of calls has taken."""
        self._dropped = set[int]()
        """The idle blocks that were callers' arrays."""
        self._calls_left_in_period, self._holders = PERIOD, 0
        self._chores, self._postponed = deque[Callable[[], None]](), list[Callable[[], None]]()

    @abstractmethod
    def load(self, code: GpuCode, status: int) -> Module: ...

    @abstractmethod
    def upload(self, address: int, data: np.ndarray) -> None:
        """Queues a transfer to the device. The bytes must not change before the next `wait`."""

    @abstractmethod
    def download(self, data: np.ndarray, address: int) -> None:
        """Queues a transfer from the device."""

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
        try:
            with self._turn():
                yield
        finally:
            self._do_chores_if_free()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
            try:
                with self._current():
                    if self._holders == 1:
                        self._do_chores()
                    yield
            finally:
                self._holders -= 1

    def _do_chores(self) -> None:
        self._chores.extend(self._postponed)
        self._postponed.clear()
        while self._chores:
            self._chores.popleft()()

    def _do_chores_if_free(self) -> None:
        if self._chores and os.getpid() == self._process and self._lock.acquire(blocking=False):
            try:
                if not self._holders:
                    with suppress(DeviceError), self._turn():  # the next call reports a failure
                        pass
            finally:
                self._lock.release()

    @property
    def held_bytes(self) -> int:
        return sum(self._sizes.values())

    def when_dropped(self, owner: object, chore: Callable[[], None]) -> None:
        """Runs a chore once `owner` is gone, and no thread holds the driver."""

        def finalize() -> None:
            self._chores.append(chore)
            self._do_chores_if_free()

        weakref.finalize(owner, finalize).atexit = False

    def check_size(self, size: int) -> None:
        """Refuses an impossible size, such as the -1 that host code passes on an overflow."""
        if not 0 <= size < _MAX_BYTES:
            raise DeviceError(f"{self.name} has too little memory for a buffer of over 2^48 bytes")

    def allocate(self, size: int) -> int:
        """Allocates or reuses a block. Equal calls get equal addresses, so launches can replay."""
        self.check_size(size)
        step = max(1 << max(size.bit_length() - 4, 0), _MIN_BLOCK_BYTES)
        rounded = max(-(-size // step), 1) * step
        if idle := self._idle[rounded]:
            self._used.add(address := heapq.heappop(idle))
            self._dropped.discard(address)
            return address
        if sum(n * len(blocks) for n, blocks in self._idle.items()) > max(size, _MIN_IDLE_BYTES):
            self.trim()
        if (address := self._allocate(rounded)) is None:
            self.trim()
            address, rounded = self._allocate(max(size, 1)), size
        if address is None:
            raise DeviceError(
                f"{self.name} has too little memory for {size:,} more bytes; {self._limit(size)}"
            )
        self._sizes[address] = rounded
        self._used.add(address)
        return address

    def _limit(self, size: int) -> str:
        """Says, for an error, what stands in the way of a block of this size."""
        return f"Lamina holds {self.held_bytes:,} bytes there"

    def release(self, address: int) -> None:
        """Makes a block idle. Queued work may still use it, as any reuse is queued later."""
        heapq.heappush(self._idle[self._sizes[address]], address)

    def release_dropped(self, address: int) -> None:
        """Releases a result's block. Frees such blocks once they add up, as no call may come."""
        self.release(address)
        self._dropped.add(address)
        if sum(self._sizes[each] for each in self._dropped) > _MIN_IDLE_BYTES:
            self.trim(self._dropped.__contains__)

    def end_call(self) -> None:
        """Frees the large blocks that a whole period of calls has not needed."""
        self._calls_left_in_period -= 1
        if not self._calls_left_in_period:
            used, self._used, self._calls_left_in_period = self._used, set(), PERIOD
            self.trim(lambda address: address not in used and self._sizes[address] >= LARGE_BYTES)

    def trim(self, is_chosen: Callable[[int], bool] = lambda address: True) -> None:
        """Frees idle blocks."""
        self.wait()
        for size, blocks in list(self._idle.items()):
            chosen = set(filter(is_chosen, blocks))
            if kept := sorted(set(blocks) - chosen):
                self._idle[size] = kept
            else:
                del self._idle[size]
            self._dropped -= chosen
            for address in chosen:
                del self._sizes[address]
                self._free(address)
