"""Matrix products."""

from __future__ import annotations

from ..lang.compute import compute, reduce
from ..lang.operator import operator
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..support.dtypes import DType
from ..support.errors import CompileError
from .shapes import broadcast_shapes, element, require_equal, stretched


@operator
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not a.ndim or not b.ndim:
        raise CompileError(f"matmul takes vectors and matrices, not {a} and {b}")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    reason = f"matmul of {a} and {b} needs equal inner sizes"
    depth = require_equal(a.shape[-1], b.shape[-1 - len(columns)], reason)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    kind = "max" if a.dtype is b.dtype is DType.bool else "sum"

    def body(*at: Scalar) -> Scalar:
        outer, row, column = (
            at[: len(batch)],
            at[len(batch) :][: len(rows)],
            at[len(batch + rows) :],
        )
        left, right = (stretched(x.shape[:-2], batch, outer) for x in (a, b))
        return reduce(
            kind, depth, lambda k: element(a, (*left, *row, k)) * element(b, (*right, k, *column))
        )

    return compute(batch + rows + columns, body)


@operator
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = matmul(x, weight.T)
    return product if bias is None else product + bias
