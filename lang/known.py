"""Works out small tensors during tracing, so that a model's shape arithmetic becomes sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..dialects.compute.evaluate import can_evaluate, fold
from ..dialects.compute.expressions import (
    Apply,
    Check,
    Expr,
    Index,
    Literal,
    Load,
    Reduce,
    apply,
    find,
    postorder,
)
from ..dialects.compute.stage import Stage
from ..dialects.primitives import EQ, SELECT, TRUNCI, Primitive
from ..support import sizes
from ..support.constants import Constant
from ..support.dtypes import DType, TensorSpec
from ..support.sizes import Size, Variable
from ..support.sizes.axes import Axis
from ..support.sizes.facts import Condition, Facts, at_most, less
from ..support.sizes.layouts import linearize, row_major
from .operator import Definition
from .tracer import Invocation, Tracer, Value

_MAX_WORK = 64
_MAX_WEIGHT = 1024
"""A longer size is left for the program to compute, since each step may double it."""


class _UnknownError(Exception):
    """The value depends on something that is not settled until run time."""


def known_results(
    definition: Definition, operands: Sequence[Value], tracer: Tracer
) -> list[Constant | np.ndarray] | None:
    """The results' contents, if the operands' are known and every stage is small."""
    steps = [step for step in definition.steps if not isinstance(step, Invocation)]
    if len(steps) < len(definition.steps) or not all(_is_small(stage) for _, stage in steps):
        return None
    found = dict(zip(definition.parameters, (each.contents for each in operands), strict=True))

    def contents(value: Value) -> Constant | np.ndarray:
        if (known := found.get(value, value.contents)) is None:
            raise _UnknownError
        return known

    def array(value: Value) -> np.ndarray:
        return known.values if isinstance(known := contents(value), Constant) else known

    def constant(value: Value) -> Constant:
        return known if isinstance(known := contents(value), Constant) else Constant.of(known)

    def is_numbers(value: Value) -> bool:
        return isinstance(known := contents(value), Constant) or known.dtype != object

    try:
        for value, stage in steps:
            if all(map(is_numbers, stage.sources)) and can_evaluate(stage):
                found[value] = fold(stage, constant)
            else:
                found[value] = _evaluate_sizes(stage, array, tracer)
        return [*map(contents, definition.results)]
    except _UnknownError:
        return None


def _is_small(stage: Stage) -> bool:
    """Whether a stage has fixed extents and little work.

    Its work alone would not tell, since a symbolic extent times an empty one is 0.
    """
    axes = (*stage.axes, *(axis for node in find(stage.body, Reduce) for axis in node.axes))
    extents = [axis.extent for axis in axes]
    return all(isinstance(x, int) for x in extents) and sizes.estimate(stage.work) <= _MAX_WORK


def _evaluate_sizes(
    stage: Stage, arrays: Callable[[Value], np.ndarray], tracer: Tracer
) -> np.ndarray:
    if stage.dtype not in (DType.i64, DType.i32, DType.bool):
        raise _UnknownError
    result = np.empty([sizes.evaluate(axis.extent, {}) for axis in stage.axes], object)
    for point in np.ndindex(result.shape):
        at = {axis.variable: index for axis, index in zip(stage.axes, point, strict=True)}
        result[point] = size = tracer.facts.simplify(_element(stage.body, at, arrays, tracer.facts))
        if sizes.weight(size) > _MAX_WEIGHT:
            raise _UnknownError
        if stage.dtype is DType.i32:
            for limit in (less(size, 2**31), at_most(-(2**31), size)):
                tracer.require(limit, f"the size {size} must fit in an int32")
    numbers = all(isinstance(size, int) for size in result.flat)
    return result.astype(stage.dtype.numpy) if numbers else result


def _element(
    root: Expr, at: Mapping[Variable, int], arrays: Callable[[Value], np.ndarray], facts: Facts
) -> Size:
    def decide(condition: Condition) -> bool:
        if (proved := facts.proves(condition)) or facts.refutes(condition):
            return proved
        raise _UnknownError

    def load(node: Load) -> Size:
        if node.fill and not all(decide(condition.substitute(at)) for condition in node.guard):
            return int(node.fill.value)
        point = tuple(
            values[x] if isinstance(x, Expr) else sizes.substitute(x, at) for x in node.indices
        )
        if not all(isinstance(index, int) for index in point):
            raise _UnknownError
        element = arrays(node.source)[point]  # pyright: ignore[reportArgumentType]
        return element if isinstance(element, Size) else int(element)

    def on_sizes(primitive: Primitive, *arguments: Size) -> Size:
        result = primitive.on_sizes and primitive.on_sizes(facts, *arguments)
        if result is None:
            raise _UnknownError
        return result

    def reduce(node: Reduce) -> Size:
        names = [axis.variable for axis in node.axes]
        total: Size = int(node.identity.value)
        for point in itertools.product(*(range(axis.extent) for axis in node.axes)):
            term = _element(
                node.body, {**at, **dict(zip(names, point, strict=True))}, arrays, facts
            )
            total = on_sizes(node.combiner, total, term)
        return total

    values: dict[Expr, Size] = {}
    for node in postorder(root, lambda node: isinstance(node, Reduce)):
        match node:
            case _ if node.dtype not in (DType.i64, DType.i32, DType.bool):
                raise _UnknownError
            case Literal():
                values[node] = int(node.value)
            case Index():
                values[node] = sizes.substitute(node.size, at)
            case Load():
                values[node] = load(node)
            case Apply():
                values[node] = on_sizes(node.primitive, *(values[x] for x in node.arguments))
            case Reduce():
                values[node] = reduce(node)
            case Check() if values[node.passed] == 1:
                values[node] = values[node.value]
            case _:
                raise _UnknownError
    return values[root]


def sizes_stage(spec: TensorSpec, contents: np.ndarray) -> Stage:
    """A stage that gives a known tensor of sizes at run time."""
    axes = tuple(Axis(sizes.index(f"i{n}"), extent) for n, extent in enumerate(spec.shape))
    position = Index(linearize((axis.index for axis in axes), row_major(spec.shape)))
    body: Expr = Index(contents.flat[0])
    for n in range(1, math.prod(contents.shape)):
        body = apply(SELECT, apply(EQ, position, Index(n)), Index(contents.flat[n]), body)
    if spec.dtype is not DType.i64:
        body = Apply(spec.dtype, TRUNCI, (body,))
    return Stage(spec.dtype, axes, body)
