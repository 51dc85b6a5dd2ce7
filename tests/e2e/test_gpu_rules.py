"""Each of the default GPU schedules, beside NumPy, at sizes that pick each variant."""

import numpy as np
import pytest
from gpus import on_host
from graphs import B, K, M, N, all_pairs, assert_same, check, random_array
from random_graphs import windows

import lamina as lm
from lamina import f32, f64, i8, i32, ops, u8


def sizes(*cases):
    return [dict(zip("MNKB", case, strict=False)) for case in cases]


def variants(program):
    return [str(schedule).split(" else ") for schedule in program.schedules.values()]


def test_elementwise_work_with_broadcasts_and_views(target):
    def function(xp, a, b, c):
        return xp.tanh(a + b.T) * c[::-1]

    cases = sizes((1, 1), (7, 300), (0, 5))
    assert on_host(check(function, [f32[M, N], f32[N, M], f32[N]], *cases, target=target)) == []


def test_more_rows_than_a_grids_second_axis_holds(target):
    def function(xp, x):
        return x / xp.sum(xp.abs(x), axis=1, keepdims=True)

    check(function, [f32[M, N]], *sizes((70000, 2)), target=target)
    tall = lm.Schedule()
    tall.bind("i0", "block")

    @lm.graph
    def rows(x: f32[M, 2]):
        return ops.sum(x, axis=1)

    x = random_array((70000, 2))
    assert (lm.compile(rows, target=target, schedule=tall)(x) == x.sum(axis=1)).all()


@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions(target, axis):
    def function(xp, x):
        return xp.sum(x * x, axis=axis)

    cases = sizes((5, 33), (3, 1500), (2, 70001), (1000, 7), (0, 3), (3, 0))
    program = check(function, [f32[M, N]], *cases, target=target)
    assert "rfactor" in variants(program)[0][0]


@pytest.mark.parametrize("width", [300, K], ids=str)
def test_a_rows_reduction_feeds_many_more(target, width):
    @lm.graph
    def nearest(x: f32[M, 64], y: f32[M, width, 3]):
        return ops.max(ops.sum(x, axis=1)[:, None, None] * y, axis=2)

    x, y = random_array((5, 64)), random_array((5, 300, 3), seed=1)
    assert_same(lm.compile(nearest, target=target)(x, y), (x.sum(1)[:, None, None] * y).max(2))


def test_a_maximum_keeps_a_nan_wherever_it_is(target):
    x = np.where(np.eye(67, dtype=bool), np.float32("nan"), random_array((67, 67)))
    check(lambda xp, x: xp.max(x, axis=1), [f32[67, 67]], [x], target=target)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_softmax_is_one_kernel(target, axis):
    def reference(x):
        powers = np.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    cases = sizes((1, 1), (11, 45), (3, 1100))
    program = check(
        lambda xp, x: xp.softmax(x, axis=axis),
        [f32[M, N]],
        *cases,
        reference=reference,
        target=target,
    )
    ((*each,),) = variants(program)
    assert all("compute_at" in variant for variant in each)


def test_each_tile_of_a_product_with_its_epilogue(target):
    def function(xp, a, b, c):
        return xp.maximum(a @ b + c, 0)

    cases = sizes((1, 1, 1), (33, 47, 70), (701, 799, 19), (1501, 1403, 11), (5, 3, 0))
    program = check(function, [f32[M, K], f32[K, N], f32[N]], *cases, target=target)
    ((*tiles,),) = variants(program)
    assert [tile.count("cache_read") for tile in tiles] == [2, 2, 2]


def test_batched_and_transposed_products(target):
    def function(xp, a, b):
        return xp.transpose(a, (0, 2, 1)) @ xp.transpose(b, (0, 2, 1))

    check(function, [f64[B, K, M], f64[B, N, K]], *sizes((35, 3, 40, 3)), target=target)


def test_a_users_contraction_gets_tiles_and_no_zeros_from_their_tails(target):
    @lm.operator
    def min_plus(a, b):
        (m, k), (_, n) = a.shape, b.shape
        return lm.compute((m, n), lambda i, j: lm.reduce("min", k, lambda r: a[i, r] + b[r, j]))

    arrays = [random_array((9, 37)) + 9, random_array((37, 5)) + 9]
    program = check(
        lambda xp, a, b: min_plus(a, b),
        [f32[M, K], f32[K, N]],
        arrays,
        reference=lambda a, b: (a[:, :, None] + b).min(axis=1),
        target=target,
    )
    assert "cache_read" in variants(program)[0][-1]


def test_convolutions_and_pools(target):
    first, second = random_array((20, 3, 3, 3)), random_array((7, 20, 3, 3), seed=1)
    depthwise = random_array((20, 1, 3, 3), seed=2)

    def network(xp, x):
        x = xp.relu(xp.conv2d(x, first, stride=2, padding=1))
        x = xp.max_pool2d(xp.conv2d(x, depthwise, padding=1, groups=20), 3, stride=1, padding=1)
        return xp.conv2d(x, second, padding=1)

    def reference(x):
        x = np.maximum(np.einsum("nchwij,fcij->nfhw", windows(x, 3, 2, 1, 0), first), 0)
        x = np.einsum("nchwij,cij->nchw", windows(x, 3, 1, 1, 0), depthwise[:, 0])
        x = windows(x, 3, 1, 1, -np.inf).max((4, 5))
        return np.einsum("nchwij,fcij->nfhw", windows(x, 3, 1, 1, 0), second)

    side = lm.dim("M", min=1)
    check(network, [f32[B, 3, side, 9]], {"B": 2, "M": 13}, reference=reference, target=target)


def test_integer_rules_and_conversions(target):
    def function(xp, a, b):
        return a // b, a % b, a * b, (a < b).astype(np.int8)

    check(function, [i32[N], i32[N]], all_pairs(i32, i32), target=target)
    x = np.array([np.nan, np.inf, -np.inf, -1.9, 300], np.float32)
    saturated = np.array([0, 127, -128, -1, 127], np.int8), np.array([0, 255, 0, 0, 255], np.uint8)
    check(
        lambda xp, x: (x.astype(i8), x.astype(u8)),
        [f32[5]],
        [x],
        reference=lambda x: saturated,
        target=target,
    )


def test_math_at_its_extremes(target):
    def function(xp, x):
        return xp.tanh(x), xp.exp(x), xp.maximum(x, 0), xp.sqrt(x), xp.expm1(x), xp.fmod(x, 0.75)

    x = np.array([-np.inf, -200, -100, -1, 0, 0.3, 2, 100, 1e30, np.inf, np.nan], np.float32)
    check(function, [f32[N]], [x], target=target)
