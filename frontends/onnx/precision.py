"""Keeps 16-bit floats in float32 from node to node. Only a Cast and the model's results round."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...lang.tensor import Tensor
from ...support.dtypes import DType

if TYPE_CHECKING:
    from .messages import GraphProto
    from .node import Converter, Node

_AS_DECLARED = frozenset(
    """
    BitCast Cast CastLike DequantizeLinear EyeLike Identity If Loop Optional OptionalGetElement
    OptionalHasElement QuantizeLinear Scan SequenceAt SequenceConstruct SequenceErase SequenceInsert
    SequenceLength Shape Size
    """.split()
)
"""Their converters get the dtypes that the model declares, and widen what they need to."""

_MOVES = frozenset(
    """
    CenterCropPad Compress Concat ConcatFromSequence DepthToSpace Expand Flatten Gather
    GatherElements GatherND Pad Reshape ReverseSequence Slice SpaceToDepth Split SplitToSequence
    Squeeze TensorScatter Tile Transpose Trilu Unsqueeze Where
    """.split()
)
"""They only move elements, so a table of weights or a cache can stay in 16 bits."""


_UPDATES = frozenset(("Concat", "ScatterElements", "ScatterND", "TensorScatter"))


class Unrounded(Tensor):
    """A tensor of 16-bit floats that also holds the float32 values that it is the rounding of.

    The rounding is dead code unless something reads the tensor without `widened`.
    """

    def __init__(self, single: Tensor, dtype: DType) -> None:
        super().__init__(single.astype(dtype)._value)
        self.single = single


def widened(value: Any) -> Any:
    """A tensor or a sequence, with float32 in place of 16-bit floats."""
    if isinstance(value, list):
        return [*map(widened, value)]
    if isinstance(value, Unrounded):
        return value.single
    return value.astype(DType.f32) if value is not None and value.dtype.is_half else value


def declared_as(value: Any, dtype: DType | None) -> Any:
    """The inverse of `widened`, for a value whose dtype in the model is `dtype`."""
    if isinstance(value, list):
        return [declared_as(each, dtype) for each in value]
    if value is None or dtype is None or not dtype.is_half or value.dtype is not DType.f32:
        return value
    return Unrounded(value, dtype)


def returned_values(graph: GraphProto) -> frozenset[str]:
    """The names of a graph's results, and of the values that those are only a view of."""
    names = {info.name for info in graph.output}
    for node in reversed(graph.node):
        if node.op_type in ("Identity", "Transpose") and not names.isdisjoint(node.output):
            names.update(node.input)
    return frozenset(names)


def _updates_a_cache(node: Node) -> bool:
    """Whether it adds to a tensor that is in 16 bits already, and the model returns the result.

    It then rounds what it adds, so that the rest need not be widened, and can stay in place.
    """
    if node.kind not in _UPDATES or node.scope.outer or isinstance(node.declared[0], Unrounded):
        return False
    only_moves = node.kind in _MOVES or node.attribute("reduction", "none") == "none"
    return only_moves and not node.scope.model.returned.isdisjoint(node.proto.output)


def convert_in_single(converter: Converter, node: Node) -> Any:
    """Gives a converter float32 for the node's 16-bit inputs, and leaves its results unrounded."""
    halves = [x for x in node.tensors() if x.dtype.is_half]
    is_move = node.kind in _MOVES
    is_exact = is_move and not any(isinstance(x, Unrounded) for x in halves)
    if not halves or is_exact or node.kind in _AS_DECLARED or _updates_a_cache(node):
        return converter(node)
    node.operands = widened(node.declared)
    results = converter(node)
    results = [results] if isinstance(results, Tensor) else results
    return [
        declared_as(result, halves[0].dtype if is_move else node.result_dtype(position))
        for position, result in enumerate(results)
    ]
