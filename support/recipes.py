"""How a program's weights follow from its source's, and what its code assumes of them.

A compile records a recipe. Followed with other weights, the recipe either packs those for the same
code, or finds that some decision of the compiler would now go the other way.
"""

from __future__ import annotations

from collections import Counter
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
        guarded = [number for number, _ in self.guards]
        listed = set[int]()
        first, later = (self._in_order(wanted, listed) for wanted in (guarded, self.results))
        uses = Counter([*guarded, *self.results])
        uses.update(x for number in (*first, *later) for x in self._sources(number))
        started: dict[int, Future[Any]] = {}

        def take(number: int) -> Future[Any]:
            """A step's array, which is freed once its last reader has run."""
            uses[number] -= 1
            return started[number] if uses[number] else started.pop(number)

        def run(step: Step, *sources: Future[Any]) -> Any:
            if step.function is None:
                return read(*step.sources)
            return step.function(*(source.result() for source in sources))

        def start(numbers: Iterable[int]) -> None:
            for number in numbers:
                sources = map(take, self._sources(number))
                started[number] = pool.submit(run, self.steps[number], *sources)

        pool = ThreadPoolExecutor(threads)  # NumPy and files release the GIL
        try:
            start(first)
            if any(outcome_of(take(n).result()) != seen for n, seen in self.guards):
                return None
            start(later)
            return [started[number].result() for number in self.results]
        except LaminaError:  # a compile will report it, with its place
            return None
        finally:
            pool.shutdown(cancel_futures=True)

    def _sources(self, number: int) -> tuple[int, ...]:
        step = self.steps[number]
        return step.sources if step.function else ()

    def _in_order(self, wanted: Sequence[int], listed: set[int]) -> list[int]:
        """The steps that these need, less those `listed`, each soon after its own sources."""
        order, pending = list[int](), list(reversed(wanted))
        while pending:
            if missing := [x for x in self._sources(pending[-1]) if x not in listed]:
                pending += missing
            elif (number := pending.pop()) not in listed:
                listed.add(number)
                order.append(number)
        return order
