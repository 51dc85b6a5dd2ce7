"""Converters for ONNX Runtime's products of 8-bit weights whose results are floats."""

from __future__ import annotations

from collections.abc import Sequence

from ...lang.tensor import Tensor
from ...ops.arguments import require_shape
from ...ops.scaled import Quantized, ScaledSums, dynamic_matmul, unless_zero
from .node import MICROSOFT, Node, Table
from .quantized import quantized_input
from .recurrent import layers

table = Table()


def _biased(product: Tensor, bias: Tensor | None) -> Tensor:
    return product if bias is None else product + bias


@table.converts(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Node) -> Tensor:
    return _biased(dynamic_matmul(node[0], quantized_input(node, 1, 2, 3)), node.optional(4))


@table.converts(MICROSOFT + "MatMulIntegerToFloat")
def matmul_integer_to_float(node: Node) -> Tensor:
    a, b = quantized_input(node, 0, 2, 4), quantized_input(node, 1, 3, 5)
    return _biased(ScaledSums.of_matmul(a, b).real(), node.optional(6))


@table.converts(MICROSOFT + "DynamicQuantizeLSTM")
def dynamic_quantize_lstm(node: Node) -> Sequence[Tensor]:
    """Its weights are LSTM's transposed, with a scale for each direction or for each column."""

    def weight(position: int, direction: int) -> Quantized:
        scale, zero = node[6 + 2 * position], unless_zero(node[7 + 2 * position])
        zero = None if zero is None else zero[direction]
        return Quantized(node[position][direction], scale[direction], zero).transposed

    require_shape("the recurrent weight", node[2], "directions", "size", "4 * size")
    return layers(node, "LSTM", node[2].shape[1], lambda n: (weight(1, n), weight(2, n)))
