"""Weights that are quantized in blocks: each run of values along an axis has a scale of its own."""

from __future__ import annotations

from typing import Any

from ..lang.compute import compute
from ..lang.operator import operator
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from .arguments import library_function, require_shape
from .precision import as_dtype, in_single
from .quantized import dequantize
from .shapes import element, index_size, normalize_axis, replaced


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

    With `quantize_rows`, it may round each block of a row of `a` to 8 bits first.
    """
    require_shape("the weight of matmul_blocks", weight, "N", "K")
    return as_dtype(in_single(a) @ dequantize_blocks(weight, scales, zero_points, block).T, a.dtype)
