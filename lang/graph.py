"""`@lm.graph`: a Python function of tensors, traced into the `graph` dialect."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, ClassVar

from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnitAttr, UnknownLoc

from ..dialects.attributes import spec_of
from ..dialects.functions import MAIN, names_attr
from ..dialects.graph import returned
from ..dialects.interfaces.sizes import free_variables
from ..dialects.locations import file_location
from ..support import sizes
from ..support.dtypes import TensorSpec
from ..support.errors import CompileError, LaminaError, failing_line, is_users, located
from ..support.sizes import Size, Variable
from .builder import GraphBuilder
from .operator import as_results
from .scalar import promote
from .signatures import TypedFunction, as_spec, bind_symbols, symbols_and_rules
from .tensor import Tensor, as_tensor, value_of
from .tracer import Invocation, Tracer, Value
from .unit import Callee, Library, Unit


class Graph(TypedFunction):
    """A function marked `@lm.graph`. Compile it, or call it from a graph, operator or kernel."""

    FIXES_NUMBERS: ClassVar = True

    def __call__(self, *positional: Any, **named: Any) -> Any:
        if not Tracer.is_active():
            return self.run(positional, named)
        if self.open_parameters:
            return self.function(*positional, **named)
        unit = Tracer.current().unit
        if self not in unit.callees:
            unit.callees[self] = None
            unit.callees[self] = self._trace(unit, unit.fresh_name(self.name))
        if (callee := unit.callees[self]) is None:
            raise CompileError(f"the graph {self.name} calls itself; only a kernel can")
        operands = as_operands(callee, self.match(positional, named))
        values = bind_symbols(self.name, callee, [TensorSpec(x.dtype, x.shape) for x in operands])
        specs = [spec.map(lambda size: sizes.substitute(size, values)) for spec in callee.results]
        results = invoke(callee, values, operands, specs)
        return results if callee.returns_tuple else results[0]

    def module(self, library: Library) -> ModuleOp:
        unit = Unit(library)
        self._trace(unit, MAIN)
        return ModuleOp(list(unit.functions))

    def _run(self, inputs: Mapping[str, Tensor]) -> Any:
        """Calls the function. A decorator's wrapper gets the inputs by position, not by name."""
        inputs = {**inputs, **self.fixed}
        if self._defined is self.function:
            return self.function(**inputs)
        bound = self.signature.bind(**inputs)
        return self.function(*bound.args, **bound.kwargs)

    def _trace(self, unit: Unit, name: str) -> Callee:
        frames: list[FrameType] = []

        def locate() -> LocationAttr:
            stack = list(_user_frames())
            frames[:] = frames or [x for x in stack if x.f_code is self._defined.__code__][:1]
            return (
                file_location(stack[0].f_code.co_filename, stack[0].f_lineno)
                if stack
                else UnknownLoc()
            )

        builder = GraphBuilder(unit, locate)
        with located(self.place), builder.active():
            specs = {name: as_spec(type) for name, type in self.parameter_types().items()}
            builder.assume(symbols_and_rules(specs)[1])
            inputs = {name: builder.add_input(spec, name) for name, spec in specs.items()}
            try:
                outcome = self._run(inputs)
            except LaminaError as error:
                error.place = error.place or failing_line(error)
                raise
            for frame in frames:  # its variables outlive the call, and name the values
                builder.name_values(frame.f_locals)
            role = {"inputs": names_attr(specs)} if name == MAIN else {"private": UnitAttr()}
            function = builder.finish(as_results(outcome, f"the graph {self.name}"), name, **role)
            if unknown := free_variables(function):
                raise CompileError(
                    f"no input has the size {unknown[0]}; make it a dimension of one"
                )
        unit.functions.append(function)
        results, several = map(spec_of, returned(function.block)), isinstance(outcome, tuple | list)
        return Callee(
            name, specs, builder.symbols, function.requirements.data, tuple(results), several
        )


def graph(function: Callable[..., Any]) -> Graph:
    """Decorates a function of immutable tensors, whose parameters have types like `f32[M, 64]`.

    `lm.compile` traces the function: it runs it once on tensors that have no values, and records
    the operators that it applies. Graphs, operators and kernels may call it. Called on
    arrays, it compiles itself.
    """
    return Graph(function)


def as_operands(callee: Callee, arguments: Mapping[str, Any]) -> list[Tensor]:
    """The arguments as tensors. A number or a size takes its parameter's dtype, if it can."""

    def operand(value: Any, spec: TensorSpec) -> Tensor:
        if isinstance(value, Size | float):
            if promote(value, spec.dtype(0))[0].dtype is spec.dtype:
                return as_tensor(value, spec.dtype)
        return as_tensor(value)

    return list(map(operand, arguments.values(), callee.parameters.values()))


def invoke(
    callee: Callee,
    values: Mapping[Variable, Size],
    operands: Sequence[Tensor],
    specs: Sequence[TensorSpec],
) -> tuple[Tensor, ...]:
    tracer = Tracer.current()
    results = tuple(Value(spec, tracer) for spec in specs)
    bound = tuple(values[name] for name in callee.symbols)
    tracer.add_call(Invocation(callee.name, bound, tuple(map(value_of, operands)), results))
    return tuple(map(Tensor, results))


def _user_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        if is_users(frame.f_globals.get("__name__", "")):
            yield frame
        frame = frame.f_back
