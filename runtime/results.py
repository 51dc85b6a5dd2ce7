"""A call's results: the arrays that its caller gives for them, and those that data shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..support.errors import InputError
from .arguments import as_array, by_name, dense, repeats_elements, shares_memory
from .signature import Parameter

MIN_CAPACITY = 1024
_MAX_DOUBLED = 1 << 14


class Destinations:
    """The arrays that a caller has passed as `out=`."""

    def __init__(self, out: Any, results: Iterable[Parameter]) -> None:
        self._given, self._arrays = by_name(out, "out"), dict[str, np.ndarray]()
        known = {each.name: each for each in results}
        for name, value in self._given.items():
            if name not in known:
                raise InputError(
                    f"there is no result named {name!r}; the results are ({', '.join(known)})"
                )
            try:
                array = as_array(value, replace(known[name], written=True, scalar=False))
            except InputError as error:
                message = error.message.replace(", and the kernel writes it", "")
                raise InputError(message.replace("input", "out", 1)) from None
            if not array.flags.c_contiguous and repeats_elements(array):
                raise InputError(f"the elements of out {name!r} overlap")
            for other in (x for x in self._arrays if shares_memory(array, self._arrays[x])):
                raise InputError(f"out {name!r} must not overlap out {other!r}")
            self._arrays[name] = array

    def direct(
        self, name: str, shape: tuple[int, ...], inputs: Iterable[np.ndarray]
    ) -> np.ndarray | None:
        """The array for a result, if it was given and the program can write straight into it."""
        if (array := self._arrays.get(name)) is None:
            return None
        self._check_shape(name, shape)
        is_dense = array.flags.c_contiguous and dense(array) is array
        return array if is_dense and not any(shares_memory(array, x) for x in inputs) else None

    def fill(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Copies in the results that were written elsewhere. Returns the caller's arrays."""
        for name in self._arrays:
            self._check_shape(name, np.shape(results[name]))
        for name, array in self._arrays.items():
            if results[name] is not array:
                array[...] = results[name]
        return dict(self._given)

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if (given := self._arrays[name].shape) != shape:
            raise InputError(f"out {name!r} must have shape {list(shape)}, but has {list(given)}")


class Trimmed:
    """The outputs of one call, of which some are flat and are followed by their shapes."""

    def __init__(self, outputs: Sequence[np.ndarray], flat: Iterable[int]) -> None:
        self._outputs = outputs
        self._shapes = {n: outputs[n + 1].tolist() for n in flat}
        self._fills = [(math.prod(x), outputs[n].size) for n, x in self._shapes.items()]

    @property
    def is_cut_short(self) -> bool:
        return any(count > room for count, room in self._fills)

    def better_capacities(self) -> list[int] | None:
        """None if each output had enough room, and not far too much."""
        if all(count <= room <= 8 * count + MIN_CAPACITY for count, room in self._fills):
            return None
        # The program clears the spare room, so a large result gets only a quarter more.
        return [max(x + max(min(x, _MAX_DOUBLED), x // 4), MIN_CAPACITY) for x, _ in self._fills]

    def results(self) -> list[np.ndarray]:
        return [
            _fitted(output, self._shapes[n]) if n in self._shapes else output
            for n, output in enumerate(self._outputs)
            if n - 1 not in self._shapes
        ]


def _fitted(flat: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The start of a flat result, in its shape. It is a copy if most of the room would be idle."""
    used = flat[: math.prod(shape)].reshape(shape)
    return used if 2 * used.size >= flat.size else used.copy()
