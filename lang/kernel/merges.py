"""The values after a branch, made from those that each of its arms ends with."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...support.dtypes import DType
from ...support.errors import CompileError
from ..tensor import Tensor
from .emitter import BlockScope
from .joins import Choice, Join, Path
from .numbers import common_type, is_scalar
from .operators import KernelTracer


@dataclass(frozen=True)
class Outcome:
    """A value at the end of an arm."""

    value: Any
    place: str = ""
    """The line that gave it, quoted for an error."""


def is_array(value: Any) -> bool:
    return isinstance(value, Tensor | Choice | np.ndarray)


def form_of(value: Any) -> str:
    """What must be the same on every path, in words."""
    if is_array(value):
        spec = value.spec if isinstance(value, Choice) else value
        dtype = DType.of(spec.dtype)
        return f"an array of {dtype} with rank {len(spec.shape)}"
    if is_scalar(value):
        return "a scalar"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(form_of, value))})"
    return repr(value)


def disagreement(outcomes: Sequence[Outcome]) -> str | None:
    """Why these values cannot be merged, or None if they can."""
    first = outcomes[0]
    for other in outcomes[1:]:
        if form_of(other.value) != form_of(first.value) or not _is_same(first.value, other.value):
            lines = "".join(f"\n  {form_of(x.value)}, at {x.place}" for x in (first, other))
            rule = "must have one dtype and rank on every path; convert it, or use two names"
            return f"{rule}. It is{lines}"
    return None


def _is_same(a: Any, b: Any) -> bool:
    """Whether two values of one form agree in the parts that are fixed at compile time."""
    if isinstance(a, tuple | list):
        return all(map(_is_same, a, b))
    return is_array(a) or is_scalar(a) or a is b or (isinstance(a, str) and a == b)


class Merge:
    """Stores each arm's values. Make it before the branch is added, and read `values` after."""

    def __init__(
        self,
        tracer: KernelTracer,
        arms: Sequence[BlockScope],
        values: Mapping[Hashable, Sequence[Any]],
        *,
        are_exclusive: bool = True,
    ) -> None:
        """`are_exclusive` says that no call runs a part of two arms, so they may share buffers."""
        self.tracer, self.emitter, self.arms = tracer, tracer.emitter, arms
        self._arrays: list[dict[Hashable, Any]] = [{} for _ in arms]
        self._readers = {key: self._store(found) for key, found in values.items()}
        self._join = join = Join(tracer) if any(self._arrays) else None
        shared = Path()
        for arm, arrays in zip(arms, self._arrays, strict=True):
            if join:
                with self.emitter.inside(arm):
                    join.arrive(arrays, Path() if are_exclusive else shared)

    def _store(self, values: Sequence[Any]) -> Callable[[Mapping[Hashable, Any]], Any]:
        """Returns a function that reads the merged value, given the arrays of the join."""
        first, emitter = values[0], self.emitter
        if isinstance(first, tuple | list):
            parts = [self._store(each) for each in zip(*values, strict=True)]
            return lambda arrays: tuple(read(arrays) for read in parts)
        if is_array(first):
            key = len(self._arrays[0])
            for arrays, value in zip(self._arrays, values, strict=True):
                arrays[key] = self.tracer.as_tensor(value)
            return lambda arrays: arrays[key]
        if not is_scalar(first):
            return lambda _: first
        example = common_type(*values)
        cell = emitter.cell(example.dtype)
        for arm, value in zip(self.arms, values, strict=True):
            with emitter.inside(arm):
                emitter.store(value, cell)
        return lambda _: replace(emitter.load(cell), weak=example.weak)

    @property
    def values(self) -> dict[Any, Any]:
        arrays = self._join.close() if self._join else {}
        return {key: read(arrays) for key, read in self._readers.items()}


def merged_value(
    tracer: KernelTracer,
    arms: Sequence[BlockScope],
    outcomes: Sequence[Outcome],
    add_op: Callable[[], object],
    *,
    are_exclusive: bool = True,
) -> Any:
    """The one value that each arm gives. `add_op` adds the op that holds the arms."""
    if reason := disagreement(outcomes):
        raise CompileError(f"the result {reason}")
    merge = Merge(tracer, arms, {0: [x.value for x in outcomes]}, are_exclusive=are_exclusive)
    add_op()
    return merge.values[0]
