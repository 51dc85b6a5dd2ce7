"""The operators that have an algorithm of their own, on inputs that take each of its paths."""

import collections
import itertools

import numpy as np
import pytest
from graphs import B, K, M, N, as_graph, check, random_array
from onnx_models import Net

import lamina as lm
from lamina import f16, f32, f64, i64, ops

LENGTHS = (0, 1, 2, 15, 17, 160, 161, 700, 5003)


def rows_of(length, dtype):
    """Rows that are random, sorted both ways, mostly tied, equal, periodic, and extreme."""
    random = np.random.default_rng(length)
    if dtype.kind == "f":
        extremes = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-7], dtype.numpy)
        plain = random.standard_normal(length).astype(dtype.numpy)
    else:
        limits = np.iinfo(dtype.numpy)
        extremes = np.array([limits.min, limits.max, 0, 1, limits.max // 2 + 1], dtype.numpy)
        plain = random.integers(limits.min, limits.max, length, dtype.numpy)
    few, ordered = random.integers(0, 3, length) * 256, np.sort(plain)
    rows = plain, ordered, ordered[::-1], few, 0 * few, np.arange(length) % 16
    return np.stack([x.astype(dtype.numpy) for x in (*rows, random.choice(extremes, length))])


def best_first(x):
    """A stable sort from the largest, with NaN before all."""
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]


def test_topk_of_any_length_and_count():
    program = lm.compile(as_graph(lambda x, k: ops.topk(x, k.size), f32[M, N], f32[K]))
    for length in LENGTHS:
        x = rows_of(length, f32)
        for count in {min(k, length) for k in (0, 1, 5, 100, length // 5, length)}:
            values, order = program(x, np.empty(count, np.float32))
            np.testing.assert_array_equal(order, best_first(x)[:, :count])
            np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))


@pytest.mark.parametrize(("dtype", "length"), [(i64, N), (f16, 16)], ids=str)
def test_argsort_along_a_strided_axis(dtype, length):
    cases = ([rows_of(n, dtype).T.copy()] for n in (LENGTHS if length is N else [length]))
    check(
        lambda ops, x: ops.argsort(x, 0),
        [dtype[length, M]],
        *cases,
        reference=lambda x: x.argsort(0, stable=True),
    )


def test_unique_rows_that_differ_late():
    random = np.random.default_rng(0)
    shapes = (0, 2), (1, 1), (900, 1), (900, 3), (50, 40)
    cases = [[np.cumsum(random.random(x) < 0.3, 1).astype(np.float32)] for x in shapes]
    check(lambda ops, x: ops.unique(x, True, axis=0), [f32[M, N]], *cases)


def test_suppression_agrees_with_onnx_runtime():
    net, random = Net(), np.random.default_rng(0)
    inputs = net.input("boxes", ["b", "n", 4]), net.input("scores", ["b", "c", "n"])
    limits = net.input("most", [1], np.int64), net.input("overlap", [1]), net.input("floor", [1])
    net.output("NonMaxSuppression", *inputs, *limits)
    program = lm.compile(net.model())
    for count, most, overlap, floor in [
        (0, 5, 0.5, 0),
        (1, 5, 0.5, -1),
        (70, 0, 0.5, 0),
        (2000, 100, 0.5, 0.99),
        (2000, 20, 0.0, -1),  # which ranks more boxes several times
        (600, 2**63 - 1, 0.3, 0.2),
    ]:
        scores = random.integers(0, 200, (2, 3, count)).astype(np.float32) / 199
        scores[..., 3::50] = np.nan
        feed = {
            "boxes": random.uniform(0, 100, (2, count, 4)).astype(np.float32),
            "scores": scores,
            "most": np.int64([most]),
            "overlap": np.float32([overlap]),
            "floor": np.float32([floor]),
        }
        np.testing.assert_array_equal(program(**feed), net.expected(feed)[0], strict=True)


def assert_near(parts, expected):
    """The error of each whole spectrum, beside its size."""
    error = np.linalg.norm(parts @ [1, 1j] - expected, axis=-1)
    assert (error <= 4 * np.finfo(parts.dtype).eps * np.linalg.norm(expected, axis=-1)).all()


def signals(dtype, parts):
    random = np.random.default_rng(0)
    for length in (*range(1, 66), 400, 47 * 47, 2 * 1009, 10007, 44100, 1 << 17):
        for rows in (0, 1, 19 if length < 20000 else 2):
            yield random.standard_normal((rows, length, parts)).astype(dtype)


def test_a_real_transform_of_any_length_is_exact_to_a_few_roundings():
    program = lm.compile(as_graph(lambda x: ops.dft(x, onesided=True), f32[B, N, 1]))
    for x in signals(np.float32, 1):
        assert_near(program(x), np.fft.rfft(x[..., 0].astype(float)))
    assert program(np.zeros((1, 0, 1), np.float32)).tolist() == [[[0, 0]]]


def test_an_inverse_transform_of_any_length_is_exact_to_a_few_roundings():
    program = lm.compile(as_graph(lambda x: ops.dft(x, inverse=True), f64[B, N, 2]))
    for x in signals(np.float64, 2):
        assert_near(program(x), np.fft.ifft(x @ [1, 1j]))


def test_a_nan_stays_in_its_own_frame():
    x = np.random.default_rng(0).standard_normal((1, 3000), np.float32)
    x[0, 700] = np.nan
    spectra = lm.compile(as_graph(lambda x: ops.stft(x, 106, 100), f32[1, N]))(x)[0]
    expected = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x[0], 106)[::100].astype(float))
    assert np.flatnonzero(np.isnan(spectra).any((1, 2))).tolist() == [6, 7]
    assert_near(np.delete(spectra, (6, 7), 0), np.delete(expected, (6, 7), 0))


def test_ngrams_that_repeat_or_share_a_bucket():
    random = np.random.default_rng(0)
    program = lm.compile(as_graph(lambda x, y: ops.count_ngrams(x, y, 1), i64[B, N], i64[K, 2]))
    for length, count in ((0, 3), (2, 0), (1, 1), (300, 90)):
        tokens, ngrams = random.integers(-4, 5, (2, length)), random.integers(-4, 5, (count, 2))
        pairs = ([*itertools.pairwise(x), *zip(x, x[2:], strict=False)] for x in tokens)
        expected = [[found[tuple(y)] for y in ngrams] for found in map(collections.Counter, pairs)]
        assert program(tokens, ngrams).tolist() == expected


def test_dynamic_quantization_finds_the_range_from_the_bits():
    net = Net()
    net.output("DynamicQuantizeLinear", net.input("x", ["m", "n"]), outputs=3)
    program, x = lm.compile(net.model()), random_array((3, 37))
    for each in (x, abs(x), -abs(x), x[:1, :1], x * np.float32([[1], [-9], [0]])):
        for actual, expected in zip(program(each), net.expected({"x": each}), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    for zeros in (0 * x, x[:0], x[:, :0]):
        assert [*map(float, program(zeros)[1:])] == [1, 0]
    for nan in (np.nan, -np.nan):
        x[1, 20] = nan
        assert np.isnan(program(x)[1])


def test_many_zero_points_of_zero_cost_no_sums_of_rows():
    kernels = []
    for zero in (0, 1):
        net, weight = Net(), random_array((8, 100), np.int8)
        x = net.input("x", [2, 8], np.uint8)
        net.output("MatMulInteger", x, weight, None, np.full(100, zero, np.int8))
        program, x = lm.compile(net.model()), random_array((2, 8), np.uint8)
        np.testing.assert_array_equal(program(x), x.astype(int) @ (weight - zero))
        kernels.append(program.stats().kernels)
    assert kernels[0] < kernels[1]


def test_an_inverse_real_transform_ignores_the_imaginary_parts_of_its_ends():
    x = np.random.default_rng(0).standard_normal((1, 54, 2), np.float32)
    expected = np.fft.irfft(x @ [1, 1j])
    x[0, [0, -1], 1] = 1e9, np.nan
    program = lm.compile(as_graph(lambda x: ops.dft(x, inverse=True, onesided=True), f32[1, 54, 2]))
    np.testing.assert_allclose(program(x)[..., 0], expected, atol=1e-6)
