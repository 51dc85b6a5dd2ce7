"""Converters for the nodes that combine elements along axes."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from ...ops.normalization import log_of_exp_sum
from ...ops.precision import as_dtype
from ...ops.shapes import normalize_axis
from .node import Converter, Node, Table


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
    ReduceMean=_reduction(ops.truncating_mean),
    ReduceL1=_reduction(lambda x, *axes, **keep: ops.sum(abs(x), *axes, **keep)),
    ReduceL2=_reduction(ops.vector_norm),
    ReduceSumSquare=_reduction(lambda x, *axes, **keep: ops.sum(x * x, *axes, **keep)),
    ReduceLogSum=_reduction(lambda x, *axes, **keep: ops.log(ops.sum(x, *axes, **keep))),
    ReduceLogSumExp=_reduction(ops.logsumexp),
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
    return ops.one_hot(ops.argmax(rows, axis), rows.shape[axis], axis, x.dtype).reshape(x.shape)


@table.converts("GlobalLpPool")
def global_lp_pool(node: Node) -> Tensor:
    return ops.vector_norm(
        node[0], range(2, node[0].ndim), keepdims=True, ord=node.attribute("p", 2)
    )


@table.converts("LpNormalization")
def lp_normalization(node: Node) -> Tensor:
    axis, order = node.attribute("axis", -1), node.attribute("p", 2)
    norm = ops.vector_norm(node[0], axis, keepdims=True, ord=order)
    return ops.where(norm == 0, 0, node[0] / norm)
