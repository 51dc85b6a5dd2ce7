"""Products, convolutions and pools, with each vector unit's tiles, at sizes that leave tails."""

import numpy as np
import pytest
from graphs import VECTOR_UNITS, B, K, M, N, as_graph, check, random_array
from numpy.lib.stride_tricks import sliding_window_view

import lamina as lm
from lamina import f32, ops

each_unit = pytest.mark.parametrize("unit", VECTOR_UNITS)


def sizes(names, *rows):
    return [dict(zip(names, row, strict=True)) for row in rows]


PRODUCTS = sizes(
    "MNK",
    *((1, 1, 1), (1, 100, 33), (7, 1, 5), (13, 65, 17), (64, 96, 64), (301, 70, 9)),
    *((40, 50, 2100), (0, 4, 4), (4, 0, 4), (5, 6, 0)),
)


@each_unit
def test_matmul_at_any_size(unit):
    check(lambda xp, a, b: a @ b, [f32[M, K], f32[K, N]], *PRODUCTS, unit=unit)


def test_transposed_operands():
    check(lambda xp, a, b: a.T @ b.T, [f32[K, M], f32[N, K]], *PRODUCTS)


@each_unit
@pytest.mark.parametrize("shape", [(5, 3), (70, 100), (1100, 77)], ids=str)
def test_a_packed_constant_with_an_epilogue(unit, shape):
    w, bias = random_array(shape, seed=1), random_array(shape[1], seed=2)
    program = check(
        lambda xp, x, residual: xp.maximum(x @ w + bias, 0) + residual,
        [f32[M, shape[0]], f32[M, shape[1]]],
        *sizes("M", [1], [9], [270]),
        unit=unit,
    )
    assert program.stats(M=9).kernels == 1


def test_a_constant_on_the_left():
    w = random_array((37, 20))
    check(lambda xp, x: w @ x, [f32[20, N]], *sizes("N", [1], [50]))


def test_batches_broadcast():
    check(
        lambda xp, a, b: a @ b,
        [f32[B, 3, M, 9], f32[K, 1, 9, N]],
        *sizes("BKMN", (2, 2, 5, 33), (1, 4, 30, 2), (4, 1, 1, 1)),
    )


def test_vectors():
    check(
        lambda xp, a, u, v: (a @ v, u @ a, v @ v),
        [f32[M, N], f32[M], f32[N]],
        *sizes("MN", (1, 1), (33, 130), (0, 3)),
    )


@pytest.mark.parametrize("dtype", [lm.f64, lm.i8, lm.i32, lm.u64, lm.bool_], ids=str)
def test_other_dtypes(dtype):
    check(lambda xp, a, b: a @ b, [dtype[M, K], dtype[K, N]], *PRODUCTS[:4])


@lm.operator
def min_plus(a, b):
    (m, k), (_, n) = a.shape, b.shape
    return lm.compute((m, n), lambda i, j: lm.reduce("min", k, lambda r: a[i, r] + b[r, j]))


def test_a_users_contraction_gets_register_tiles():
    program = check(
        lambda xp, a, b: min_plus(a, b),
        [f32[M, K], f32[K, N]],
        *PRODUCTS,
        reference=lambda a, b: (a[:, :, None] + b).min(axis=1, initial=np.inf),
    )
    assert "loop.for unroll" in program.ir("loop")


def test_a_reduction_whose_extent_depends_on_an_index():
    @lm.operator
    def running_sum(x):
        return lm.compute(x.shape, lambda i, j: lm.reduce("sum", j + 1, lambda k: x[i, k]))

    cases = sizes("MN", (3, 1), (5, 41))
    check(lambda xp, x: running_sum(x), [f32[M, N]], *cases, reference=lambda x: x.cumsum(1))


def windows(x, taps, stride=1, padding=0, dilation=1, fill=0):
    """`[batch, channels, positions..., taps...]`."""
    rank = len(taps)
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    view = sliding_window_view(x, [(n - 1) * dilation + 1 for n in taps], range(2, 2 + rank))
    return view[:, :, *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank]


def convolve(x, w, groups=1, **options):
    rank = w.ndim - 2
    axes = ([1, *range(2 + rank, 2 + 2 * rank)], list(range(1, 2 + rank)))
    parts = zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    results = [np.tensordot(windows(a, w.shape[2:], **options), b, axes) for a, b in parts]
    return np.moveaxis(np.concatenate(results, -1), -1, 1)


CONVOLUTIONS = {
    "dense": ((21, 5, 3, 3), {"padding": 1}),
    "strided": ((40, 3, 7, 7), {"padding": 3, "stride": 2}),
    "dilated": ((8, 4, 3, 2), {"padding": 2, "dilation": 2}),
    "pointwise": ((70, 19, 1, 1), {}),
    "grouped": ((18, 4, 3, 3), {"groups": 3, "padding": 1}),
    "depthwise": ((37, 1, 3, 3), {"groups": 37, "padding": 1}),
    "depthwise-strided": ((24, 1, 5, 5), {"groups": 12, "padding": 2, "stride": 2}),
}
IMAGES = sizes("BMN", (1, 1, 1), (2, 9, 14), (1, 20, 35))


@pytest.mark.parametrize("unit", ["avx2", "avx512"])
@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_convolution_inside_a_network(kind, unit):
    """The layers around it have it read and write channels last."""
    shape, options = CONVOLUTIONS[kind]
    first = random_array((shape[1] * options.get("groups", 1), 2, 1, 1), seed=1)
    w, last = random_array(shape, seed=2), random_array((3, shape[0], 1, 1), seed=3)

    def network(conv, x):
        return conv(abs(conv(conv(x, first), w, **options)), last)

    check(
        lambda xp, x: network(ops.conv2d, x),
        [f32[B, 2, M, N]],
        *IMAGES,
        reference=lambda x: network(convolve, x),
        unit=unit,
    )


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_convolution_with_weights_given_at_run_time(kind):
    shape, options = CONVOLUTIONS[kind]
    check(
        lambda xp, x, w, bias: ops.conv2d(x, w, bias, **options),
        [f32[B, shape[1] * options.get("groups", 1), M, N], f32[shape], f32[shape[0]]],
        *IMAGES,
        reference=lambda x, w, bias: convolve(x, w, **options) + bias[:, None, None],
    )


@pytest.mark.parametrize("shape", [(6, 3, 4), (5, 2, 2, 3, 2)], ids=["1d", "3d"])
def test_other_ranks(shape):
    w = random_array(shape)
    check(
        lambda xp, x: ops.conv(x, w, padding=1),
        [f32[2, shape[1], *[N] * (len(shape) - 2)]],
        {"N": 2},
        {"N": 11},
        reference=lambda x: convolve(x, w, padding=1),
    )


def test_padding_does_not_spread_nan_or_infinity():
    w = random_array((4, 1, 3, 3))
    x = random_array((1, 1, 6, 6))
    x[0, 0, 0, 5], x[0, 0, 5, 0] = np.nan, np.inf
    check(
        lambda xp, x: ops.conv(x, w, padding=1),
        [f32[1, 1, 6, 6]],
        [x],
        reference=lambda x: convolve(x, w, padding=1),
    )


@each_unit
def test_pools(unit):
    check(
        lambda xp, x: (ops.max_pool2d(x, 3, 2, 1), ops.avg_pool2d(x, 3, 1, 1)),
        [f32[B, 5, M, N]],
        *IMAGES,
        reference=lambda x: (
            windows(x, (3, 3), 2, 1, fill=-np.inf).max((-1, -2)),
            windows(x, (3, 3), 1, 1).mean((-1, -2)),
        ),
        unit=unit,
    )


def test_inner_sizes_must_agree():
    with pytest.raises(lm.CompileError, match=r"f32\[2, 3\] and f32\[4, 5\] needs equal inner"):
        lm.compile(as_graph(ops.matmul, f32[2, 3], f32[4, 5]))
