"""The types on a Python function's parameters, and the sizes that a call gives its symbols."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import ModuleOp

from ..runtime.signature import find_sources
from ..support import sizes
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError, InputError
from ..support.sizes import Size, Variable
from ..support.sizes.facts import Condition, Requirement, equal
from .dim import declared_requirements
from .forms import Fixed, Form, Typed, form_of
from .tracer import Tracer, require
from .unit import Callee, Library


class TypedFunction(ABC):
    """A Python function whose parameters have types such as `f32[M, 64]`, or take a call's."""

    FIXES_NUMBERS: ClassVar = False
    """Whether a Python number that is passed with no type is a constant of the program."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise CompileError(f"expected a Python function, but got {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.function, self.name = function, function.__name__
        self.signature = inspect.signature(function)
        self._defined = inspect.unwrap(function, stop=_wraps_no_function)
        """The function under any decorators, which is the one that has the types."""
        postponed = any(isinstance(type, str) for type in function.__annotations__.values())
        self._scope = _defining_scope(self._defined) if postponed else {}
        self._forms: Mapping[str, Form] = {}
        """For a specialized copy: the form of each argument whose parameter has no type."""
        self._specialized: dict[tuple[Form, ...], Self] = {}
        self._program: Callable[..., Any] | None = None

    @abstractmethod
    def __call__(self, *positional: Any, **named: Any) -> Any: ...

    @abstractmethod
    def module(self, library: Library) -> ModuleOp:
        """A module with this as its entry."""

    @property
    def place(self) -> str:
        code = self._defined.__code__
        return f"{code.co_filename}:{code.co_firstlineno}"

    def resolve(self, annotation: Any) -> Any:
        """Under `from __future__ import annotations`, a type is text until it is needed."""
        if not isinstance(annotation, str):
            return annotation
        try:
            return eval(annotation, self._defined.__globals__, self._scope)
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise CompileError(f"in the type {annotation}: {error}") from None

    def declared_types(self) -> dict[str, TensorSpec | DType]:
        """The parameters that have one of Lamina's types. Any other annotation is only a hint."""
        types = {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise CompileError(f"the parameter {name!r} needs a type, such as f32[M, 64]")
            if isinstance(type := self.resolve(parameter.annotation), TensorSpec | DType):
                if any(isinstance(size, int) and size < 0 for size in as_spec(type).shape):
                    raise CompileError(f"the parameter {name!r} has a negative size: {type}")
                types[name] = type
        return types

    @property
    def open_parameters(self) -> list[str]:
        """The parameters that take their types from each call."""
        known = self.declared_types()
        return [x for x in self.signature.parameters if x not in known and x not in self._forms]

    def parameter_types(self) -> dict[str, TensorSpec | DType]:
        """The type of each parameter that gets its value as the program runs."""
        if missing := self.open_parameters:
            raise CompileError(f"the parameter {missing[0]!r} needs a type, such as f32[M, 64]")
        given = {k: v.type_for(k) for k, v in self._forms.items() if isinstance(v, Typed)}
        types = self.declared_types() | given
        return {name: types[name] for name in self.signature.parameters if name in types}

    @property
    def fixed(self) -> dict[str, Any]:
        """The arguments that a specialized copy holds as constants."""
        return {name: x.value for name, x in self._forms.items() if isinstance(x, Fixed)}

    @property
    def weak(self) -> set[str]:
        """The parameters that are given Python's own numbers."""
        return {name for name, x in self._forms.items() if isinstance(x, Typed) and x.is_weak}

    def specialized_for(self, arguments: Mapping[str, Any]) -> Self:
        """A copy whose open parameters have the types of these arguments."""
        if not (names := self.open_parameters):
            return self
        forms = self.forms_of(names, arguments)
        if forms not in self._specialized:
            self._specialized[forms] = self.specialized(dict(zip(names, forms, strict=True)))
        return self._specialized[forms]

    def specialized(self, forms: Mapping[str, Form]) -> Self:
        result = copy.copy(self)
        result._forms, result._specialized, result._program = forms, {}, None
        return result

    def forms_of(self, names: Iterable[str], arguments: Mapping[str, Any]) -> tuple[Form, ...]:
        return tuple([form_of(x, arguments[x], fixes_numbers=self.FIXES_NUMBERS) for x in names])

    def run(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Calls it on arrays. The first call compiles it."""
        # The compiler is built on this package, so it is found by name.
        self._program = program = self._program or import_module("..", __package__).compile(self)
        return program(*self.arguments(positional, named).values())

    def arguments(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """Like `match`, for a call on arrays."""
        if not named and len(positional) == len(self.signature.parameters):
            return dict(zip(self.signature.parameters, positional, strict=True))
        try:
            return self.match(positional, named)
        except CompileError as error:
            raise InputError(error.message) from None

    def match(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*positional, **named)
        except TypeError as error:
            raise CompileError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return bound.arguments


def _wraps_no_function(function: Any) -> bool:
    return not inspect.isfunction(function.__wrapped__)


def _defining_scope(function: Callable[..., Any]) -> dict[str, Any]:
    frame = sys._getframe()
    while frame is not None and frame.f_globals is not function.__globals__:
        frame = frame.f_back
    return dict(frame.f_locals) if frame and frame.f_locals is not frame.f_globals else {}


def as_spec(type: TensorSpec | DType) -> TensorSpec:
    return TensorSpec(type, ()) if isinstance(type, DType) else type


def symbols_and_rules(
    parameters: Mapping[str, TensorSpec],
) -> tuple[tuple[Variable, ...], tuple[Requirement, ...]]:
    """The parameters' symbols in order of first appearance, and the constraints on them."""
    shapes = [spec.shape for spec in parameters.values()]
    found = (name for shape in shapes for size in shape for name in sorted(sizes.variables(size)))
    symbols = tuple(dict.fromkeys(found))
    if unknown := set(symbols) - {source.symbol for source in find_sources(shapes)}:
        raise CompileError(f"no parameter's shape decides the size {min(unknown)}")
    return symbols, tuple(dict.fromkeys(r for x in shapes for r in declared_requirements(x)))


def bind_symbols(label: str, callee: Callee, given: Sequence[TensorSpec]) -> dict[Variable, Size]:
    """The value of each of the callee's symbols at one call. Requires the shapes to agree."""
    wanted = list(callee.parameters.values())
    reasons = [
        f"{label} takes {name}: {spec}, but is given {actual}"
        for (name, spec), actual in zip(callee.parameters.items(), given, strict=True)
    ]
    for spec, actual, reason in zip(wanted, given, reasons, strict=True):
        if spec.dtype is not actual.dtype or len(spec.shape) != len(actual.shape):
            raise CompileError(reason)
    values: dict[Variable, Size] = {}
    for source in find_sources(spec.shape for spec in wanted):
        size, actual = (specs[source.input].shape[source.axis] for specs in (wanted, given))
        offset = sizes.substitute(size, values | {source.symbol: 0})
        values[source.symbol] = value = (actual - offset) // source.scale
        if value != actual:
            require(Condition(value), reasons[source.input])
    for spec, actual, reason in zip(wanted, given, reasons, strict=True):
        for size, extent in zip(spec.shape, actual.shape, strict=True):
            require(equal(sizes.substitute(size, values), extent), reason)
    for name in callee.symbols:
        if name not in values:  # the callee finds it in its data
            values[name] = Tracer.current().new_symbol(signed=name.is_signed)
    for rule in callee.requirements:
        bound = ", ".join(f"{name} = {values[name]}" for name in sorted(rule.condition.variables))
        require(rule.condition.substitute(values), f"for {label} with {bound}, {rule.reason}")
    return values
