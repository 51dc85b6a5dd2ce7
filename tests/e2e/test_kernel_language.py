"""Kernels against the same Python, run on NumPy arrays."""

import linecache
import math
import runpy

import numpy as np
import pytest
from graphs import K, M, N, random_array
from kernels import agree

import lamina as lm
from lamina import f32, f64, i32, i64, ops

VECTORS = [(random_array(n, seed=n),) for n in (0, 1, 2, 37)]


def test_the_example_of_the_manual():
    @lm.kernel
    def plus_one(a: f32[N, K]):
        for i, j in lm.grid(N, K):
            a[i, j] += 1.0

    @lm.kernel(inline=False)
    def wrap(i: i64, n: i64) -> i64:
        return (i + n) % n

    @lm.kernel
    def step(a: f32[16, 16], b: f32[8, 8], mode: i64):
        window = a[8:, :][:, 4:12]
        if mode > 0:
            ops.exp(window, out=b)
        else:
            ops.matmul(window, window.T, out=b)
        plus_one(b[::2, :])
        b[wrap(-1, 8), 0] = 0.0

    program, a = lm.compile(step), random_array((16, 16))
    for mode, expected in enumerate([a[8:, 4:12] @ a[8:, 4:12].T, np.exp(a[8:, 4:12])]):
        b = np.empty((8, 8), np.float32)
        assert program(a, b, mode) is None
        expected[::2] += 1
        expected[7, 0] = 0
        np.testing.assert_allclose(b, expected, rtol=1e-5, atol=1e-5)
    assert "@wrap" in program.ir("loop")
    assert "@plus_one" not in program.ir("loop")
    assert (program.stats().copies, program.stats().workspace_bytes) == (0, 0)


def test_loops_with_exits():
    def search(a: f32[N]) -> tuple[i64, f32]:
        total, i = 0, -1
        for i in range(len(a)):
            if a[i] < -1:
                continue
            elif a[i] > 1.2:
                break
            total += a[i]
        while total > 0.5:
            total /= 2
            if total < 0.6:
                return -i, total
        return i, total

    agree(search, *VECTORS, *((random_array(20, seed=seed),) for seed in range(30)))


def test_ranges():
    def count(start: i64, stop: i64, step: i64) -> i64:
        total = 0
        for i in range(start, stop, step):
            total = total * 3 + i
        for i in range(stop, start, -2):
            total += i
        for i, j in lm.grid(range(1, stop), 3):
            if i + j == 5:
                break
            total += i * j
        return total

    bounds = (-7, 0, 1, 6)
    agree(count, *((a, b, c) for a in bounds for b in bounds for c in (-3, -1, 1, 2)))


def test_and_or_and_choices_evaluate_only_what_they_need():
    def scan(a: f32[N]) -> tuple[i64, f32, i64]:
        i = 0
        while i < len(a) and a[i] < 1:
            i += 1
        last = a[i] if i < len(a) else -1.0
        return i, last, (i and 7) + (i == 0 or a[i - 1] > 0) + (0 < i <= 2) + (not i)

    agree(scan, *VECTORS)


def test_a_variable_takes_the_type_of_all_its_values():
    def mix(a: i32[N], x: f32) -> tuple[f64, f32, i64]:
        wide, narrow = 0, 0.0
        count: i64 = 0
        for value in a:
            wide += value / 4
            narrow = narrow * 0.5 + x
            if value > 0:
                step = 2
            else:
                step = -1
            count += step
        return wide, narrow, count

    agree(mix, (random_array(50, np.int32), np.float32(0.1)))


def test_arithmetic_means_what_it_does_in_numpy():
    def arithmetic(a: i64, b: i64, x: f64) -> tuple[i64, i64, f64, f64, i64]:
        q, r = divmod(a, b)
        bits = (a << 2 ^ b) & ~5 | abs(b)
        y = math.sqrt(abs(x)) + math.sin(x) * np.exp(x) + x**2 + x // 0.3 + math.pi
        return q + r * 100, bits, y, max(a, x, 0) + min(a, b), int(x) + math.floor(x) + round(x)

    agree(arithmetic, *((a, b, x) for a, x in ((7, 2.5), (-7, -1.7)) for b in (3, -3)))


def test_indices_from_data_and_from_the_end():
    def shuffle(a: f32[N], at: i64[M], out: f32[M], counts: i32[N]):
        for i in range(len(at)):
            out[i] = a[at[i]] + out[i - 1] + a[-1]
            counts[at[i]] += 1

    agree(
        shuffle,
        (random_array(8), random_array(40, np.int64), random_array(40), np.zeros(8, np.int32)),
    )


def test_rows_of_a_sparse_matrix():
    def product(starts: i64[M + 1], columns: i32[K], values: f32[K], x: f32[N], y: f32[M]):
        for row in lm.parallel(len(y)):
            total = 0.0
            for k in range(starts[row], starts[row + 1]):
                total += values[k] * x[columns[k]]
            y[row] = total

    starts = np.cumsum([0, *random_array(3000, np.uint8)], dtype=np.int64)
    columns = abs(random_array(starts[-1], np.int32))
    agree(product, (starts, columns, random_array(starts[-1]), random_array(8), random_array(3000)))


def test_local_buffers():
    def smooth(a: f32[N], width: i64) -> f32:
        padded = np.zeros(len(a) + 2, np.float32)
        padded[1:-1] = a
        for i in range(len(a)):
            before = np.empty(i + 1, np.float32)
            before[:] = padded[: i + 1]
            a[i] = before.sum() + padded[i + 2]
        ones = np.ones((width, 3), np.float32)
        return ones.sum()

    agree(smooth, *((a, len(a) * 5) for (a,) in VECTORS))


def test_captured_constants():
    taps, table, settings = (0.25, 0.5, 0.25), np.arange(40.0)[::-1], {"scale": 3, "mode": None}

    def apply(a: f32[N]):
        for i in range(1, len(a) - 1):
            total = table[i] * settings["scale"]
            for k in range(3):
                total += taps[k] * a[i + k - 1]
            for tap in taps:
                total += tap
            if settings["mode"] is None:
                a[i] = total
            else:
                a[i] = settings["mode"].missing

    agree(apply, *VECTORS)


def test_parallel_loops():
    def fill(a: f32[M, N], b: f32[M, N], scale: f32):
        for turn in range(2):
            for i, j in lm.parallel(range(1, a.shape[0]), a.shape[1]):
                if j == 3:
                    continue
                b[i, j] += (a[i - 1, j] + turn) * scale
        for i in lm.parallel((len(a) + 3) // 4):
            rows = a[4 * i : 4 * i + 4]
            own = rows * 2
            rows[:] = own[::-1]
        flat = b.reshape(-1)
        for i in lm.parallel(len(flat) // 2):
            flat[2 * i] = flat[2 * i + 1]

    shapes = [(0, 3), (1, 1), (301, 203)]
    program = agree(fill, *((random_array(x), random_array(x, seed=1), 0.5) for x in shapes))
    assert "device.launch" in program.ir("device")


def test_a_script_with_postponed_annotations(tmp_path):
    (tmp_path / "script.py").write_text(
        """from __future__ import annotations
import lamina as lm
def make():
    N = lm.dim("N")
    @lm.kernel
    def first(a: lm.f32[N]) -> lm.f32:
        '''A docstring
that is not indented.'''
        return a[0] + N
    return first
program = lm.compile(make())
"""
    )
    program = runpy.run_path(str(tmp_path / "script.py"))["program"]
    assert program(np.float32([2, 0, 0])) == 5


def test_a_notebook_cell(monkeypatch):
    """A notebook keeps each cell's text in `linecache`, under a name that is no file."""
    cell = "@lm.kernel\ndef double(x: lm.i64) -> lm.i64:\n    return 2 * x\n"
    scope = {"lm": lm}
    exec(compile(cell, "<string>", "exec"), scope)
    with pytest.raises(lm.CompileError, match="Python has no source for this kernel"):
        lm.compile(scope["double"])
    monkeypatch.setitem(
        linecache.cache, "<cell 1>", (len(cell), None, cell.splitlines(True), "<cell 1>")
    )
    exec(compile(cell, "<cell 1>", "exec"), scope)
    assert lm.compile(scope["double"])(21) == 42


def test_each_phase_continues(tmp_path):
    @lm.kernel
    def collatz(n: i64) -> i64:
        if n == 1:
            return 0
        return 1 + collatz(n // 2 if n % 2 == 0 else 3 * n + 1)

    @lm.kernel
    def steps(a: f32[N], n: i64) -> i64:
        while a[0] < 5:
            a[1:n] = ops.tanh(a[1:n]) + a[0]
            a[0] += 1
        return collatz(n)

    program, expected = lm.compile(steps), random_array(30)
    assert program(expected, 27) == 111
    for phase in ("graph", "loop", "device", "llvm"):
        (tmp_path / "phase.mlir").write_text(program.ir(phase))
        a = random_array(30)
        assert lm.compile(tmp_path / "phase.mlir")(a, 27) == 111
        np.testing.assert_array_equal(a, expected)
