"""Times each ONNX operator alone, beside ONNX Runtime. `sweep_cases.py` holds the cases."""

from __future__ import annotations

import argparse
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from sweep_cases import CASES, LEFT_OUT
from sweep_nodes import Case
from tables import print_table
from turns import THREADS

import lamina as lm

_LIMIT = 1.5
"""The summary names the cases whose ratio is above this."""
_ROUNDS, _MIN_CALLS = 3, 3
_TURN_SECONDS, _LONG_SECONDS = 0.012, 0.1
"""A turn lasts the first, or up to the second if it has had too few calls."""


def _session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _turn(function: Callable[[], object], threads: int) -> float:
    """The median seconds of a few calls, after others that settle threads, memory and caches."""
    clock = time.thread_time if threads == 1 else time.perf_counter

    def calls() -> list[float]:
        times = list[float]()
        while sum(times) < (_TURN_SECONDS if len(times) >= _MIN_CALLS else _LONG_SECONDS):
            start = clock()
            function()
            times.append(clock() - start)
        return times

    calls()
    return statistics.median(calls())


def _agrees(actual: np.ndarray, expected: np.ndarray, case: Case) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if np.array_equal(actual, expected):
        return True
    if expected.dtype.kind != "f":
        return bool(np.abs(actual.astype(np.int64) - expected.astype(np.int64)).max() <= case.slack)
    return bool(np.abs(actual - expected).max() <= case.tolerance * np.abs(expected).max())


def measure(case: Case, threads: int) -> list[tuple[float, float]]:
    """Lamina's seconds and ONNX Runtime's, in the best of their turns, at each of the sizes.

    Each of ONNX Runtime's turns has a session of its own, whose threads end with it. Otherwise
    they would still spin in Lamina's turn.
    """
    model = case.model()
    program, encoded, seconds = lm.compile(model, threads=threads), model.SerializeToString(), []
    for sizes in case.sizes:
        feed: dict[str, Any] = case.feed(sizes)
        actual, expected = program(**feed), _session(encoded, threads).run(None, feed)
        pairs = zip(actual if isinstance(actual, tuple) else [actual], expected, strict=True)
        if not all(_agrees(x, np.asarray(y), case) for x, y in pairs):
            raise ValueError(f"it disagrees with ONNX Runtime at {dict(sizes)}")
        del actual, expected, pairs
        ours, theirs = list[float](), list[float]()
        for _ in range(_ROUNDS):
            ours.append(_turn(partial(program, **feed), threads))
            theirs.append(_turn(partial(_session(encoded, threads).run, None, feed), threads))
        seconds.append((min(ours), min(theirs)))
    return seconds


def sweep(
    _: Iterable[object], cases: Sequence[Case] = CASES, threads: int = THREADS
) -> Iterator[tuple[str, ...]]:
    """Microseconds for each operator alone, at each size. The mean counts each operator once."""
    yield "Case", "Lamina", "ONNX Runtime", "Ratio"
    by_operator, slow, failed = defaultdict[str, list[float]](list), list[str](), list[str]()
    for case in cases:
        try:
            seconds = measure(case, threads)
        except (lm.LaminaError, ValueError) as error:
            failed.append(case.name)
            yield case.name, f"Fails: {str(error).splitlines()[0]}", "", ""
            continue
        ratios = [ours / theirs for ours, theirs in seconds]
        by_operator[case.node.kind] += ratios
        if max(ratios) > _LIMIT:
            slow.append(case.name)
        columns = (", ".join(f"{1e6 * x:.0f}" for x in each) for each in zip(*seconds, strict=True))
        yield case.name, *columns, ", ".join(f"{x:.2f}" for x in ratios)
    if means := [*map(statistics.geometric_mean, by_operator.values())]:
        mean = statistics.geometric_mean(means)
        yield f"Geometric mean of {len(means)} operators", "", "", f"{mean:.2f}"
        yield f"Above {_LIMIT}: {', '.join(slow) or 'none'}", "", "", ""
    if cases is CASES:
        for reason, kinds in LEFT_OUT.items():
            yield f"Left out, since {reason}: {', '.join(kinds)}", "", "", ""
    if failed:
        raise SystemExit(f"these cases fail: {', '.join(failed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="regular expressions that cases' names start with")
    parser.add_argument(
        "--threads",
        type=int,
        default=THREADS,
        help="with 1 the times are CPU times, which other processes disturb less",
    )
    arguments = parser.parse_args()
    chosen = [x for x in CASES if any(re.match(name, x.name) for name in arguments.names)]
    if arguments.names and not chosen:
        parser.error(f"no case's name starts with {' or '.join(arguments.names)}")
    print_table("sweep", sweep, (), chosen or CASES, arguments.threads)


if __name__ == "__main__":
    main()
