"""Constraints on sizes are checked on entry, and then relied on."""

import contextlib

import numpy as np
import pytest
from graphs import VECTOR_UNITS, K, as_graph, check

import lamina as lm
from lamina import f32, ops

M, N = lm.dim("M", multiple_of=4), lm.dim("N", multiple_of=16)


@pytest.mark.parametrize("unit", VECTOR_UNITS)
def test_a_matmul_with_known_multiples(unit):
    shapes = ((4, 16, 1), (12, 80, 7), (260, 112, 900), (0, 0, 3))
    cases = [dict(zip("MNK", shape, strict=True)) for shape in shapes]
    program = check(lambda xp, a, b: a @ b, [f32[M, K], f32[K, N]], *cases, unit=unit)
    assert "masked" not in program.ir("llvm")
    with pytest.raises(lm.InputError, match="M must be a multiple of 4, but M = 6"):
        program(np.ones((6, 2), np.float32), np.ones((2, 16), np.float32))


def test_bounds_are_checked_on_entry_and_remove_checks():
    length = lm.dim("L", min=3, max=8)

    @lm.kernel
    def third(a: f32[length], table: f32[8]) -> f32:
        return a[2] + table[length - 1]

    program, table = lm.compile(third), np.arange(8, dtype=np.float32)
    assert program(table[:4], table) == 5
    assert "loop.require" not in program.ir("loop")
    for size, rule in ((2, "at least 3"), (9, "at most 8")):
        with pytest.raises(lm.InputError, match=f"L must be {rule}, but L = {size}"):
            program(np.ones(size, np.float32), table)


def test_a_size_that_is_an_expression():
    @lm.kernel
    def halve(a: f32[2 * K + 1], b: f32[K]):
        for i in range(K):
            b[i] = a[2 * i] + a[2 * i + 2]

    program, b = lm.compile(halve), np.zeros(2, np.float32)
    program(np.arange(5, dtype=np.float32), b)
    assert b.tolist() == [2, 6]
    assert "loop.require" not in program.ir("loop")
    with pytest.raises(lm.InputError, match=r"axis 0 must be 2 \* K \+ 1"):
        program(np.ones(4, np.float32), b)


def test_a_callees_constraints_hold_at_each_call():
    @lm.kernel
    def callee(a: f32[M]):
        a[:] = 1

    @lm.kernel
    def unknown(a: f32[K]):
        callee(a)

    @lm.kernel
    def wrong(a: f32[6]):
        callee(a)

    with pytest.raises(lm.InputError, match="for callee with M = K, M must be a multiple of 4"):
        lm.compile(unknown)(np.zeros(6, np.float32))
    with pytest.raises(lm.CompileError, match="for callee with M = 6, M must be a multiple of 4"):
        lm.compile(wrong)


def test_a_fixed_size_must_meet_its_constraint():
    with pytest.raises(lm.CompileError, match="M must be a multiple of 4"):
        lm.compile(as_graph(ops.relu, f32[M]), sizes={"M": 6})


def test_dims_of_one_name_keep_their_own_constraints_through_arithmetic():
    dims = lm.dim("Q"), lm.dim("Q", max=3), lm.dim("Q", min=5), lm.dim("Q")
    programs = [lm.compile(as_graph(lambda x: -x, f32[x, (2 * x + 1) // 3])) for x in dims]
    for program, is_refused in zip(programs, [False, True, True, False], strict=True):
        with pytest.raises(lm.InputError) if is_refused else contextlib.nullcontext():
            program(np.ones((4, 3), np.float32))
