"""Gives work that needs a deep stack another thread, if the caller's stack is too small for it."""

from __future__ import annotations

import contextvars
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ..errors import LaminaError

T = TypeVar("T")

THREAD_BYTES = 8 << 20
"""The stack of each thread that Lamina starts."""
COMPILER_BYTES = 3 << 19
"""Enough for LLVM, a GPU's driver, or Python at its recursion limit."""

_libc = ctypes.CDLL(None)
_libc.pthread_self.restype = ctypes.c_void_p
_Attributes = ctypes.c_uint64 * 16
"""Room for any system's `pthread_attr_t`."""
_Start = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


def _stack_bytes() -> int:
    """The size of this thread's stack, or 0 if the system does not say."""
    thread = ctypes.c_void_p(_libc.pthread_self())
    if sys.platform == "darwin":
        _libc.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return _libc.pthread_get_stacksize_np(thread)
    attributes, size = _Attributes(), ctypes.c_size_t()
    if _libc.pthread_getattr_np(thread, attributes) == 0:
        _libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        _libc.pthread_attr_destroy(attributes)
    return size.value


class _Stack(threading.local):
    def __init__(self) -> None:
        self.bytes = _stack_bytes()


stack = _Stack()
"""The size of the current thread's stack, as `stack.bytes`."""


def with_stack(needed: int, work: Callable[[], T]) -> T:
    """Runs `work` on this thread if its stack has that many bytes, and otherwise on a new one."""
    if stack.bytes >= needed:
        return work()
    context, future = contextvars.copy_context(), Future[T]()
    size = max(THREAD_BYTES, (needed // THREAD_BYTES + 1) * THREAD_BYTES)

    @_Start
    def start(_: int) -> None:
        stack.bytes = size
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)

    # `threading` can only set the size for the whole process.
    attributes, thread = _Attributes(), ctypes.c_void_p()
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
    refusal = _libc.pthread_create(ctypes.byref(thread), attributes, start, None)
    _libc.pthread_attr_destroy(attributes)
    if refusal:
        raise LaminaError(
            f"this thread's stack has {stack.bytes:,} of the {needed:,} bytes that are needed, "
            f"and no other thread can be started: {os.strerror(refusal)}"
        )
    _libc.pthread_join(thread, None)
    return future.result()
