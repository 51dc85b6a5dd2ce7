"""A constant array, and the journal of what a compile does with the values of its weights.

The cache gives a program's code to a model with other weights. That is right only if the code
depends on no value that has changed, so every way to a weight's values goes through this file:

- `values` shows them all. The code is then kept only for exactly those values.
- `derive` computes a constant from others, and shows only its shape, or that there is none.
- `stored` hands them on, to be stored in the program. Its caller must not look at them.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .archive import raw_bytes
from .caching import cached_property
from .dtypes import DType, TensorSpec
from .errors import CompileError
from .recipes import Recipe, Step, outcome_of
from .sizes import evaluate

_INLINE_ELEMENTS = 32
_FAILED = "failed"
"""The outcome of a function that raised. No recipe passes it, in case the error was caught."""


def is_weight(dtype: DType, count: int) -> bool:
    """Whether training may change such a constant. Scalars and short lists of integers are code."""
    return count > (1 if dtype.kind == "f" else _INLINE_ELEMENTS)


class Constant:
    """An array that nothing writes to. Parsed from a name, it is empty until `load` fills it."""

    def __init__(self, spec: TensorSpec, values: np.ndarray | None, name: str | None) -> None:
        self.spec = spec
        self.count = evaluate(spec.count, {})
        """The number of its elements."""
        self._values: np.ndarray | Callable[[], np.ndarray] | None = values
        self._journal: Journal | None = None
        """The journal that watches it, if it is a weight or comes from one."""
        self._step = 0
        if name is not None:
            self.name = name

    @staticmethod
    def of(values: np.ndarray) -> Constant:
        return Constant(TensorSpec(DType.of(values.dtype), values.shape), values, None)

    @property
    def is_loaded(self) -> bool:
        return self._values is not None

    @property
    def is_inline(self) -> bool:
        return self._values is not None and self.count <= _INLINE_ELEMENTS

    @property
    def values(self) -> np.ndarray:
        """The array. A program that was compiled by looking at it serves no other values."""
        if self._journal:
            self._journal.guard(_digest, [self])
        return self.stored()

    def stored(self) -> np.ndarray:
        """The array, for a caller that only passes it on."""
        if (values := self._values) is None:
            raise CompileError(f"the constant {self.name!r} has no values")
        return values if isinstance(values, np.ndarray) else values()

    def load(self, values: np.ndarray) -> None:
        if (found := Constant.of(values).spec) != self.spec:
            raise CompileError(f"the constant {self.name!r} is {found}, and not {self.spec}")
        self._values = values
        del self.name  # a file may hold other values under it, and a name must pin its values

    @cached_property
    def name(self) -> str:
        """A digest of the contents, so that text which names a constant also pins its value."""
        digest = hashlib.sha256(repr(self.spec).encode())
        digest.update(raw_bytes(self.values))
        return digest.hexdigest()[:24]

    def __eq__(self, other: object) -> bool:
        # Large arrays are compared by address: hashing them would take longer than the compile.
        if self is other or not isinstance(other, Constant):
            return self is other
        if not (self.is_inline and other.is_inline and self.spec == other.spec):
            return False
        is_equal = _are_equal(self.stored(), other.stored())
        # Code that keeps two constants apart is right for equal ones too, but not the reverse.
        if is_equal and (journal := self._journal or other._journal):
            journal.guard(_are_equal, [self, other])
        return is_equal

    def __hash__(self) -> int:
        return hash(self.stored().tobytes()) if self.is_inline else id(self)


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(raw_bytes(array)).digest()


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    return first.tobytes() == second.tobytes()


def derive(function: Callable[..., np.ndarray | None], *sources: Constant) -> Constant | None:
    """The constant that a function makes of the sources' arrays, or None if it gives that.

    The function must be pure, and one that `pickle` can store.
    """
    if (journal := _journal_of(sources)) is None:
        values = function(*(source.stored() for source in sources))
        return None if values is None else Constant.of(values)
    values, step = journal.observe(function, sources)
    return None if values is None else journal.watch(Constant.of(values), step)


def derive_later(
    spec: TensorSpec, function: Callable[..., np.ndarray], *sources: Constant
) -> Constant:
    """As `derive`, for a function that cannot fail. It runs when the values are first needed."""
    constant, lock = Constant(spec, None, None), threading.Lock()

    def compute() -> np.ndarray:
        with lock:  # another thread may be packing it ahead of need
            if not isinstance(constant._values, np.ndarray):
                constant._values = function(*(source.stored() for source in sources))
            return constant._values

    constant._values = compute
    journal = _journal_of(sources)
    return journal.watch(constant, journal.add(function, sources)) if journal else constant


def _journal_of(constants: Iterable[Constant]) -> Journal | None:
    return next((each._journal for each in constants if each._journal), None)


class Journal:
    """Records what is computed from some weights, and what is seen of them, as a `Recipe`."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._outcomes: dict[int, Hashable] = {}
        self._guarded: set[tuple[Callable[..., Any], tuple[int, ...]]] = set()
        self._outside: dict[int, tuple[Constant, int]] = {}
        """By address, each constant that it uses and does not watch, with its step."""

    def input(self, number: int, values: np.ndarray) -> Constant:
        """A constant for the recipe's input of this number."""
        self._steps.append(Step(None, (number,)))
        return self.watch(Constant.of(values), len(self._steps) - 1)

    def input_number(self, constant: Constant) -> int | None:
        step = self._steps[constant._step] if constant._journal is self else None
        return step.sources[0] if step and step.function is None else None

    def recipe(self, results: Iterable[Constant]) -> Recipe:
        numbers = [*map(self._step_of, results)]
        return Recipe(tuple(self._steps), sorted(self._outcomes.items()), numbers)

    def watch(self, constant: Constant, step: int) -> Constant:
        constant._journal, constant._step = self, step
        return constant

    def add(self, function: Callable[..., Any], sources: Sequence[Constant]) -> int:
        self._steps.append(Step(function, tuple(map(self._step_of, sources))))
        return len(self._steps) - 1

    def observe(self, function: Callable[..., Any], sources: Sequence[Constant]) -> tuple[Any, int]:
        """Runs a function, and records its outcome. Returns its result and its step."""
        step = self.add(function, sources)
        self._outcomes[step] = _FAILED
        result = function(*(source.stored() for source in sources))
        self._outcomes[step] = outcome_of(result)
        return result, step

    def guard(self, function: Callable[..., Hashable], sources: Sequence[Constant]) -> None:
        """Records that the compiler has seen what a function gives for these constants."""
        if (key := (function, tuple(map(self._step_of, sources)))) not in self._guarded:
            self._guarded.add(key)
            self.observe(function, sources)

    def _step_of(self, constant: Constant) -> int:
        """The step that gives a constant. The recipe holds the values of one from outside."""
        if constant._journal is self:
            return constant._step
        if id(constant) not in self._outside:
            step = self.add(partial(np.asarray, constant.values), ())
            self._outside[id(constant)] = constant, step
        return self._outside[id(constant)][1]
