"""How a program's weights follow from its source's, and what its code assumes of them.

A compile records a recipe. Followed with other weights, the recipe either packs those for the same
code, or finds that some decision of the compiler would now go the other way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .errors import LaminaError


class Step(NamedTuple):
    """A pure function of the arrays that earlier steps gave."""

    function: Callable[..., Any] | None
    """None for an input, whose number is then the only source."""
    sources: tuple[int, ...]


def outcome_of(result: Any) -> Hashable:
    """What code may depend on: an array's dtype and shape, or anything else whole."""
    return (result.dtype.name, result.shape) if isinstance(result, np.ndarray) else result


@dataclass(frozen=True)
class Recipe:
    steps: Sequence[Step]
    guards: Sequence[tuple[int, Hashable]]
    """The steps that the compiler looked at, each with the outcome that it saw."""
    results: Sequence[int]

    def follow(self, read: Callable[[int], np.ndarray], threads: int) -> list[np.ndarray] | None:
        """The results, given how to `read` each input. None if a guard's outcome is another."""
        if not self.guards and not self.results:
            return []
        started: dict[int, Future[Any]] = {}

        def run(step: Step) -> Any:
            if step.function is None:
                return read(*step.sources)
            return step.function(*(started[source].result() for source in step.sources))

        def start(wanted: Iterable[int]) -> None:
            # In order, so that no step waits for one that has not begun.
            for number in sorted(self._needed_by(wanted) - started.keys()):
                started[number] = pool.submit(run, self.steps[number])

        pool = ThreadPoolExecutor(threads)  # NumPy and files release the GIL
        try:
            start(number for number, _ in self.guards)
            if any(outcome_of(started[n].result()) != seen for n, seen in self.guards):
                return None
            start(self.results)
            return [started[number].result() for number in self.results]
        except LaminaError:  # a compile will report it, with its place
            return None
        finally:
            pool.shutdown(cancel_futures=True)

    def _needed_by(self, wanted: Iterable[int]) -> set[int]:
        found, pending = set[int](), list(wanted)
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                step = self.steps[number]
                pending += step.sources if step.function else ()
        return found
