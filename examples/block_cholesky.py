"""A blocked Cholesky factorization: hand-written kernels and `matmul`, on views of one matrix."""

import math

import numpy as np

import lamina as lm
from lamina import f64

N, M = lm.dim("N"), lm.dim("M")
BLOCK = 32


@lm.kernel
def factor(a: f64[N, N]):
    for j in range(N):
        for i in range(j, N):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * a[j, k]
            if i == j:
                assert rest > 0, "the matrix must be positive definite"
                a[j, j] = math.sqrt(rest)
            else:
                a[i, j] = rest / a[j, j]


@lm.kernel
def solve(lower: f64[N, N], rows: f64[M, N]):
    for i in lm.parallel(M):
        for j in range(N):
            for k in range(j):
                rows[i, j] -= rows[i, k] * lower[j, k]
            rows[i, j] /= lower[j, j]


@lm.kernel
def cholesky(a: f64[N, N]):
    """Leaves the factor in the lower triangle."""
    for start in range(0, N, BLOCK):
        end = min(start + BLOCK, N)
        diagonal, below = a[start:end, start:end], a[end:, start:end]
        factor(diagonal)
        solve(diagonal, below)
        a[end:, end:] -= below @ below.T


def main():
    x = np.random.default_rng(0).standard_normal((300, 300))
    a = x @ x.T + np.eye(300)
    expected = np.linalg.cholesky(a)
    program = lm.compile(cholesky)
    program(a)
    error = np.abs(np.tril(a) - expected).max()
    assert error < 1e-9
    print(f"largest error {error:.1e}; {program.stats(N=300)}")


if __name__ == "__main__":
    main()
