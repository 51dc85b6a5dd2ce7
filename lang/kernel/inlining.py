"""Calls that are translated in place: of plain functions, and of kernels with types left open."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ...support import sizes
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError, LaminaError
from ...support.sizes import Size, Variable
from ...support.sizes.facts import equal
from ..scalar import Scalar
from ..signatures import TypedFunction, bind_symbols, symbols_and_rules
from ..tensor import Tensor
from ..unit import Callee
from .expressions import Evaluator, Frame
from .merges import form_of, is_array
from .numbers import is_python_value, is_scalar
from .operators import converted
from .source import KernelSource
from .statements import translate_inline

_MAX_CALLS = 4096
"""Each call is a copy of the function, so calls within calls can multiply."""


class Inliner:
    """For one kernel, and all that it calls."""

    def __init__(self) -> None:
        self._sources: dict[Any, KernelSource] = {}
        self._calls = 0

    def __call__(
        self, caller: Evaluator, function: Any, positional: Sequence[Any], named: Mapping[str, Any]
    ) -> Any:
        source = self._source_of(function)
        name, self._calls = source.function.__name__, self._calls + 1
        if is_open(caller, source):
            raise CompileError(f"{name} calls itself; mark it @lm.kernel, and declare its results")
        if self._calls > _MAX_CALLS:
            raise CompileError(
                f"over {_MAX_CALLS} calls would be copied in; mark {name} @lm.kernel(inline=False)"
            )
        try:
            bound = inspect.signature(source.function).bind(*positional, **named)
        except TypeError as error:
            raise CompileError(f"{name}: {error}") from None
        bound.apply_defaults()
        arguments, is_kernel = bound.arguments, isinstance(function, TypedFunction)
        types = function.declared_types() if is_kernel else {}
        dims = _bind_dims(caller, name, types, arguments) if is_kernel else caller.frame.dims
        site = caller.frame.site, source.function, _form([*arguments.values()])
        callee = Evaluator(Frame(source, self, caller.frame, dims, site), caller.tracer)
        callee.variables.declared |= {k: v for k, v in types.items() if isinstance(v, DType)}
        for key, value in arguments.items():
            callee.variables.write(key, value)
        results = function.result_types() if is_kernel else None
        line = caller.emitter.quoted_line
        try:
            result = translate_inline(callee, lambda value: as_declared(callee, value, results))
        except LaminaError as error:
            error.message += f"\n  called at {line}" if error.place else ""
            raise
        caller.tracer.wait_for(result)
        return result

    def _source_of(self, function: Any) -> KernelSource:
        if isinstance(function, TypedFunction):
            return function.source  # pyright: ignore[reportAttributeAccessIssue]
        if hasattr(function, "__wrapped__"):
            raise CompileError(f"{function.__name__} has a decorator, which a kernel cannot run")
        if function not in self._sources:
            self._sources[function] = KernelSource(function)
        return self._sources[function]


def is_open(evaluate: Evaluator, source: KernelSource) -> bool:
    """Whether a function is being translated, so that a call of it is recursive."""
    return any(frame.source.function is source.function for frame in evaluate.frame.chain())


def _bind_dims(
    caller: Evaluator, name: str, types: Mapping[str, TensorSpec | DType], arguments: dict[str, Any]
) -> Mapping[Variable, Size]:
    specs, given = {k: v for k, v in types.items() if isinstance(v, TensorSpec)}, []
    for key, spec in specs.items():
        if not isinstance(array := caller.as_tensor(arguments[key]), Tensor):
            raise CompileError(f"{name} takes {key}: {spec}, but is given a scalar")
        given.append(TensorSpec(array.dtype, array.shape))
    return bind_symbols(name, Callee(name, specs, *symbols_and_rules(specs), ()), given)


def _form(value: Any) -> Hashable:
    """All of an argument that can decide the types of a function's variables."""
    if isinstance(value, tuple | list):
        return tuple(map(_form, value))
    if is_array(value):
        return form_of(value)
    if isinstance(value, Scalar):
        return value.dtype, value.weak
    is_stable = isinstance(value, Hashable) and is_python_value(value)
    return type(value), value if is_stable and value == value else None


def as_declared(evaluate: Evaluator, value: Any, declared: Any) -> Any:
    """A returned value, converted to the types after the function's `->`, if it has some."""
    if declared is None:
        return value
    if isinstance(declared, tuple):
        if not isinstance(value, tuple) or len(value) != len(declared):
            raise CompileError(f"the kernel is declared to return {len(declared)} values")
        return tuple(as_declared(evaluate, *pair) for pair in zip(value, declared, strict=True))
    if isinstance(declared, DType) and is_scalar(value):
        return converted(value, declared, "the result")
    reason = f"the kernel is declared to return {declared}, but returns {form_of(value)}"
    array = evaluate.as_tensor(value)
    if isinstance(declared, DType) or not isinstance(array, Tensor):
        raise CompileError(reason)
    if (array.dtype, array.ndim) != (declared.dtype, len(declared.shape)):
        raise CompileError(reason)
    shape = (sizes.substitute(size, evaluate.frame.dims) for size in declared.shape)
    evaluate.emitter.require(map(equal, array.shape, shape), f"the result must be {declared}")
    return array
