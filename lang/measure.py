"""From the numbers in a tensor to symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence

from ..dialects.compute.expressions import Check
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from .compute import compute
from .operator import operator
from .scalar import Scalar, maximum, minimum
from .tensor import Tensor, value_of
from .tracer import Tracer


@operator
def _as_sizes(x: Tensor, signed: bool) -> Tensor:
    def body(n: Scalar) -> Scalar:
        value = x[n].astype(DType.i64)
        if signed:
            return minimum(maximum(value, -sizes.LIMIT), sizes.LIMIT)
        is_valid = (value >= 0) & (value <= sizes.LIMIT)
        message = "a size that comes from data is negative, or too large"
        return Scalar(Check(DType.i64, is_valid.expr, value.expr, message), DType.i64)

    return compute(x.shape, body)


def measure(x: Tensor, limits: Sequence[Size | None] = (), *, signed: bool = False) -> list[Size]:
    """Makes a size of each element of a tensor of integers.

    `limits` are upper bounds that the caller promises, and that let memory be planned.

    A `signed` one is a position or an offset, and is cut off beyond any tensor's length.
    """
    if (known := value_of(x).known) is not None:
        return known.reshape(-1).tolist()
    if not isinstance(x.size, int) or x.dtype.kind not in "iu":
        raise CompileError(f"expected a fixed number of integers, but got {x}")
    if x.size == 0:
        return []
    values = value_of(_as_sizes(x.reshape(-1), signed))
    symbols = Tracer.current().add_measure(values, signed=signed)
    pairs = zip(symbols, limits or [None] * x.size, strict=True)
    return [size if limit is None else sizes.minimum(size, limit) for size, limit in pairs]
