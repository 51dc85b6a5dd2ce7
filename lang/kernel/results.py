"""The entry of a program whose kernel returns arrays, or does not declare what it returns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Block

from ...dialects import loop
from ...dialects.attributes import NamesAttr
from ...dialects.functions import names_attr
from ...support import sizes
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError
from ...support.sizes.facts import Facts, equal
from ..scalar import Scalar
from ..tensor import Tensor, value_of
from ..unit import unused_name
from .arrays import Array
from .expressions import Evaluator
from .inferences import TranslateAgain
from .joins import choices_in
from .merges import Outcome, disagreement
from .numbers import common_type, is_scalar


@dataclass(frozen=True)
class _Result:
    dtype: DType
    shape: sizes.Shape | None
    """None if data decides it. The caller then gives room for the elements, and gets the shape."""
    rank: int = 0
    example: Scalar | None = None
    """For a scalar: a value of the type that holds all that are returned."""


class Results:
    """Adds a buffer to the entry for each result, and writes it at each `return`."""

    def __init__(self, evaluate: Evaluator, block: Block, inputs: Sequence[str]) -> None:
        self.evaluate, self.tracer, self.emitter = evaluate, evaluate.tracer, evaluate.emitter
        self.block, self.inputs, self.inferred = block, inputs, self.tracer.arrays.inferred
        self.outputs: dict[str, Array] = {}
        self.capacities: list[sizes.Variable] = []
        self._shapes: list[str] = []
        self._scalars: list[str] = []
        self._first: Outcome | None = None

    def describe(self, entry: loop.FuncOp, scalar_inputs: Iterable[str]) -> None:
        entry.symbols = NamesAttr((*entry.symbols.data, *self.capacities))
        entry.outputs = names_attr(self.outputs)
        entry.shapes = names_attr(self._shapes) if self._shapes else None
        entry.scalars = names_attr([*scalar_inputs, *self._scalars])

    def finish(self, returned: Any) -> None:
        if choice := next(choices_in(returned), None):
            join = choice.join
            join.in_each_state(lambda arrays: self.finish(join.resolved(returned, arrays)))
            self.emitter.scope.is_left = True
            return
        outcome, is_first = Outcome(returned, self.emitter.quoted_line), self._first is None
        self._first = self._first or outcome
        if reason := disagreement([self._first, outcome]):
            raise CompileError(f"the result {reason}")
        several = returned if isinstance(returned, tuple | list) else (returned,)
        values = [] if returned is None else [*map(self.tracer.as_tensor, several)]
        results = [*map(self._result_for, range(len(values)), values)]
        for n, result in enumerate(results) if is_first else ():
            self._add_output(f"output{n}", result)
        if len(values) > 1:  # together, so that what they share is computed once
            self.tracer.settle(values)
        outputs, is_last = (
            iter(self.outputs.values()),
            is_first and self.emitter.scope.parent is None,
        )
        for value, result in zip(values, results, strict=True):
            if result.shape is None:
                self._write_flat(value, next(outputs), next(outputs))
            else:
                self._write(value, next(outputs), may_move=is_last)
        if self.emitter.scope.parent:
            self.emitter.add(loop.ReturnOp.create())
        self.emitter.scope.is_left = True

    def _result_for(self, position: int, value: Any) -> _Result:
        """The form of a result. If an earlier `return` needs another, translation starts again."""
        old = self.inferred.results.get(position)
        if is_scalar(value):
            earlier = old.example if old else None
            example = common_type(value) if earlier is None else common_type(value, earlier)
            if (
                old
                and earlier is not None
                and (earlier.dtype, earlier.weak) == (example.dtype, example.weak)
            ):
                return old
            new = _Result(example.dtype, (), example=example)
        elif isinstance(value, Tensor):
            shape, facts = value_of(value).spec.shape, self.tracer.facts
            if old and (old.shape is None or all(map(facts.proves, map(equal, old.shape, shape)))):
                return old
            is_known = not old and sizes.variables(*shape) <= self.emitter.symbols
            new = _Result(value.dtype, _clamped(shape) if is_known else None, value.ndim)
        else:
            raise CompileError(
                f"a kernel returns scalars and arrays, or one tuple of them, not {value!r}"
            )
        self.inferred.results[position] = new
        if old:
            raise TranslateAgain
        return new

    def _add_output(self, stem: str, result: _Result) -> None:
        def add(stem: str, spec: TensorSpec) -> str:
            name = unused_name(stem, {*self.inputs, *self.outputs})
            buffer = self.block.insert_arg(
                loop.BufferType(loop.Buffer.dense(spec)), len(self.block.args)
            )
            self.outputs[name] = self.tracer.arrays.adopt(buffer, name)
            return name

        if result.shape is not None:
            name = add(stem, result.dtype[result.shape])
            self._scalars += [] if result.example is None else [name]
            return
        capacity = self.emitter.add_symbol(f"{stem}_capacity")
        self.capacities.append(capacity)
        add(stem, result.dtype[sizes.variable(capacity)])
        self._shapes.append(add(f"{stem}_shape", DType.i64[result.rank]))

    def _write(self, value: Any, output: Array, *, may_move: bool) -> None:
        tracer = self.tracer
        if not isinstance(value, Tensor):
            return self.emitter.store(value, output.buffer)
        if may_move and tracer.is_writable(value):
            local = tracer.array(value)
            is_own = isinstance(local.buffer.owner, loop.AllocOp)
            if is_own and tracer.arrays.homes(local.part.root) == [local]:
                return tracer.arrays.place_in(local, output)
        shape = value_of(value).spec.shape  # equal to the output's, though it may look different
        view = loop.ViewOp.of(
            output.buffer, 0, loop.BufferType(loop.Buffer.dense(value.dtype[shape]))
        )
        target = tracer.arrays.adopt(self.emitter.add(view).results[0], "the result")
        tracer.assign(tracer.tensor(target), value)

    def _write_flat(self, value: Tensor, elements: Array, shape: Array) -> None:
        tracer = self.tracer
        for axis, size in enumerate(value.shape):
            self.emitter.store(size, shape.buffer, [axis])
        tracer.keep(value)
        fitting = (slice(sizes.minimum(value.size, elements.spec.count)),)
        source = value.reshape(value.size) if value.ndim == 1 else value.copy().reshape(value.size)
        tracer.assign(tracer.tensor(elements).subscript(fitting), source.subscript(fitting))


def _clamped(shape: sizes.Shape) -> sizes.Shape:
    """A shape that a caller can allocate, even for a call that will fail a check."""
    return tuple(Facts().simplify(sizes.maximum(size, 0)) for size in shape)
