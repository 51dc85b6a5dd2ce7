"""Converters for the normalization layers. Each subtracts the mean before it squares."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ops
from ...lang.tensor import Tensor
from ...ops.precision import as_dtype
from ...ops.shapes import normalize_axis
from .files import read_dtype
from .node import MICROSOFT, Node, Table

table = Table()


@table.converts("BatchNormalization")
def batch_normalization(node: Node) -> Sequence[Tensor]:
    (x, scale, bias, *statistics), epsilon = node.inputs, node.attribute("epsilon", 1e-5)
    momentum, updated = node.attribute("momentum", 0.9), []
    if node.attribute("training_mode", 0):
        axes, old = (0, *range(2, x.ndim)), statistics
        statistics = [ops.mean(x, axes), ops.var(x, axes)]
        pairs = zip(old, statistics, strict=True)
        updated = [as_dtype(a * momentum + b * (1 - momentum), a.dtype) for a, b in pairs]
    if node.attribute("spatial", 1):
        return as_dtype(ops.batch_norm(x, *statistics, scale, bias, epsilon), x.dtype), *updated
    return [(x - statistics[0]) * ops.rsqrt(statistics[1] + epsilon) * scale + bias]


@table.converts("InstanceNormalization")
def instance_normalization(node: Node) -> Tensor:
    x, scale, bias = node.inputs
    return ops.group_norm(x, x.shape[1], scale, bias, node.attribute("epsilon", 1e-5))


@table.converts("GroupNormalization")
def group_normalization(node: Node) -> Tensor:
    node.ignore("stash_type")  # it is computed in float32 at least
    (x, *parameters), groups = node.inputs, node.attribute("num_groups")
    if node.opset < 21 and parameters[0].shape != (x.shape[1],):  # there is one for each group
        shape = (groups, x.shape[1] // groups)
        parameters = [ops.broadcast_to(each[:, None], shape).reshape(-1) for each in parameters]
    return ops.group_norm(x, groups, *parameters, node.attribute("epsilon", 1e-5))


@table.converts("LayerNormalization")
def layer_normalization(node: Node) -> Sequence[Tensor]:
    x, epsilon = node[0], node.attribute("epsilon", 1e-5)
    axes = range(normalize_axis(node.attribute("axis", -1), x.ndim), x.ndim)
    stash = read_dtype(node.attribute("stash_type", 1))
    result = ops.layer_norm(x, x.shape[axes.start :], node[1], node.optional(2), epsilon)
    if node.first_output_only:
        return [result]
    mean, variance = ops.mean(x, axes, keepdims=True), ops.var(x, axes, keepdims=True)
    return result, as_dtype(mean, stash), as_dtype(ops.rsqrt(variance + epsilon), stash)


@table.converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node) -> Sequence[Tensor]:
    x, scale, epsilon = node[0], node[1], node.attribute("epsilon", 1e-5)
    axes = range(normalize_axis(node.attribute("axis", -1), x.ndim), x.ndim)
    stash = read_dtype(node.attribute("stash_type", 1))
    result = as_dtype(ops.rms_norm(x, x.shape[axes.start :], scale, epsilon), scale.dtype)
    if node.first_output_only:
        return [result]
    squares = ops.mean(ops.square(x), axes, keepdims=True)
    return result, as_dtype(ops.rsqrt(squares + epsilon), stash)


@table.converts(
    MICROSOFT + "SkipLayerNormalization", MICROSOFT + "SkipSimplifiedLayerNormalization"
)
def skip_normalization(node: Node) -> Sequence[Tensor | None]:
    """Normalizes `input + skip + bias`. It also gives the statistics, and that sum."""
    is_centred, epsilon = node.kind == "SkipLayerNormalization", node.attribute("epsilon", 1e-12)
    x, bias = node[0], node.optional(4 if is_centred else 3)
    total = (x if bias is None else x + bias) + ops.broadcast_to(node[1], x.shape)
    if is_centred:
        result = ops.layer_norm(total, x.shape[-1:], node[2], node.optional(3), epsilon)
    else:
        result = ops.rms_norm(total, x.shape[-1:], node[2], epsilon)
    if not any(node.proto.output[1:3]):
        return result, None, None, total
    mean = (
        ops.mean(total, -1, keepdims=True) if is_centred else ops.zeros((*x.shape[:-1], 1), x.dtype)
    )
    variance = ops.mean(ops.square(total - mean), -1, keepdims=True)
    return result, mean, ops.rsqrt(variance + epsilon), total


@table.converts("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> Tensor:
    x, axes = node[0], node.attribute("axes", [0, 2, 3]) or None
    centred = x - ops.mean(x, axes, keepdims=True)
    deviation = ops.sqrt(ops.mean(ops.square(centred), axes, keepdims=True))
    return centred / (deviation + node.attribute("epsilon", 1e-9))


@table.converts("LRN")
def local_response_normalization(node: Node) -> Tensor:
    alpha, beta = node.attribute("alpha", 1e-4), node.attribute("beta", 0.75)
    return ops.lrn(node[0], node.attribute("size"), alpha, beta, node.attribute("bias", 1.0))
