"""Times contenders in turns, each in a process of its own.

Turns expose all of them to the same drift in the machine's speed. Separate processes keep one's
spinning threads and cached memory away from the others.
"""

from __future__ import annotations

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

Setup = Callable[[], Callable[[], object]]
"""Runs in the contender's process, and returns the call to time. It must be picklable."""

THREADS = 2

_ROUNDS = 10
_TURN_SECONDS = 0.3
_REST_SECONDS = 0.2
"""Long enough for the last contender's threads to stop spinning."""


def _serve(setup: Setup, pipe: Connection) -> None:
    call = setup()
    call()
    pipe.send([])
    while pipe.recv():
        call()  # wakes its threads and refills the caches
        times: list[float] = []
        while len(times) < 3 or sum(times) < _TURN_SECONDS:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        pipe.send(times)


def median_seconds(contenders: Mapping[str, Setup]) -> dict[str, float]:
    context, pipes = multiprocessing.get_context("spawn"), dict[str, Connection]()
    for name, setup in contenders.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(setup, theirs), daemon=True).start()
        theirs.close()
        pipes[name].recv()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_ROUNDS):
        for name, pipe in pipes.items():
            time.sleep(_REST_SECONDS)
            pipe.send(True)
            times[name] += pipe.recv()
    for pipe in pipes.values():
        pipe.send(False)
    return {name: statistics.median(each) for name, each in times.items()}
