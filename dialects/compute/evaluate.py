"""Computes a stage with NumPy, at compile time: for folding and for packing constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes import Function, Size, Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition
from .expressions import Apply, Check, Expr, Given, Index, Literal, Load, Reduce, find, postorder
from .stage import Stage

_MAX_AXES = 32
_SIZE_FUNCTIONS = {
    Function.FLOORDIV: np.floor_divide,
    Function.MOD: np.remainder,
    Function.MIN: np.minimum,
    Function.MAX: np.maximum,
}


def can_evaluate(stage: Stage) -> bool:
    """Whether NumPy can compute a stage now, given its sources.

    Its sizes must be fixed, it may use no scalar from outside, and each primitive needs an
    evaluator.
    """
    names = stage.body.variables | sizes.variables(*stage.spec.shape)
    return (
        all(x.is_index for x in names)
        and all(node.is_rectangular for node in find(stage.body, Reduce))
        and len(stage.bound_names) <= _MAX_AXES
        and not find(stage.body, Given)
        and all(node.primitive.evaluator for node in find(stage.body, Apply))
    )


def evaluate(stage: Stage, arrays: Callable[[Any], np.ndarray]) -> np.ndarray:
    """The stage's tensor, given the array of each source. A view of a source is not copied."""
    shape = tuple(sizes.evaluate(size, {}) for size in stage.spec.shape)
    if 0 in shape:
        return np.zeros(shape, stage.dtype.numpy)
    inner = (axis for node in find(stage.body, Reduce) for axis in node.axes)
    grid = _Grid((*stage.axes, *inner), arrays)
    with np.errstate(all="ignore"):
        result = grid.evaluate(stage.body)
    result = result[(..., *[0] * (result.ndim - len(shape)))]
    return np.broadcast_to(result, shape).view(stage.dtype.numpy)


class _Grid:
    """Evaluates expressions at all the points of some axes at once.

    Each value is an array with a dimension for every axis, of length 1 where it does not vary.
    """

    def __init__(self, axes: Iterable[Axis], arrays: Callable[[Any], np.ndarray]) -> None:
        self.extents = {axis.variable: sizes.evaluate(axis.extent, {}) for axis in axes}
        self.arrays = arrays

    def evaluate(self, root: Expr) -> np.ndarray:
        values: dict[Expr, np.ndarray] = {}
        for node in postorder(root, lambda node: isinstance(node, Reduce)):
            if isinstance(node, Reduce):
                value = self._reduce(node)
            else:
                value = self._node(node, [values[operand] for operand in node.operands])
            value = np.asarray(value).astype(node.dtype.numpy, copy=False)
            values[node] = value if value.ndim else value.reshape(self._shape(()))
        return values[root]

    def _node(self, node: Expr, operands: list[np.ndarray]) -> np.ndarray:
        match node:
            case Literal():
                return node.array
            case Index():
                return self._size(node.size)
            case Load():
                return self._load(node, operands)
            case Apply():
                return node.primitive.evaluate(operands, node.dtype)
            case Check():
                if not operands[0].all():
                    raise CompileError(node.message)
                return operands[1]
        raise AssertionError(f"{node} has no value at compile time")

    def _shape(self, names: Iterable[Variable]) -> tuple[int, ...]:
        names = set(names)
        return tuple(extent if name in names else 1 for name, extent in self.extents.items())

    def _size(self, size: Size) -> np.ndarray:
        def factor(factor: sizes.Factor) -> np.ndarray:
            if isinstance(factor, Variable):
                return np.arange(self.extents[factor]).reshape(self._shape((factor,)))
            return reduce(_SIZE_FUNCTIONS[factor.function], map(self._size, factor.arguments))

        products = (scale * math.prod(map(factor, term)) for term, scale in sizes.terms(size))
        return np.asarray(sum(products), np.int64)

    def _holds(self, condition: Condition) -> np.ndarray:
        value = self._size(condition.size)
        return value == 0 if condition.exact else value >= 0

    def _load(self, load: Load, positions: list[np.ndarray]) -> np.ndarray:
        array = self.arrays(load.source).view(load.dtype.numpy)
        if array.size == 0:
            return load.fill.array if load.fill else np.zeros((), array.dtype)
        values = None if positions else self._window(array, load.direct_indices)
        if values is None:
            given = iter(positions)
            indices = (next(given) if isinstance(x, Expr) else self._size(x) for x in load.indices)
            values = array[
                tuple(x.clip(0, n - 1) for x, n in zip(indices, array.shape, strict=True))
            ]
        if load.fill is None:
            return values
        return np.where(
            reduce(np.logical_and, map(self._holds, load.guard)), values, load.fill.array
        )

    def _window(self, array: np.ndarray, indices: tuple[Size, ...]) -> np.ndarray | None:
        """Reads through strides, if the indices are linear in the axes."""
        rows = [[sizes.slope(index, name) for name in self.extents] for index in indices]
        if not all(isinstance(step, int) for row in rows for step in row):
            return None
        steps = np.array(rows, np.int64).reshape(len(indices), len(self.extents))
        origin = dict.fromkeys(self.extents, 0)
        first = np.array([sizes.value_at(index, origin) for index in indices], np.int64)
        reach = steps * (np.array(list(self.extents.values()), np.int64) - 1)
        before = np.maximum(0, -(first + np.minimum(reach, 0).sum(1)))
        after = np.maximum(0, first + np.maximum(reach, 0).sum(1) + 1 - array.shape)
        if before.any() or after.any():  # a guard will discard what is read there
            if math.prod((before + after + array.shape).tolist()) > 4 * array.size:
                return None
            array = np.pad(array, list(zip(before, after, strict=True)))
        start = array[(*(slice(x, None) for x in first + before), ...)]
        strides = np.array(array.strides, np.int64) @ steps
        shape = self._shape(sizes.variables(*indices))
        return as_strided(start, shape, strides.tolist(), writeable=False)

    def _reduce(self, node: Reduce) -> np.ndarray:
        names = [axis.variable for axis in node.axes]
        if any(self.extents[name] == 0 for name in names):
            return node.identity.array
        values = self.evaluate(node.body)
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, self._shape(names)))
        for name in names:
            position = list(self.extents).index(name)
            while (length := values.shape[position]) > 1:  # pairwise, which keeps sums accurate
                left, middle, right = np.split(values, [length // 2, (length + 1) // 2], position)
                joined = node.combiner.evaluate((left, right), node.dtype)
                values = np.concatenate([joined, middle], position)
        return values
