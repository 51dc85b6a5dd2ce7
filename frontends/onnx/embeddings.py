"""Converters for ONNX Runtime's input layer of BERT: a sum of embeddings, and its layer norm."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ops
from ...lang.tensor import Tensor
from ...ops.arguments import require_shape
from ...ops.precision import in_single
from ...support.dtypes import DType
from .node import MICROSOFT, Node, Table

table = Table()

_WORDS, _POSITIONS, _SEGMENTS, _SCALE, _SHIFT, _MASK = range(2, 8)
"""The positions of the inputs that the two forms share."""


def _embedded(
    node: Node, positions: Tensor | None, real: Callable[[int, Tensor], Tensor]
) -> Sequence[Tensor]:
    """`real` gives the floats for a part of the input at some position."""

    def rows(position: int, indices: Tensor) -> Tensor:
        return real(position, ops.take(node.as_declared(position), indices, 0))

    require_shape("input_ids", ids := node[0], "batch", "length")
    if positions is None:
        total = real(_POSITIONS, ops.narrow(node.as_declared(_POSITIONS), 0, 0, ids.shape[1]))
    else:
        total = rows(_POSITIONS, positions)
    total = rows(_WORDS, ids) + total
    if (segments := node.optional(1)) is not None:
        total = total + rows(_SEGMENTS, segments)
    scale, shift = (real(position, node[position]) for position in (_SCALE, _SHIFT))
    result = ops.layer_norm(total, total.shape[-1:], scale, shift, node.attribute("epsilon", 1e-12))
    node.ignore("mask_index_type")  # it only says whether the lengths are used
    if (mask := node.optional(_MASK)) is None:
        return result, ops.zeros(ids.shape[:1], DType.i32), total
    return result, ops.sum(mask == 1, 1, DType.i32), total


@table.converts(MICROSOFT + "EmbedLayerNormalization")
def embed(node: Node) -> Sequence[Tensor]:
    """It also gives the length of each row of the mask, and the sum before it is normalized."""
    return _embedded(node, node.optional(8), lambda _, x: in_single(x))


@table.converts(MICROSOFT + "QEmbedLayerNormalization")
def quantized_embed(node: Node) -> Sequence[Tensor]:
    """After the mask come the five weights' scales, and then their zero points."""

    def real(position: int, x: Tensor) -> Tensor:
        return ops.dequantize(x, node[position + 6].reshape(()), node[position + 11].reshape(()))

    return _embedded(node, None, real)[:2]
