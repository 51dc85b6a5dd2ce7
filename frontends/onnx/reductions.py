"""Converters for the nodes that combine elements along axes."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from ...ops.normalization import log_of_exp_sum
from ...ops.shapes import normalize_axes, normalize_axis
from ...support import sizes
from ...support.dtypes import DType
from .elementwise import as_dtype
from .node import Converter, Node, Table


def _log_sum_exp(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    x = x if x.dtype.kind == "f" else x.astype(DType.f64)
    largest = ops.max(x, axes, keepdims=True)
    shift = ops.where(abs(largest) < math.inf, largest, 0)
    result = ops.log(ops.sum(ops.exp(x - shift), axes, keepdims=True)) + shift
    return result if keepdims else ops.squeeze(result, range(x.ndim) if axes is None else axes)


def _mean(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    """Of integers it is exact, and cut off towards 0. They are divided first, lest the sum wrap."""
    if x.dtype.kind == "f":
        return ops.mean(x, axes, keepdims)
    x = x if x.dtype is DType.u64 else x.astype(DType.i64)
    count = math.prod(x.shape[n] for n in normalize_axes(axes, x.ndim))
    count = ops.full((), sizes.maximum(count, 1), x.dtype)
    whole, rest = (ops.sum(part, axes, keepdims=keepdims) for part in (x // count, x % count))
    floor = whole + rest // count
    return ops.where((floor < 0) & (rest % count != 0), floor + 1, floor)


def _l2_norm(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    x = x if x.dtype.kind == "f" else x.astype(DType.f64)
    return ops.sqrt(ops.sum(x * x, axes, keepdims=keepdims))


def _reduction(operator: Callable[..., Tensor], axes_since: int = 18) -> Converter:
    def convert(node: Node) -> Tensor:
        axes = node.listed("axes", 1, since=axes_since, default=None)
        unreduced = node.attribute("noop_with_empty_axes", 0)
        keepdims = bool(node.attribute("keepdims", 1))
        result = operator(node[0], axes or ([] if unreduced else None), keepdims=keepdims)
        return as_dtype(result, node[0].dtype)

    return convert


table = Table(
    ReduceSum=_reduction(ops.sum, axes_since=13),
    ReduceProd=_reduction(ops.prod),
    ReduceMax=_reduction(ops.max),
    ReduceMin=_reduction(ops.min),
    ReduceMean=_reduction(_mean),
    ReduceL1=_reduction(lambda x, *axes, **keep: ops.sum(abs(x), *axes, **keep)),
    ReduceL2=_reduction(_l2_norm),
    ReduceSumSquare=_reduction(lambda x, *axes, **keep: ops.sum(x * x, *axes, **keep)),
    ReduceLogSum=_reduction(lambda x, *axes, **keep: ops.log(ops.sum(x, *axes, **keep))),
    ReduceLogSumExp=_reduction(_log_sum_exp),
    GlobalAveragePool=lambda node: ops.mean(node[0], range(2, node[0].ndim), keepdims=True),
    GlobalMaxPool=lambda node: ops.max(node[0], range(2, node[0].ndim), keepdims=True),
)


@table.converts("Log")
def log(node: Node) -> Any:
    """The logarithm of a softmax's sum keeps its digits, as it does in LogSoftmax."""
    if not (total := node.maker(0, "ReduceSum")) or not (powers := total.maker(0, "Exp")):
        return ops.log(node[0])
    total = copy.copy(total)
    total.operands = [powers[0], *total.operands[1:]]
    return _reduction(log_of_exp_sum, axes_since=13)(total)


@table.converts("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Tensor:
    x, find = node[0], ops.argmax if node.kind == "ArgMax" else ops.argmin
    axis, keepdims = node.attribute("axis", 0), bool(node.attribute("keepdims", 1))
    if not node.attribute("select_last_index", 0):
        return find(x, axis, keepdims)
    last = x.shape[normalize_axis(axis, x.ndim)] - 1
    return last - find(ops.flip(x, axis), axis, keepdims)


@table.converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> Tensor:
    x, operator = node[0], ops.softmax if node.kind == "Softmax" else ops.log_softmax
    if node.opset >= 13:
        return operator(x, node.attribute("axis", -1))
    # Before, it covered every axis from this one on.
    return operator(x, range(normalize_axis(node.attribute("axis", 1), x.ndim), x.ndim))


@table.converts("Hardmax")
def hardmax(node: Node) -> Tensor:
    x = node[0]
    axis = normalize_axis(node.attribute("axis", -1 if node.opset >= 13 else 1), x.ndim)
    rows = x if node.opset >= 13 else x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    places = ops.arange(rows.shape[axis]).reshape((-1, *[1] * (rows.ndim - axis - 1)))
    return (ops.argmax(rows, axis, keepdims=True) == places).astype(x.dtype).reshape(x.shape)


def _norm(x: Tensor, axes: Any, order: int) -> Tensor:
    return ops.sum(abs(x) ** order, axes, keepdims=True) ** (1 / order)


@table.converts("GlobalLpPool")
def global_lp_pool(node: Node) -> Tensor:
    return _norm(node[0], range(2, node[0].ndim), node.attribute("p", 2))


@table.converts("LpNormalization")
def lp_normalization(node: Node) -> Tensor:
    norm = _norm(node[0], node.attribute("axis", -1), node.attribute("p", 2))
    return ops.where(norm == 0, 0, node[0] / norm)
