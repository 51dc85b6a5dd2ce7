"""Converters for the nodes that combine elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import ops
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axis
from ...support.dtypes import DType
from .elementwise import as_dtype
from .node import Converter, Node, Table


def _log_sum_exp(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    x = x if x.dtype.kind == "f" else x.astype(DType.f64)
    largest = ops.max(x, axes, keepdims=True)
    shift = ops.where(abs(largest) < math.inf, largest, 0)
    result = ops.log(ops.sum(ops.exp(x - shift), axes, keepdims=True)) + shift
    return result if keepdims else ops.squeeze(result, range(x.ndim) if axes is None else axes)


def _reduction(operator: Callable[..., Tensor], axes_since: int = 18) -> Converter:
    def convert(node: Node) -> Tensor:
        axes = node.sizes("axes", 1, since=axes_since, default=None)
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
    ReduceMean=_reduction(ops.mean),
    ReduceL1=_reduction(lambda x, *axes, **keep: ops.sum(abs(x), *axes, **keep)),
    ReduceL2=_reduction(lambda x, *axes, **keep: ops.sqrt(ops.sum(x * x, *axes, **keep))),
    ReduceSumSquare=_reduction(lambda x, *axes, **keep: ops.sum(x * x, *axes, **keep)),
    ReduceLogSum=_reduction(lambda x, *axes, **keep: ops.log(ops.sum(x, *axes, **keep))),
    ReduceLogSumExp=_reduction(_log_sum_exp),
    GlobalAveragePool=lambda node: ops.mean(node[0], range(2, node[0].ndim), keepdims=True),
    GlobalMaxPool=lambda node: ops.max(node[0], range(2, node[0].ndim), keepdims=True),
)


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
