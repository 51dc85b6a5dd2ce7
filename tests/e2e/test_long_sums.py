"""A float32 sum stays within 1e-4 of the truth however long it is, in any order of its loops."""

import numpy as np
import pytest
from graphs import K, M, N, as_graph, assert_same, for_unit, random_array

import lamina as lm
from lamina import f32, ops

TERM = np.float32(0.1)
LONG = 3_000_017
"""Added one by one, so many of that term are off by 3%."""


def terms(*shape):
    return np.full(shape, TERM)


def assert_sums(actual, count):
    np.testing.assert_allclose(actual, float(TERM) * count, rtol=1e-4)


@lm.operator
def sum_of_largest_sums(x):
    """The inner sum is in another reduction's term, where no schedule arranges it."""
    return lm.compute(
        (), lambda: lm.reduce("max", x.shape[0], lambda i: lm.reduce("sum", N, lambda j: x[i, j]))
    )


SUMS = {
    "short inner axis": (lambda x: x[:, :3].sum(), f32[N, 4], (LONG, 4), 3 * LONG),
    "symbolic inner axis": (lambda x: x[:, 1:].sum(), f32[N, K], (LONG, 3), 2 * LONG),
    "three axes": (lambda x: x[:, ::2, ::2].sum(), f32[M, N, K], (LONG // 3, 3, 3), LONG // 3 * 4),
    "columns": (lambda x: x.sum(axis=0), f32[N, 3], (LONG, 3), LONG),
    "outer and inner": (lambda x: x.sum(axis=(0, 2)), f32[N, 2, 2], (LONG, 2, 2), 2 * LONG),
    "fixed": (lambda x: x.sum(axis=0), f32[LONG, 2], (LONG, 2), LONG),
    "pool": (lambda x: ops.avg_pool(x, (1733, 1733)), f32[1, 1, M, N], (1, 1, 1733, 1734), 1),
    "nested": (sum_of_largest_sums, f32[2, N], (2, LONG), LONG),
    "running": (lambda x: ops.cumsum(x, 0)[-1], f32[N, K], (LONG, 2), LONG),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("backends", [[], ["c"]], ids=["native", "c"])
def test_a_long_sum(name, backends):
    function, spec, shape, count = SUMS[name]
    assert_sums(lm.compile(as_graph(function, spec), backends=backends)(terms(*shape)), count)


@pytest.mark.parametrize("name", ["short inner axis", "columns", "running"])
def test_a_long_sum_on_a_gpu(name, target):
    function, spec, shape, count = SUMS[name]
    assert_sums(lm.compile(as_graph(function, spec), target=target)(terms(*shape)), count)


def test_a_mean_of_two_to_the_26_terms():
    spread = as_graph(lambda x: ops.broadcast_to(x[:, None], (N, 3)).mean(), f32[N])
    assert_sums(lm.compile(spread)(terms(2**26 // 3 + 1)), 1)


@pytest.mark.parametrize("unit", ["avx2", "avx512"])
def test_every_arrangement_of_a_deep_product(unit):
    program = lm.compile(for_unit(as_graph(ops.matmul, f32[M, K], f32[K, N]), unit))
    for rows, columns, depth in ((1, 3, LONG), (7, 5, 10**6), (20, 3, 10**6), (20, 70, 200_003)):
        assert_sums(program(terms(rows, depth), np.ones((depth, columns), np.float32)), depth)


def test_a_deep_product_on_a_gpu(target):
    program = lm.compile(as_graph(ops.matmul, f32[3, K], f32[K, 2]), target=target)
    assert_sums(program(terms(3, 100_003), np.ones((100_003, 2), np.float32)), 100_003)


def test_deep_weights():
    weight, filters = np.ones((100_003, 5), np.float32), np.ones((2, 20_000, 3, 3), np.float32)
    assert_sums(
        lm.compile(as_graph(lambda x: x @ weight, f32[M, 100_003]))(terms(9, 100_003)), 100_003
    )
    program = lm.compile(as_graph(lambda x: ops.conv(x, filters), f32[1, 20_000, 4, 4]))
    assert_sums(program(terms(1, 20_000, 4, 4)), 180_000)


def test_attention_over_many_keys():
    attention = as_graph(lambda q, k, v: ops.softmax(q @ k.T) @ v, f32[2, 2], f32[N, 2], f32[N, 3])
    assert_sums(lm.compile(attention)(terms(2, 2), terms(10**6, 2), terms(10**6, 3)), 1)


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        "[reorder(#k0, #i0)]",
        "[split(#k0, 4), unroll(#k0.i)]",
        "[split(#k0, 3), reorder(#k0.i, #k0.o)]",
        "[split(#k0, 2), cache_write(#k0.i)]",
        "[split(#k0, 2), rfactor(#k0.o)]",
    ],
)
def test_any_schedule_keeps_a_sum_accurate_and_whole(text):
    source = as_graph(lambda x: x.sum(axis=1), f32[2, N])
    program = lm.compile(source, schedule=lm.Schedule.parse(text))
    assert_sums(program(terms(2, LONG)), LONG)
    for length in (0, 256, 257, 1025):
        x = random_array((2, length), np.int32).astype(np.float32)
        np.testing.assert_array_equal(program(x), x.sum(axis=1))


@pytest.mark.parametrize("function", [ops.sum, ops.cumsum])
def test_a_carry_keeps_infinities_and_nans(function):
    program = lm.compile(as_graph(lambda x: function(x, 0), f32[N, 4]))
    x = np.ones((5000, 4), np.float32)
    x[3, :3], x[4000, 1], x[:, 3] = (np.inf, np.inf, np.nan), -np.inf, 3e35
    with np.errstate(all="ignore"):
        assert_same(program(x)[..., :3], getattr(np, function.name)(x, 0)[..., :3])
    assert program(x).flat[-1] == np.inf


def test_a_running_sum_of_positive_terms_never_falls():
    x = np.abs(random_array((100_000,))) ** 9
    assert (np.diff(lm.compile(as_graph(ops.cumsum, f32[N]))(x)) >= 0).all()


def test_a_loop_that_the_user_wrote_runs_as_written():
    @lm.kernel
    def total(x: f32[N]) -> f32:
        result = 0.0
        for i in range(N):
            result += x[i]
        return result

    assert lm.compile(total)(terms(LONG)) == np.cumsum(terms(LONG))[-1]


@pytest.mark.parametrize("axes", [None, 0, (0, 2)])
def test_a_long_reduction_is_shared_and_has_the_same_bits_on_any_threads(axes):
    source = as_graph(lambda x: (ops.sum(x, axes), ops.max(x * 2, axes)), f32[M, 3, N])
    one, many = (lm.compile(source, threads=n) for n in (1, 5))
    assert all("rfactor" in str(each) for each in many.schedules.values())
    for shape in (70001, 3, 1), (66000, 3, 5), (2, 3, 40000), (5, 3, 7):
        x = random_array(shape) + np.float32(1)
        total, largest = many(x)
        np.testing.assert_array_equal(total, one(x)[0])
        np.testing.assert_allclose(total, x.sum(axes, float), rtol=1e-5, atol=1e-5)
        np.testing.assert_array_equal(largest, 2 * x.max(axes))


@pytest.mark.parametrize("mark", ["vectorize", "unroll"])
def test_chunks_side_by_side_each_end_at_their_own_place(mark):
    source = as_graph(lambda x: ops.sum(x + 1), f32[N])
    schedule = lm.Schedule()
    chunks, steps = schedule.split("k0", 5)
    schedule.rfactor(chunks)
    outer, inner = schedule.split(chunks, 4)
    schedule.reorder(outer, steps, inner)
    getattr(schedule, mark)(inner)
    program = lm.compile(source, schedule=schedule)
    for size in 0, 3, 20, 37:
        assert program(np.ones(size, np.float32)) == 2 * size
