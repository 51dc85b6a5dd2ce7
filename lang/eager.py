"""Applies an operator to NumPy arrays at once, for a kernel that is interpreted."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..dialects.compute.evaluate import can_evaluate, evaluate
from ..dialects.compute.stage import Stage
from ..support import sizes
from ..support.errors import CompileError, InputError
from ..support.sizes.facts import Facts
from .graph import Graph
from .operator import Operator
from .tensor import Tensor, as_tensor
from .tracer import Invocation, Tracer, Value
from .unit import Library, Unit

_MAX_WORK = 1 << 24
"""The most points of a stage that NumPy computes, since it holds them all at once."""


class _TooHard(Exception):  # noqa: N818  (it reports no error)
    """Raised for work that must be compiled."""


class _Eager(Tracer):
    """Computes each stage as it is traced."""

    def __init__(self, library: Library, *, makes_views: bool) -> None:
        super().__init__(Unit(library), Facts())
        self._makes_views = makes_views

    def apply(self, operator: Operator, arguments: dict[str, Any]) -> Any:
        return operator.run(arguments)

    def add_call(self, call: Invocation) -> None:
        raise _TooHard

    def add_stage(self, stage: Stage) -> Value:
        if self._makes_views and (view := _view(stage)) is not None:
            return Value(stage.spec, self, view)
        if not can_evaluate(stage) or sizes.evaluate(stage.work, {}) > _MAX_WORK:
            raise _TooHard
        return Value(stage.spec, self, evaluate(stage, lambda source: source.known).copy())


def _view(stage: Stage) -> np.ndarray | None:
    array = stage.sources[0].known if stage.is_view else None
    if array is None or not array.size:
        return None
    if (window := stage.window(array.strides)) is None:
        return None
    offset, *strides = (sizes.evaluate(size, {}) for size in (window[0], *window[1]))
    first = as_strided(array, (2,), (offset,))[1:]
    return as_strided(first, [sizes.evaluate(x, {}) for x in stage.spec.shape], strides)


def with_out(
    function: Callable[..., Any], /, *positional: Any, out: Any = None, **named: Any
) -> Any:
    """Calls a function on arrays. As in a kernel, it takes `out=`, and gives rank 0 as a scalar."""
    result = function(*positional, **named)
    if out is not None:
        out[...] = result
        return out
    return tuple(x[()] for x in result) if isinstance(result, tuple) else result[()]


def apply_now(operator: Operator, /, *positional: Any, **named: Any) -> Any:
    if "out" in operator.signature.parameters or (operator.is_view and "out" not in named):
        return _apply(operator, *positional, **named)
    return with_out(partial(_apply, operator), *positional, **named)


def _apply(operator: Operator, /, *positional: Any, **named: Any) -> Any:
    def as_operand(value: Any) -> Any:
        is_typed = operator.is_pointwise and isinstance(value, np.generic)
        return np.asarray(value) if is_typed else value

    arguments = tuple(map(as_operand, positional)), {k: as_operand(v) for k, v in named.items()}
    arrays: list[np.ndarray] = []
    _map_arrays(arguments, arrays.append)

    def call(*tensors: Tensor) -> Any:
        given = iter(tensors)
        positional, named = _map_arrays(arguments, lambda _: next(given))
        return operator(*positional, **named)

    library = import_module("..ops.library", __package__).LIBRARY  # which is written with `lang`
    tracer = _Eager(library, makes_views=operator.is_view)
    try:
        with tracer.active():
            result = call(*(Tensor(tracer.constant(x)) for x in arrays))
    except _TooHard:
        return Graph(lambda: call(*map(as_tensor, arrays)))()
    except CompileError as error:
        raise InputError(error.message) from None
    return (
        tuple(x._value.known for x in result) if isinstance(result, tuple) else result._value.known
    )


def _map_arrays(value: Any, function: Callable[[np.ndarray], Any]) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_map_arrays(each, function) for each in value)
    if isinstance(value, dict):
        return {name: _map_arrays(each, function) for name, each in value.items()}
    return function(value) if isinstance(value, np.ndarray) else value
