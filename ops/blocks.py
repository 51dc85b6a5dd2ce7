"""Weights that are quantized in blocks: each run of values along an axis has a scale of its own."""

from __future__ import annotations

from typing import Any

from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar, as_scalar, where
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from . import reductions
from .arguments import library_function, require_shape
from .elementwise import bitcast
from .precision import as_dtype, in_single
from .quantized import dequantize, quantize
from .shapes import element, index_size, normalize_axis, replaced, require_equal

_F32, _I32 = DType.f32, DType.i32
_MAX_BLOCK = 256
_LARGEST = 2.0**127
"""Above the scale of any finite block."""


@operator
def dequantize_blocks(
    x: Tensor, scales: Tensor, zero_points: Any, block: int, axis: int = -1
) -> Tensor:
    """`(x - zero_points) * scales` in float32, where `block` values along `axis` share each pair.

    The last block may be partial. `zero_points` is a number, or integers or floats in the shape of
    `scales`.
    """
    if block < 1:
        raise CompileError(f"a block's size must be positive, not {block}")
    axis = normalize_axis(axis, x.ndim)
    shape = replaced(x.shape, axis, sizes.ceildiv(x.shape[axis], block))
    require_shape(f"the scales of {x} in blocks of {block}", scales, *shape)
    if isinstance(zero_points, Tensor):
        require_shape(f"the zero points of {x} in blocks of {block}", zero_points, *shape)

    def body(*at: Scalar) -> Scalar:
        place = replaced(at, axis, sizes.floordiv(index_size(at[axis]), block))
        scale = element(scales, place)
        zero = element(zero_points, place) if isinstance(zero_points, Tensor) else zero_points
        if isinstance(zero, float) or (isinstance(zero, Scalar) and zero.dtype.kind == "f"):
            return (x[at].astype(DType.f32) - zero) * scale.astype(DType.f32)
        return dequantize(x[at], scale, zero)

    return compute(x.shape, body)


@library_function
def matmul_blocks(
    a: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Any,
    block: int,
    quantize_rows: bool = False,
) -> Tensor:
    """`a @ dequantize_blocks(weight, scales, zero_points, block).T`, for a weight `[N, K]`.

    With `quantize_rows`, it may round each block of a row of `a` to 8 bits first, and then sums
    each block in integers, which is much faster.
    """
    require_shape("the weight of matmul_blocks", weight, "N", "K")
    real = dequantize_blocks(weight, scales, zero_points, block)
    is_whole = sizes.mod(weight.shape[1], block) == 0 and weight.dtype.bits <= 8
    if not (quantize_rows and is_whole and a.ndim and block <= _MAX_BLOCK):
        return as_dtype(in_single(a) @ real.T, a.dtype)
    require_equal(
        a.shape[-1], weight.shape[1], f"matmul_blocks of {a} and {weight} needs equal inner sizes"
    )
    rows, row_scales = _quantized_rows(in_single(a), block)
    sums, has_one_zero = reductions.sum(rows, -1, _I32), isinstance(zero_points, int)
    sums = sums * zero_points if has_one_zero else sums.astype(_F32)

    def body(*at: Scalar) -> Scalar:
        *row, column = at

        def scaled(b: Scalar) -> Scalar:
            def term(k: Scalar) -> Scalar:
                return rows[(*row, b, k)].astype(_I32) * weight[column, b * block + k].astype(_I32)

            total, share = reduce("sum", block, term), sums[(*row, b)]
            if has_one_zero:
                total = (total - share).astype(_F32)
            else:
                zero = zero_points[column, b] if isinstance(zero_points, Tensor) else zero_points
                total = total.astype(_F32) - as_scalar(zero).astype(_F32) * share
            return total * row_scales[(*row, b)] * scales[column, b].astype(_F32)

        return reduce("sum", scales.shape[1], scaled)

    return as_dtype(compute((*a.shape[:-1], weight.shape[0]), body), a.dtype)


def _quantized_rows(a: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """The blocks of the last axis in `i8`, and their scales.

    A block with a NaN or an infinity has that scale, and the infinity keeps its sign.
    """
    blocks = a.reshape(*a.shape[:-1], sizes.floordiv(a.shape[-1], block), block)
    largest = reductions.max(bitcast(blocks, _I32) & 0x7FFFFFFF, -1)
    scales = bitcast(largest, _F32) / 127

    def body(*at: Scalar) -> Scalar:
        scale = scales[at[:-1]]
        return quantize(blocks[at], where(scale < _LARGEST, scale, _LARGEST), 0, DType.i8)

    return compute(blocks.shape, body), scales
