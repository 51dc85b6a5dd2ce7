"""Shares LLVM's jobs with helper processes, since llvmlite runs one call at a time."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen

from . import worker
from .jobs import Job, python_command, run_here

Results = dict[str, bytes]
_Waiting = SimpleQueue[tuple[Job, Future[Results | None]] | None]
"""The jobs that nobody has taken, and then a None, which each who takes them puts back."""


class SharedJobs(ExitStack):
    """Runs jobs that have no options of LLVM's own. Leaving its context ends the helpers."""

    def __init__(self) -> None:
        super().__init__()
        self.helpers = 0
        self._waiting, self._given = _Waiting(), list[tuple[Job, Future[Results | None]]]()

    def add_helper(self) -> None:
        """Starts a process, which takes jobs as they are submitted."""
        self.helpers += 1
        command, environment = python_command(worker.__file__)
        try:
            process = Popen(command, env=environment, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        except OSError:  # it only takes longer
            return
        thread = threading.Thread(target=_feed, args=(process, self._waiting), daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(self._waiting.put, None)
        self.callback(process.kill)

    def submit(self, job: Job) -> None:
        self._given.append((job, Future()))
        self._waiting.put(self._given[-1])

    def finish(self) -> list[Results]:
        """Runs here the jobs that no helper has taken, and returns all the results in order."""
        self._waiting.put(None)
        for job, future in _taken(self._waiting):
            future.set_result(run_here(job))
        # A job on which a helper failed runs again here, where its error is reported.
        return [future.result() or run_here(job) for job, future in self._given]


def _taken(waiting: _Waiting) -> Iterator[tuple[Job, Future[Results | None]]]:
    yield from iter(waiting.get, None)
    waiting.put(None)


def _feed(process: Popen[bytes], waiting: _Waiting) -> None:
    """Gives a helper one job after another, from when it says that it is ready."""
    assert process.stdin is not None
    assert process.stdout is not None
    with suppress(OSError, EOFError, pickle.UnpicklingError), process:
        if process.stdout.read(len(worker.READY)) != worker.READY:
            return
        for job, future in _taken(waiting):
            results = None
            try:
                process.stdin.write(pickle.dumps(vars(job)))
                process.stdin.flush()
                results = pickle.load(process.stdout)
            finally:
                future.set_result(results)
