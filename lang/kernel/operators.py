"""Operators inside a kernel.

A view is made at once. Any other operator waits until its result is stored or named, and the
whole expression then becomes a small graph, which is fused and scheduled as any graph is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from xdsl.dialects.builtin import LocationAttr, UnitAttr

from ...dialects import loop
from ...dialects.attributes import NamesAttr, RequirementsAttr
from ...dialects.compute.stage import Stage
from ...dialects.constants import Constant
from ...dialects.interfaces.sizes import free_variables
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes.facts import Condition, Facts, Requirement
from ..builder import GraphBuilder
from ..operator import Definition, Operator, define, map_tensors, tensors_in
from ..scalar import Scalar, as_scalar, promote
from ..tensor import Tensor, as_tensor, value_of
from ..tracer import Invocation, Tracer, Value
from ..unit import Unit
from .arrays import Array, Arrays
from .mirrors import is_view
from .overlap import are_apart
from .views import MAX_DIVISOR_WEIGHT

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


@dataclass(eq=False)
class _Application:
    operator: Operator
    arguments: dict[str, Any]
    definition: Definition
    location: LocationAttr
    results: tuple[Value, ...]
    depth: int
    """The longest chain of operators that ends in this one, and waits to be computed."""

    @property
    def source(self) -> Tensor:
        """The operand of a view."""
        return next(tensors_in(self.arguments))


class KernelTracer(Tracer):
    def __init__(self, unit: Unit, arrays: Arrays) -> None:
        super().__init__(unit, Facts())
        self.arrays, self.emitter = arrays, arrays.emitter
        self._stored: dict[Value, Array] = {}
        self._applications: dict[Value, _Application] = {}
        self._constants: dict[Value, Constant] = {}
        self._waiting: dict[Value, None] = {}
        """This statement's results that nothing has used yet."""

    @property
    def facts(self) -> Facts:
        return self.emitter.scope.facts

    def require(self, condition: Condition, reason: str) -> None:
        self.emitter.require([condition], reason)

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

    def array(self, tensor: Tensor) -> Array:
        """The tensor in memory. One that is still an expression is computed now."""
        value = value_of(tensor)
        if value.known is not None:
            constant = self._constants.setdefault(value, Constant.of(value.known))
            return self.arrays.constant(constant)
        if value not in self._stored:
            application = self._applications[value]
            for each, array in zip(application.results, self._compute(application), strict=True):
                self._stored[each] = array
                self._waiting.pop(each, None)
        return self._stored[value]

    def _compute(self, application: _Application) -> list[Array]:
        origin = self._origin(application.results[0])
        source = self.array(application.source) if origin in self._stored else None
        if source and (views := self._views(application.definition, [application.source._value])):
            return [self.array(view) for view in views]
        results = [self.arrays.allocate(each.spec) for each in application.results]
        self._run([*map(Tensor, application.results)], results)
        if source:
            self._mirror(source, results[0])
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

    def _mirror(self, source: Array, copy: Array) -> None:
        def refill() -> None:
            reshaped = self.library["reshape"](self.tensor(source), copy.spec.shape)
            self._waiting.pop(reshaped._value, None)
            self._run([reshaped], [copy])

        shares = is_view(loop.buffer_of(source.buffer), copy.spec.shape)
        self.arrays.mirrors.add(copy.part.root, source.part.root, shares, refill)

    def keep(self, tensor: Tensor) -> None:
        """Computes an expression that must outlive its statement."""
        if value_of(tensor) in self._applications:
            self.array(tensor)

    def boxed(self, scalar: Scalar) -> Tensor:
        array = self.arrays.allocate(scalar.dtype[()])
        self.emitter.store(scalar, array.buffer)
        return self.tensor(array)

    def settle(self) -> None:
        """Computes the pending expressions, before a write can change what they read."""
        for value in list(self._waiting):
            self.array(Tensor(value))

    def end_statement(self) -> None:
        self._waiting.clear()

    # Operators

    def apply(self, operator: Operator, arguments: dict[str, Any]) -> Any:
        definition = self._define(operator, arguments)
        operands = [value_of(tensor) for tensor in tensors_in(arguments)]
        if operator is self.library["empty"]:
            return self.tensor(self.arrays.allocate(definition.results[0].spec))
        if operator is self.library["reshape"] and operands[0] in self._applications:
            if any(sizes.weight(size) > MAX_DIVISOR_WEIGHT for size in operands[0].spec.shape):
                self.array(Tensor(operands[0]))  # in memory, it is reshaped with no division
        results = self._views(definition, operands) if operator.is_view else None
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
            application = _Application(operator, arguments, definition, location, values, depth)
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
        self, definition: Definition, operands: Sequence[Value]
    ) -> tuple[Tensor, ...] | None:
        if any(value not in self._stored for value in operands):
            return None
        arrays = {x: self._stored[y] for x, y in zip(definition.parameters, operands, strict=True)}
        for step in definition.steps:
            assert not isinstance(step, Invocation)
            value, stage = step
            if (view := self.arrays.view(arrays[stage.sources[0]], stage)) is None:
                return None
            arrays[value] = view
        return tuple(self.tensor(arrays[value]) for value in definition.results)

    def assign(self, target: Any, value: Any) -> None:
        """`target[...] = value`, as if the value were computed in full first."""
        if not isinstance(target, Tensor) or value_of(target) not in self._stored:
            raise CompileError(
                "only a buffer, or a view of one that strides express, can be written"
            )
        array, library = self.array(target), self.library
        if isinstance(value, Scalar | int | float):
            value = self.boxed(converted(value, target.dtype, "the array"))
        value = as_tensor(value)
        check_assignable(value.dtype, target.dtype, "the array")
        if value.dtype is not target.dtype:
            value = library["astype"](value, target.dtype)
        if value.shape != target.shape:
            value = library["broadcast_to"](value, target.shape)
        self._waiting.pop(value_of(value), None)
        self.settle()
        if not all(self._is_safe(array, *read) for read in self._reads(value, pointwise=True)):
            scratch = self.arrays.allocate(array.spec)
            self._run([value], [scratch])
            value = self.tensor(scratch)
        self._run([value], [array])

    def _is_safe(self, target: Array, source: Array, pointwise: bool) -> bool:
        in_place = pointwise and source.part == target.part
        return in_place or are_apart(source.part, target.part, self.facts)

    def _reads(self, tensor: Tensor, *, pointwise: bool) -> Iterator[tuple[Array, bool]]:
        """Each array that an expression reads, and whether only at the element that it gives."""
        value = value_of(tensor)
        if value in self._stored:
            yield self._stored[value], pointwise
        elif application := self._applications.get(value):
            for operand in tensors_in(application.arguments):
                same = application.operator.is_pointwise and operand.shape == tensor.shape
                yield from self._reads(operand, pointwise=pointwise and same)

    def _run(self, tensors: Sequence[Tensor], targets: Sequence[Array]) -> None:
        """Makes a graph of the expressions, and calls it to fill the targets."""
        builder = GraphBuilder(self.unit, lambda: self.emitter.location)
        inputs: list[Array] = []
        images: dict[Value, Tensor] = {}

        def image(tensor: Tensor) -> Tensor:
            value = tensor._value
            if value in images:
                return images[value]
            if value in self._stored:
                inputs.append(self._stored[value])
                images[value] = builder.add_input(value.spec)
            elif value.known is not None:
                images[value] = Tensor(builder.constant(value.known))
            else:
                application = self._applications[value]
                arguments = map_tensors(application.arguments, image)
                builder.locate = lambda: application.location
                found = builder.apply(application.operator, arguments)
                images.update(zip(application.results, tensors_in(found), strict=True))
            return images[value]

        with builder.active():
            builder.assume(map(Requirement.plain, self.emitter.scope.conditions))
            results = [value_of(image(tensor)) for tensor in tensors]
            last = self._applications.get(tensors[0]._value)
            name = self.unit.fresh_name(last.operator.name if last else "copy")
            function = builder.finish(results, name, private=UnitAttr())
        known, function.requirements = function.requirements.data, RequirementsAttr(())
        symbols = (*function.symbols.data, *free_variables(function))
        if unbound := set(symbols) - self.emitter.bound_names:
            raise CompileError(f"no parameter has the size {min(unbound)}")
        function.symbols = NamesAttr(symbols)
        kept = (each for each in known if each.condition.variables <= set(symbols))
        function.requirements = RequirementsAttr(tuple(kept))
        self.unit.functions.append(function)
        for arrays, writes in ((inputs, False), (targets, True)):
            for array in arrays:
                self.arrays.touch(array, writes=writes)
        buffers = [array.buffer for array in (*inputs, *targets)]
        self.emitter.add(loop.CallOp.of(name, map(sizes.variable, symbols), buffers))
