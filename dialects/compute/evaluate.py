"""Computes a stage with NumPy, at compile time: for folding and for packing constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ...support import sizes
from ...support.archive import aligned, aligned_empty
from ...support.constants import Constant, derive, derive_later
from ...support.errors import CompileError
from ...support.grids import Grid, Rearrangement
from ...support.sizes import Variable
from ...support.sizes.axes import Axis
from .expressions import (
    Apply,
    Check,
    Expr,
    Given,
    Index,
    Literal,
    Load,
    Reduce,
    find,
    postorder,
    substitute,
)
from .stage import Stage

_MAX_AXES = 32
_SLAB_ELEMENTS = 1 << 18
_MIN_UNROLLED, _MAX_UNROLLED = 1 << 14, 8


def can_evaluate(stage: Stage) -> bool:
    """Whether NumPy can compute a stage now, given its sources.

    Its sizes must be fixed, it may use no scalar or index from outside, and each primitive needs an
    evaluator.
    """
    return (
        stage.body.variables.issubset(axis.variable for axis in stage.axes)
        and not sizes.variables(*stage.spec.shape)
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
    if math.prod(shape) > 2 * _SLAB_ELEMENTS and not stage.is_view:
        if shape[0] > 1 and stage.axes[0].variable in stage.body.variables:
            return _in_slabs(stage, shape, arrays)
    if math.prod(shape) >= _MIN_UNROLLED and not stage.is_view:
        found = Grid(stage.axes).divided_axis(x for y in stage.loads for x in y.direct_indices)
        if found and found[1] <= _MAX_UNROLLED:
            return _in_turns(stage, shape, arrays, *found)
    inner = (axis for node in find(stage.body, Reduce) for axis in node.axes)
    grid = _Grid((*stage.axes, *inner), arrays)
    with np.errstate(all="ignore"):
        result = grid.evaluate(stage.body)
    result = result[(..., *[0] * (result.ndim - len(shape)))]
    return np.broadcast_to(result, shape).view(stage.dtype.numpy)


def _in_slabs(
    stage: Stage, shape: tuple[int, ...], arrays: Callable[[Any], np.ndarray]
) -> np.ndarray:
    """Evaluates a large stage a few rows at a time, so that its temporaries stay small."""
    result, (first, *others) = aligned_empty(shape, stage.dtype.numpy), stage.axes
    rows = max(_SLAB_ELEMENTS // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], rows):
        slab = result[start : start + rows]
        body = substitute(stage.body, {first.variable: first.index + start})
        slab[...] = evaluate(
            Stage(stage.dtype, (Axis(first.variable, len(slab)), *others), body), arrays
        )
    return result


def _in_turns(
    stage: Stage,
    shape: tuple[int, ...],
    arrays: Callable[[Any], np.ndarray],
    name: Variable,
    step: int,
) -> np.ndarray:
    """Evaluates every `step`-th element along an axis at once, as unpacking bits calls for."""
    result, axes = aligned_empty(shape, stage.dtype.numpy), list(stage.axes)
    position = [axis.variable for axis in axes].index(name)
    axes[position] = Axis(name, shape[position] // step)
    for start in range(step):
        body = substitute(stage.body, {name: step * sizes.variable(name) + start})
        part = (*[slice(None)] * position, slice(start, None, step))
        result[part] = evaluate(Stage(stage.dtype, tuple(axes), body), arrays)
    return result


def fold(stage: Stage, constants: Callable[[Any], Constant], *, dense: bool = False) -> Constant:
    """The stage's tensor, given the constant of each source, without a look at their values.

    A `dense` result is ready to be stored in a program. Any other may be a view of a source.
    """
    sources, load = [*map(constants, stage.sources)], stage.body
    if stage.is_view and isinstance(load, Load):
        fill = load.fill and load.fill.raw
        copy = Rearrangement(stage.dtype, stage.axes, load.direct_indices, load.guard, fill)
        result = derive_later(stage.spec, copy, *sources) if dense else derive(copy, *sources)
    elif any(node.primitive.declaration for node in find(stage.body, Apply)):
        result = Constant.of(evaluate(stage, lambda x: constants(x).values))  # an author's code
    else:
        function = partial(_evaluate_on, stage.map_sources(stage.sources.index))
        # What is only a step towards a packed weight need not be held until then.
        can_wait = (dense or stage.dtype.is_nibble) and not find(stage.body, Check)
        result = (
            derive_later(stage.spec, function, *sources) if can_wait else derive(function, *sources)
        )
    assert result is not None
    return derive_later(stage.spec, aligned, result) if dense else result


def _evaluate_on(stage: Stage, *arrays: np.ndarray) -> np.ndarray:
    return evaluate(stage, arrays.__getitem__)


class _Grid(Grid):
    """Evaluates expressions at all the points of some axes at once."""

    def __init__(self, axes: Iterable[Axis], arrays: Callable[[Any], np.ndarray]) -> None:
        super().__init__(axes)
        self.arrays = arrays

    def evaluate(self, root: Expr) -> np.ndarray:
        values: dict[Expr, np.ndarray] = {}
        for node in postorder(root, lambda node: isinstance(node, Reduce)):
            if isinstance(node, Reduce):
                value = self._reduce(node)
            else:
                value = self._node(node, [values[operand] for operand in node.operands])
            value = np.asarray(value).astype(node.dtype.numpy, copy=False)
            values[node] = value if value.ndim else value.reshape(self.shape(()))
        return values[root]

    def _node(self, node: Expr, operands: list[np.ndarray]) -> np.ndarray:
        match node:
            case Literal():
                return node.array
            case Index():
                return self.size(node.size)
            case Load():
                return self._load(node, operands)
            case Apply():
                return node.primitive.evaluate(operands, node.dtype)
            case Check():
                if not operands[0].all():
                    raise CompileError(node.message)
                return operands[1]
        raise AssertionError(f"{node} has no value at compile time")

    def _load(self, load: Load, positions: list[np.ndarray]) -> np.ndarray:
        array, given = self.arrays(load.source).view(load.dtype.numpy), iter(positions)
        indices = [next(given) if isinstance(x, Expr) else x for x in load.indices]
        return self.load(array, indices, load.guard, load.fill and load.fill.array)

    def _reduce(self, node: Reduce) -> np.ndarray:
        names = [axis.variable for axis in node.axes]
        if any(self.extents[name] == 0 for name in names):
            return node.identity.array
        values = self.evaluate(node.body)
        values = np.broadcast_to(values, np.broadcast_shapes(values.shape, self.shape(names)))
        for name in names:
            position = list(self.extents).index(name)
            while (length := values.shape[position]) > 1:  # pairwise, which keeps sums accurate
                left, middle, right = np.split(values, [length // 2, (length + 1) // 2], position)
                joined = node.combiner.evaluate((left, right), node.dtype)
                values = np.concatenate([joined, middle], position)
        return values
