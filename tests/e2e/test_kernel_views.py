"""A chain of views in a kernel shares memory exactly where NumPy's does."""

import numpy as np
import pytest
from graphs import M, N
from kernels import agree

import lamina as lm
from lamina import i64


def table(rows=4, columns=6):
    return np.arange(rows * columns).reshape(rows, columns)


def test_a_thin_slice_stays_a_view_through_a_reshape():
    def edges(a: i64[M, 6], n: i64) -> i64:
        column, again = a[:, n : n + 1].T.reshape(-1), a[:, n : n + 1].reshape(-1)
        row = a[n : n + 1, ::2].T.reshape(-1)
        a[:] *= 2
        column[:] += 1
        row[:] += 100
        return again.sum()

    program = agree(edges, *((table(), n) for n in (0, 2, -1, -3, 5, 9, 2**63 - 2)))
    assert program.stats(M=4).copies == 0


def test_a_reshape_is_a_view_or_a_copy_as_the_sizes_decide():
    def peek(a: i64[M, N], n: i64, out: i64[3]):
        flat = a[:, :n].reshape(-1)
        odd = a[:, :n].reshape(-1)[1::2]
        a[:] += 1000
        out[0] = flat.sum()
        for i in range(len(odd)):
            out[1] = out[1] * 3 + odd[i]
            a[-1, 0] += 7
            a[0, 1] += 1
        for i in lm.parallel(len(a)):
            a[i, 0] = -1
        out[2] = flat.sum()

    shapes = [(table(), n) for n in (0, 1, 2, 6)] + [(table(1, 6), 3)]
    agree(peek, *((a, n, np.zeros(3, np.int64)) for a, n in shapes))


def test_the_strides_of_an_argument_decide_too():
    def peek(a: i64[M, N]) -> i64:
        flat = a.T.reshape(-1)
        a[0, 1] = 50
        return flat[1] + flat[len(a)]

    callee = lm.kernel(peek)

    @lm.kernel
    def both(a: i64[3, 3], b: i64[3, 3]) -> tuple[i64, i64]:
        return callee(a), callee(b.T)

    assert lm.compile(both)(table(3, 3), table(3, 3)) == (peek(table(3, 3)), peek(table(3, 3).T))


def test_a_parallel_loop_cannot_race_through_a_reshape():
    def reverse(a: i64[M, N], n: i64):
        flat = a[:, :n].reshape(-1)
        for i in lm.parallel(len(a)):
            a[i, 0] = flat[-1 - i]

    program = agree(reverse, (table(), 2))
    with pytest.raises(lm.InputError, match="writes a, and reads a reshaped view of it"):
        program(table(), 6)


def test_a_view_of_an_expression_can_be_written():
    def change(a: i64[4, 6]) -> i64:
        fresh = (a + 1).T.reshape(-1)[::2]
        fresh[0] = 500
        return fresh.sum()

    agree(change, (table(),))


def test_a_view_of_a_size_that_a_branch_fixes_can_be_written():
    def mark(a: i64[N]):
        if len(a) == 0:
            a[:] = 1
        elif len(a) == 1:
            a[:] = 2

    agree(mark, *((np.arange(n),) for n in range(3)))


def test_a_reshape_of_slices_with_steps_and_bounds_from_data():
    def weigh(a: i64[M, N], p: i64, q: i64) -> i64:
        total = 0
        for value in a[p::2, min(q, 2) : q : 2].reshape(-1):
            total = total * 3 + value
        return total + a.reshape(-1)[0] + (a[p::2, p:q:2] + 1).reshape(-1)[::2].sum()

    agree(weigh, *((table(5, 8), p, q) for p, q in ((0, 8), (1, 5), (-2, 3), (9, 0))))


def test_the_transpose_of_a_slice_from_data_can_be_written():
    @lm.kernel
    def clear_tail(a: i64[N], start: i64):
        a[start + len(a) :].T[:] = 0

    lm.compile(clear_tail)(a := np.arange(1, 6), -2)
    assert a.tolist() == [1, 2, 3, 0, 0]
