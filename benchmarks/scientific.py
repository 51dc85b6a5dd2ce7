"""Scientific kernels beside Numba's, from the same source: `python scientific.py [NAME...]`.

Numba is timed with and without `parallel=True`, and its faster time counts. It gets every
fast-math flag that keeps NaN and infinity right, and checks no index. Lamina checks them all.
"""

from __future__ import annotations

import math
import os
import runpy
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

THREADS = 2
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_ROUNDS, _TURN_SECONDS, _REST_SECONDS = 3, 0.04, 0.12
"""The rest lets the last contender's threads stop spinning."""


def kernels(**names: Any) -> dict[str, tuple[Callable[..., Any], Callable[..., Any]]]:
    """Each kernel and the maker of its arguments, given the `jit` and `prange` to use."""
    return runpy.run_path(str(Path(__file__).with_name("scientific_kernels.py")), names)["KERNELS"]


def arguments(make: Callable[..., Any], power: float = 1) -> list[Any]:
    """A kernel's arguments, with each size raised to a power."""
    values = make(lambda size: round(size**power), np.random.default_rng(0))
    return [np.copy(x) if isinstance(x, np.ndarray) else x for x in values]


def outcome(function: Callable[..., Any], values: list[Any]) -> list[Any]:
    """All that a call returns, and its arguments after it."""
    result = function(*values)
    return [*(result if isinstance(result, tuple) else () if result is None else [result]), *values]


def _turn(function: Callable[..., Any], values: list[Any]) -> list[float]:
    time.sleep(_REST_SECONDS)
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _TURN_SECONDS:
        fresh = [np.copy(x) if isinstance(x, np.ndarray) else x for x in values]
        start = time.perf_counter()
        function(*fresh)
        times.append(time.perf_counter() - start)
    return times[1:]


def main(names: list[str]) -> None:
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[name] = str(THREADS)
    import numba

    import lamina as lm

    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    jit = partial(numba.njit, fastmath=_FAST_MATH, error_model="numpy", cache=False)
    ours = kernels(jit=lm.kernel, prange=lm.prange)
    peers = [kernels(jit=partial(jit, parallel=x), prange=numba.prange) for x in (False, True)]
    print("| Kernel | Lamina, ms | Numba, ms | Ratio | First call: Lamina, s | Numba, s |")
    print("|---" * 6 + "|")
    ratios = []
    for name in names or ours:
        kernel, make = ours[name]
        program = lm.compile(kernel, threads=THREADS)
        functions, waits, results = [], [], []
        for function in (program, *(peer[name][0] for peer in peers)):
            start = time.perf_counter()
            with suppress(AssertionError):  # with parallel=True, Numba cannot broadcast
                results.append(outcome(function, arguments(make)))
                waits.append(time.perf_counter() - start)
                functions.append(function)
        assert functions[0] is program
        for actual, expected in zip(*results[:2], strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-8, err_msg=name)
        values, times = arguments(make), [list[float]() for _ in functions]
        for _ in range(_ROUNDS):
            for function, each in zip(functions, times, strict=True):
                each += _turn(function, values)
        mine, *theirs = map(statistics.median, times)
        ratios.append(mine / (best := min(theirs)))
        cells = 1e3 * mine, 1e3 * best, ratios[-1], waits[0], waits[1 + theirs.index(best)]
        print(f"| {name} |", " | ".join(f"{x:.2f}" for x in cells), "|", flush=True)
    mean = math.exp(statistics.mean(map(math.log, ratios)))
    print(f"\nGeometric mean {mean:.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
