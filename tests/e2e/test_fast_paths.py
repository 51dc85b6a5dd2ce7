"""The rules that restructure work for speed: each applies, and gives the plain results."""

import numpy as np
import pytest
from graphs import VECTOR_UNITS, B, K, M, N, as_graph, check, random_array

import lamina as lm
from lamina import bool_, f32, f64, i16, ops


def convolution(x, weight, padding, stride=1):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.einsum("ncyxrs,kcrs->nkyx", windows[:, :, ::stride, ::stride], weight).astype(
        np.float32
    )


@pytest.mark.parametrize(
    ("stride", "padding"), [(1, ((1, 1), (1, 1))), (2, ((3, 0), (1, 2))), (5, ((1, 1), (4, 4)))]
)
def test_a_first_layer_reads_a_padded_copy(stride, padding):
    weight = random_array((16, 3, 3, 2))
    program = check(
        lambda xp, x: ops.conv(x, weight, stride=stride, padding=padding),
        [f32[B, 3, M, N]],
        *({"B": 2, "M": m, "N": n} for m, n in ((1, 1), (9, 14), (20, 7))),
        reference=lambda x: convolution(x, weight, padding, stride),
    )
    assert program.stats(B=1, M=9, N=9).copies == 2  # and the result is transposed


def attention(xp, q, k, v, mask):
    scores = xp.where(mask, q @ xp.transpose(k, (0, 2, 1)) * 0.3, -1e9)
    powers = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True) @ v


@pytest.mark.parametrize("unit", VECTOR_UNITS)
def test_attention_is_one_kernel_that_stores_no_scores(unit):
    specs = [f32[3, M, K], f32[3, N, K], f32[3, N, 20], bool_[M, N]]
    sizes = [
        dict(zip("MNK", each, strict=True))
        for each in ((1, 1, 1), (1, 70, 16), (131, 37, 19), (0, 3, 3))
    ]
    stats = check(attention, specs, *sizes, unit=unit).stats(M=4096, N=4096, K=64)
    assert stats.kernels == 1
    assert stats.workspace_bytes < 4096 * 4096


def test_attention_whose_weights_are_a_result_too():
    def both(xp, q, v):
        powers = xp.exp(q @ q.T * 0.1)
        weights = powers / xp.sum(powers, axis=-1, keepdims=True)
        return weights, weights @ v

    check(both, [f32[M, K], f32[M, N]], {"M": 70, "K": 9, "N": 5})


@pytest.mark.parametrize("unit", VECTOR_UNITS)
def test_every_arrangement_of_a_product(unit):
    shapes = [
        (1, 300, 131),
        (3, 17, 2100),
        (40, 50, 3),
        (600, 37, 530),
        (30, 1100, 70),
        (0, 400, 400),
    ]
    sizes = [dict(zip("MKN", shape, strict=True)) for shape in shapes]
    check(lambda xp, a, b: a @ b, [f32[M, K], f32[K, N]], *sizes, unit=unit)
    check(lambda xp, a, b: a.T @ b.T, [f32[K, M], f32[N, K]], *sizes, unit=unit)


@pytest.mark.parametrize("dtype", [f32, f64, i16])
def test_a_transposition_goes_in_squares(dtype):
    sizes = [{"M": m, "N": n} for m, n in ((1, 1), (16, 32), (37, 50))]
    program = check(lambda xp, x, y: x.T + y, [dtype[M, N], dtype[M]], *sizes)
    assert program.ir("llvm").count("shufflevector") >= 2


def test_a_large_result_reuses_memory_only_once_it_is_dropped():
    program, x = lm.compile(as_graph(lambda x: x + 1, f32[N])), np.zeros(1 << 19, np.float32)
    first = program(x)
    address, view = first.ctypes.data, first[3:]
    del first
    second = program(x + 1)
    assert view[0] == 1 and not np.shares_memory(view, second) and second.flags.writeable
    del view
    assert program(x).ctypes.data == address


@pytest.mark.parametrize("threads", [16, 64])
def test_many_threads_give_the_same_bits(threads):
    weight = random_array((48, 70))

    def layer(x, k):
        y = x @ weight
        return ops.softmax(y @ k.transpose(0, 2, 1)) @ k, y.transpose(0, 2, 1) @ x

    source = as_graph(layer, f32[B, M, 48], f32[B, N, 70])
    few, many = (lm.compile(source, threads=n) for n in (2, threads))
    for batch, rows, keys in (1, 1, 1), (2, 0, 3), (1, 130, 50), (5, 700, 33):
        inputs = random_array((batch, rows, 48)), random_array((batch, keys, 70))
        for actual, expected in zip(many(*inputs), few(*inputs), strict=True):
            np.testing.assert_array_equal(actual, expected)
