"""What the functions of Python, `math` and NumPy mean inside a kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes.magnitudes import wrapped
from ..operator import Operator
from ..scalar import Scalar, as_scalar
from ..tensor import Tensor
from ..unit import Library
from .numbers import as_weak, common_type, is_scalar

ApplyOperator = Callable[..., Any]
"""Takes an operator and its arguments."""

_MATH_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "fabs": "absolute",
    "pow": "power",
}
_PYTHON_TYPES = {int: DType.i64, float: DType.f64, bool: DType.bool}


def is_python_value(value: Any) -> bool:
    """Whether Python can compute with it now."""
    if isinstance(value, tuple | list):
        return all(map(is_python_value, value))
    if isinstance(value, slice):
        return is_python_value((value.start, value.stop, value.step))
    return not isinstance(value, Scalar | Tensor)


def _is_from(module: Any, function: Any) -> bool:
    return vars(module).get(getattr(function, "__name__", "")) is function


def _cast(dtype: DType, value: Any, *, weak: bool = False) -> Any:
    if isinstance(value, Tensor):
        return value.astype(dtype)
    if isinstance(value, int) and dtype.kind in "iu" and not -(2**63) <= value < 2**64:
        value = wrapped(value)  # as a float, it would saturate
    return Scalar(as_scalar(value).astype(dtype).expr, dtype, weak)


def call_function(
    function: Any,
    positional: list[Any],
    named: dict[str, Any],
    library: Library,
    apply: ApplyOperator,
) -> Any:
    name, constant = (
        getattr(function, "__name__", ""),
        is_python_value([*positional, *named.values()]),
    )
    if isinstance(function, DType) or (
        isinstance(function, type) and issubclass(function, np.generic)
    ):
        return _cast(DType.of(function), *positional, **named)
    if _is_from(np, function) and name in library:
        result = apply(library[name], *positional, **named)
        is_whole = isinstance(result, Scalar) and result.dtype.kind != "f"
        return result.astype(result.dtype) if is_whole else result  # which is typed, as NumPy's is
    pure = function in (len, range, abs, min, max, round, pow, divmod, sum, tuple, *_PYTHON_TYPES)
    if constant and (pure or _is_from(math, function) or function in (np.array, np.asarray)):
        return function(*positional, **named)

    def operator(name: str) -> Callable[..., Any]:
        return functools.partial(apply, library[name])

    if named:
        raise CompileError(f"in a kernel, {name} takes no arguments by name")
    if function in (int, float, bool):
        return _cast(_PYTHON_TYPES[function], *positional, weak=True)
    if function is len:
        (value,) = positional
        return value.shape[0] if isinstance(value, Tensor) else len(value)
    if function in (min, max) and len(positional) > 1:
        # Python's gives one of the operands as it is, so a weak one need not fit a typed one.
        if all(map(is_scalar, positional)) and (held := common_type(*positional)).dtype.kind != "f":
            positional = [_cast(held.dtype, x, weak=held.weak) for x in positional]
        return functools.reduce(operator("minimum" if function is min else "maximum"), positional)
    if function in (abs, pow):
        return operator("absolute" if function is abs else "power")(*positional)
    if function is divmod:
        return operator("floor_divide")(*positional), operator("remainder")(*positional)
    if function in (round, math.floor, math.ceil, math.trunc) and len(positional) == 1:
        whole = operator("rint" if function is round else name)(*positional)
        return _cast(DType.i64, whole, weak=True)
    if _is_from(math, function) and name != "remainder":
        if isinstance(found := library.get(_MATH_NAMES.get(name, name)), Operator):
            floats = (
                x if as_scalar(x).dtype.kind == "f" else _cast(DType.f64, x, weak=True)
                for x in positional
            )
            result = apply(found, *floats)
            return as_weak(result, DType.bool) if result.dtype is DType.bool else result
    raise CompileError(
        f"a kernel cannot call {name or function!r} this way; it can call kernels, graphs, "
        "operators, and most of `math`"
    )
