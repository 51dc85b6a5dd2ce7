"""Factorizations of the matrices in a tensor's last two axes, in LAPACK's forms."""

# A kernel's types are values, which a type checker cannot follow.
# pyright: reportInvalidTypeForm=false, reportIndexIssue=false, reportGeneralTypeIssues=false

from __future__ import annotations

import math
from functools import cache
from typing import Any

from ..lang.dim import dim
from ..lang.kernel.definitions import call, kernel
from ..lang.kernel.iteration import grid, parallel
from ..lang.tensor import Tensor
from ..lang.tracer import require
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes.facts import at_most
from .arguments import check_floats, library_function, require_shape
from .elementwise import copysign, sqrt
from .movement import tril
from .precision import rounding_once
from .views import flip

i64 = DType.i64
R, M, N, K = map(dim, "RMNK")


def _matrices(function: str, x: Tensor) -> Tensor:
    """With one axis in place of all that come before the last two."""
    check_floats(function, x)
    if x.ndim < 2:
        raise CompileError(f"{function} takes matrices, not {x}")
    return x.reshape((math.prod(x.shape[:-2]), *x.shape[-2:]))


@cache
def _cholesky(dtype: DType) -> Any:
    @kernel
    def factor_cholesky(matrices: dtype[R, N, N]) -> None:
        for r in parallel(R):
            a = matrices[r]
            for i in range(N):
                for j in range(i + 1):
                    rest = a[i, j]
                    for k in range(j):
                        rest -= a[i, k] * a[j, k]
                    if j < i:
                        a[i, j] = rest / a[j, j]
                    else:
                        a[i, j] = sqrt(rest) if rest > 0 else math.nan

    return factor_cholesky


@library_function
@rounding_once
def cholesky(a: Tensor) -> Tensor:
    """The lower triangular `l` for which `l @ l.T` is `a`. It reads only the lower triangle.

    If `a` is not positive definite, the diagonal is NaN from the row at which that shows.
    """
    matrices = _matrices("cholesky", a)
    return tril(call(_cholesky(a.dtype), out=matrices).reshape(a.shape))


@cache
def _substitution(dtype: DType, unit_diagonal: bool) -> Any:
    @kernel
    def substitute(a: dtype[R, N, N], b: dtype[R, N, K]) -> None:
        for r in parallel(R):
            for i in range(N):
                for j, k in grid(i, K):
                    b[r, i, k] -= a[r, i, j] * b[r, j, k]
                if not unit_diagonal:
                    for k in range(K):
                        b[r, i, k] /= a[r, i, i]

    return substitute


@library_function
@rounding_once
def solve_triangular(
    a: Tensor, b: Tensor, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """The `x` for which `a @ x` is `b`. It reads only one triangle of `a`."""
    require_shape("the right side", b, *a.shape[:-1], "columns")
    if not lower:
        return flip(solve_triangular(flip(a, (-2, -1)), flip(b, -2), True, unit_diagonal), -2)
    left, right = (_matrices("solve_triangular", x) for x in (a, b))
    return call(_substitution(a.dtype, bool(unit_diagonal)), left, out=right).reshape(b.shape)


@cache
def _elimination(dtype: DType) -> Any:
    @kernel
    def factor_lu(matrices: dtype[R, M, N], pivots: i64[R, K]) -> None:
        for r in parallel(R):
            a = matrices[r]
            for k in range(min(K, M, N)):
                pivot = k
                for i in range(k + 1, M):
                    if abs(a[i, k]) > abs(a[pivot, k]):
                        pivot = i
                pivots[r, k] = pivot
                for j in range(N):
                    a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
                for i in range(k + 1, M):
                    factor = a[i, k] / a[k, k] if a[k, k] != 0 else a[i, k]
                    a[i, k] = factor
                    for j in range(k + 1, N):
                        a[i, j] -= factor * a[k, j]

    return factor_lu


@library_function
@rounding_once
def lu_factor(a: Tensor) -> tuple[Tensor, Tensor]:
    """Gaussian elimination with partial pivoting.

    Gives `l` and `u` in one matrix, and for each step the row that it exchanged with its own.
    """
    matrices, steps = _matrices("lu_factor", a), sizes.minimum(*a.shape[-2:])
    factors, pivots = call(_elimination(a.dtype), out=(matrices, i64[matrices.shape[0], steps]))
    return factors.reshape(a.shape), pivots.reshape((*a.shape[:-2], steps))


@cache
def _reflections(dtype: DType) -> tuple[Any, Any]:
    """Two kernels on transposed matrices, so that each reflector lies along a row."""

    @kernel(inline=True)
    def reflect(vector: dtype[M], scale: dtype, start: i64, column: dtype[M]) -> None:
        """The reflector is 0 before `start`, 1 there, and then `vector`."""
        product = column[start]
        for i in range(start + 1, M):
            product += vector[i] * column[i]
        product *= scale
        column[start] -= product
        for i in range(start + 1, M):
            column[i] -= product * vector[i]

    @kernel
    def factor_qr(columns: dtype[R, N, M], scales: dtype[R, K]) -> None:
        for r in parallel(R):
            a = columns[r]
            for k in range(min(K, M, N)):
                largest, squares = dtype(0), dtype(0)
                for i in range(k + 1, M):
                    largest = max(largest, abs(a[k, i]))
                if largest != 0:
                    largest = max(largest, abs(a[k, k]))  # dividing by it, no square overflows
                    for i in range(k, M):
                        squares += (a[k, i] / largest) ** 2
                    diagonal = -copysign(largest * sqrt(squares), a[k, k])
                    scales[r, k] = (diagonal - a[k, k]) / diagonal
                    for i in range(k + 1, M):
                        a[k, i] /= a[k, k] - diagonal
                    a[k, k] = diagonal
                    for j in range(k + 1, N):
                        reflect(a[k], scales[r, k], k, a[j])

    @kernel
    def multiply_reflectors(
        vectors: dtype[R, N, M], scales: dtype[R, K], q: dtype[R, N, M]
    ) -> None:
        for r, j in parallel(R, N):
            q[r, j, j] = 1
            for k in range(min(j + 1, K) - 1, -1, -1):
                reflect(vectors[r, k], scales[r, k], k, q[r, j])

    return factor_qr, multiply_reflectors


@library_function
@rounding_once
def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    """A QR factorization: `r` with Householder's reflectors below it, and each one's scale."""
    columns, steps = _matrices("geqrf", a).transpose(0, 2, 1), sizes.minimum(*a.shape[-2:])
    factor, _ = _reflections(a.dtype)
    columns, scales = call(factor, out=(columns, a.dtype[columns.shape[0], steps]))
    return columns.transpose(0, 2, 1).reshape(a.shape), scales.reshape((*a.shape[:-2], steps))


@library_function
@rounding_once
def householder_product(a: Tensor, scales: Tensor) -> Tensor:
    """The first columns of `q`, as many as `a` has, from what `geqrf` gave."""
    vectors = _matrices("householder_product", a).transpose(0, 2, 1)
    require_shape("the scales", scales, *a.shape[:-2], "reflectors")
    require(at_most(a.shape[-1], a.shape[-2]), f"{a} cannot have more columns than rows")
    _, multiply = _reflections(a.dtype)
    scales = scales.reshape((vectors.shape[0], scales.shape[-1]))
    q = call(multiply, vectors, scales, out=a.dtype[vectors.shape])
    return q.transpose(0, 2, 1).reshape(a.shape)
