"""Converters for the random operators. Each node, at each turn of its loops, has its own key."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.comparisons import enclosing_steps
from .files import read_dtype
from .node import Node, Table

table = Table()


def _hashed(*parts: object) -> Tensor:
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return ops.asarray(np.array(int.from_bytes(digest[:8], "little"), np.uint64))


def _key(node: Node) -> Tensor:
    """From the node's seed or else the call's, the node's place in the model, and its steps.

    Threefry's numbers are independent for any two keys, so the keys need only differ.
    """
    model, own = node.scope.model, node.attribute("seed", None)
    key = _hashed(own, *([*each.output] for each in model.converting))
    if own is None:
        key = key ^ model.questions.seed()
    for depth, step in enumerate(enclosing_steps()):
        number = ops.asarray(np.array(sizes.variable(step), object)).astype(DType.u64)
        key = key + number * (_hashed(depth) | 1)
    return key


def _dtype(node: Node, default: DType) -> DType:
    return read_dtype(code) if (code := node.attribute("dtype", 0)) else default


def _shape_and_dtype(node: Node) -> tuple[Sequence[Size], DType]:
    if node.kind.endswith("Like"):
        return node[0].shape, _dtype(node, node.as_declared(0).dtype)
    return node.attribute("shape"), _dtype(node, DType.f32)


@table.converts("RandomUniform", "RandomUniformLike")
def uniform(node: Node) -> Tensor:
    low, high = node.attribute("low", 0.0), node.attribute("high", 1.0)
    return ops.random_uniform(_key(node), *_shape_and_dtype(node), low, high)


@table.converts("RandomNormal", "RandomNormalLike")
def normal(node: Node) -> Tensor:
    mean, scale = node.attribute("mean", 0.0), node.attribute("scale", 1.0)
    return ops.random_normal(_key(node), *_shape_and_dtype(node), mean, scale)


@table.converts("Bernoulli")
def bernoulli(node: Node) -> Tensor:
    return ops.random_bernoulli(_key(node), node[0]).astype(_dtype(node, node.as_declared(0).dtype))


@table.converts("Multinomial")
def multinomial(node: Node) -> Tensor:
    if (dtype := _dtype(node, DType.i32)) not in (DType.i32, DType.i64):
        raise CompileError(f"Multinomial gives i32 or i64, not {dtype}")
    count = node.attribute("sample_size", 1)
    return ops.random_categorical(_key(node), node[0], count).astype(dtype)


@table.converts("Dropout")
def dropout(node: Node) -> tuple[Tensor, Tensor]:
    node.ignore("ratio", "seed")  # that ratio is from opsets which have no training mode
    x, ratio, is_training = node[0], node.optional(1), node.optional(2)
    if (
        is_training is None
        or node.known(2) == [False]
        or (ratio is not None and node.known(1) == [0])
    ):
        return x, ops.full(x.shape, 1, DType.bool if node.opset >= 10 else x.dtype)
    ratio = ops.full((), 0.5, x.dtype) if ratio is None else ratio.reshape(()).astype(x.dtype)
    kept = ops.where(is_training.reshape(()), 1 - ratio, 1)
    mask = ops.random_bernoulli(_key(node), ops.broadcast_to(kept, x.shape))
    return x * mask * (1 / kept), mask
