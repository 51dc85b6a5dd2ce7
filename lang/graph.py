"""`@lm.graph`: a Python function of tensors, traced into the `graph` dialect."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnknownLoc

from ..dialects.locations import describe, file_location
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError, LaminaError, located
from .builder import GraphBuilder
from .dim import declared_requirements
from .operator import as_results
from .tracer import Library

_PACKAGE = __name__.partition(".")[0]


class Graph:
    """Compile it with `lm.compile`. Called from another graph, it is traced in place."""

    def __init__(self, function: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._scope = scope

    def __call__(self, *positional: Any, **named: Any) -> Any:
        return self._function(*positional, **named)

    def trace(self, library: Library) -> ModuleOp:
        code = self._function.__code__
        builder = GraphBuilder(library, _user_location)
        with located(f"{code.co_filename}:{code.co_firstlineno}"), builder.active():
            specs = self._parameter_specs()
            builder.assume(r for spec in specs.values() for r in declared_requirements(spec.shape))
            inputs = {name: builder.add_input(spec, name) for name, spec in specs.items()}
            try:
                returned = self._function(**inputs)
            except LaminaError as error:
                error.place = _failing_line(error)
                raise
            results = as_results(returned, f"the graph {self._function.__name__}")
            return ModuleOp([builder.finish(results, list(specs))])

    def _parameter_specs(self) -> dict[str, TensorSpec]:
        specs = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            spec = parameter.annotation
            if isinstance(spec, str):  # under `from __future__ import annotations`
                try:
                    spec = eval(spec, self._function.__globals__, self._scope)
                except NameError as error:
                    raise CompileError(f"in the type of {name!r}: {error}") from None
            if isinstance(spec, DType):
                spec = TensorSpec(spec, ())
            named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if not isinstance(spec, TensorSpec) or not named:
                raise CompileError(f"the parameter {name!r} needs a type, such as f32[M, 64]")
            if any(isinstance(size, int) and size < 0 for size in spec.shape):
                raise CompileError(f"the parameter {name!r} has a negative size: {spec}")
            specs[name] = spec
        return specs


def graph(function: Callable[..., Any]) -> Graph:
    """Defines a graph: a function whose parameters have types such as `f32[M, 64]`."""
    postponed = any(isinstance(type, str) for type in function.__annotations__.values())
    return Graph(function, dict(sys._getframe(1).f_locals) if postponed else {})


def _is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in (_PACKAGE, "contextlib")


def _user_location() -> LocationAttr:
    frame = inspect.currentframe()
    while frame is not None and not _is_users(frame):
        frame = frame.f_back
    return file_location(frame.f_code.co_filename, frame.f_lineno) if frame else UnknownLoc()


def _failing_line(error: BaseException) -> str | None:
    """The innermost line of the user's code that the error passed through."""
    place, step = None, error.__traceback__
    while step is not None:
        if _is_users(step.tb_frame):
            place = describe(file_location(step.tb_frame.f_code.co_filename, step.tb_lineno))
        step = step.tb_next
    return place
