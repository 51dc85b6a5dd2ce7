"""`lm.compute` and `lm.reduce`: a tensor from an expression of its indices."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ..dialects.compute.expressions import Expr, Load, Reduce, find, outer_reductions, replace_node
from ..dialects.compute.stage import Stage
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.axes import Axis
from ..support.sizes.facts import Condition
from . import scalar
from .scalar import Scalar, as_scalar, check_arithmetic
from .tensor import Tensor
from .tracer import Tracer

_COMBINERS = {
    "sum": scalar.ADD,
    "prod": scalar.MULTIPLY,
    "min": scalar.MINIMUM,
    "max": scalar.MAXIMUM,
}


def compute(shape: Any, body: Callable[..., Any]) -> Tensor:
    """Defines a tensor of this shape, whose element at `(i, j, ...)` is `body(i, j, ...)`.

    `body` is traced once, with an index for each dimension. It reads elements as in `x[i, j]`, and
    may use arithmetic, the elementwise functions of `ops`, and `lm.reduce`.
    """
    tracer = Tracer.current()
    extents = tuple(map(tracer.facts.simplify, _extents(shape)))
    if any(x.is_index for x in sizes.variables(*extents)):
        raise CompileError("a tensor's shape cannot depend on an index")
    for extent in extents:
        tracer.require(Condition(extent), f"the shape {list(extents)} cannot have a negative size")
    tracer.shapes.add(extents)
    with tracer.over(extents) as axes:
        element = _trace(body, axes)
    own = {axis.variable for axis in axes}
    if any(name.is_index for name in element.expr.variables - own):
        raise CompileError("a compute cannot use the indices of another")
    stage = Stage(element.dtype, axes, _without_repeated_reductions(element.expr, axes))
    return Tensor(tracer.add_stage(stage.simplified(tracer.facts)))


def reduce(kind: str, extent: Any, body: Callable[..., Any]) -> Scalar:
    """Combines `body(r)` for each `r` from 0 to `extent - 1`, inside the body of a `compute`.

    `kind` is `"sum"`, `"prod"`, `"min"` or `"max"`. With a tuple of extents, `body` takes an index
    for each. The terms may be combined in any order.
    """
    if kind not in _COMBINERS:
        raise CompileError(f"reduce takes one of {', '.join(_COMBINERS)}, not {kind!r}")
    if not Tracer.in_body():
        raise CompileError("reduce gives one element, so it belongs in the body of a compute")
    tracer = Tracer.current()
    extents = (tracer.local_facts.simplify(sizes.maximum(size, 0)) for size in _extents(extent))
    with tracer.over(tuple(extents)) as axes:
        term = _trace(body, axes)
    if term.dtype is DType.bool and kind in ("sum", "prod"):
        term = term.astype(DType.i64)
    check_arithmetic(term.dtype)
    dtype, term = term.dtype, term.astype(DType.f32) if term.dtype.is_half else term
    combiner, expr = _COMBINERS[kind][term.dtype.kind], term.expr
    if isinstance(expr, Reduce) and expr.combiner is combiner:
        axes, expr = axes + expr.axes, expr.body
    total = Scalar(
        Reduce(expr.dtype, combiner, axes, expr) if axes else expr, term.dtype, term.weak
    )
    return total.astype(dtype) if dtype.is_half else total


def _extents(shape: Any) -> tuple[Size, ...]:
    def extent(size: Any) -> Size:
        return sizes.as_size(
            size.size if isinstance(size, Scalar) and size.size is not None else size
        )

    return tuple(map(extent, shape if isinstance(shape, tuple | list) else (shape,)))


def _trace(body: Callable[..., Any], axes: tuple[Axis, ...]) -> Scalar:
    indices = [as_scalar(0 if axis.extent == 1 else axis.index) for axis in axes]
    try:
        return as_scalar(body(*indices))
    except TypeError:
        try:
            inspect.signature(body).bind(*indices)
        except TypeError:
            raise CompileError(f"the body must be a function of {len(axes)} indices") from None
        raise


def _without_repeated_reductions(body: Expr, axes: tuple[Axis, ...]) -> Expr:
    """Moves reductions to stages of their own, until one that varies with every axis is left.

    So a row's maximum is found once for the row, and each reduction gets a schedule.
    """
    tracer = Tracer.current()
    own = {axis.variable for axis in axes}

    def stays(node: Reduce) -> bool:
        outer = outer_reductions(body)
        varies = all(axis.variable in node.variables or axis.extent == 1 for axis in axes)
        inner = any(name.is_index for name in node.variables - own)
        return inner or (varies and outer == [node])

    while moved := next((node for node in find(body, Reduce) if not stays(node)), None):
        used = tuple(axis for axis in axes if axis.variable in moved.variables)
        value = tracer.add_stage(Stage(moved.dtype, used, moved).simplified(tracer.facts))
        body = replace_node(body, moved, Load(moved.dtype, value, tuple(a.index for a in used)))
    return body
