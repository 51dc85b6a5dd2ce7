"""Times contenders in turns, each in a process of its own.

Turns expose all of them to the same drift in the machine's speed. Separate processes keep one's
spinning threads and cached memory away from the others.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

Setup = Callable[[], Callable[..., object]]
"""Runs in the contender's process, and returns the function to time. It must be picklable."""
Case = Callable[[], Mapping[str, Any]]
"""The same, for the arguments of a call."""

THREADS = 2

_ROUNDS, _MIN_ROUNDS = 10, 4
_CASE_SECONDS = 30
_TURN_SECONDS = 0.25
_REST_SECONDS = 0.15
"""Long enough for the last contender's threads to stop spinning."""


@dataclass(frozen=True)
class Timing:
    median: float
    spread: float
    """The distance between the quartiles, over the median."""

    @staticmethod
    def of(times: list[float]) -> Timing:
        low, median, high = statistics.quantiles(times, n=4)
        return Timing(median, (high - low) / median)

    def __str__(self) -> str:
        return f"{1e3 * self.median:.{3 if self.median < 1 else 4}g} ({self.spread:.0%})"


def _serve(setup: Setup, pipe: Connection) -> None:
    function, arguments, last = setup(), {}, 0.0
    pipe.send([])
    while (request := pipe.recv()) is not None:
        times: list[float] = []
        if callable(request):
            arguments, last = request(), 0.0
        if last < _TURN_SECONDS:
            function(**arguments)  # wakes its threads and refills the caches
        while request is True and sum(times) < _TURN_SECONDS:
            start = time.perf_counter()
            function(**arguments)
            times.append(last := time.perf_counter() - start)
        pipe.send(times)


def contest(
    contenders: Mapping[str, Setup], cases: Iterable[Case], rounds: int = _ROUNDS
) -> Iterator[dict[str, Timing]]:
    """Sets each contender up once, and times them all on each case."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(THREADS)
    context, pipes = multiprocessing.get_context("spawn"), dict[str, Connection]()

    def ask(name: str, request: object) -> list[float]:
        time.sleep(_REST_SECONDS)
        pipes[name].send(request)
        return pipes[name].recv()

    for name, setup in contenders.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(setup, theirs), daemon=True).start()
        theirs.close()
        pipes[name].recv()
    try:
        for case in cases:
            times = {name: ask(name, case) for name in contenders}
            deadline = time.perf_counter() + _CASE_SECONDS
            for round in range(rounds):
                if round < _MIN_ROUNDS or time.perf_counter() < deadline:
                    for name in contenders:
                        times[name] += ask(name, True)
            yield {name: Timing.of(each) for name, each in times.items()}
    finally:
        for pipe in pipes.values():
            pipe.send(None)


def median_seconds(*contenders: Setup) -> list[float]:
    """For functions that take no arguments."""
    (timings,) = contest({str(n): setup for n, setup in enumerate(contenders)}, [dict])
    return [timing.median for timing in timings.values()]


def steady_seconds(case: Case, *contenders: Setup) -> list[float]:
    """Where its memory lands changes a process's speed by a few percent, so each gets three."""
    setups = {str(n): setup for n, setup in enumerate(contenders)}
    runs = [timings for _ in range(3) for timings in contest(setups, [case])]
    return [statistics.mean(run[name].median for run in runs) for name in setups]
