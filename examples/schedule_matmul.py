"""Takes three plain loops to the speed of the default schedule, one idea at a time."""

import timeit
from functools import partial
from itertools import chain

import numpy as np

import lamina as lm
from lamina import f32

M, K, N = lm.dim("M"), lm.dim("K"), lm.dim("N")
ROWS, VECTORS, LANES = 6, 4, 16  # for AVX-512; with AVX2, take 6, 2, 8


@lm.kernel
def matmul(a: f32[M, K], b: f32[K, N], c: f32[M, N]):
    for i, j in lm.grid(M, N):
        total = 0.0
        for k in range(K):
            total += a[i, k] * b[k, j]
        c[i, j] = total


def lessons():
    """Yields one schedule, after each addition to it."""
    schedule = lm.Schedule()
    yield "as written", schedule

    panel, column = schedule.split("j", VECTORS * LANES)
    vector, lane = schedule.split(column, LANES)
    schedule.reorder(panel, "i", "k", vector, lane)
    schedule.unroll(vector)
    schedule.vectorize(lane)
    yield "vectors", schedule

    schedule.cache_read("b", panel)
    yield "a packed panel", schedule

    _, row = schedule.split("i", ROWS)
    schedule.reorder("k", row)
    schedule.unroll(row)
    yield "a register tile", schedule

    schedule.parallel(panel)
    yield "threads", schedule


def main():
    a, b = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    for name, schedule in chain(lessons(), [("default", None)]):
        program, c = lm.compile(matmul, schedule=schedule), np.empty_like(a)
        seconds = min(timeit.repeat(partial(program, a, b, c), number=1, repeat=5))
        np.testing.assert_allclose(c, a @ b, atol=1e-3)
        print(f"{name:16} {2 * 512**3 / seconds / 1e9:6.1f} GFLOP/s")


if __name__ == "__main__":
    main()
