"""Reads arrays with NumPy at all the points of some axes, as folding and packing do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import starmap

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import sizes
from .archive import aligned_empty
from .dtypes import MAX_RANK, DType
from .sizes import Function, Size, Variable
from .sizes.axes import Axis, inside
from .sizes.facts import Condition, Facts

_SIZE_FUNCTIONS = {
    Function.FLOORDIV: np.floor_divide,
    Function.MOD: np.remainder,
    Function.MIN: np.minimum,
    Function.MAX: np.maximum,
}
_MIN_SPLIT_ELEMENTS = 1 << 16


class Grid:
    """Each value is an array with a dimension for every axis, of length 1 where it is constant."""

    def __init__(self, axes: Iterable[Axis]) -> None:
        self.extents = {axis.variable: sizes.evaluate(axis.extent, {}) for axis in axes}

    def load(
        self,
        array: np.ndarray,
        indices: Sequence[Size | np.ndarray],
        guard: Sequence[Condition],
        fill: np.ndarray | None,
    ) -> np.ndarray:
        """The elements at these indices, or `fill` where the guard fails. It copies if it must."""
        if array.size == 0:
            return np.zeros((), array.dtype) if fill is None else fill
        direct = tuple(x for x in indices if not isinstance(x, np.ndarray))
        values = self._window(array, direct) if len(direct) == len(indices) else None
        if values is None and len(direct) == len(indices) and (found := self.divided_axis(direct)):
            values = self._load_split(array, direct, *found)
        if values is None:
            given = (x if isinstance(x, np.ndarray) else self.size(x) for x in indices)
            values = array[tuple(x.clip(0, n - 1) for x, n in zip(given, array.shape, strict=True))]
        return values if fill is None else np.where(self.holds(guard), values, fill)

    def divided_axis(self, indices: Iterable[Size]) -> tuple[Variable, int] | None:
        """An axis that these sizes divide by a factor of its extent, as a reshape does."""
        for call in (x for index in indices for x in sizes.calls(index) if x.function.divides):
            name, divisor = sizes.as_variable(call.arguments[0]), call.arguments[1]
            if (
                name is not None
                and name in self.extents
                and isinstance(divisor, int)
                and 1 < divisor < self.extents[name]
            ):
                if self.extents[name] % divisor == 0:
                    return name, divisor
        return None

    def _load_split(
        self, array: np.ndarray, indices: tuple[Size, ...], name: Variable, divisor: int
    ) -> np.ndarray | None:
        """Reads through strides, if cutting an axis in two makes the indices linear."""
        axes, parts = (
            [*starmap(Axis, self.extents.items())],
            (name.suffixed("o"), name.suffixed("i")),
        )
        position = list(self.extents).index(name)
        outer, inner = map(Axis, parts, (self.extents[name] // divisor, divisor))
        axes[position : position + 1] = outer, inner
        facts, values = inside(Facts(), axes), {name: outer.index * divisor + inner.index}
        split = [facts.simplify(sizes.substitute(index, values)) for index in indices]
        if len(axes) > MAX_RANK or not self.extents.keys().isdisjoint(parts):
            return None
        grid, names = Grid(axes), sizes.variables(*indices)  # simplifying may have dropped some
        found = np.broadcast_to(grid.load(array, split, (), None), grid.shape(names.union(parts)))
        return found.reshape(self.shape(names))

    def shape(self, names: Iterable[Variable]) -> tuple[int, ...]:
        names = set(names)
        return tuple(extent if name in names else 1 for name, extent in self.extents.items())

    def size(self, size: Size) -> np.ndarray:
        def factor(factor: sizes.Factor) -> np.ndarray:
            if isinstance(factor, Variable):
                return np.arange(self.extents[factor]).reshape(self.shape((factor,)))
            return reduce(_SIZE_FUNCTIONS[factor.function], map(self.size, factor.arguments))

        products = (scale * math.prod(map(factor, term)) for term, scale in sizes.terms(size))
        return np.asarray(sum(products), np.int64)

    def holds(self, conditions: Iterable[Condition]) -> np.ndarray:
        values = ((self.size(each.size), each.exact) for each in conditions)
        return reduce(np.logical_and, (x == 0 if exact else x >= 0 for x, exact in values))

    def _window(self, array: np.ndarray, indices: tuple[Size, ...]) -> np.ndarray | None:
        """Reads through strides, if the indices are linear in the axes."""
        rows = [[sizes.slope(index, name) for name in self.extents] for index in indices]
        if not all(isinstance(step, int) for row in rows for step in row):
            return None
        steps = np.array(rows, np.int64).reshape(len(indices), len(self.extents))
        origin = dict.fromkeys(self.extents, 0)
        first = np.array([sizes.value_at(index, origin) for index in indices], np.int64)
        reach = steps * (np.array(list(self.extents.values()), np.int64) - 1)
        low, high = first + np.minimum(reach, 0).sum(1), first + np.maximum(reach, 0).sum(1) + 1
        before, after = np.maximum(0, -low), np.maximum(0, high - array.shape)
        if before.any() or after.any():  # a guard will discard what is read there
            if math.prod((high - low).tolist()) > 4 * array.size:
                return None
            if (high <= 0).any() or (low >= array.shape).any():
                return None
            inside = array[tuple(map(slice, low + before, high - after))]
            array, first = np.pad(inside, list(zip(before, after, strict=True))), first - low
        start = array[(*(slice(x, None) for x in first), ...)]
        strides = np.array(array.strides, np.int64) @ steps
        shape = self.shape(sizes.variables(*indices))
        return as_strided(start, shape, strides.tolist(), writeable=False)


@dataclass(frozen=True)
class Rearrangement:
    """A function that gives an array whose elements are another's: a view, perhaps with padding."""

    dtype: DType
    axes: tuple[Axis, ...]
    indices: tuple[Size, ...]
    guard: tuple[Condition, ...]
    fill: bytes | None

    def __call__(self, array: np.ndarray) -> np.ndarray:
        grid, bits = Grid(self.axes), self.dtype.container.numpy
        shape = tuple(grid.extents.values())
        if 0 in shape:
            return np.zeros(shape, self.dtype.numpy)
        if self.guard and math.prod(shape) >= _MIN_SPLIT_ELEMENTS:
            # Packing pads only the last rows, and the others can be copied once, as a view.
            passes = np.atleast_1d(grid.holds(self.guard))
            if whole := int(passes.all(tuple(range(1, passes.ndim))).argmin()):
                result = aligned_empty(shape, self.dtype.numpy)
                result[:whole] = replace(self._rows(0, whole), guard=(), fill=None)(array)
                result[whole:] = self._rows(whole, shape[0])(array)
                return result
        fill = None if self.fill is None else np.frombuffer(self.fill, bits).reshape(())
        values = grid.load(array.view(bits), self.indices, self.guard, fill)
        return np.broadcast_to(values, shape).view(self.dtype.numpy)

    def _rows(self, start: int, end: int) -> Rearrangement:
        first, *others = self.axes
        shift = {first.variable: first.index + start}
        return replace(
            self,
            axes=(Axis(first.variable, end - start), *others),
            indices=tuple(sizes.substitute(index, shift) for index in self.indices),
            guard=tuple(each.substitute(shift) for each in self.guard),
        )
