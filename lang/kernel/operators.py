"""Operators inside a kernel.

A view is made at once. Any other operator waits, across statements too, until its result is stored,
or something is written, or control flow starts. All that waits then becomes one small graph, which
is fused and scheduled as any graph is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, Protocol

import numpy as np

from ...dialects import loop
from ...dialects.compute.stage import Stage
from ...support import sizes
from ...support.constants import Constant
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError
from ...support.sizes.facts import Condition, Facts
from ..operator import Definition, Operator, define, map_tensors, tensors_in
from ..scalar import Scalar, as_scalar, known_magnitudes, promote
from ..tensor import Tensor, as_tensor, value_of
from ..tracer import Invocation, Tracer, Value
from ..unit import Unit
from .applications import Application, Pending
from .arrays import Array, Arrays
from .mirrors import is_contiguous, is_view
from .overlap import are_apart
from .views import MAX_DIVISOR_WEIGHT


class Holder(Protocol):
    def __call__(self, *, reused: bool) -> Iterable[Tensor]:
        """The tensors of one function's live names."""
        ...


_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2}
_MAX_DEPTH = 64
"""A longer chain of operators is computed in parts."""


def check_assignable(source: DType, target: DType, subject: str) -> None:
    if _KINDS[source.kind] > _KINDS[target.kind]:
        raise CompileError(
            f"{subject} is {target}, but is given {source}; convert it with {target}(...)"
        )


def converted(value: Any, dtype: DType, subject: str) -> Scalar:
    """A scalar for a place of this dtype. It may be rounded or wrapped, but not change its kind."""
    scalar = as_scalar(value)
    check_assignable(scalar.dtype, dtype, subject)
    promote(scalar, dtype(0))  # refuses a number that does not fit
    return scalar.astype(dtype)


class KernelTracer(Tracer):
    def __init__(self, unit: Unit, arrays: Arrays) -> None:
        super().__init__(unit, Facts())
        self.arrays, self.emitter = arrays, arrays.emitter
        self._stored: dict[Value, Array] = {}
        self._applications: dict[Value, Application] = {}
        self._constants: dict[Value, Constant] = {}
        self._waiting: dict[Value, None] = {}
        """This statement's results that nothing has used yet."""
        self._suspended: list[Iterable[Value]] = []
        """The same, for each statement that is in a call of the current function."""
        self._named: set[Value] = set()
        """The results that a name has held. Each is one array, which views share."""
        self._holders: list[Holder] = []
        self._arrays: dict[int, tuple[np.ndarray, Tensor]] = {}
        self.has_deferred = False
        """Whether a name may hold a result that is not computed yet."""
        self.has_choices = False
        """Whether a name may hold different arrays on different paths."""

    @property
    def facts(self) -> Facts:
        return self.emitter.scope.facts

    def require(self, condition: Condition, reason: str) -> None:
        used = sorted(condition.variables & self.emitter.symbols)
        self.emitter.require([condition], reason, {str(x): sizes.variable(x) for x in used})

    def _refuse(self, *_: Any) -> NoReturn:
        raise CompileError("in a kernel, write a loop, or put this in an @lm.operator")

    def add_stage(self, stage: Stage) -> Value:
        self._refuse()

    def add_call(self, call: Invocation) -> None:
        self._refuse()

    # Between tensors and arrays

    def tensor(self, array: Array) -> Tensor:
        value = Value(array.spec, self)
        self._stored[value] = array
        return Tensor(value)

    def as_tensor(self, value: Any) -> Any:
        """Turns a NumPy array into a constant tensor, the same one each time that it is used."""
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in self._arrays:
            self._arrays[id(value)] = value, as_tensor(value)
        return self._arrays[id(value)][1]

    def array(self, tensor: Tensor) -> Array:
        """The tensor in memory. One that is still an expression is computed now."""
        value = value_of(tensor)
        if value.known is not None:
            constant = self._constants.setdefault(value, Constant.of(value.known))
            return self.arrays.constant(constant)
        if value not in self._stored:
            if (application := self._applications[value]).operator.is_view:
                self._store(application.results, self._make_views(application))
            else:
                self._compute([value])
        return self._stored[value]

    def _store(self, values: Iterable[Value], arrays: Iterable[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self._stored[value] = array
            self._waiting.pop(value, None)

    def _compute(self, values: Sequence[Value]) -> list[Array]:
        """Computes values into new buffers, with the parts of them that names will read again."""
        if self.has_deferred:
            parts = self._pending(values).applications
            values = [*values, *(x for x in self._held(reused=True) if x in parts)]
        results = [*dict.fromkeys(y for x in values for y in self._applications[x].results)]
        arrays = [self.arrays.allocate(each.spec) for each in results]
        self._run(results, arrays)
        self._store(results, arrays)
        return arrays

    def _make_views(self, application: Application) -> list[Array]:
        origin, count = self._origin(application.results[0]), len(application.results)
        is_array = origin in self._stored or origin in self._named
        source = self.array(application.source) if is_array else None
        operands = application.operands
        if source and (
            views := self._views(application.operator, application.definition, operands)
        ):
            return [self.array(view) for view in views]
        results = self._compute(application.results)[:count]
        if source:
            self._mirror(application.operator, source, results[0])
        # Writes to what NumPy might have made a view would be lost without a word.
        is_shared = source or origin.known is not None
        return [
            replace(x, frozen="no strides express this view") if is_shared else x for x in results
        ]

    def _origin(self, value: Value) -> Value:
        """The value that this one is a view of, through the views that are not computed yet."""
        while value not in self._stored and (application := self._applications.get(value)):
            if not application.operator.is_view:
                break
            value = application.source._value
        return value

    def _mirror(self, operator: Operator, source: Array, copy: Array) -> None:
        def refill() -> None:
            reshaped = self.library["reshape"](self.tensor(source), copy.spec.shape)
            self._waiting.pop(reshaped._value, None)
            self._run([reshaped._value], [copy])

        buffer, is_ravel = loop.buffer_of(source.buffer), operator is self.library["ravel"]
        shares = is_contiguous(buffer) if is_ravel else is_view(buffer, copy.spec.shape)
        self.arrays.mirrors.add(copy.part.root, source.part.root, shares, refill)

    def keep(self, tensor: Tensor) -> None:
        """Computes an expression that must outlive its statement."""
        if value_of(tensor) in self._applications:
            self.array(tensor)

    def name(self, tensor: Tensor) -> None:
        """Hands an expression to a name, whose function then says how long it is needed."""
        if (application := self._applications.get(value := value_of(tensor))) is None:
            return
        may_not_fit = not application.operands and not known_magnitudes().fits(value.spec.count)
        if application.operator.is_view or may_not_fit:  # allocating it checks its size
            self.array(tensor)
        elif value not in self._stored:
            self._named.add(value)
            self._waiting.pop(value, None)
            self.has_deferred = True

    @contextmanager
    def holding(self, holder: Holder) -> Iterator[None]:
        """While a function is translated, in the middle of its caller's statement."""
        waiting, self._waiting = self._waiting, {}
        self._holders.append(holder)
        self._suspended.append(waiting)
        yield
        self._holders.pop()
        self._suspended.pop()
        self._waiting = waiting

    def wait_for(self, returned: Any) -> None:
        """Makes what a function has returned a part of the current statement."""
        self._waiting |= dict.fromkeys(x._value for x in tensors_in(returned))

    def _held(self, *, reused: bool) -> list[Value]:
        return [tensor._value for holder in self._holders for tensor in holder(reused=reused)]

    def is_writable(self, tensor: Tensor) -> bool:
        """Whether it is an array or a view of one, and not a result that has no name."""
        origin = self._origin(value_of(tensor))
        return origin in self._stored or origin in self._named

    def writable(self, target: Any) -> Tensor:
        if not isinstance(target, Tensor) or not self.is_writable(target):
            raise CompileError(
                "only a buffer, or a view of one that strides express, can be written"
            )
        self.keep(target)
        return target

    def boxed(self, scalar: Scalar) -> Tensor:
        array = self.arrays.allocate(scalar.dtype[()])
        self.emitter.store(scalar, array.buffer)
        return self.tensor(array)

    def settle(self, more: Any = ()) -> None:
        """Computes all that waits, and the tensors in `more`, before a write or control flow."""
        values = [*self._waiting, *(x._value for x in tensors_in(more))]
        values += (value for each in self._suspended for value in each)
        values += self._held(reused=False) if self.has_deferred else ()
        values = [x for x in values if x in self._applications and x not in self._stored]
        if results := [x for x in values if not self._applications[x].operator.is_view]:
            self._compute(results)
        for value in values:
            self.array(Tensor(value))
        self.has_deferred = False

    def end_statement(self) -> None:
        self._waiting.clear()

    # Operators

    def apply(self, operator: Operator, arguments: dict[str, Any]) -> Any:
        definition = self._define(operator, arguments)
        operands = [value_of(tensor) for tensor in tensors_in(arguments)]
        if operator in (self.library["empty"], self.library["empty_like"]):
            return self.tensor(self.arrays.allocate(definition.results[0].spec))
        if operator is self.library["reshape"] and operands[0] in self._applications:
            if any(sizes.weight(size) > MAX_DIVISOR_WEIGHT for size in operands[0].spec.shape):
                self.array(Tensor(operands[0]))  # in memory, it is reshaped with no division
        results = self._views(operator, definition, operands) if operator.is_view else None
        if results is None and operator.is_view and (source := self._stored.get(operands[0])):
            if (short := self.arrays.with_short_extents(source)) is not source:
                tensor = self.tensor(short)
                arguments, operands = map_tensors(arguments, lambda _: tensor), [tensor._value]
                definition = self._define(operator, arguments)
        if results is None:
            values = tuple(Value(result.spec, self) for result in definition.results)
            waiting = (x for x in operands if x in self._applications and x not in self._stored)
            depth = 1 + max((self._applications[x].depth for x in waiting), default=0)
            location = self.emitter.location
            application = Application(operator, arguments, definition, location, values, depth)
            self._applications |= dict.fromkeys(values, application)
            self._waiting = dict.fromkeys(x for x in (*self._waiting, *values) if x not in operands)
            results = tuple(map(Tensor, values))
            if depth >= _MAX_DEPTH:
                self.array(results[0])
        return results if definition.returns_tuple else results[0]

    def _define(self, operator: Operator, arguments: dict[str, Any]) -> Definition:
        definition = define(operator, arguments, self)
        for requirement in definition.requirements:
            self.require(requirement.condition, requirement.reason)
        return definition

    def _views(
        self, operator: Operator, definition: Definition, operands: Sequence[Value]
    ) -> tuple[Tensor, ...] | None:
        if any(value not in self._stored for value in operands):
            return None
        if operator is self.library["ravel"] and not self.arrays.is_dense(
            self._stored[operands[0]]
        ):
            return None  # NumPy's copies, even where strides could express it
        arrays = {x: self._stored[y] for x, y in zip(definition.parameters, operands, strict=True)}
        for step in definition.steps:
            assert not isinstance(step, Invocation)
            value, stage = step
            if (view := self.arrays.view(arrays[stage.sources[0]], stage)) is None:
                return None
            arrays[value] = view
        return tuple(self.tensor(arrays[value]) for value in definition.results)

    def assignable(self, value: Any, dtype: DType) -> Tensor:
        """A value as it would be stored in an array of this dtype."""
        if isinstance(value, Scalar | int | float):
            return self.boxed(converted(value, dtype, "the array"))
        value = as_tensor(value)
        check_assignable(value.dtype, dtype, "the array")
        return value if value.dtype is dtype else self.library["astype"](value, dtype)

    def assign(self, target: Any, value: Any) -> None:
        """`target[...] = value`, as if the value were computed in full first."""
        array, value = self.array(self.writable(target)), self.assignable(value, target.dtype)
        if value.shape != target.shape:
            value = self.library["broadcast_to"](value, target.shape)
        self._waiting.pop(source := value_of(value), None)
        self.settle()
        reads, stored = self._reads(source), self._stored
        unsafe = {
            x: stored[x]
            for x, is_aligned in reads
            if not self._is_safe(array, stored[x], is_aligned)
        }
        if all(_axes_in(each.spec) < _axes_in(array.spec) for each in unsafe.values()):
            stored |= {x: self._copied(x) for x in unsafe}  # a row is less to copy than the result
        else:
            source = self.tensor(self._copied(source))._value
        self._run([source], [array])
        stored |= unsafe

    def _copied(self, value: Value) -> Array:
        self._run([value], [scratch := self.arrays.allocate(value.spec)])
        return scratch

    def _is_safe(self, target: Array, source: Array, pointwise: bool) -> bool:
        in_place = pointwise and source.part == target.part
        return in_place or are_apart(source.part, target.part, self.facts)

    def _reads(self, root: Value) -> Iterator[tuple[Value, bool]]:
        """Each array that an expression reads, and whether only at the element that it gives."""
        pending = self._pending([root])
        moved = set[Value]()
        for value, each in reversed(pending.applications.items()):
            is_aligned = value not in moved and (each.operator.is_pointwise or each.is_broadcast)
            moved.update(
                x
                for x in each.operands
                if not is_aligned or len(x.spec.shape) != len(value.spec.shape)
            )
        return ((x, x not in moved) for x in pending.leaves if x in self._stored)

    def _pending(self, values: Iterable[Value]) -> Pending:
        return Pending(values, self._applications, self._stored)

    def _run(self, values: Sequence[Value], targets: Sequence[Array]) -> None:
        """Fills the targets. A size that may be a broadcast 1 gets code of its own for that."""
        pending, emitter = self._pending(values), self.emitter
        if not (conditions := pending.no_broadcasts(self.facts)):
            return self._call(pending, targets, None)
        arms = emitter.scope.nested(), emitter.scope.nested()
        for arm, exact in zip(arms, (self.facts, None), strict=True):
            with emitter.inside(arm):
                self._call(pending, targets, exact)
        emitter.add(loop.IfOp.of(conditions, *(arm.block for arm in arms)))

    def _call(self, pending: Pending, targets: Sequence[Array], exact: Facts | None) -> None:
        emitter = self.emitter
        function = pending.graph(self.unit, emitter.scope.conditions, emitter.location, exact)
        if unbound := set(function.symbols.data) - emitter.bound_names:
            raise CompileError(f"no parameter has the size {min(unbound)}")
        self.unit.functions.append(function)
        inputs = [self._stored[leaf] for leaf in pending.leaves if leaf.known is None]
        for arrays, writes in ((inputs, False), (targets, True)):
            for array in arrays:
                self.arrays.touch(array, writes=writes)
        buffers = [array.buffer for array in (*inputs, *targets)]
        arguments = map(sizes.variable, function.symbols.data)
        emitter.add(loop.CallOp.of(function.function_name, arguments, buffers))


def _axes_in(spec: TensorSpec) -> int:
    return sum(size != 1 for size in spec.shape)
