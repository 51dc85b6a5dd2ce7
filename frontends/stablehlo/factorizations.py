"""Factorizations and solves: StableHLO's own, and the LAPACK routines that JAX calls on a CPU."""

from __future__ import annotations

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.stablehlo import is_set
from ...lang.tensor import Tensor
from ...support.dtypes import DType
from .ordering import setting
from .scope import Scope, Table

table = Table()


def _lapack(routine: str) -> list[str]:
    return [f"@lapack_{precision}{routine}_ffi" for precision in "sd"]


def _letter(op: hlo.CustomCallOp, name: str) -> str:
    return chr(setting(op, name))


def _turned(x: Tensor, turns: bool = True) -> Tensor:
    return ops.swapaxes(x, -2, -1) if turns else x


def _status(factors: Tensor, failed: Tensor) -> Tensor:
    """LAPACK's `info`: 0, or the number from 1 of the first element of the diagonal that failed."""
    rows, columns = (ops.arange(extent) for extent in factors.shape[-2:])
    beyond = factors.shape[-1] + 1
    first = ops.min(ops.where(failed & (rows[:, None] == columns), columns + 1, beyond), (-2, -1))
    return ops.where(first < beyond, first, 0).astype(DType.i32)


@table.converts(hlo.CholeskyOp)
def _cholesky(op: hlo.CholeskyOp, scope: Scope) -> Tensor:
    is_upper = not is_set(op.lower)
    return _turned(ops.cholesky(_turned(scope[op.a], is_upper)), is_upper)


@table.converts(*_lapack("potrf"))
def _potrf(op: hlo.CustomCallOp, scope: Scope) -> list[Tensor]:
    """The other triangle stays as it was."""
    is_upper = _letter(op, "uplo") == "U"
    a = _turned(scope[op.inputs[0]], is_upper)
    factor = ops.cholesky(a)
    return [_turned(factor + ops.triu(a, 1), is_upper), _status(factor, ops.isnan(factor))]


def _solve(a: Tensor, b: Tensor, *, left: bool, lower: bool, unit: bool, turns: bool) -> Tensor:
    """`x @ a = b` is `a.T @ x.T = b.T`."""
    turns = turns == left
    x = ops.solve_triangular(_turned(a, turns), _turned(b, not left), lower != turns, unit)
    return _turned(x, not left)


@table.converts(hlo.TriangularSolveOp)
def _triangular_solve(op: hlo.TriangularSolveOp, scope: Scope) -> Tensor:
    left, lower, unit = map(is_set, (op.left_side, op.lower, op.unit_diagonal))
    turns = op.transpose_a.data != "NO_TRANSPOSE"
    return _solve(scope[op.a], scope[op.b], left=left, lower=lower, unit=unit, turns=turns)


@table.converts(*_lapack("trsm"))
def _trsm(op: hlo.CustomCallOp, scope: Scope) -> Tensor:
    side, half, diagonal, turn = (_letter(op, x) for x in ("side", "uplo", "diag", "trans_x"))
    a, b = scope.each(op.inputs)
    return _solve(
        a, b, left=side == "L", lower=half == "L", unit=diagonal == "U", turns=turn != "N"
    )


@table.converts(*_lapack("getrf"))
def _getrf(op: hlo.CustomCallOp, scope: Scope) -> list[Tensor]:
    factors, pivots = ops.lu_factor(*scope.each(op.inputs))
    return [factors, (pivots + 1).astype(DType.i32), _status(factors, ops.equal(factors, 0))]


@table.converts(*_lapack("geqrf"))
def _geqrf(op: hlo.CustomCallOp, scope: Scope) -> tuple[Tensor, Tensor]:
    return ops.geqrf(*scope.each(op.inputs))


@table.converts(*_lapack("orgqr"))
def _orgqr(op: hlo.CustomCallOp, scope: Scope) -> Tensor:
    return ops.householder_product(*scope.each(op.inputs))
