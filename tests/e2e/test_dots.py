"""Sums of products of narrow integers get a target's dot instruction, whoever wrote them."""

import os
import platform

import numpy as np
import pytest
from graphs import K, M, N, as_graph
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import lamina as lm
from lamina import i4, i8, i16, i32, ops, u4, u8

VNNI, A76 = "x86_64-linux-gnu:cascadelake", "aarch64-linux-gnu:cortex-a76"
FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "12")))
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="any x86-64 has a dot")


def extremes(shape, dtype, seed=0):
    """Half of them are at the dtype's limits."""
    generator, (low, high) = np.random.default_rng(seed), dtype.limits
    values = generator.integers(2 * low - high, 2 * high - low + 1, shape).clip(low, high)
    return np.asarray(values).astype(dtype.numpy)


def wide(x):
    return np.asarray(x).astype(np.int64)


@lm.kernel
def in_place(a: i8[M, K], b: i8[K, N], c: i32[M, N]):
    for i in range(M):
        for j in range(N):
            c[i, j] = 0
            for k in range(K):
                c[i, j] += i32(a[i, k]) * i32(b[k, j])


@lm.kernel
def with_a_total(a: i8[M, K], b: i8[K, N], c: i32[M, N]):
    for i in range(M):
        for j in range(N):
            total = i32(0)
            for k in range(K):
                total += i32(a[i, k]) * i32(b[k, j])
            c[i, j] = total


@lm.kernel
def with_python_integers(a: i8[M, K], b: i8[K, N], c: i32[M, N]):
    for i in range(M):
        for j in range(N):
            total = 0
            for k in range(K):
                total += int(a[i, k]) * int(b[k, j])
            c[i, j] = total


@lm.kernel
def by_rows(a: i8[M, K], b: i8[K, N], c: i32[M, N]):
    c[:] = 0
    for i in range(M):
        for k in range(K):
            for j in range(N):
                c[i, j] += i32(i16(a[i, k]) * i16(b[k, j]))


@lm.kernel
def with_an_operator(a: i8[M, K], b: i8[K, N], c: i32[M, N]):
    c[:] = a.astype(i32) @ b.astype(i32)


@pytest.mark.parametrize(
    "kernel", [in_place, with_a_total, with_python_integers, by_rows, with_an_operator]
)
def test_a_kernels_loops_get_the_instruction(kernel):
    assert "loop.dot i8_i8" in lm.compile(kernel, target=A76).ir("loop")
    program = lm.compile(kernel)
    for m, k, n in ((1, 1, 1), (3, 0, 2), (9, 31, 70)):
        a, b, c = extremes((m, k), i8), extremes((k, n), i8, 1), np.ones((m, n), np.int32)
        program(a, b, c)
        assert_array_equal(c, wide(a) @ wide(b))


def test_the_instruction_is_the_targets_own():
    assert "vpdpbusd" in lm.compile(in_place, target=VNNI).ir("asm")
    assert "sdot" in lm.compile(in_place, target=A76).ir("asm")
    assert "loop.dot" not in lm.compile(in_place, target="aarch64-linux-gnu:cortex-a72").ir("loop")


def test_rows_that_lie_in_whole_words_are_read_in_place():
    weight = extremes((64, 48), i8)
    program = lm.compile(as_graph(lambda x: ops.matmul_integer(x, weight), i8[M, 64]))
    assert program.stats(M=5).kernels == 1
    x = extremes(5 * 64 + 1, i8)[1:].reshape(5, 64)  # at an odd address
    assert_array_equal(program(x), wide(x) @ wide(weight))


@pytest.mark.parametrize(
    ("dtype", "product"),
    [
        (u8, lambda a, b: (a.astype("i2") * b.astype("i2")).astype("i4")),
        (i8, lambda a, b: (a * b).astype("i4")),
        (i8, lambda a, b: a.astype("i2").astype("u2").astype("i4") * b.astype("i4")),
        (u8, lambda a, b: a.astype("i8") * b.astype("i8")),
    ],
)
def test_a_sum_that_an_instruction_would_change_keeps_its_value(dtype, product):
    def source(a, b):
        return lm.compute(
            (8, 16), lambda i, j: lm.reduce("sum", K, lambda k: product(a[i, k], b[k, j]))
        )

    a, b = extremes((8, 40_000), dtype), extremes((40_000, 16), dtype, 1)
    a[0], b[:, 0] = dtype.limits[1], dtype.limits[1]
    terms = product(a[:, :, None], b)
    found = lm.compile(as_graph(source, dtype[8, K], dtype[K, 16]))(a, b)
    assert_array_equal(found, terms.sum(1, dtype=terms.dtype))


def test_a_copy_reads_nothing_that_the_loops_skip():
    @lm.kernel
    def corner(a: i8[M, K], b: i8[K, N], c: i32[M, 4096]):
        for i in range(M):
            for j in range(4096):
                c[i, j] = 0
                for k in range(K):
                    c[i, j] += i32(a[i, k]) * i32(b[k, 1_000_000 * j])

    corner(np.zeros((0, 8), np.int8), np.zeros((8, 1), np.int8), c := np.zeros((0, 4096), np.int32))
    assert c.size == 0


def random_operand(random, shape, *, may_be_nibbles):
    """The array, its zero point, and whether it is a constant."""
    is_constant = random.random() < 0.5
    dtype = random.choice([u8, i8, u4, i4] if may_be_nibbles else [u8, i8])
    array = extremes(shape, dtype, random.integers(1 << 30))
    return array, int(random.choice([0, 0, 3, 128, -77])), is_constant


def check(function, operands, expected, random):
    """`function` gets each operand as `i32`, less its zero point."""
    given = [array for array, _, is_constant in operands if not is_constant] or [operands[0][0]]

    def source(*tensors):
        left = iter(tensors)
        found = [next(left) if any(x is y for y in given) else x for x, _, _ in operands]
        widened = [ops.asarray(x).astype(i32) for x in found]
        return function(
            *(x - z if z else x for x, (_, z, _) in zip(widened, operands, strict=True))
        )

    specs = [type(i8).of(x.dtype)[x.shape] for x in given]
    if random.random() < 0.5:
        specs[0] = specs[0].dtype[(M, *specs[0].shape[1:])]
    target = random.choice(["host", "host", "x86_64-linux-gnu"])
    assert_array_equal(lm.compile(as_graph(source, *specs), target=str(target))(*given), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_products(seed):
    random = np.random.default_rng(seed)
    m, k, n = (int(random.choice(x)) for x in ([1, 5, 19], [2, 7, 8, 36, 64, 130], [1, 16, 53]))
    is_transposed, skipped = random.random() < 0.5, int(random.choice([0, 0, 1, 4]))
    a = random_operand(random, (m, k + skipped), may_be_nibbles=False)
    b = random_operand(random, (n, k) if is_transposed else (k, n), may_be_nibbles=True)

    def product(a, b):
        return a[:, skipped:] @ (b.T if is_transposed else b)

    check(product, [a, b], product(wide(a[0]) - a[1], wide(b[0]) - b[1]), random)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_convolutions(seed):
    random = np.random.default_rng(seed)
    groups, depth, share = (
        int(random.choice(x)) for x in ([1, 1, 2], [1, 3, 4, 6, 16], [1, 8, 20])
    )
    taps, stride, padding = (int(random.choice(x)) for x in ([1, 3], [1, 2], [0, 1]))
    left, right = random.choice([u8, i8], 2)
    x, zero = extremes((2, groups * depth, 6, 7), left, seed), extremes((), left, seed + 1)
    weight = extremes((groups * share, depth, taps, taps), right, seed + 2)
    zeros = extremes(groups * share, right, seed + 3) if random.random() < 0.5 else None
    is_known = random.random() < 0.5

    def source(x, given):
        zero_point = zero if is_known else given
        return ops.conv_integer(x, weight, zero_point, zeros, stride, padding, groups=groups)

    padded = np.pad(wide(x) - zero, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    windows = sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]
    windows = windows.reshape(2, groups, depth, *windows.shape[2:])
    filters = wide(weight) - (0 if zeros is None else wide(zeros)[:, None, None, None])
    expected = np.einsum(
        "ngcyxrs,gfcrs->ngfyx", windows, filters.reshape(groups, share, *weight.shape[1:])
    )
    found = lm.compile(as_graph(source, left[(M, *x.shape[1:])], left[()]))(x, zero)
    assert_array_equal(found, expected.reshape(found.shape))


def test_a_zero_point_may_be_a_number():
    a, b = extremes((3, 8), u8), extremes((8, 5), i8)
    program = lm.compile(as_graph(lambda a: ops.matmul_integer(a, b, 128, -300), u8[3, 8]))
    assert_array_equal(program(a), (wide(a) - 128) @ (wide(b) + 300))
