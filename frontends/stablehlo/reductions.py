"""Reductions, over axes and over windows.

A region that is a sum, a product, a maximum, a minimum or JAX's argmax becomes that operator. Any
other runs in a loop over the reduced elements, on all the results at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import Region, SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.stablehlo import integers
from ...lang.loops import loop
from ...lang.operator import Operator
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axes, require_equal
from ...support.dtypes import DType
from ...support.sizes import Shape, Size
from .elementwise import as_dtype
from .movement import fill_value, padded, transposed
from .products import pairs_of
from .regions import as_operator, combiner_of, evaluate, term_of
from .scope import Scope, Table, dtype_of, maker, returned

table = Table()

_MAX_UNROLLED = 9
"""Up to this many steps are traced one by one, so that they fuse."""


@dataclass(frozen=True)
class _Kind:
    """What the library has for one way to combine two elements."""

    reduce: Callable[[Tensor, Sequence[int]], Tensor]
    accumulate: Callable[[Tensor, int], Tensor]
    identity: Callable[[DType], Any]


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)
    return (-math.inf, math.inf) if dtype.kind == "f" else (False, True)


_KINDS: dict[Operator | None, _Kind] = {
    ops.add: _Kind(
        lambda x, axes: ops.sum(x, axes, x.dtype),
        lambda x, n: ops.cumsum(x, n, _unless_half(x)),
        lambda _: 0,
    ),
    ops.multiply: _Kind(
        lambda x, axes: ops.prod(x, axes, x.dtype),
        lambda x, n: ops.cumprod(x, n, _unless_half(x)),
        lambda _: 1,
    ),
    ops.maximum: _Kind(ops.max, ops.cummax, lambda dtype: _limits(dtype)[0]),
    ops.minimum: _Kind(ops.min, ops.cummin, lambda dtype: _limits(dtype)[1]),
}


def _unless_half(x: Tensor) -> DType | None:
    """A running total of 16-bit floats is kept in float32."""
    return None if x.dtype.is_half else x.dtype


def _extreme_terms(direction: str) -> list[Any]:
    """The region of JAX's argmax or argmin. Its arguments are a value and a position, twice."""
    wins = ("or", (direction, 0, 2), ("NE", 0, 0))
    return [
        ("select", wins, 0, 2),
        ("select", ("or", wins, ("and", ("EQ", 0, 2), ("LT", 1, 3))), 1, 3),
    ]


class _Reduction:
    """A region with its inputs and its initial values."""

    def __init__(self, scope: Scope, region: Region, operands: Sequence[SSAValue]) -> None:
        self.scope, self.region, count = scope, region, len(operands) // 2
        self.sources, self.initials = operands[:count], operands[count:]
        pairs = zip(self.sources, self.initials, strict=True)
        self.inputs = [as_dtype(scope[x], dtype_of(initial)) for x, initial in pairs]
        for x in self.inputs[1:]:
            for a, b in zip(x.shape, self.inputs[0].shape, strict=True):
                require_equal(a, b, f"the inputs {self.inputs} must have one shape")
        combiners = [combiner_of(region, n) for n in range(count)]
        self.combiners = [x for x in combiners if x] if all(combiners) else []
        """For each input, if they are all known to the library and do not mix."""

    def each(self, total: Callable[[_Kind, Tensor], Tensor]) -> list[Tensor]:
        """For known `combiners`: the `total` of each input, with its initial value."""
        results = []
        for combine, x, initial in zip(self.combiners, self.inputs, self.initials, strict=True):
            result, identity = total(_KINDS[combine], x), _KINDS[combine].identity(x.dtype)
            is_neutral = self.scope.number(initial) == identity
            results.append(result if is_neutral else combine(self.scope[initial], result))
        return results

    def start(self, shape: Shape) -> list[Tensor]:
        """The initial values, for results of this shape."""
        return [ops.broadcast_to(x, shape) for x in self.scope.each(self.initials)]

    def step(self, state: Sequence[Tensor], elements: Sequence[Tensor]) -> list[Tensor]:
        """The region's results."""
        results = evaluate(self.scope, self.region, [*state, *elements])
        return [ops.broadcast_to(x, state[0].shape) for x in results]

    def extreme(self, axes: Sequence[int]) -> list[Tensor] | None:
        """The best values and their positions, if it is an argmax or an argmin."""
        x, iota = self.inputs[0], maker(self.sources[-1], hlo.IotaOp.name, hlo.DynamicIotaOp.name)
        if not iota or list(axes) != [iota.iota_dimension.value.data] or x.shape[axes[0]] == 0:
            return None
        dtype, extent = self.inputs[-1].dtype, x.shape[axes[0]]
        if dtype.kind not in "iu" or (isinstance(extent, int) and extent - 1 > _limits(dtype)[1]):
            return None
        terms = [term_of(value, self.region) for value in returned(self.region)]
        choices = (("GT", ops.max, ops.argmax), ("LT", ops.min, ops.argmin))
        for (direction, best, position), worst in zip(choices, _limits(x.dtype), strict=True):
            if terms == _extreme_terms(direction) and [*map(self.scope.number, self.initials)] == [
                worst,
                0,
            ]:
                return [best(x, axes), as_dtype(position(x, axes[0]), dtype)]
        return None


def _fold(
    step: Callable[[Sequence[Tensor], Size], Sequence[Tensor]],
    state: Sequence[Tensor],
    start: int,
    end: Size,
) -> Sequence[Tensor]:
    """Runs `state = step(state, n)` for each `n` from `start` up to `end`."""
    if not isinstance(end, int) or end > _MAX_UNROLLED:
        return loop(lambda n, *now: step(now, n + start), *state, count=end - start)
    for n in range(start, end):
        state = step(state, n)
    return state


def _element(x: Tensor, kept: int, n: Size) -> Tensor:
    """Element `n`, in row-major order, of the axes after the first `kept`."""
    return x.reshape((*x.shape[:kept], math.prod(x.shape[kept:])))[..., n]


@table.converts(hlo.ReduceOp)
def _reduce(op: hlo.ReduceOp, scope: Scope) -> Sequence[Tensor]:
    reduction = _Reduction(scope, op.body, op.arguments)
    shape = reduction.inputs[0].shape
    axes = sorted(normalize_axes(integers(op.dimensions), len(shape)))
    if reduction.combiners:
        return reduction.each(lambda kind, x: kind.reduce(x, axes))
    if found := reduction.extreme(axes):
        return found
    kept = [n for n in range(len(shape)) if n not in axes]

    def step(state: Sequence[Tensor], n: Size) -> list[Tensor]:
        views = (transposed(x, [*kept, *axes]) for x in reduction.inputs)
        return reduction.step(state, [_element(x, len(kept), n) for x in views])

    return _fold(
        step, reduction.start(tuple(shape[n] for n in kept)), 0, math.prod(shape[n] for n in axes)
    )


@dataclass(frozen=True)
class _Window:
    """How a window slides, with an entry in each field for each axis."""

    taps: Sequence[Size]
    strides: Sequence[int]
    spreads: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[tuple[Size, Size]]

    def over(self, x: Tensor, fill: Any) -> Tensor:
        """A view with an axis of positions for each axis of `x`, and then the window's axes."""
        if not x.ndim:
            return x
        low, high = zip(*self.padding, strict=True)
        x = padded(x, fill, low, high, [n - 1 for n in self.spreads])
        return ops.sliding_window_view(x, self.taps, self.strides, self.dilations)

    def running(self, shape: Shape) -> tuple[int, bool] | None:
        """If it gives running totals, as JAX's `cumsum` does: their axis, and whether backwards."""
        wide = [n for n, pair in enumerate(self.padding) if (self.taps[n], pair) != (1, (0, 0))]
        if len(wide) != 1 or {*self.strides, *self.spreads, *self.dilations} != {1}:
            return None
        (axis,), extent = wide, shape[wide[0]]
        ways = ((extent - 1, 0), (0, extent - 1))
        is_running = self.taps[axis] == extent and self.padding[axis] in ways
        return (axis, self.padding[axis] == ways[1]) if is_running else None


def _plain_window(taps: Sequence[Size], strides: Sequence[int], padding: Sequence[Size]) -> _Window:
    ones = (1,) * len(taps)
    return _Window(taps, strides or ones, ones, ones, pairs_of(padding or (0, 0) * len(taps)))


@table.converts(hlo.ReduceWindowOp)
def _reduce_window(op: hlo.ReduceWindowOp, scope: Scope) -> Sequence[Tensor]:
    plain = _plain_window(*map(integers, (op.window_dimensions, op.window_strides, op.padding)))
    window = replace(
        plain,
        spreads=integers(op.base_dilations) or plain.spreads,
        dilations=integers(op.window_dilations) or plain.dilations,
    )
    return _over_windows(_Reduction(scope, op.body, op.arguments), window)


@table.converts("@stablehlo.dynamic_reduce_window")
def _dynamic_reduce_window(op: hlo.CustomCallOp, scope: Scope) -> Sequence[Tensor]:
    *operands, taps, strides, spreads, dilations, padding = op.inputs
    steps = [
        scope.integers(x, "a window's strides and dilations") for x in (strides, spreads, dilations)
    ]
    window = _Window(
        scope.sizes(taps), steps[0], steps[1], steps[2], pairs_of(scope.sizes(padding, signed=True))
    )
    return _over_windows(_Reduction(scope, scope.called_by(op), operands), window)


def _over_windows(reduction: _Reduction, window: _Window) -> Sequence[Tensor]:
    rank = reduction.inputs[0].ndim
    if running := window.running(reduction.inputs[0].shape):
        return _running_totals(reduction, *running)
    if reduction.combiners:
        taps = range(rank, 2 * rank)
        return reduction.each(
            lambda kind, x: kind.reduce(window.over(x, kind.identity(x.dtype)), taps)
        )
    fills = [fill_value(reduction.scope, initial) for initial in reduction.initials]

    def step(state: Sequence[Tensor], n: Size) -> list[Tensor]:
        views = map(window.over, reduction.inputs, fills)
        return reduction.step(state, [_element(x, rank, n) for x in views])

    shape = window.over(reduction.inputs[0], fills[0]).shape[:rank]
    return _fold(step, reduction.start(shape), 0, math.prod(window.taps))


def _running_totals(reduction: _Reduction, axis: int, backwards: bool) -> list[Tensor]:
    """They take linear time, where the windows themselves would take quadratic time."""

    def turned(x: Tensor) -> Tensor:
        return ops.flip(x, axis) if backwards else x

    if reduction.combiners:
        return reduction.each(lambda kind, x: turned(kind.accumulate(turned(x), axis)))
    rows = [ops.swapaxes(turned(x), 0, axis) for x in reduction.inputs]

    def step(n: Size, *state: Tensor) -> list[Tensor]:
        sides = state, [x[n] for x in rows]
        return reduction.step(*sides[:: -1 if backwards else 1]) * 2  # the state, and its row

    results = loop(step, *reduction.start(rows[0].shape[1:]), count=rows[0].shape[0])
    return [turned(ops.swapaxes(x, 0, axis)) for x in results[len(rows) :]]


@table.converts(hlo.SelectAndScatterOp)
def _select_and_scatter(op: hlo.SelectAndScatterOp, scope: Scope) -> Tensor:
    x, source = scope[op.operand], scope[op.source]
    taps = integers(op.window_dimensions, (1,) * x.ndim)
    window = _plain_window(taps, integers(op.window_strides), integers(op.padding))
    has_padding = any(pair != (0, 0) for pair in window.padding)

    def tap(n: Size) -> list[Tensor]:
        """An element of each window, and its place in `x`, which is -1 in the padding."""
        views = window.over(x, False), window.over(ops.arange(x.size).reshape(x.shape), -1)
        return [_element(view, x.ndim, n) for view in views]

    def step(best: Sequence[Tensor], n: Size) -> list[Tensor]:
        new = tap(n)
        (stays,) = evaluate(scope, op.select, (best[0], new[0]))
        stays = (stays & (best[1] >= 0)) | (new[1] < 0) if has_padding else stays
        return [ops.where(stays, *pair) for pair in zip(best, new, strict=True)]

    _, places = _fold(step, tap(0), 1, math.prod(taps))
    for a, b in zip(places.shape, source.shape, strict=True):
        require_equal(a, b, f"{source} must have an element for each window")
    start = ops.broadcast_to(scope[op.init_value], (x.size,))
    return ops.put_windows(
        start, [places], source[..., None], as_operator(scope, op.scatter)
    ).reshape(x.shape)


@table.converts(hlo.MapOp)
def _map(op: hlo.MapOp, scope: Scope) -> Tensor:
    inputs = scope.each(op.inputs)
    return ops.broadcast_to(evaluate(scope, op.computation, inputs)[0], inputs[0].shape)
