"""A kernel's local names. A scalar that control flow merges or carries goes through a cell."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from xdsl.ir import SSAValue

from ...dialects import loop
from ...dialects.compute.expressions import Given, find
from ...support.dtypes import DType
from ...support.errors import CompileError
from ..scalar import Scalar, as_scalar
from .emitter import BlockScope, Emitter
from .inferences import Inferences
from .numbers import checked_cast, common_type, is_scalar, is_weak
from .operators import converted
from .source import stepped_names


@dataclass(frozen=True)
class _Unusable:
    reason: str


@dataclass(frozen=True)
class Cell:
    buffer: SSAValue
    example: Scalar
    """A scalar of the cell's dtype, which is weak while the cell has held only Python numbers."""
    key: Hashable = None
    initial: Any = None
    """What a loop's variable held before the loop."""
    counts: bool = False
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


def merge(emitter: Emitter, arms: Sequence[BlockScope], values: Sequence[Any]) -> Cell:
    """Makes a cell, and stores each arm's value in it. The branch must not be added yet."""
    example = common_type(*values)
    cell = Cell(emitter.cell(example.dtype), example)
    for arm, value in zip(arms, values, strict=True):
        with emitter.inside(arm):
            emitter.store(value, cell.buffer)
    return cell


class Variables:
    def __init__(self, emitter: Emitter, inferred: Inferences) -> None:
        self.emitter, self.inferred = emitter, inferred
        self.values: dict[str, Any] = {}
        self.declared: dict[str, DType] = {}
        self._carried: dict[str, Cell] = {}

    def read(self, name: str) -> Any:
        value = self.values.get(name, _Unusable("is read before it is assigned"))
        if isinstance(value, _Unusable):
            raise CompileError(f"{name} {value.reason}")
        return value

    def write(self, name: str, value: Any) -> None:
        if (name in self.declared or name in self._carried) and not is_scalar(value):
            raise CompileError(f"{name} holds a scalar, and cannot be given {value!r}")
        if name in self.declared:
            value = converted(value, self.declared[name], name)
        if cell := self._carried.get(name):
            wider = cell.type_with(value)
            if (wider.dtype, wider.weak) != (cell.example.dtype, cell.example.weak):
                self.inferred.widen_type(cell.key, wider)
            self.emitter.store(value, cell.buffer)
        self.values[name] = value

    def merge_arms(
        self, before: dict[str, Any], arms: Sequence[tuple[BlockScope, dict[str, Any]]]
    ) -> dict[str, Cell]:
        """Takes the values that the arms agree on, and returns cells for scalars that differ."""
        self.values, cells = dict(before), {}
        for name in dict.fromkeys(name for _, values in arms for name in values):
            found = [values.get(name) for _, values in arms]
            if name in before and all(value is before[name] for value in found):
                continue
            if all(map(is_scalar, found)):
                cells[name] = merge(self.emitter, [arm for arm, _ in arms], found)
            elif any(value is None or isinstance(value, _Unusable) for value in found):
                self.values[name] = _Unusable("is assigned in only one branch of an if")
            else:
                self.values[name] = _Unusable("depends on a branch, which only a scalar can")
        return cells

    @contextmanager
    def around_loop(
        self, node: ast.stmt, names: Iterable[str], *, parallel: bool
    ) -> Iterator[None]:
        """Gives cells to the scalars among `names`, which a loop assigns.

        The loop's body must start with `reload`.
        """
        outer, names, counters = dict(self._carried), list(names), stepped_names(node)
        for name in names:
            value = self.values.get(name)
            if parallel:
                if name in outer:
                    raise CompileError(
                        f"a parallel loop cannot assign {name}, which is from outside"
                    )
                self.values[name] = _Unusable(
                    "is assigned in a parallel loop, so each iteration has its own; "
                    "for a total, store to an array and use ops.sum"
                )
            elif name not in outer and is_scalar(value):
                example = self.inferred.types.get((node, name), common_type(value))
                buffer = self.emitter.cell(example.dtype)
                self._carried[name] = Cell(buffer, example, (node, name), value, name in counters)
                if is_weak(value) and not example.weak and as_scalar(value).dtype.kind != "f":
                    value = checked_cast(self.emitter, value, example.dtype)
                self.write(name, value)
            elif name not in outer:
                self.values[name] = _Unusable(
                    "changes in a loop, so it must be a scalar that is assigned before the loop"
                )
        before = dict(self.values)
        yield
        self.values = before
        self.reload(names)
        self._carried = outer

    def reload(self, names: Iterable[str]) -> None:
        for name in names:
            if cell := self._carried.get(name):
                self.values[name] = cell.read(self.emitter)
