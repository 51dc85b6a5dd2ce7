"""Kernels, graphs and C functions that call each other."""

import ctypes.util

import numpy as np
import pytest
from graphs import K, M, N, assert_same, check, random_array

import lamina as lm
from lamina import f32, f64, i32, i64, ops, u8

each_way = pytest.mark.parametrize("inline", [True, False, None])


@each_way
def test_a_callee_fills_a_view(inline):
    @lm.kernel(inline=inline)
    def fill(v: f32[2]):
        for i in range(2):
            v[i] = 9

    @lm.kernel
    def main(x: f32[5]):
        fill(x[2:4])

    program, x = lm.compile(main), np.zeros(5, np.float32)
    program(x)
    assert x.tolist() == [0, 0, 9, 9, 0]
    assert ("loop.func @fill" in program.ir("loop")) == (inline is False)


@each_way
def test_symbols_are_bound_at_each_call(inline):
    @lm.kernel(inline=inline)
    def g(v: f32[N]) -> f32:
        total = 0.0
        for i in range(N):
            total += 2 * v[i]
        return total

    @lm.kernel
    def main(a: f32[N], b: f32[M]) -> f32:
        return g(a) + g(b)

    assert lm.compile(main)(np.ones(2, np.float32), np.ones(3, np.float32)) == 10


def test_a_buffer_of_the_wrong_shape_is_a_compile_error():
    @lm.kernel
    def callee(a: f32[8, 8]):
        a[7, 7] = 1

    @lm.kernel
    def main(a: f32[8]):
        callee(a)

    line = main.__wrapped__.__code__.co_firstlineno + 2
    message = (
        rf"test_calls.py:{line}: callee takes a: f32\[8, 8\], but is given f32\[8\]\n +callee\(a\)"
    )
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(main)


@each_way
def test_views_of_any_strides_and_early_returns(inline):
    @lm.kernel(inline=inline)
    def add(a: f32[M, N], b: f32[M, N], scale: f32 = 2) -> tuple[i64, f32]:
        if M == 0:
            return 0, 0
        b += a * scale
        for i, j in lm.grid(M, N):
            if a[i, j] > 1:
                return i, a[i, j]
        return -1, 0

    def body(add, a, b):
        results = [
            add(a, b),
            add(a.T, b.T, scale=3),
            add(a[::-1, 1::2], b[:, 1::2]),
            add(a[:0], b[:0]),
        ]
        return sum(i + x for i, x in results)

    @lm.kernel
    def main(a: f32[M, N], b: f32[M, N]) -> f64:
        i, x = add(a, b)
        j, y = add(a.T, b.T, scale=3)
        k, z = add(a[::-1, 1::2], b[:, 1::2])
        return i + x + j + y + k + z + add(a[:0], b[:0])[0]

    def plain(a, b, scale=2):
        b += a * scale
        found = np.argwhere(a > 1)
        return (found[0][0], a[tuple(found[0])]) if len(found) else (-(len(a) > 0), 0)

    program, a = lm.compile(main), random_array((19, 35))
    b, expected = np.ones_like(a), np.ones_like(a)
    assert program(a, b) == pytest.approx(body(plain, a, expected))
    assert_same(b, expected)
    if inline is False:
        assert program.ir("loop").count("loop.func @add[") == 1


def test_a_callee_that_reshapes_gets_a_dense_copy_where_it_must():
    @lm.kernel
    def number(a: i64[M, N]):
        flat = a.reshape(-1)
        for i in range(M * N):
            flat[i] += i

    @lm.kernel
    def dense(a: i64[M, N]):
        number(a[1:])

    @lm.kernel
    def strided(a: i64[M, N]):
        number(a.T)

    for kernel, expected, copies in (
        (dense, [[0, 0], [0, 1], [2, 3]], 0),
        (strided, [[0, 3], [1, 4], [2, 5]], 2),
    ):
        program, a = lm.compile(kernel), np.zeros((3, 2), np.int64)
        program(a)
        assert (a.tolist(), program.stats(M=3, N=2).copies) == (expected, copies)


@lm.kernel
def merge_sort(a: f32[N]):
    if N < 2:
        return
    left, right = a[: N // 2].copy(), a[N // 2 :]
    merge_sort(left)
    merge_sort(right)
    i = j = 0
    while i < len(left):
        if j < len(right) and right[j] < left[i]:
            a[i + j] = right[j]
            j += 1
        else:
            a[i + j] = left[i]
            i += 1


def test_recursion_with_local_buffers():
    program = lm.compile(merge_sort)
    for n in (0, 1, 2, 1001):
        a = random_array(n)
        program(a)
        np.testing.assert_array_equal(a, np.sort(random_array(n)))


def test_mutual_recursion_learns_what_is_written():
    @lm.kernel
    def even(a: i64[N], b: i64[N]):
        if N > 0:
            odd(a[1:], b[1:])
            a[0] = 2

    @lm.kernel
    def odd(a: i64[N], b: i64[N]):
        even(b, a)

    program, (a, b) = lm.compile(even), np.zeros((2, 4), np.int64)
    program(a, b)
    assert (a.tolist(), b.tolist()) == ([2, 0, 2, 0], [0, 2, 0, 2])
    with pytest.raises(lm.InputError, match="'b' is read-only"):
        program(a, np.broadcast_to(a[0], 4))


def test_an_endless_recursion_is_an_error():
    @lm.kernel
    def down(n: i64) -> i64:
        return 0 if n == 0 else down(n - 1) + 1

    program = lm.compile(down)
    assert program(5000) == 5000
    with pytest.raises(lm.InputError, match=r"test_calls.py:\d+: the recursion is too deep"):
        program(-1)


def test_c_functions():
    @lm.extern(library=ctypes.util.find_library("m"))
    def cbrt(x: f64) -> f64: ...

    @lm.extern(symbol="memcmp", reads=["a", "b"])
    def compare(a: u8[N], b: u8[N], count: i64) -> i32: ...

    @lm.extern
    def swab(source: u8[N], target: u8[N], count: i64): ...

    @lm.kernel
    def main(a: u8[N], b: u8[2 * N], x: f64) -> tuple[f64, i32]:
        swab(a, b[::2], N)
        return cbrt(x), compare(a, a, N)

    a, b = np.uint8([1, 2, 3, 4]), np.zeros(8, np.uint8)
    assert lm.compile(main)(a, b, 27) == (pytest.approx(3), 0)
    assert b.tolist() == [2, 0, 1, 0, 4, 0, 3, 0]


def test_a_missing_c_function_is_named():
    @lm.extern
    def no_such_function(): ...

    with pytest.raises(lm.InputError, match="cannot find the C function 'no_such_function'"):
        lm.compile(no_such_function)()


@lm.kernel
def running_sum(x: f32[M, N], start: f32, y: f32[M, N], totals: f32[M]):
    for i in lm.parallel(M):
        totals[i] += start
        for j in range(N):
            totals[i] += x[i, j]
            y[i, j] = totals[i]


@lm.operator
def cumulative(x):
    return lm.call(running_sum, x, 0.0, out=(f32[x.shape], f32[x.shape[0]]))[0]


def test_a_kernel_in_a_graph_and_in_an_operator():
    def function(xp, x):
        start = x.max(axis=0)
        y, totals = lm.call(running_sum, x.T, 1, out=(f32[K, N], start))
        return y, totals + start, cumulative(cumulative(x * 2)[::-1]) + 1

    def reference(x):
        y = x.T.cumsum(1) + 1 + x.max(0)[:, None]
        return y, y[:, -1] + x.max(0), (x * 2).cumsum(1)[::-1].cumsum(1) + 1

    check(function, [f32[N, K]], {"N": 1, "K": 1}, {"N": 50, "K": 70}, reference=reference)


def test_a_view_reaches_a_kernel_with_no_copy():
    @lm.graph
    def graph(x: f32[M, N]):
        return cumulative(x[::-1, 1:].T)

    assert lm.compile(graph).stats(M=3, N=3).copies == 0


def test_a_kernel_may_not_write_a_graphs_input():
    @lm.kernel
    def swap(a: f32[N], b: f32[N]):
        a[:] = b

    @lm.graph
    def graph(x: f32[N]):
        return lm.call(swap, x, out=f32[N])

    with pytest.raises(lm.CompileError, match=r"test_calls.py:\d+: swap writes a, which lm.call"):
        lm.compile(graph)


@lm.graph
def pair_means(x: f32[2 * N], weight: f32):
    return x.reshape(N, 2).mean(axis=1) * weight


def means(x, weight):
    return x.reshape(-1, 2).mean(axis=1) * weight


def test_a_graph_calls_a_graph_with_its_own_symbols():
    nested = lm.operator(lambda x: pair_means(x, 1))
    program = check(
        lambda xp, x: (pair_means(pair_means(x, 2), 0.5), nested(x)),
        [f32[N]],
        {"N": 4},
        {"N": 100},
        reference=lambda x: (means(means(x, 2), 0.5), means(x, 1)),
    )
    with pytest.raises(lm.InputError, match=r"pair_means takes x: f32\[2 \* N\]"):
        program(np.ones(6, np.float32))


def test_a_kernel_calls_a_graph_and_an_operator_that_calls_a_kernel():
    @lm.kernel
    def main(a: f32[M, 8], b: f32[M, 4]):
        for i in range(M):
            b[i] = pair_means(a[i], i) + 1
        cumulative(b, out=b)
        b[:] = ops.relu(b)

    a, b = random_array((5, 8)), np.empty((5, 4), np.float32)
    lm.compile(main)(a, b)
    assert_same(b, np.maximum(np.cumsum([means(row, i) + 1 for i, row in enumerate(a)], 1), 0))


def test_a_graph_cannot_call_itself():
    @lm.graph
    def endless(x: f32[N]):
        return endless(x)

    with pytest.raises(lm.CompileError, match="the graph endless calls itself"):
        lm.compile(endless)
