"""Converters for the nodes of audio and text features."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ... import ops
from ...lang.compute import compute, reduce
from ...lang.scalar import Scalar, as_scalar
from ...lang.tensor import Tensor
from ...lang.tracer import require
from ...ops.shapes import normalize_axis, replaced
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.facts import at_most
from .files import read_dtype
from .node import Node, Table

table = Table()

_WINDOWS = {
    "HannWindow": (0.5, 0.5, 0),
    "HammingWindow": (25 / 46, 21 / 46, 0),
    "BlackmanWindow": (0.42, 0.5, 0.08),
}


def _unit_circle(length: Size, dtype: DType) -> Tensor:
    """The cosine and the sine of `length` even steps around the circle.

    Whole quarter turns are taken out in integers, so that the angle loses no digits, and the points
    on the axes are exact.
    """

    def body(n: Scalar, part: Scalar) -> Scalar:
        quarters = (8 * n + length) // (2 * length)
        rest = (4 * n - quarters * length).astype(dtype) / as_scalar(length).astype(dtype)
        angle, turn = rest * (math.pi / 2), (quarters + 3 * part) % 4
        value = ops.where(turn % 2 == 0, ops.cos(angle), ops.sin(angle))
        return ops.where((turn == 1) | (turn == 2), -value, value)

    return compute((length, 2), body)


def _fourier(x: Tensor, length: Size, count: Size, sign: int) -> Tensor:
    """The first `count` frequencies of `x`, which ends in an axis of time and one of components.

    It is a matrix product, which takes `length * count` steps.
    """
    for limit in (at_most(1, x.shape[-1]), at_most(x.shape[-1], 2)):
        require(limit, f"the last axis of {x} must hold a real or a complex number")
    circle = _unit_circle(length, x.dtype)

    def factor(n: Scalar, given: Scalar, k: Scalar, wanted: Scalar) -> Scalar:
        value = circle[(n * k).astype(DType.u64) % length, (given + wanted) % 2]
        return ops.where(given > wanted if sign > 0 else given < wanted, -value, value)

    x = ops.pad(x, replaced([(0, 0)] * x.ndim, x.ndim - 2, (0, length - x.shape[-2])))
    return ops.einsum("...nc,nckd->...kd", x, compute((length, x.shape[-1], count, 2), factor))


@table.converts("DFT")
def dft(node: Node) -> Tensor:
    x, is_inverse, is_half = node[0], node.attribute("inverse", 0), node.attribute("onesided", 0)
    axis = (
        node.attribute("axis", 1)
        if node.opset < 20
        else -2
        if node.optional(2) is None
        else node.scalar(2)
    )
    axis = normalize_axis(axis, x.ndim)
    signal, restores = ops.swapaxes(x, axis, -2), is_inverse and is_half
    length = 2 * x.shape[axis] - 2 if restores else x.shape[axis]
    length = length if node.optional(1) is None else node.extent(1)
    if restores:  # each frequency but the ends stands for its mirror image too
        doubled = 2 * ops.arange(x.shape[axis])[:, None]
        signal *= ops.where(
            doubled > length, 0, ops.where((doubled == 0) | (doubled == length), 1, 2)
        ).astype(x.dtype)
    count = length // 2 + 1 if is_half and not restores else length
    result = _fourier(signal, length, count, 1 if is_inverse else -1)
    result = (result[..., :1] if restores else result) / (length if is_inverse else 1)
    return ops.swapaxes(result, axis, -2)


@table.converts("STFT")
def stft(node: Node) -> Tensor:
    x, step, window = node[0], node.scalar(1), node.optional(2)
    x = x if x.ndim == 3 else x[..., None]
    length = node.extent(3) if window is None else window.shape[0]
    shape = (x.shape[0], (x.shape[1] - length) // step + 1, length, x.shape[2])
    frames = compute(shape, lambda b, frame, n, part: x[b, frame * step + n, part])
    frames = frames if window is None else frames * window[:, None]
    count = length // 2 + 1 if node.attribute("onesided", 1) else length
    return _fourier(frames, length, count, -1)


@table.converts("HannWindow", "HammingWindow", "BlackmanWindow")
def cosine_window(node: Node) -> Tensor:
    """`a - b cos(t) + c cos(2t)`, in a form that is exactly `a + b + c` at the centre."""
    a, b, c = _WINDOWS[node.kind]
    if node.kind == "HammingWindow" and node.opset >= 29:
        a, b = node.attribute("alpha", 0.54), node.attribute("beta", 0.46)
    size, dtype = node.extent(0), read_dtype(node.attribute("output_datatype", 1))
    period = sizes.maximum(size if node.attribute("periodic", 1) else size - 1, 1)
    circle = _unit_circle(period, dtype if dtype is DType.f64 else DType.f32)
    cosine = compute(size, lambda n: circle[n % period, 0])
    result = (a + b + c) - b * (1 + cosine) - 2 * c * (1 - cosine * cosine)
    return result.astype(dtype)


@table.converts("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> Tensor:
    bands, length = node.extent(0), node.extent(1)
    # Float64 decides best which bin an edge falls in, but many GPUs have none. Constants fold away.
    is_constant = all(node.known(n) for n in range(5)) and isinstance(bands + length, int)
    working = DType.f64 if is_constant else node[3].dtype
    low, high = (ops.log(1 + node[n].astype(working) / 700) for n in (3, 4))
    steps = ops.arange(bands + 2).astype(working)
    hertz = 700 * (ops.exp(low + steps * (high - low) / (bands + 2)) - 1)
    dtype = read_dtype(node.attribute("output_datatype", 1))
    edges = ops.floor((length + 1) * hertz / node[2].astype(working))
    edges = edges.astype(dtype if dtype is DType.f64 else DType.f32)

    def body(n: Scalar, band: Scalar) -> Scalar:
        left, centre, right = (edges[band + k] for k in range(3))
        slope = ops.where(n < centre, (n - left) / (centre - left), (right - n) / (right - centre))
        return ops.where(n == centre, 1, ops.maximum(slope, 0))

    return compute((length // 2 + 1, bands), body).astype(dtype)


def _occurrences(rows: Tensor, grams: Tensor, skips: int) -> Tensor:
    size = grams.shape[1]

    def body(row: Scalar, gram: Scalar) -> Scalar:
        def matches(skip: Scalar, start: Scalar) -> Scalar:
            places = [start + k * (skip + 1) for k in range(size)]
            found = places[-1] < rows.shape[1]
            for k, place in enumerate(places):
                found &= rows.get((row, place), 0) == grams[gram, k]
            return found

        return reduce("sum", (skips + 1 if size > 1 else 1, rows.shape[1]), matches)

    return compute((rows.shape[0], grams.shape[0]), body)


@table.converts("TfIdfVectorizer")
def tf_idf_vectorizer(node: Node) -> Tensor:
    rows = node[0] if node[0].ndim == 2 else node[0][None]
    pool = np.array(node.attribute("pool_int64s"))
    lengths = range(node.attribute("min_gram_length"), node.attribute("max_gram_length") + 1)
    bounds = [*node.attribute("ngram_counts"), pool.size]
    skips = node.attribute("max_skip_count")
    parts = []
    for size, (start, end) in enumerate(itertools.pairwise(bounds), 1):
        grams = ops.asarray(pool[start:end].reshape(-1, size))
        parts.append(_occurrences(rows, grams, skips) * (size in lengths))
    counts = ops.concatenate(parts, 1).astype(DType.f32)
    places = np.array(node.attribute("ngram_indexes"))
    zeros = ops.zeros((rows.shape[0], int(places.max()) + 1), DType.f32)
    counts = ops.scatter(zeros, 1, ops.broadcast_to(places, counts.shape), counts, "sum")
    weights = np.array(node.attribute("weights", 1), np.float32)
    choices = {"TF": counts, "IDF": ops.minimum(counts, 1) * weights, "TFIDF": counts * weights}
    result = choices[node.attribute("mode")]
    return result if node[0].ndim == 2 else result[0]
