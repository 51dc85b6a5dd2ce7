"""Shares LLVM's jobs with helper processes, since llvmlite runs one call at a time."""

from __future__ import annotations

import pickle
import subprocess
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from . import worker
from .jobs import Job, python_command, run_here

Results = dict[str, bytes]
_Waiting = SimpleQueue[tuple[Job, Future[Results | None]] | None]
"""The jobs that nobody has taken, and then a None for each who takes them."""


def run_shared(jobs: Iterable[Job], helpers: int) -> list[Results]:
    """Runs jobs that have no options of LLVM's own, and returns their results in order.

    The helpers start on the first jobs while this thread makes the rest. It then joins them.
    """
    waiting, given = _Waiting(), list[tuple[Job, Future[Results | None]]]()
    with ExitStack() as stack:
        for _ in range(helpers):
            with suppress(OSError):  # it only takes longer
                _start_helper(waiting, stack)
        try:
            for job in jobs:
                given.append((job, Future()))
                waiting.put(given[-1])
        finally:
            for _ in range(helpers + 1):
                waiting.put(None)
        for job, future in iter(waiting.get, None):
            future.set_result(run_here(job))
        # A job on which a helper failed runs again here, where its error is reported.
        return [future.result() or run_here(job) for job, future in given]


def _start_helper(waiting: _Waiting, stack: ExitStack) -> None:
    command, environment = python_command(worker.__file__)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen[bytes](command, env=environment, **pipes)  # pyright: ignore[reportCallIssue, reportArgumentType]
    thread = threading.Thread(target=_feed, args=(process, waiting), daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(process.kill)


def _feed(process: subprocess.Popen[bytes], waiting: _Waiting) -> None:
    """Gives a helper one job after another, from when it says that it is ready."""
    assert process.stdin is not None
    assert process.stdout is not None
    with suppress(OSError, EOFError, pickle.UnpicklingError), process:
        if process.stdout.read(len(worker.READY)) != worker.READY:
            return
        for job, future in iter(waiting.get, None):
            results = None
            try:
                process.stdin.write(pickle.dumps(vars(job)))
                process.stdin.flush()
                results = pickle.load(process.stdout)
            finally:
                future.set_result(results)
