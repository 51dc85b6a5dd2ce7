"""Checks a call's arguments against a signature, and works out the sizes that they give."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..support import sizes
from ..support.errors import InputError
from ..support.sizes import Shape
from .dlpack import host_array
from .signature import Parameter, Signature, SymbolSource, find_sources

_MAX_OVERLAP_WORK = 1 << 20
_DENSE = 0x101
"""NumPy's flags for an array that is row-major and aligned."""


def match_arguments(
    signature: Signature, positional: Sequence[Any], named: Mapping[str, Any]
) -> Sequence[Any]:
    """The argument for each input. A seed that is not given is drawn."""
    names = signature.input_names
    if not named and len(positional) == len(names):
        return positional
    rest = names[len(positional) :]
    if len(positional) + len(named) == len(names) and all(map(named.__contains__, rest)):
        return [*positional, *map(named.__getitem__, rest)]
    if signature.seed in rest and signature.seed not in named:
        seed = np.frombuffer(os.urandom(8), np.uint64).reshape(())
        return match_arguments(signature, positional, {**named, str(signature.seed): seed})
    if len(positional) > len(names):
        problem = f"got {len(positional)} arguments"
    elif unknown := [name for name in named if name not in names]:
        problem = f"there is no input named {unknown[0]!r}"
    elif repeated := [name for name in named if name in names[: len(positional)]]:
        problem = f"input {repeated[0]!r} is given twice"
    else:
        missing = (name for name in rest if name not in named)
        problem = f"missing input {', '.join(map(repr, missing))}"
    raise InputError(f"{problem}; the program takes ({', '.join(names)})")


def by_name(values: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise InputError(f"{what} must be a dict of arrays by name, not {type(values).__name__}")
    return values


def match_named(signature: Signature, inputs: Any, seed: Any) -> Sequence[Any]:
    """The argument for each input, from those of a `run`. Only random operators need the seed."""
    named = by_name(inputs, "the inputs")
    if seed is not None:
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
            raise InputError(f"the seed must be an integer from 0 to 2^64 - 1, not {seed!r}")
        if signature.seed:
            named = {**named, signature.seed: np.array(seed, np.uint64)}
    return match_arguments(signature, (), named)


def as_array(value: Any, parameter: Parameter) -> np.ndarray:
    """Checks an argument, and returns it as an array that shares the caller's memory."""
    name, spec = parameter.name, parameter.spec
    dtype = spec.dtype.numpy
    if parameter.scalar and isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif isinstance(value, bool | int | float) and np.result_type(dtype, value) == dtype:
        try:
            array = np.array(value, dtype)
            if spec.dtype.is_nibble and array.item() != value:  # which ml_dtypes lets wrap
                raise OverflowError
        except OverflowError:
            raise InputError(f"input {name!r} is {dtype}, which cannot hold {value}") from None
    elif hasattr(value, "__dlpack__"):
        array = host_array(value, parameter)
    else:
        wanted = "a number" if parameter.scalar else "an array"
        raise InputError(f"input {name!r} must be {wanted} of {dtype}, not {type(value).__name__}")
    if array.dtype != dtype or array.ndim != len(spec.shape):
        check_form(str(array.dtype.newbyteorder("=")), array.shape, parameter)
    if parameter.written and (np.isscalar(value) or not array.flags.writeable):
        raise InputError(f"input {name!r} is read-only, and the kernel writes it")
    return array


def as_dense_array(value: Any, parameter: Parameter) -> np.ndarray:
    """`dense` of `as_array`, for an input that is only read. It is quick if nothing needs doing."""
    spec = parameter.spec
    if type(value) is np.ndarray and value.flags.num & _DENSE == _DENSE:
        if value.dtype is spec.dtype.numpy and value.ndim == len(spec.shape):
            return value
    return dense(as_array(value, parameter))


def check_form(dtype: str, shape: tuple[int, ...], parameter: Parameter) -> None:
    name, spec = parameter.name, parameter.spec
    if dtype != spec.dtype.value:
        raise InputError(f"input {name!r} must have dtype {spec.dtype.value}, but has {dtype}")
    if len(shape) != len(spec.shape):
        raise InputError(
            f"input {name!r} must have rank {len(spec.shape)}, as in {spec}, "
            f"but has shape {list(shape)}"
        )


def dense(array: np.ndarray) -> np.ndarray:
    """Row-major, aligned and in native byte order: the array itself, or else a copy."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def check_aliasing(signature: Signature, arrays: Sequence[np.ndarray]) -> None:
    """Refuses an array that the kernel writes if it overlaps another argument, or itself."""
    names = signature.input_names
    for n in signature.written:
        if not arrays[n].flags.c_contiguous and repeats_elements(arrays[n]):
            raise InputError(f"the kernel writes {names[n]!r}, whose elements overlap")
        for m, other in enumerate(arrays):
            if m != n and shares_memory(arrays[n], other):
                raise InputError(
                    f"the kernel writes {names[n]!r}, so it must not overlap {names[m]!r}"
                )


def shares_memory(a: np.ndarray, b: np.ndarray) -> bool:
    if a.flags.owndata and b.flags.owndata:
        return a is b
    try:
        return np.shares_memory(a, b, max_work=_MAX_OVERLAP_WORK)  # pyright: ignore[reportArgumentType]
    except np.exceptions.TooHardError:
        return True


def repeats_elements(array: np.ndarray) -> bool:
    """Whether two of an array's elements overlap.

    Two that do first differ along some axis, and can be shifted so that one is at 0 there. So it is
    enough to compare the first slab along each axis with the others.
    """
    slabs = (array[(0,) * axis] for axis in range(array.ndim if array.size else 0))
    return any(shares_memory(slab[:1], slab[1:]) for slab in slabs)


def solve_symbols(declared: Sequence[Shape], actual: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The value of each symbol that some shapes decide. Nothing is checked."""
    return _solved(find_sources(declared), declared, actual)


def _solved(
    sources: Sequence[SymbolSource], declared: Sequence[Shape], actual: Sequence[tuple[int, ...]]
) -> dict[str, int]:
    values: dict[str, int] = {}
    for source in sources:
        name, input, axis = str(source.symbol), source.input, source.axis
        offset = sizes.evaluate(declared[input][axis], values | {name: 0})
        values[name] = max(0, (actual[input][axis] - offset) // source.scale)
    return values


def solve_sizes(signature: Signature, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The value of each symbol, once every dimension and requirement agrees with it.

    The capacity of a state is the least that holds it.
    """
    inputs = signature.inputs
    sources = find_sources(parameter.spec.shape for parameter in inputs)
    values = _solved(sources, [parameter.spec.shape for parameter in inputs], shapes)
    for position, shape in enumerate(shapes):
        for axis, actual in enumerate(shape):
            if actual != sizes.evaluate(inputs[position].spec.shape[axis], values):
                raise _disagreement(inputs, sources, values, position, axis, shape)
    check_requirements(signature, values)
    return values | {name: sizes.evaluate(least, values) for name, least in signature.rooms.items()}


def _disagreement(
    inputs: Sequence[Parameter],
    sources: Sequence[SymbolSource],
    values: Mapping[str, int],
    position: int,
    axis: int,
    shape: tuple[int, ...],
) -> InputError:
    parameter = inputs[position]
    size = parameter.spec.shape[axis]
    origins = [
        f", and axis {source.axis} of {inputs[source.input].name!r} "
        f"makes {source.symbol} = {values[str(source.symbol)]}"
        for source in sources
        if source.symbol in sizes.variables(size)
        and (source.input, source.axis) != (position, axis)
    ]
    return InputError(
        f"input {parameter.name!r} has shape {list(shape)}, "
        f"but its axis {axis} must be {size}{''.join(origins)}"
    )


def check_requirements(signature: Signature, values: Mapping[str, int]) -> None:
    for requirement in signature.requirements:
        condition = requirement.condition
        if not condition.holds(values):
            actual = ", ".join(
                f"{name} = {values[str(name)]}" for name in sorted(condition.variables)
            )
            raise InputError(f"{requirement.reason}, but {actual}")
