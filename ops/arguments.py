"""How the library's functions take their arguments.

An operator is one `graph.apply`. A function is traced in place, as the operators and stages that it
is made of, so it may also use control flow and sizes that depend on data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

import numpy as np

from ..lang.tensor import Tensor, as_tensor
from ..support.errors import CompileError
from .shapes import as_tuple, require_equal

F = TypeVar("F", bound=Callable[..., Any])


def _normalized(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return as_tensor(value)
    if isinstance(value, list | tuple | range):
        return tuple(map(_normalized, value))
    return value.item() if isinstance(value, np.generic) else value


def library_function(function: F) -> F:
    """Lets a function take arrays as constants, and report an argument of the wrong type."""

    @functools.wraps(function)
    def wrapped(*positional: Any, **named: Any) -> Any:
        positional, named = _normalized(positional), {k: _normalized(v) for k, v in named.items()}
        try:
            return function(*positional, **named)
        except (AttributeError, TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            given = ", ".join((*map(repr, positional), *(f"{k}={v!r}" for k, v in named.items())))
            raise CompileError(f"{function.__name__} cannot take ({given}): {error}") from error

    return cast(F, wrapped)


def check_choice(what: str, value: Any, choices: Collection[str]) -> None:
    """Refuses a value that is not among `choices`, and lists them."""
    if value not in choices:
        raise CompileError(f"{what} is one of {', '.join(choices)}, not {value!r}")


def check_floats(function: str, *tensors: Tensor) -> None:
    """Refuses a tensor of integers or bools."""
    for x in tensors:
        if x.dtype.kind != "f":
            raise CompileError(f"{function} takes floats, not {x}")


def require_shape(what: str, x: Tensor, *shape: Any) -> None:
    """Requires `x` to have this shape, in which a string names a size that may be anything."""
    reason = f"{what} must be [{', '.join(map(str, shape))}], not {x}"
    if x.ndim != len(shape):
        raise CompileError(reason)
    for size, wanted in zip(x.shape, shape, strict=True):
        if not isinstance(wanted, str):
            require_equal(size, wanted, reason)


def for_each_axis(what: str, value: Any, count: int) -> tuple[Any, ...]:
    """A value for each of `count` axes, from one that serves them all or from one for each."""
    values = as_tuple(value) if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        raise CompileError(f"{what} needs one value, or one for each of {count} axes, not {value}")
    return values
