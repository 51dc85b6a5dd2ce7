"""What the functions of Python, `math` and NumPy mean inside a kernel."""

from __future__ import annotations

import ast
import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...support.dtypes import DType
from ...support.errors import CompileError, is_users
from ...support.sizes.magnitudes import wrapped
from ..scalar import Scalar, as_scalar
from ..tensor import Tensor, as_tensor
from . import prelude
from .iteration import ITERATORS, Iteration, length_of
from .numbers import as_weak, common_type, is_python_value, is_scalar
from .printing import emit_print

if TYPE_CHECKING:
    from .expressions import Evaluator

METHODS = frozenset(
    "all any argmax argmin argsort astype clip copy cumprod cumsum diagonal dot fill flatten max "
    "mean min nonzero prod ravel repeat reshape sort squeeze std sum swapaxes take trace transpose "
    "var".split()
)
"""An array's methods."""
_NUMPY_NAMES = {"amax": "max", "amin": "min"}
_MATH_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "fabs": "absolute",
    "pow": "power",
}
_PYTHON_TYPES = {int: DType.i64, float: DType.f64, bool: DType.bool}


@dataclass(frozen=True)
class Builtin:
    """A function of the translator's own, passed to code that is being translated."""

    key: Hashable
    """What decides the types that it gives."""
    function: Callable[..., Any] = field(compare=False)

    def call_from_kernel(
        self, _: Evaluator, positional: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        return self.function(*positional, **named)


def _is_from(module: Any, function: Any) -> bool:
    return vars(module).get(getattr(function, "__name__", "")) is function


def _cast(dtype: DType, value: Any, *, weak: bool = False) -> Any:
    if isinstance(value, Tensor):
        return value.astype(dtype)
    if isinstance(value, int) and dtype.kind in "iu" and not -(2**63) <= value < 2**64:
        value = wrapped(value)  # as a float, it would saturate
    return Scalar(as_scalar(value).astype(dtype).expr, dtype, weak)


def new_array(evaluate: Evaluator, items: Any, dtype: Any = None) -> Tensor:
    """`np.array`: a new buffer, from an array or from nested lists."""
    tracer = evaluate.tracer
    if not isinstance(items, tuple | list) or is_python_value(items):
        if is_python_value(items):
            dtype = dtype and DType.of(dtype)
            return as_tensor(np.array(items, dtype and dtype.numpy)).copy()
        array = items if isinstance(items, Tensor) else tracer.boxed(as_scalar(items))
        return array.astype(dtype or array.dtype)
    if not all(map(is_scalar, items)):
        return tracer.library["stack"]([new_array(evaluate, row, dtype) for row in items])
    typed = [x.astype(x.dtype) for x in map(as_scalar, items)]
    array = tracer.arrays.allocate(DType.of(dtype or common_type(*typed).dtype)[len(items)])
    for position, item in enumerate(typed):
        tracer.emitter.store(item, array.buffer, [position])
    return tracer.tensor(array)


def _as_array(evaluate: Evaluator, items: Any, dtype: Any = None) -> Any:
    if isinstance(items, Tensor | np.ndarray) and DType.of(dtype or items.dtype) is DType.of(
        items.dtype
    ):
        return items
    return new_array(evaluate, items, dtype)


def _where(evaluate: Evaluator, condition: Any, *options: Any) -> Any:
    if options:
        return _from_numpy(evaluate, "where", condition, *options)
    return evaluate.call(prelude.nonzero, evaluate.as_array(condition))


def _flatnonzero(evaluate: Evaluator, mask: Any) -> Any:
    return evaluate.call(prelude.flatnonzero, evaluate.as_array(mask))


def _diag(evaluate: Evaluator, v: Any, k: Any = 0) -> Any:
    """Of a matrix it is a view, as NumPy's is."""
    return _from_numpy(evaluate, "diagonal" if evaluate.as_tensor(v).ndim == 2 else "diag", v, k)


def _len(evaluate: Evaluator, value: Any) -> Any:
    value = evaluate.readable(value)
    if isinstance(value, Iteration):
        return length_of(evaluate, value)
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _sum(evaluate: Evaluator, items: Any, start: Any = 0) -> Any:
    if isinstance(items, Tensor):  # as a total that starts at 0, it has the type of its terms
        total = evaluate.apply(evaluate.tracer.library["sum"], items, 0)
        items = [total if items.dtype is DType.bool else total.astype(items.dtype)]
    return functools.reduce(partial(evaluate.operate, ast.Add()), items, start)


def _extreme(name: str, evaluate: Evaluator, *values: Any) -> Any:
    library = evaluate.tracer.library
    if len(values) == 1 and isinstance(values[0], Tensor):
        return evaluate.apply(library[name[:3]], values[0], 0)
    values = tuple(values[0]) if len(values) == 1 else values
    # Python's gives one of the operands as it is, so a weak one need not fit a typed one.
    if all(map(is_scalar, values)) and (held := common_type(*values)).dtype.kind != "f":
        values = tuple(_cast(held.dtype, x, weak=held.weak) for x in values)
    return functools.reduce(partial(evaluate.apply, library[name]), values)


def _truth_of_all(name: str, evaluate: Evaluator, items: Any) -> Any:
    return as_weak(
        evaluate.apply(evaluate.tracer.library[name], evaluate.as_array(items)), DType.bool
    )


def _from_numpy(evaluate: Evaluator, name: str, /, *positional: Any, **named: Any) -> Any:
    result = evaluate.apply(evaluate.tracer.library[name], *positional, **named)
    is_whole = isinstance(result, Scalar) and result.dtype.kind != "f"
    return result.astype(result.dtype) if is_whole else result  # which is typed, as NumPy's is


_SPECIAL: dict[Any, Callable[..., Any]] = {
    **ITERATORS,
    **dict.fromkeys((np.where, np.nonzero), _where),
    np.flatnonzero: _flatnonzero,
    np.array: new_array,
    np.diag: _diag,
    slice: lambda _, *bounds: slice(*bounds),
    np.asarray: _as_array,
    np.shape: lambda _, array: array.shape,
    print: emit_print,
}
_ON_RUN_TIME_VALUES: dict[Any, Callable[..., Any]] = {
    len: _len,
    sum: _sum,
    min: partial(_extreme, "minimum"),
    max: partial(_extreme, "maximum"),
    any: partial(_truth_of_all, "any"),
    all: partial(_truth_of_all, "all"),
    tuple: lambda _, items: tuple(items),
    list: lambda _, items: list(items),
}
"""Python's own functions. On constants, Python runs them."""
_PURE = {abs, round, pow, divmod, sorted, str, *_ON_RUN_TIME_VALUES, *_PYTHON_TYPES}


def call_function(
    evaluate: Evaluator, function: Any, positional: list[Any], named: dict[str, Any]
) -> Any:
    name, library = getattr(function, "__name__", ""), evaluate.tracer.library
    if not isinstance(function, Hashable) or not callable(function):
        raise CompileError(f"{function!r} is no function")
    if isinstance(function, DType) or (
        isinstance(function, type) and issubclass(function, np.generic)
    ):
        return _cast(DType.of(function), *positional, **named)
    if function in _SPECIAL:
        return _SPECIAL[function](evaluate, *positional, **named)
    if _is_from(np, function) or function is np.linalg.norm:
        if (known := _NUMPY_NAMES.get(name, name)) in library:
            return _from_numpy(evaluate, known, *positional, **named)
    is_pure = function in _PURE or _is_from(math, function) or function in (np.finfo, np.iinfo)
    if is_pure and is_python_value((positional, named)):
        if function in (np.finfo, np.iinfo):
            positional = [DType.of(each).numpy for each in positional]
        return function(*positional, **named)
    if inspect.isfunction(function) and is_users(function.__module__):
        return evaluate.call(function, *positional, **named)

    def operator(name: str) -> Callable[..., Any]:
        return functools.partial(evaluate.apply, library[name])

    if named and is_pure:
        raise CompileError(f"in a kernel, {name} takes no arguments by name")
    if function in _ON_RUN_TIME_VALUES:
        return _ON_RUN_TIME_VALUES[function](evaluate, *positional)
    if function in _PYTHON_TYPES:
        return _cast(_PYTHON_TYPES[function], *positional, weak=True)
    if function in (abs, pow):
        return operator("absolute" if function is abs else "power")(*positional)
    if function is divmod:
        return operator("floor_divide")(*positional), operator("remainder")(*positional)
    if function in (round, math.floor, math.ceil, math.trunc) and len(positional) == 1:
        whole = operator("rint" if function is round else name)(*positional)
        return _cast(DType.i64, whole, weak=True)
    if _is_from(math, function) and name != "remainder":
        if (found := library.get(_MATH_NAMES.get(name, name))) and found.is_pointwise:
            floats = (
                x if as_scalar(x).dtype.kind == "f" else _cast(DType.f64, x, weak=True)
                for x in positional
            )
            result = evaluate.apply(found, *floats)
            return as_weak(result, DType.bool) if result.dtype is DType.bool else result
    raise CompileError(
        f"a kernel cannot call {name or function!r} this way; it can call your own functions, "
        "kernels, graphs, operators and NumPy's functions of their names, and most of `math`"
    )


def call_method(
    evaluate: Evaluator, owner: Any, name: str, positional: list[Any], named: dict[str, Any]
) -> Any:
    if name in ("reshape", "transpose") and len(positional) > 1:
        positional = [tuple(positional)]
    match name:
        case "fill":
            return evaluate.tracer.assign(owner, *positional)
        case "sort":
            return evaluate.tracer.assign(
                owner, evaluate.apply(evaluate.tracer.library[name], owner, *positional, **named)
            )
        case "flatten":
            return owner.copy().ravel()
        case "nonzero":
            return _where(evaluate, owner)
    return evaluate.apply(evaluate.tracer.library[name], owner, *positional, **named)
