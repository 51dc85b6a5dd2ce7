"""A function's local names. A scalar that control flow merges or carries goes through a cell."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from xdsl.ir import SSAValue

from ...dialects import loop
from ...dialects.compute.expressions import Given, find
from ...support.dtypes import DType
from ...support.errors import CompileError
from ..operator import tensors_in
from ..scalar import Scalar, as_scalar
from ..tensor import Tensor
from .emitter import BlockScope, Emitter
from .joins import Choice, choices_in
from .liveness import Liveness, Names, bound_names, loaded_names, rebound_names, targets_of
from .merges import Merge, Outcome, disagreement, is_array
from .numbers import checked_cast, common_type, is_scalar, is_weak
from .operators import KernelTracer, converted
from .source import stepped_names


@dataclass(frozen=True)
class _Unusable:
    reason: str


def is_usable(value: Any) -> bool:
    return value is not None and not isinstance(value, _Unusable)


_UNASSIGNED = _Unusable("is read before it is assigned")
_PRIVATE = _Unusable(
    "is assigned in a parallel loop, so each iteration has its own; for a total, start it before "
    "the loop, and there only update it, with one of +=, *=, min or max"
)


@dataclass(frozen=True)
class _Cell:
    """Holds a scalar that a loop carries."""

    buffer: SSAValue
    example: Scalar
    """A scalar of the cell's dtype, which is weak while the cell has held only Python numbers."""
    key: Hashable
    initial: Any
    """What the variable held before the loop."""
    counts: bool
    """Whether the loop steps it, as in `n += 1`, and so may take it past a narrow type."""

    def read(self, emitter: Emitter) -> Scalar:
        return replace(emitter.load(self.buffer), weak=self.example.weak)

    def type_with(self, value: Any) -> Scalar:
        """A scalar of the type that the cell needs in order to hold this value too."""
        if not self.example.weak or is_weak(value) or self.example.dtype.kind == "f":
            return common_type(self.example, value)
        # A total takes the type of its terms, as in NumPy. A value that is replaced may not.
        loads = (node.value.owner for node in find(as_scalar(value).expr, Given))
        is_total = any(isinstance(x, loop.LoadOp) and x.accessed is self.buffer for x in loads)
        is_whole = as_scalar(self.initial).dtype.kind != "f" and as_scalar(value).dtype.kind in "iu"
        if is_total and is_whole and as_scalar(self.initial).constant is None:
            return common_type(value)
        may_count_on = self.counts and is_whole and not is_total
        return common_type(self.example if may_count_on else self.initial, value)


class Variables:
    def __init__(self, tracer: KernelTracer, liveness: Liveness, site: Hashable) -> None:
        """`site` tells apart the calls of a function that is translated for each."""
        self.tracer, self.emitter, self.liveness = tracer, tracer.emitter, liveness
        self.inferred, self.site = tracer.arrays.inferred, site
        self.values: dict[str, Any] = {}
        self.declared: dict[str, DType] = {}
        self._carried: dict[str, _Cell] = {}
        self._places: dict[tuple[str, int], Outcome] = {}
        """Where each name was given each value, by the value's identity."""
        self._live = self._reused = Names()

    def read(self, name: str) -> Any:
        value = self.values.get(name, _UNASSIGNED)
        if isinstance(value, _Unusable):
            raise CompileError(f"{name} {value.reason}")
        return value

    def write(self, name: str, value: Any) -> None:
        if name in self._carried and not is_scalar(value):
            self.require_agreement(name, self._carried[name].initial, value)
        if name in self.declared:
            if not is_scalar(value):
                raise CompileError(f"{name} holds a scalar, and cannot be given {value!r}")
            value = converted(value, self.declared[name], name)
        if cell := self._carried.get(name):
            wider = cell.type_with(value)
            if (wider.dtype, wider.weak) != (cell.example.dtype, cell.example.weak):
                self.inferred.widen_type(cell.key, wider)
            self.emitter.store(value, cell.buffer)
        for tensor in tensors_in(value):
            self.tracer.name(tensor)
            self._live |= {name}
        self.values[name] = value
        self._places[name, id(value)] = Outcome(value, self.emitter.quoted_line)

    def _outcome(self, name: str, value: Any) -> Outcome:
        return self._places.get((name, id(value))) or Outcome(value, self.emitter.quoted_line)

    def require_agreement(self, name: str, *values: Any) -> None:
        """Refuses values that one name cannot hold on different paths."""
        if reason := disagreement([self._outcome(name, value) for value in values]):
            raise CompileError(f"{name} {reason}")

    # Which expressions of arrays must be computed

    def begin(self, node: ast.stmt) -> None:
        self._live = self._reused = self.liveness.before[node]
        if not isinstance(node, ast.If | ast.For | ast.While) and self.tracer.has_deferred:
            repeated = (name for name, n in Counter(loaded_names(node)).items() if n > 1)
            self._reused = self._surviving(node).union(repeated)

    def finish_reading(self, node: ast.stmt) -> None:
        """Says that a statement has read all its names, and has only its write left."""
        self._live = self._reused = self._surviving(node)

    def end(self, node: ast.stmt) -> None:
        self._live = self._reused = self.liveness.after[node]

    def _surviving(self, node: ast.stmt) -> Names:
        return self.liveness.after[node] - bound_names(targets_of(node))

    def held(self, *, reused: bool) -> Iterator[Tensor]:
        """The arrays that may still be read. `reused` leaves out those read once more, now."""
        names = self._reused if reused else self._live
        return tensors_in([value for name, value in self.values.items() if name in names])

    # Branches

    def merge_arms(
        self,
        before: Mapping[str, Any],
        arms: Sequence[tuple[BlockScope, Mapping[str, Any]]],
        live: Names,
        add_branch: Callable[[], object],
    ) -> None:
        """Gives each name its value after a branch, which `add_branch` adds."""
        self.values, differing = dict(before), dict[Hashable, Sequence[Any]]()
        for name in dict.fromkeys(name for _, values in arms for name in values):
            found = [values.get(name, _UNASSIGNED) for _, values in arms]
            if name in before and all(value is before[name] for value in found):
                continue
            if name not in live:
                self.values[name] = _UNASSIGNED
            elif any(isinstance(value, _Unusable) for value in found):
                reasons = (x for x in found if isinstance(x, _Unusable) and x is not _UNASSIGNED)
                advice = "is assigned in only one branch of an if; give it a value before the if"
                self.values[name] = next(reasons, _Unusable(advice))
            elif reason := disagreement([self._outcome(name, value) for value in found]):
                self.values[name] = _Unusable(reason)
            else:
                differing[name] = found
        merge = Merge(self.tracer, [arm for arm, _ in arms], differing)
        add_branch()
        self.values |= merge.values

    def choice_among(self, names: Iterable[str]) -> Choice | None:
        """The first value of these names that is one of several arrays, or None."""
        return next(choices_in([self.values.get(name) for name in names]), None)

    # Loops

    def carried_arrays(self, node: ast.For | ast.While) -> list[str]:
        """The names of arrays that a turn of a loop may rebind, for a later turn or statement."""
        names = rebound_names(node) & self.liveness.around(node)
        return [name for name, value in self.values.items() if name in names and is_array(value)]

    @contextmanager
    def around_loop(self, node: ast.For | ast.While, names: Sequence[str]) -> Iterator[None]:
        """Gives cells to the scalars among `names`, which a loop assigns.

        The loop's body must start with `reload`.
        """
        outer, counters, rebound = dict(self._carried), stepped_names(node), rebound_names(node)
        live = self.liveness.around(node)
        for name in (x for x in names if x not in outer):
            value = self.values.get(name)
            if is_scalar(value) and name in live:
                key = self.site, node, name
                example = self.inferred.types.get(key, common_type(value))
                buffer = self.emitter.cell(example.dtype)
                self._carried[name] = _Cell(buffer, example, key, value, name in counters)
                if is_weak(value) and not example.weak and as_scalar(value).dtype.kind != "f":
                    value = checked_cast(self.emitter, value, example.dtype)
                place = self._outcome(name, value)
                self.write(name, value)
                self._places[name, id(value)] = place
            elif name in rebound or not is_array(value):
                self.values[name] = _Unusable(
                    "changes in a loop, so it must be a scalar or an array that is assigned before "
                    "the loop"
                )
        before = dict(self.values)
        yield
        self.values = before
        self.reload(names)
        self._carried = outer

    @contextmanager
    def around_parallel(self, node: ast.For, names: Sequence[str]) -> Iterator[None]:
        """Hides the names that a parallel loop assigns, since each iteration has its own."""
        outer, rebound = self._carried, rebound_names(node)
        for name in names:
            if name in rebound or not is_array(self.values.get(name)):
                self.values[name] = _PRIVATE
        before = dict(self.values)
        self._carried = {name: cell for name, cell in outer.items() if name not in names}
        yield
        self.values, self._carried = before, outer

    def require_own(self, node: ast.For, names: Iterable[str]) -> None:
        """Refuses a parallel loop's names if an outer loop would carry their values on."""
        for name in names:
            if name in self._carried and name in self.liveness.around(node):
                raise CompileError(f"{name} {_PRIVATE.reason}")

    def reload(self, names: Iterable[str]) -> None:
        for name in names:
            if cell := self._carried.get(name):
                self.values[name] = cell.read(self.emitter)
