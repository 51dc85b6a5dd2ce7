"""Converters for ONNX Runtime's nodes whose weights are quantized in blocks and packed in bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...ops.arguments import require_shape
from ...ops.shapes import normalize_axis, require_equal
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from .node import MICROSOFT, Node, Table

table = Table()


def _bits(node: Node) -> int:
    if (bits := node.attribute("bits", 4)) not in (2, 4, 8):
        raise CompileError(f"{node.kind} takes values of 2, 4 or 8 bits, not {bits}")
    return bits


def _block_size(node: Node, *default: int) -> int:
    if (block := node.attribute("block_size", *default)) < 1:
        raise CompileError(f"the block_size of {node.kind} must be positive, not {block}")
    return block


def _shaped(what: str, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Tools write these inputs flat or with their axes, so only their length is checked."""
    count = math.prod(shape)
    require_equal(
        x.size, count, f"{what} must have {count} elements, for {list(shape)}, but is {x}"
    )
    return x.reshape(shape)


def _unpacked(x: Tensor, bits: int, count: Size | None = None) -> Tensor:
    """The first `count` values in the last axis of bytes. A byte's lowest bits come first."""
    if x.dtype is not DType.u8:
        raise CompileError(f"packed values must be in u8, not in {x}")
    if bits == 4:
        x = ops.unpack_nibbles(x)
    elif bits < 8:
        values = (x[..., None] >> ops.arange(0, 8, bits).astype(DType.u8)) & ((1 << bits) - 1)
        x = values.reshape(*x.shape[:-1], x.shape[-1] * (8 // bits))
    return x if count in (None, x.shape[-1]) else x[..., :count]


@table.converts(MICROSOFT + "MatMulNBits")
def matmul_n_bits(node: Node) -> Tensor:
    rows, depth, bits, block = (
        node.attribute("N"),
        node.attribute("K"),
        _bits(node),
        _block_size(node),
    )
    if node.attribute("weight_prepacked", 0):
        raise CompileError("the weight is prepacked for a GPU's kernel, which is not supported")
    if block * bits % 8:
        raise CompileError(f"a block of {block} values of {bits} bits must fill whole bytes")
    blocks = sizes.ceildiv(depth, block)
    packed = _shaped("the packed weight", node[1], (rows, blocks * block * bits // 8))
    weight = _unpacked(packed, bits, depth)
    scales = _shaped("the tensor of scales", node.as_declared(2), (rows, blocks))
    if (zeros := node.optional(3)) is None:
        zeros = 1 << (bits - 1)
    elif zeros.dtype.kind == "f":
        zeros = _shaped("the tensor of zero points", zeros, (rows, blocks))
    else:
        shape = (rows, sizes.ceildiv(blocks * bits, 8))
        zeros = _unpacked(_shaped("the tensor of packed zero points", zeros, shape), bits, blocks)
    quantize_rows = node.attribute("accuracy_level", 0) == 4
    if (groups := node.optional(4)) is not None:  # it says which block each column belongs to
        require_shape("g_idx", groups, "K")
        scales = ops.take(scales, groups[:depth], 1)
        zeros = ops.take(zeros, groups[:depth], 1) if isinstance(zeros, Tensor) else zeros
        block, quantize_rows = 1, False
    product = ops.matmul_blocks(node[0], weight, scales, zeros, block, quantize_rows)
    bias = node.optional(5)
    return product if bias is None else product + _shaped("the bias", bias, (rows,))


@table.converts(MICROSOFT + "GatherBlockQuantized")
def gather_block_quantized(node: Node) -> Tensor:
    """It gathers first, so that only the chosen rows are dequantized."""
    data, indices, scales, zeros = node[0], node[1], node.as_declared(2), node.optional(3)
    axis = normalize_axis(node.attribute("gather_axis", 0), data.ndim)
    along = normalize_axis(node.attribute("quantize_axis", 1), data.ndim)
    block, bits = _block_size(node, 128), _bits(node)
    is_packed = data.dtype is DType.u8
    if is_packed:
        data = _unpacked(data, bits)
        zeros = None if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
    length = data.shape[along]
    shape = [sizes.ceildiv(n, block) if k == along else n for k, n in enumerate(data.shape)]
    require_shape(f"the scales of {data} in blocks of {block}", scales, *shape)
    rows, values = indices, ops.take(data, indices, axis)
    if along == axis:
        rows, block = ops.where(indices < 0, indices + length, indices) // block, 1
    if zeros is None:
        zeros = 1 << (bits - 1) if is_packed else 0
    else:
        require_shape("the zero points", zeros, *shape)
        zeros = ops.take(zeros, rows, axis)
    if block == 1:
        return ops.dequantize(values, ops.take(scales, rows, axis), zeros)
    along += (indices.ndim - 1) * (along > axis)
    return ops.dequantize_blocks(values, ops.take(scales, rows, axis), zeros, block, along)


_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_CODES = {0: (*_FP4, *(-x for x in _FP4)), 1: _NF4}
"""For each of bitsandbytes' 4-bit formats, the numbers that its 16 codes stand for."""


@table.converts(MICROSOFT + "MatMulBnb4")
def matmul_bnb4(node: Node) -> Tensor:
    """Its blocks run through the flattened weight, and a byte's highest bits come first."""
    node.ignore("training_mode")  # it concerns only gradients
    shape, block = (node.attribute("N"), node.attribute("K")), _block_size(node)
    if (codes := _CODES.get(kind := node.attribute("quant_type"))) is None:
        raise CompileError(f"the quant_type of MatMulBnb4 is 0 or 1, not {kind}")
    count = math.prod(shape)
    packed = _shaped("the packed weight", node[1], (sizes.ceildiv(count, 2),))
    scales = _shaped("the tensor of scales", node[2], (sizes.ceildiv(count, block),))
    indices = ops.stack([packed >> 4, packed & 15], 1).reshape(-1)[:count]
    values = ops.take(ops.asarray(np.array(codes, np.float32)), indices)
    weight = ops.dequantize_blocks(values, scales, 0.0, block).reshape(shape)
    return node[0] @ (weight.T if node.attribute("transB", 1) else weight)
