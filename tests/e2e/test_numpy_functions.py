"""The operators that NumPy has and the array API standard lacks, or spells another way."""

import numpy as np
import pytest
from graphs import K, M, N, as_graph, check, random_array

import lamina as lm
from lamina import f32, f64, i32, ops
from lamina.ops.library import LIBRARY

SIZES = {"M": 3, "N": 5, "K": 2}, {"M": 4, "N": 1, "K": 1}


def test_creation_and_diagonals():
    def function(np, x, v):
        m, n = x.shape
        return (
            *(np.eye(m), np.eye(m, n, -1, dtype="int32"), np.eye(n, k=m - 2)),
            *(np.zeros_like(x, dtype=int), np.ones_like(v, bool), np.full_like(v, 2.5)),
            *(np.linspace(0, 1, n), np.linspace(-3, m, 4, False), np.linspace(x[0], 2, m)),
            *(np.linspace(-4, 4, 4, dtype=int), *np.meshgrid(v, x[0], v, indexing="ij")),
            *(np.diag(v), np.diag(v, -2), np.diag(v, m), np.diag(x, 1), np.diag(x, 2 - m)),
            *(x.diagonal(9), x.trace(), np.trace(x[:, None] * v[:, None], -1, 2, 0)),
        )

    check(function, [f32[M, N], i32[K]], *SIZES)


def test_products():
    def function(np, x, v, t):
        return (
            *(np.dot(x, v), v.dot(v), np.dot(x, x.T), np.dot(x, t), np.dot(t.mT, v)),
            *(np.dot(v[0], x), np.dot(x, 2), np.outer(x, v), np.tensordot(x, t, (1, 1))),
        )

    check(function, [f32[3, 5], f32[5], f64[4, 5, 2]])


def test_norms():
    def function(np, x):
        norm = ops.norm if np is ops else np.linalg.norm
        return (
            *(norm(x), norm(x, axis=0, keepdims=True), norm(x.astype(int)), norm(x[None])),
            *(norm(x, order, 1) for order in (0, 1, 2, 3, -1, float("inf"), -float("inf"))),
            *(norm(x, order) for order in ("fro", 1, -1, float("inf"), -float("inf"))),
            norm(x, 1, (1, 0), True),
        )

    check(function, [f64[M, N]], *SIZES)


def test_methods():
    def function(np, x):
        return (
            *(x.std(), x.std(0, ddof=1), x.var(axis=0, ddof=1.5), (x > 0).any(1), (x > 0).all()),
            *(x.argmax(), x.argmin(0), x.cumsum(1), x.clip(-1, 0.5)),
            *(x.T.ravel(), x.flatten(), x[None].squeeze(0), x.swapaxes(0, 1), +x),
        )

    check(function, [f64[3, 5]])


def test_movement():
    def function(np, x):
        m, n = x.shape
        return (
            *(np.roll(x, m, 1), np.roll(x, (1, -n), 0), np.repeat(x, n, 0), np.repeat(x, 0)),
            *(np.repeat(x[:3], (2, 0, 1), 0), np.diff(x > 0), np.diff(x, 2, 0, 1, x[0, 0])),
        )

    check(function, [f32[M, N]], *SIZES)


def test_isin_inverted():
    """`array-api-strict` ignores `invert`."""
    arrays = np.float32([1, np.nan, -0.0, 7, 2]), np.float32([np.nan, 2, 0])
    check(lambda np, x, y: np.isin(x, y, invert=True), [f32[5], f32[3]], arrays)


def test_a_kernel_finds_them_by_numpys_names():
    @lm.kernel
    def kernel(a: f64[N, N], v: f64[N], out: f64[N, N]):
        step = np.zeros_like(v)
        step[1:] = np.diff(v)
        out[:] = np.outer(np.dot(a, v), np.roll(step, 1)) + np.eye(N) * np.std(a) + np.diag(v)
        out[0] += np.linspace(v[0], v[1], N) + np.hypot(v[0], v[1]) + np.ravel(a)[:N]

    a, v, out = random_array((4, 4), float), random_array(4, float, 1), np.empty((4, 4))
    lm.compile(kernel)(a, v, out)
    expected = np.outer(a @ v, np.roll(np.r_[0, np.diff(v)], 1)) + np.eye(4) * a.std() + np.diag(v)
    expected[0] += np.linspace(v[0], v[1], 4) + np.hypot(v[0], v[1]) + a[0]
    np.testing.assert_allclose(out, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.norm(x, 2), "norm has no ord 2 for 2 axes"),
        (lambda x: ops.diag(x[None]), "diag takes a vector or a matrix"),
        (lambda x: ops.tensordot(x, x, 1), "tensordot needs equal sizes"),
        (lambda x: ops.vecdot(x, x[:, :1]), "vecdot of .* needs equal lengths"),
        (lambda x: ops.moveaxis(x, (0, 1), 0), "moveaxis needs a destination for each"),
        (lambda x: ops.roll(x, (1, 2, 3), (0, 1)), "roll needs a shift for each"),
        (lambda x: ops.repeat(x, (1, 2), 1), "repeat needs a count for each"),
        (lambda x: ops.repeat(x, -1), "negative size"),
        (lambda x: ops.repeat(x, np.ones(6, int)), "use ops.dynamic_repeat"),
        (lambda x: ops.dynamic_repeat(x, np.array([3, -1]), 0), "cannot be negative"),
        (lambda x: ops.searchsorted(x, x), "the tensor to search must be"),
        (lambda x: ops.searchsorted(x[0], x, "up"), "side is one of left, right"),
        (lambda x: ops.diff(x, -1), "order cannot be negative"),
        (lambda x: x[0].mT, "takes a matrix"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(lm.CompileError, match=message):
        as_graph(function, f32[2, 3]).module(LIBRARY)
