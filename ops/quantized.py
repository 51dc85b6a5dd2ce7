"""Operators on 8-bit integers that stand for real numbers. Their sums are exact.

They are `i32`, which wraps, or `i64` if that is asked for.

Four bytes along the summed axis are packed into a word. A product of words is one `dot`, so the
contraction is over `i32` and gets the tiles that any other does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..dialects.primitives import DOT
from ..lang import scalar
from ..lang.compute import compute
from ..lang.operator import operator
from ..lang.scalar import Scalar, as_scalar
from ..lang.tensor import Tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from . import reductions
from .convolution import check_groups, conv, convolve
from .creation import full, ones
from .elementwise import bitcast, clip, elementwise
from .linalg import contract, matmul
from .shapes import element, index_size, replaced, require_equal
from .windows import Window, windows_over

_I32 = DType.i32
_ROUNDER = 1.5 * 2**23
"""Adding it to a smaller float32 leaves the nearest integer in the low bits."""
_BEYOND = 2**21
"""A zero point is cut off here, so that the steps stay small enough for that."""
_LARGEST_TERM = 255 * 255
_BLOCK = 1 << 15
"""An `i32` holds the sum of this many terms."""


@elementwise
def quantize(x: Any, scale: Any, zero_point: Any = 0, dtype: Any = DType.u8) -> Scalar:
    """`rint(x / scale) + zero_point`, saturated. NaN gives the lowest value."""
    dtype, steps = DType.of(dtype), scalar.divide(x, scale).astype(DType.f32)
    if dtype.kind not in "iu" or dtype.bits > 16:
        raise CompileError(f"quantize gives integers of 4, 8 or 16 bits, and not {dtype}")
    zero = clip(as_scalar(zero_point).astype(_I32), -_BEYOND, _BEYOND)
    low, high = ((limit - zero).astype(DType.f32) for limit in dtype.limits)
    steps = scalar.where(steps > low, steps, low)
    steps = scalar.where(steps < high, steps, high)
    return ((steps + _ROUNDER).bitcast(_I32) + zero).astype(dtype)


@elementwise
def dequantize(x: Any, scale: Any, zero_point: Any = 0) -> Scalar:
    """`(x - zero_point) * scale`, in float32."""
    x, zero_point = as_scalar(x), as_scalar(zero_point)
    fits = x.dtype.bits < 32 or (x.dtype is _I32 and zero_point.constant == 0)
    working = _I32 if fits else DType.i64
    steps = x.astype(working) - zero_point.astype(working)
    return steps.astype(DType.f32) * as_scalar(scale).astype(DType.f32)


def greatest_depth(offset: int = 0) -> int:
    """The most products of bytes, less their zero points, that an `i32` can add to `offset`."""
    return (2**31 - 1 - offset) // _LARGEST_TERM


def _sum_dtype(dtype: Any) -> DType:
    if (dtype := DType.of(dtype)) not in (_I32, DType.i64):
        raise CompileError(f"an integer product sums in i32 or i64, and not in {dtype}")
    return dtype


def _dot(a: Scalar, b: Scalar) -> Scalar:
    return scalar.primitive(DOT, a, b, as_scalar(np.int32(0)))


def _as_bytes(x: Tensor, zero: Tensor | None, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """The same numbers, stored with or without a sign. The zero point is `i32`, or None."""
    if x.dtype not in (DType.u8, DType.i8):
        raise CompileError(f"an integer product takes u8 or i8, and not {x}")
    point = None if zero is None else zero.astype(_I32)
    if x.dtype is dtype:
        return x, point
    shift = full((), 128 if dtype is DType.u8 else -128, _I32)
    return bitcast(bitcast(x, DType.u8) ^ 0x80, dtype), shift if point is None else point + shift


def _words(x: Tensor, axis: int, groups: int = 1) -> Tensor:
    """A word's bytes lie a quarter of a group apart, so that packing reads whole vectors.

    Bytes past the end of the axis are zero.
    """
    axis %= x.ndim
    depth = x.shape[axis] // groups
    quarter = sizes.ceildiv(depth, 4)

    def body(*at: Scalar) -> Scalar:
        first = index_size(at[axis])
        if groups > 1:
            first = sizes.floordiv(first, quarter) * depth + sizes.mod(first, quarter)
        parts = (x.get(replaced(at, axis, first + n * quarter), 0) for n in range(4))
        shifted = (part.bitcast(DType.u8).astype(_I32) << (8 * n) for n, part in enumerate(parts))
        return functools.reduce(scalar.bitwise_or, shifted)

    return compute(replaced(x.shape, axis, groups * quarter), body)


def _centred(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return x.astype(dtype) if zero is None else x.astype(dtype) - zero.astype(dtype)


def _blocks(x: Tensor, axis: int) -> Tensor:
    """Cuts an axis of a matrix into blocks, along a new last batch axis, padded with zeros."""
    axis %= x.ndim
    shape = replaced(x.shape, axis, sizes.minimum(x.shape[axis], _BLOCK))

    def body(*at: Scalar) -> Scalar:
        *batch, block, row, column = at
        place = (*batch, row, column)
        return x.get(replaced(place, axis, block * _BLOCK + place[axis]), 0)

    return compute((*shape[:-2], sizes.ceildiv(x.shape[axis], _BLOCK), *shape[-2:]), body)


def _product(
    a: Tensor, b: Tensor, left: Tensor | None, right: Tensor | None, depth: Tensor
) -> Tensor:
    """`(a - left) @ (b - right)` of u8 and i8, which hold only zeros past `depth`."""
    total = contract(_words(a, -1), _words(b, -2), _dot)
    if right is not None:
        rows = reductions.sum(a, -1, _I32, keepdims=True)
        total = total - right * (rows if left is None else rows - left * depth)
    return total if left is None else total - left * reductions.sum(b, -2, _I32, keepdims=True)


@operator
def matmul_integer(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    dtype: Any = _I32,
) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)`. A zero point may vary along all axes but the summed one.

    With `dtype=i64`, blocks of the depth are summed in `i32`, and then added up.
    """
    dtype = _sum_dtype(dtype)
    if a.ndim < 2 or b.ndim < 2:
        return matmul(_centred(a, a_zero, dtype), _centred(b, b_zero, dtype))
    depth = require_equal(
        a.shape[-1], b.shape[-2], f"matmul of {a} and {b} needs equal inner sizes"
    )
    for zero, axis in ((a_zero, -1), (b_zero, -2)):
        if zero is not None and zero.ndim >= -axis:
            require_equal(zero.shape[axis], 1, f"the zero point {zero} cannot vary along the sum")
    (a, left), (b, right) = _as_bytes(a, a_zero, DType.u8), _as_bytes(b, b_zero, DType.i8)
    if dtype is _I32:
        return _product(a, b, left, right, full((), depth, _I32))
    a, b = _blocks(a, -1), _blocks(b, -2)
    left, right = (x if x is None or x.ndim < 3 else x[..., None, :, :] for x in (left, right))
    depths = compute(
        (a.shape[-3], 1, 1), lambda n, *_: scalar.minimum(depth - n * _BLOCK, _BLOCK).astype(_I32)
    )
    return reductions.sum(_product(a, b, left, right, depths), -3, dtype)


def _padded(x: Tensor, windows: Sequence[Window], zero: Tensor | None) -> Tensor:
    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        places = [index - w.before for index, w in zip(at, windows, strict=True)]
        value = x.get((n, channel, *places), 0)
        for place, w in zip(places, windows, strict=True):
            if zero is not None and (w.before, w.after) != (0, 0):
                value = scalar.where(
                    (place >= 0) & (place < w.extent), value, zero[()].astype(x.dtype)
                )
        return value

    return compute((*x.shape[:2], *(w.before + w.extent + w.after for w in windows)), body)


@operator
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    dtype: Any = _I32,
) -> Tensor:
    """`conv(x - x_zero, weight - weight_zero)`. The weight's zero point may vary by filter."""
    check_groups(x, weight, groups)
    units, filters = (1,) * (x.ndim - 2), weight.shape[0]
    x_zero = None if x_zero is None else x_zero.reshape(())
    weight_zero = None if weight_zero is None else weight_zero.reshape((-1, *units))
    # With one channel, a word would be mostly padding.
    if (dtype := _sum_dtype(dtype)) is not _I32 or weight.shape[1] == 1:
        weight = _centred(weight, None if weight_zero is None else weight_zero[:, None], dtype)
        return conv(_centred(x, x_zero, dtype), weight, None, stride, padding, dilation, groups)
    (x, left) = _as_bytes(x, x_zero, DType.u8)
    (weight, right) = _as_bytes(weight, weight_zero, DType.i8)
    windows = windows_over(x, weight.shape[2:], stride, padding, dilation)
    words = _words(_padded(x, windows, left), 1, groups)
    windows = [
        replace(w, extent=n, before=0, after=0)
        for w, n in zip(windows, words.shape[2:], strict=True)
    ]
    total = convolve(words, _words(weight, 1), windows, groups, _dot)
    if right is not None:
        sums = convolve(
            words, _words(ones((groups, *weight.shape[1:]), DType.i8), 1), windows, groups, _dot
        )
        if left is not None:
            sums = sums - left * full((), math.prod(weight.shape[1:]), _I32)

        def of_group(n: Scalar, filter: Scalar, *at: Scalar) -> Scalar:
            return element(sums, (n, sizes.floordiv(index_size(filter), filters // groups), *at))

        total = total - right * compute(total.shape, of_group)
    if left is not None:
        total = total - left * reductions.sum(weight, range(1, x.ndim), _I32).reshape(
            (filters, *units)
        )
    return total
