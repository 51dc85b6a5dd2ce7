"""Converters for the nodes of audio and text features."""

from __future__ import annotations

import itertools

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...ops.signals import BLACKMAN, HANN, cosine_window
from ...support.dtypes import DType
from .files import read_dtype
from .node import Node, Table

table = Table()

_WINDOWS = {"HannWindow": HANN, "HammingWindow": (25 / 46, 21 / 46, 0), "BlackmanWindow": BLACKMAN}


@table.converts("DFT")
def dft(node: Node) -> Tensor:
    if node.opset < 20:
        axis = node.attribute("axis", 1)
    else:
        axis = -2 if node.optional(2) is None else node.scalar(2)
    length = None if node.optional(1) is None else node.extent(1)
    inverse, onesided = (bool(node.attribute(name, 0)) for name in ("inverse", "onesided"))
    return ops.dft(node[0], length, axis, inverse, onesided)


@table.converts("STFT")
def stft(node: Node) -> Tensor:
    step, window = node.scalar(1), node.optional(2)
    length = node.extent(3) if window is None else window.shape[0]
    return ops.stft(node[0], length, step, window, bool(node.attribute("onesided", 1)))


@table.converts(*_WINDOWS)
def signal_window(node: Node) -> Tensor:
    coefficients = _WINDOWS[node.kind]
    if node.kind == "HammingWindow" and node.opset >= 29:
        coefficients = node.attribute("alpha", 0.54), node.attribute("beta", 0.46), 0
    dtype = read_dtype(node.attribute("output_datatype", 1))
    return cosine_window(node.extent(0), coefficients, bool(node.attribute("periodic", 1)), dtype)


@table.converts("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> Tensor:
    dtype = read_dtype(node.attribute("output_datatype", 1))
    return ops.mel_filters(node.extent(0), node.extent(1), node[2], node[3], node[4], dtype)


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
        parts.append(ops.count_ngrams(rows, grams, skips) * (size in lengths))
    counts = ops.concatenate(parts, 1).astype(DType.f32)
    places = np.array(node.attribute("ngram_indexes"))
    if not np.array_equal(places, np.arange(counts.shape[1])):
        zeros = ops.zeros((rows.shape[0], int(places.max()) + 1), DType.f32)
        counts = ops.scatter(zeros, 1, ops.broadcast_to(places, counts.shape), counts, "sum")
    weights = np.array(node.attribute("weights", 1), np.float32)
    choices = {"TF": counts, "IDF": ops.minimum(counts, 1) * weights, "TFIDF": counts * weights}
    result = choices[node.attribute("mode")]
    return result if node[0].ndim == 2 else result[0]
