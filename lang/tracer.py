"""Tracers record what Python code does with tensors, and what it requires of their sizes."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import Attribute

from ..dialects.compute.stage import Stage
from ..support import sizes
from ..support.constants import Constant
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError
from ..support.sizes import Shape, Size, evaluate
from ..support.sizes.axes import Axis, inside
from ..support.sizes.facts import Condition, Facts, Requirement
from .unit import Library, Unit

if TYPE_CHECKING:
    from .operator import Operator

_CURRENT: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


class Value:
    """A tensor's identity in a trace: what a traced stage's loads name as their source."""

    def __init__(
        self, spec: TensorSpec, tracer: Tracer, known: Constant | np.ndarray | None = None
    ) -> None:
        self.spec = spec
        is_numbers = isinstance(known, np.ndarray) and known.dtype != object
        self.contents = Constant(spec, known, None) if is_numbers else known  # pyright: ignore[reportArgumentType]
        """What tracing knows it to hold, if anything: a constant, or an array of sizes."""
        self.type: Attribute | None = None
        """Its type in the IR, if that is an author's."""
        # The table of expressions holds each source, and would keep the whole trace alive.
        self._tracer = weakref.ref(tracer)

    @property
    def known(self) -> np.ndarray | None:
        """The contents as an array, for a caller that depends on them. Objects in it are sizes."""
        return self.contents.values if isinstance(self.contents, Constant) else self.contents

    @property
    def tracer(self) -> Tracer | None:
        return self._tracer()


@dataclass(frozen=True)
class Invocation:
    """A call of one of the module's functions on tensors."""

    callee: str
    sizes: tuple[Size, ...]
    operands: tuple[Value, ...]
    results: tuple[Value, ...]


class Tracer(ABC):
    def __init__(self, unit: Unit, facts: Facts) -> None:
        self.unit = unit
        self._facts = facts
        self.requirements: list[Requirement] = []
        self._required: set[Condition] = set()
        self.bodies: list[Facts] = []
        """For each `compute` and `reduce` being traced, what is known inside it."""
        self.shapes: set[Shape] = set()
        """The shapes of some tensors that exist here, whose sizes' product cannot wrap."""
        self._indices = 0

    @property
    def library(self) -> Library:
        return self.unit.library

    @property
    def facts(self) -> Facts:
        return self._facts

    @staticmethod
    def is_active() -> bool:
        return _CURRENT.get() is not None

    @staticmethod
    def current() -> Tracer:
        tracer = _CURRENT.get()
        if tracer is None:
            raise CompileError(
                "operators run while lm.compile traces a graph or a kernel, and not on arrays"
            )
        return tracer

    @staticmethod
    def in_body() -> bool:
        tracer = _CURRENT.get()
        return tracer is not None and bool(tracer.bodies)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    @property
    def local_facts(self) -> Facts:
        return self.bodies[-1] if self.bodies else self.facts

    @contextmanager
    def over(self, extents: tuple[Size, ...]) -> Iterator[tuple[Axis, ...]]:
        """Opens the body of a `compute` or a `reduce`, and gives a new axis for each extent."""
        axes = tuple(
            Axis(sizes.index(f"t{self._indices + n}"), extent) for n, extent in enumerate(extents)
        )
        self._indices += len(axes)
        self.bodies.append(inside(self.local_facts, axes))
        try:
            yield axes
        finally:
            self.bodies.pop()

    def require(self, condition: Condition, reason: str) -> None:
        """Settles a condition on sizes now if it can, and otherwise has each call check it."""
        if condition in self._required or self.facts.proves(condition):
            return
        if self.facts.refutes(condition):
            raise CompileError(reason)
        self.requirements.append(Requirement(condition, reason))
        self._required.add(condition)
        self._facts = self.facts.assume(condition)

    def constant(self, array: Constant | np.ndarray, dtype: DType | None = None) -> Value:
        """A tensor of known contents. An array of sizes needs its `dtype` given."""
        if isinstance(array, Constant):
            return Value(array.spec, self, array)
        if array.dtype == object and all(isinstance(size, int) for size in array.flat):
            array = array.astype((dtype or DType.i64).numpy)
        if array.dtype != object:
            dtype = DType.of(array.dtype)
            array = array.astype(dtype.numpy, copy=False)  # to this machine's byte order
        return Value(TensorSpec(dtype or DType.i64, array.shape), self, array)

    @abstractmethod
    def add_stage(self, stage: Stage) -> Value: ...

    @abstractmethod
    def add_call(self, call: Invocation) -> None: ...

    def capture(self, value: Value) -> Value:
        """This tracer's value for one from another tracer. By default, that is an error."""
        raise CompileError(f"the tensor {value.spec} comes from outside; pass it as an argument")

    def new_symbol(self, *, signed: bool = False) -> Size:
        """A new symbol for a size that data will decide. By default, that is an error."""
        raise CompileError(
            "a size that depends on data belongs in a graph, and not in an operator or a kernel"
        )

    def add_measure(self, vector: Value, *, signed: bool) -> tuple[Size, ...]:
        """A new symbol for each of the integers."""
        count = evaluate(vector.spec.count, {})
        return tuple(self.new_symbol(signed=signed) for _ in range(count))

    def assign(self, target: Any, value: Any) -> None:
        """Writes an operator's result to its `out=`. Only a kernel's tracer can."""
        raise CompileError("out= writes a buffer, so it belongs in an @lm.kernel")

    @abstractmethod
    def apply(self, operator: Operator, arguments: dict[str, Any]) -> Any:
        """Calls an operator, with its arguments by parameter name."""


def require(condition: Condition, reason: str) -> None:
    Tracer.current().require(condition, reason)


def known_facts() -> Facts:
    return Tracer.current().local_facts
