"""Python's own numbers in a kernel, which follow NumPy's rules for them.

A constant, a loop index, a size, and whatever is computed from these alone, is *weak*: beside a
typed value it takes that value's type. Weak integers have 64 bits, and weak truth values are 0
and 1 in arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...dialects.compute.expressions import Given
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes.facts import at_most
from ...support.sizes.magnitudes import wrapped
from ..scalar import Scalar, as_scalar, promote
from ..tensor import Tensor
from .emitter import Emitter

_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_MODULAR = {"add", "subtract", "multiply", *_BITWISE}
"""The operators whose low 64 bits depend only on those of their operands."""
_ARITHMETIC = {
    *("add", "subtract", "multiply", "floor_divide", "remainder", "fmod", "power"),
    *("left_shift", "right_shift", "negative", "absolute", "invert"),
}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_PROMOTING = _ARITHMETIC | _BITWISE | {"minimum", "maximum", "clip", "where"}
"""The operators that convert their operands to the dtype of their result."""


class RunTimeValue:
    """The base of what, besides scalars and tensors, exists only as the program runs."""


def is_python_value(value: Any) -> bool:
    """Whether Python can compute with it now."""
    if isinstance(value, tuple | list | dict):
        return all(map(is_python_value, value.values() if isinstance(value, dict) else value))
    if isinstance(value, slice):
        return is_python_value((value.start, value.stop, value.step))
    return not isinstance(value, Scalar | Tensor | RunTimeValue)


def is_scalar(value: Any) -> bool:
    return isinstance(value, Scalar | int | float | np.number | np.bool_)


def is_weak(value: Any) -> bool:
    if isinstance(value, Scalar):
        return value.weak
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def as_number(value: Any) -> Scalar:
    """Like `as_scalar`, but each of Python's numbers is weak."""
    return replace(as_scalar(value), weak=is_weak(value))


def as_weak(scalar: Scalar, dtype: DType) -> Scalar:
    return replace(scalar.astype(dtype), weak=True)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) or _dtype(value).kind in "biu"


def _dtype(value: Any) -> DType:
    return value.dtype if isinstance(value, Tensor) else as_scalar(value).dtype


def operands(emitter: Emitter, name: str, values: Sequence[Any]) -> list[Any]:
    """The operands of the pointwise operator `name`, with the weak ones converted as it needs."""
    places = [n for n, x in enumerate(values) if is_scalar(x) or isinstance(x, Tensor)]
    places = places[name == "where" :]  # a condition keeps its type
    numbers = [values[n] for n in places]
    if not any(map(is_weak, numbers)) or not all(map(_is_integer, numbers)):
        return list(values)
    if name in _COMPARISONS:  # as a float, a huge constant might equal the greatest u64
        numbers = [math.inf * (1 if x > 0 else -1) if _is_huge(x) else x for x in numbers]
    elif name == "power" and all(map(is_weak, numbers)):
        numbers = _for_power(emitter, _among_themselves(name, numbers))
    elif name in _PROMOTING and all(map(is_weak, numbers)):
        numbers = _among_themselves(name, numbers)
    elif name in _PROMOTING:
        dtype = DType.of(np.result_type(*(0 if is_weak(x) else _dtype(x).numpy for x in numbers)))
        numbers = [checked_cast(emitter, x, dtype) if is_weak(x) else x for x in numbers]
    converted = dict(zip(places, numbers, strict=True))
    return [converted.get(n, value) for n, value in enumerate(values)]


def as_result(name: str, values: Sequence[Any], result: Any) -> Any:
    """Marks a pointwise operator's result as weak if all its operands were."""
    if not isinstance(result, Scalar) or not all(map(is_weak, values)):
        return result
    if result.dtype is DType.u64 and _clears_top_bit(name, values):
        return as_weak(result, DType.i64)
    return replace(result, weak=True)


def _clears_top_bit(name: str, values: Sequence[Any]) -> bool:
    small = [isinstance(x, int) and 0 < x < 2**63 for x in values]
    if name == "floor_divide":
        return isinstance(values[1], int) and values[1] > 1
    if name == "remainder":
        return _dtype(values[1]) is DType.i64
    return any(small) if name == "bitwise_and" else name == "right_shift" and small[1]


def _is_huge(value: Any) -> bool:
    return isinstance(value, int) and not -(2**63) <= value < 2**64


def _among_themselves(name: str, values: Sequence[Any]) -> list[Any]:
    """Gives weak integers one dtype: `u64` if any has it or is 2^63 or more, and else `i64`."""
    for value in filter(_is_huge, values):
        if name not in _MODULAR:
            raise CompileError(f"{value} does not fit in 64 bits")
    scalars = [as_number(wrapped(x) if _is_huge(x) else x) for x in values]
    dtypes = {scalar.dtype for scalar in scalars}
    if dtypes == {DType.bool} and name not in _ARITHMETIC:
        return scalars
    return [as_weak(x, DType.u64 if DType.u64 in dtypes else DType.i64) for x in scalars]


def _for_power(emitter: Emitter, operands: list[Any]) -> list[Any]:
    """Converts the operands of a power. As in Python, a negative power of an integer is a float."""
    exponent = operands[1]
    if exponent.dtype is DType.u64 or (exponent.constant is not None and exponent.constant >= 0):
        return operands
    if exponent.size is not None and emitter.scope.facts.proves(at_most(exponent.size, 0)):
        return [as_weak(each, DType.f64) for each in operands]
    emitter.check(exponent >= 0, "an integer has a negative power; write the base as a float")
    return operands


def checked_cast(emitter: Emitter, value: Any, dtype: DType) -> Any:
    """A weak integer as a value of this dtype. As in NumPy, it is an error if it does not fit."""
    if dtype.kind not in "iu" or _dtype(value) in (dtype, DType.bool):
        return value
    scalar, (lowest, highest) = as_scalar(value), dtype.limits
    if (constant := value if isinstance(value, int) else scalar.constant) is not None:
        if not lowest <= constant <= highest:
            raise CompileError(f"{constant} does not fit in {dtype}")
        return constant
    if dtype.bits < 64:  # at 64 bits it wraps, as it does among its own kind
        test = (scalar >= lowest) & (scalar <= highest)
        emitter.check(test, f"an integer does not fit in {dtype}, which the value beside it has")
    return scalar.astype(dtype)


def common_type(*values: Any) -> Scalar:
    """A stand-in scalar with no known value, whose dtype can hold each of these values."""
    scalars = [as_number(value) for value in values]
    weak = all(scalar.weak for scalar in scalars)
    if weak and all(map(_is_integer, scalars)):
        dtype = _among_themselves("where", scalars)[0].dtype
    else:
        dtype = promote(*(x if _fits_all(x, scalars) else _unknown(x) for x in scalars))[0].dtype
    return Scalar(Given(dtype.signless, None), dtype, weak)


def _fits_all(scalar: Scalar, others: Sequence[Scalar]) -> bool:
    """False for a weak constant that a narrower integer among the others cannot hold."""
    if not scalar.weak or not isinstance(constant := scalar.size, int):
        return True
    limits = (x.dtype.limits for x in others if x.dtype.kind in "iu" and x.dtype.bits < 64)
    return all(lowest <= constant <= highest for lowest, highest in limits)


def _unknown(scalar: Scalar) -> Scalar:
    return replace(scalar, expr=Given(scalar.dtype.signless, None))
