"""Keeps a forked child from inheriting what another thread had half done.

A child has only the thread that forked, so a lock that any other held would stay held for ever.
"""

from __future__ import annotations

# It and `logging` take locks before a fork, and an import may need those. Handlers run newest
# first, so theirs must be older than the one below.
import concurrent.futures.thread  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


def free_in_child() -> AbstractContextManager[bool]:
    """A reentrant lock, for data that is valid at every step of a change."""
    lock: Any = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)
    return lock


def hold_during_fork(lock: Any) -> None:
    """For data that is valid only between changes. A fork waits for the lock's holder."""
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class _Imports:
    """The threads that are importing part of Lamina. A fork waits until there are no others."""

    def __init__(self) -> None:
        self._threads, self._changed = list[int](), threading.Condition()
        release = self._changed.release
        os.register_at_fork(before=self._wait, after_in_parent=release, after_in_child=release)

    def _wait(self) -> None:
        self._changed.acquire()
        self._changed.wait_for(lambda: set(self._threads) <= {threading.get_ident()})

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._changed:
            self._threads.append(threading.get_ident())
        try:
            yield
        finally:
            with self._changed:
                self._threads.remove(threading.get_ident())
                self._changed.notify_all()


importing = _Imports()
"""Goes around an import on first use. A child would wait for ever on a half-imported module."""
