"""Converters for the nodes that pick, place or order elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ops
from ...lang.measure import measure
from ...lang.tensor import Tensor
from ...ops.ordering import nonzero_points
from ...ops.precision import as_dtype
from ...ops.shapes import normalize_axis, replaced
from ...support.dtypes import DType
from .node import Node, Table

_REDUCTIONS = {
    "none": None,
    "add": "sum",
    "mul": "prod",
    "min": "min",
    "max": "max",
    "mean": "mean",
}

table = Table(
    GatherND=lambda node: ops.gather_nd(node[0], node[1], node.attribute("batch_dims", 0)),
    Compress=lambda node: ops.compress(node[1], node[0], node.attribute("axis", None)),
)


@table.converts("Gather")
def gather(node: Node) -> Tensor:
    single = node.known(1) if node[1].ndim == 0 else None
    return ops.take(node[0], single[0] if single else node[1], node.attribute("axis", 0))


@table.converts("GatherElements")
def gather_elements(node: Node) -> Tensor:
    x, indices = node[0], node[1]
    axis = normalize_axis(node.attribute("axis", 0), x.ndim)
    for other, size in enumerate(indices.shape):  # they may be shorter here, and never broadcast
        if other != axis and size != x.shape[other]:
            x = ops.narrow(x, other, 0, size)
    return ops.take_along_axis(x, indices, axis)


@table.converts("Scatter", "ScatterElements", "ScatterND")
def scatter(node: Node) -> Tensor:
    (x, indices, updates), reduce = node.inputs, _REDUCTIONS[node.attribute("reduction", "none")]
    if node.kind == "ScatterND":
        return ops.scatter_nd(x, indices, updates, reduce)
    return ops.scatter(x, node.attribute("axis", 0), indices, updates, reduce)


@table.converts("TensorScatter")
def tensor_scatter(node: Node) -> Tensor:
    wrap = {"linear": False, "circular": True}[node.attribute("mode", "linear")]
    return ops.scatter_slice(node[0], node.attribute("axis", -2), node.optional(2), node[1], wrap)


@table.converts("NonZero")
def non_zero(node: Node) -> Tensor:
    if node[0].ndim == 0:
        return ops.zeros((0, ops.flatnonzero(node[0]).size), DType.i64)
    return nonzero_points(node[0])


@table.converts("TopK")
def top_k(node: Node) -> Sequence[Tensor]:
    node.ignore("sorted")  # which allows any order
    count = node.attribute("k") if node.opset < 10 else node.extent(1)
    return ops.topk(node[0], count, node.attribute("axis", -1), bool(node.attribute("largest", 1)))


@table.converts("Unique")
def unique(node: Node) -> Sequence[Tensor]:
    axis = node.attribute("axis", None)
    values, index, inverse, counts = ops.unique(node[0], True, True, True, axis)
    if node.attribute("sorted", 1):
        return values, index, inverse, counts
    order = ops.argsort(index)
    return ops.take(values, order, axis), index[order], ops.argsort(order)[inverse], counts[order]


@table.converts("OneHot")
def one_hot(node: Node) -> Tensor:
    indices, values = as_dtype(node[0], DType.i64), node[2]
    (depth,) = measure(as_dtype(node[1], DType.i64))
    indices = ops.where(indices < 0, indices + depth, indices)
    is_hot = ops.one_hot(indices, depth, node.attribute("axis", -1), DType.bool)
    return ops.where(is_hot, values[1], values[0])


@table.converts("ReverseSequence")
def reverse_sequence(node: Node) -> Tensor:
    time, batch = node.attribute("time_axis", 0), node.attribute("batch_axis", 1)
    return ops.reverse_sequence(node[0], node[1], time, batch)


def _running(operator: Callable[..., Tensor], identity: int) -> Callable[[Node], Tensor]:
    def convert(node: Node) -> Tensor:
        x = node[0]
        axis = normalize_axis(node.scalar(1), x.ndim)
        flipped = [axis] * bool(node.attribute("reverse", 0))
        totals = as_dtype(operator(ops.flip(x, flipped), axis), x.dtype)
        if node.attribute("exclusive", 0):
            totals = ops.pad(
                totals, replaced([(0, 0)] * x.ndim, axis, (1, -1)), "constant", identity
            )
        return ops.flip(totals, flipped)

    return convert


table.update(CumSum=_running(ops.cumsum, 0), CumProd=_running(ops.cumprod, 1))
