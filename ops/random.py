"""Random tensors from a counter-based generator, Threefry.

An element is a function of a `key`, which is one `u64`, and of its place in row-major order. So the
numbers depend neither on threads nor on schedules. `threefry(key, n)` gives another key for each n.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..lang.compute import compute
from ..lang.scalar import Scalar, as_scalar
from ..lang.tensor import Tensor, as_tensor
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.layouts import row_major
from .arguments import check_floats, library_function
from .bits import nextafter, threefry
from .elementwise import cos, log, log1p, maximum, minimum, sqrt
from .precision import as_dtype, in_single
from .reductions import argmax
from .shapes import as_shape, flat_position

_DIGITS = {DType.f32: 24, DType.f64: 53}
"""The bits in the significand of each dtype that numbers are drawn in."""


def _drawn(key: Any, shape: Sequence[Size], draw: Callable[[Scalar], Scalar]) -> Tensor:
    """A tensor whose element is `draw` of the 64 random bits for its position."""
    if isinstance(key, int) and not 0 <= key < 2**64:
        raise CompileError(f"a random key is one u64, which cannot hold {key}")
    key = as_tensor(np.array(key, np.uint64) if isinstance(key, int) else key)
    if key.dtype is not DType.u64 or key.ndim:
        raise CompileError(f"a random key is one u64, not {key}")
    shape = as_shape(shape)

    def body(*at: Scalar) -> Scalar:
        return draw(threefry(key[()], as_scalar(flat_position(at, row_major(shape)))))

    return compute(shape, body)


def _working_dtype(dtype: DType) -> DType:
    if dtype.kind != "f":
        raise CompileError(f"random numbers are floats, not {dtype}")
    return DType.f64 if dtype is DType.f64 else DType.f32


def _fraction(bits: Scalar, dtype: DType) -> Scalar:
    """A number in [0, 1), from the highest bits."""
    whole = (bits >> (64 - _DIGITS[dtype])).astype(DType[f"i{dtype.bits}"])
    return whole.astype(dtype) * 2.0 ** -_DIGITS[dtype]


def _exponential(bits: Scalar, dtype: DType) -> Scalar:
    """A positive number of the exponential distribution, from the highest bits."""
    step = 2.0 ** -_DIGITS[dtype]
    return -log1p(-maximum(_fraction(bits, dtype), step / 2))


@library_function
def random_uniform(
    key: Any, shape: Sequence[Size], dtype: Any = DType.f32, low: float = 0.0, high: float = 1.0
) -> Tensor:
    """Floats that are spread evenly from `low` up to, but not including, `high`."""
    working = _working_dtype(dtype := DType.of(dtype))
    if not low <= high:
        raise CompileError(f"a uniform distribution needs low <= high, not {low} and {high}")

    def draw(bits: Scalar) -> Scalar:
        step = _fraction(bits, working) * ((high - low) / 2)  # twice, since the range may overflow
        return minimum((low + step + step).astype(dtype), nextafter(dtype(high), dtype(low)))

    return _drawn(key, shape, draw)


@library_function
def random_normal(
    key: Any, shape: Sequence[Size], dtype: Any = DType.f32, mean: float = 0.0, std: float = 1.0
) -> Tensor:
    """Floats of a normal distribution, by Box and Muller's method."""
    working = _working_dtype(dtype := DType.of(dtype))

    def draw(bits: Scalar) -> Scalar:
        others = threefry(bits, 0) if working is DType.f64 else bits << 32
        radius, angle = sqrt(2 * _exponential(bits, working)), math.tau * _fraction(others, working)
        return (mean + std * radius * cos(angle)).astype(dtype)

    return _drawn(key, shape, draw)


@library_function
def random_bernoulli(key: Any, probabilities: Tensor) -> Tensor:
    """Bools, each of which is true with its probability."""
    dtype = _working_dtype(probabilities.dtype)
    fractions = _drawn(key, probabilities.shape, lambda bits: _fraction(bits, dtype))
    return fractions < as_dtype(probabilities, dtype)


@library_function
def random_categorical(key: Any, logits: Tensor, count: Size = 1) -> Tensor:
    """Draws `count` positions in the last axis of `logits`, with the probabilities of its softmax.

    They are `i64`, and take the place of that axis. Each is the largest logit after Gumbel's noise.
    """
    check_floats("random_categorical", logits)
    dtype, shape = _working_dtype(logits.dtype), (*logits.shape[:-1], count, logits.shape[-1])
    noise = _drawn(key, shape, lambda bits: log(_exponential(bits, dtype)))
    centred = in_single(logits) - in_single(logits).max(-1, keepdims=True)
    return argmax(centred[..., None, :] - noise, -1)
