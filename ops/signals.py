"""Fourier transforms, the windows that go with them, and mel filters.

There is no complex dtype, so a last axis of 2 holds the real and the imaginary part.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..lang.compute import compute
from ..lang.kernel.definitions import call
from ..lang.operator import operator
from ..lang.scalar import Scalar, as_scalar
from ..lang.tensor import Tensor, as_tensor, value_of
from ..lang.tracer import require
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Shape, Size
from ..support.sizes.facts import at_most
from .arguments import check_floats, library_function, require_shape
from .creation import arange
from .elementwise import cos, exp, floor, log, maximum, sin, where
from .fourier_kernels import transformer, working_length
from .linalg import einsum
from .movement import pad
from .precision import rounding_once
from .shapes import normalize_axis, replaced
from .views import swapaxes

HANN, BLACKMAN = (0.5, 0.5, 0), (0.42, 0.5, 0.08)
"""Coefficients for `cosine_window`."""


_MAX_MATRIX = 1 << 12
"""A transform whose matrix has at most this many elements is fastest as a product."""


def _on_circle(n: Scalar, length: Size, part: Scalar, dtype: DType) -> Scalar:
    """The cosine, or for `part` 1 the sine, of `n` out of `length` even steps around the circle.

    Whole quarter turns are taken out in integers, so that the angle loses no digits, and the points
    on the axes are exact.
    """
    quarters = sum((8 * n >= odd * length).astype(DType.i64) for odd in (1, 3, 5, 7))
    rest = (4 * n - quarters * length).astype(dtype) / as_scalar(length).astype(dtype)
    angle, turn = rest * (math.pi / 2), (quarters + 3 * part) & 3
    value = where(turn & 1 == 0, cos(angle), sin(angle))
    return where((turn == 1) | (turn == 2), -value, value)


def _unit_circle(length: Size, dtype: DType) -> Tensor:
    return compute((length, 2), lambda n, part: _on_circle(n, length, part, dtype))


@operator
def _roots_of_unity(count: Size, length: Size, dtype: DType, power: int = 1) -> Tensor:
    """A row of real parts and one of imaginary parts, of `exp(-2j * pi * n**power / length)`."""

    def body(part: Scalar, n: Scalar) -> Scalar:
        if power == 2:
            n = (n.astype(DType.u64) * n.astype(DType.u64) % length).astype(DType.i64)
        value = _on_circle(n, length, part, dtype)
        return where(part == 1, -value, value)

    return compute((2, count), body)


def _fourier(x: Tensor, length: Size, count: Size, *, inverse: bool, parts: int = 2) -> Tensor:
    """The first `count` frequencies of `x`, which ends in an axis of time and one of components."""
    check_floats("a Fourier transform", x)
    for limit in (at_most(1, x.shape[-1]), at_most(x.shape[-1], 2)):
        require(limit, f"the last axis of {x} must hold a real or a complex number")
    if x.shape[-2] != length:
        x = pad(x, replaced([(0, 0)] * x.ndim, x.ndim - 2, (0, length - x.shape[-2])))
    *outer, _, given = x.shape
    if isinstance(elements := length * given * count * parts, int) and elements <= _MAX_MATRIX:
        return einsum(
            "...nc,nckd->...kd", x, _matrix((length, given, count, parts), x.dtype, inverse)
        )
    may_convolve = not isinstance(length, int) or working_length.function(length) != length
    kernel = transformer(x.dtype, _roots_of_unity, inverse=inverse, may_convolve=may_convolve)
    rows = math.prod(outer)
    result = call(kernel, x.reshape(rows, length, given), out=x.dtype[rows, count, parts])
    return result.reshape((*outer, count, parts))


def _matrix(shape: Shape, dtype: DType, inverse: bool) -> Tensor:
    """The factor of each part of each sample in each part of each frequency."""
    circle = _unit_circle(shape[0], dtype)

    def factor(n: Scalar, given: Scalar, k: Scalar, wanted: Scalar) -> Scalar:
        value = circle[n * k % shape[0], (given + wanted) % 2]
        return where(given > wanted if inverse else given < wanted, -value, value)

    return compute(shape, factor)


@library_function
@rounding_once
def dft(
    x: Tensor, n: Size | None = None, axis: int = -2, inverse: bool = False, onesided: bool = False
) -> Tensor:
    """The discrete Fourier transform along `axis`, cut or padded to `n`. It takes `n log n` steps.

    The last axis of `x` is 1 for real numbers, or 2 for complex ones. It gives NumPy's `fft`, or
    with the two flags `ifft`, `rfft` and `irfft`. Only the last has a real result.
    """
    if (axis := normalize_axis(axis, x.ndim)) == x.ndim - 1:
        raise CompileError(f"dft cannot run along the last axis of {x}, which holds the two parts")
    signal, gives_reals = swapaxes(x, axis, -2), inverse and onesided
    if n is None:
        n = 2 * x.shape[axis] - 2 if gives_reals else x.shape[axis]
    if gives_reals:  # each frequency but the ends stands for its mirror image too
        doubled = 2 * arange(x.shape[axis])[:, None]
        is_end = (doubled == 0) | (doubled == n)
        is_ignored = (doubled > n) | (is_end & (arange(x.shape[-1]) == 1))  # an end is real
        signal = where(is_ignored, 0, where(is_end, signal, 2 * signal))
    count = n // 2 + 1 if onesided and not inverse else n
    result = _fourier(signal, n, count, inverse=inverse, parts=1 if gives_reals else 2)
    return swapaxes(result / n if inverse else result, axis, -2)


@library_function
@rounding_once
def stft(
    x: Tensor,
    frame_length: Size,
    frame_step: Size,
    window: Tensor | None = None,
    onesided: bool = True,
) -> Tensor:
    """The `dft` of each whole frame of a signal, as `[batch, frames, frequencies, 2]`.

    `x` is `[batch, time]`, or has a last axis as for `dft`. It is not padded.
    """
    x = x[..., None] if x.ndim == 2 else x
    require_shape("stft's signal", x, "batch", "time", "parts")
    require(at_most(1, frame_step), f"stft's frame_step must be positive, not {frame_step}")
    if window is not None:
        require_shape("stft's window", window, frame_length)
    batch, time, parts = x.shape
    shape = (batch, (time - frame_length) // frame_step + 1, frame_length, parts)
    frames = compute(shape, lambda b, frame, n, part: x[b, frame * frame_step + n, part])
    frames = frames if window is None else frames * window[:, None]
    count = frame_length // 2 + 1 if onesided else frame_length
    return _fourier(frames, frame_length, count, inverse=False)


def _single_or_double(dtype: DType) -> DType:
    return dtype if dtype is DType.f64 else DType.f32


def cosine_window(
    length: Size, coefficients: Sequence[float], periodic: bool, dtype: DType
) -> Tensor:
    """`a - b cos(t) + c cos(2t)` over one turn, whose end a `periodic` window leaves out."""
    a, b, c = coefficients
    period = sizes.maximum(length if periodic else length - 1, 1)
    circle = _unit_circle(period, _single_or_double(dtype))
    cosine = compute(length, lambda n: circle[n % period, 0])
    # In this form it is exactly `a + b + c` at the centre.
    return ((a + b + c) - b * (1 + cosine) - 2 * c * (1 - cosine * cosine)).astype(dtype)


def _window(length: Size, coefficients: Sequence[float], periodic: bool, dtype: Any) -> Tensor:
    """As in NumPy and PyTorch, a window of one element is 1."""
    window = cosine_window(length, coefficients, periodic, DType.of(dtype))
    return compute(length, lambda n: where(as_scalar(length) == 1, 1, window[n]))


@library_function
def hann_window(length: Size, periodic: bool = True, dtype: Any = DType.f32) -> Tensor:
    """`0.5 - 0.5 cos(t)`. Unless it is `periodic`, it is symmetric, as NumPy's is."""
    return _window(length, HANN, periodic, dtype)


@library_function
def hamming_window(
    length: Size,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: Any = DType.f32,
) -> Tensor:
    """`alpha - beta cos(t)`. Unless it is `periodic`, it is symmetric, as NumPy's is."""
    return _window(length, (alpha, beta, 0), periodic, dtype)


@library_function
def blackman_window(length: Size, periodic: bool = True, dtype: Any = DType.f32) -> Tensor:
    """`0.42 - 0.5 cos(t) + 0.08 cos(2t)`. Unless it is `periodic`, it is symmetric."""
    return _window(length, BLACKMAN, periodic, dtype)


@library_function
def mel_filters(
    bands: Size, dft_length: Size, sample_rate: Any, low: Any, high: Any, dtype: Any = DType.f32
) -> Tensor:
    """The `[dft_length // 2 + 1, bands]` matrix that turns a spectrum into mel bands.

    Each band is a triangle of height 1 whose corners lie on whole frequency bins. The corners are
    `bands + 2` even steps on the mel scale from `low` hertz, and stop one step short of `high`.
    """
    dtype, (sample_rate, *limits) = DType.of(dtype), map(as_tensor, (sample_rate, low, high))
    # Float64 decides best which bin an edge falls in, but many GPUs have none. Constants fold away.
    is_known = all(value_of(x).known is not None for x in (sample_rate, *limits))
    is_constant = is_known and isinstance(bands + dft_length, int)
    working = DType.f64 if is_constant else _single_or_double(limits[0].dtype)
    low, high = (log(1 + x.astype(working) / 700) for x in limits)
    steps = arange(bands + 2).astype(working)
    hertz = 700 * (exp(low + steps * (high - low) / (bands + 2)) - 1)
    edges = floor((dft_length + 1) * hertz / sample_rate.astype(working))
    edges = edges.astype(_single_or_double(dtype))

    def body(n: Scalar, band: Scalar) -> Scalar:
        left, centre, right = (edges[band + k] for k in range(3))
        slope = where(n < centre, (n - left) / (centre - left), (right - n) / (right - centre))
        return where(n == centre, 1, maximum(slope, 0))

    return compute((dft_length // 2 + 1, bands), body).astype(dtype)
