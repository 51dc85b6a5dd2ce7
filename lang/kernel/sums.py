"""Splits an integer into the part that is made of sizes and loop indices, and the data."""

from __future__ import annotations

from ...dialects.compute.expressions import Apply, Expr, Index, apply, postorder
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ..scalar import Scalar

_MAX_SCALE, _MAX_DEGREE = 2**24, 6


def split_sum(scalar: Scalar) -> tuple[Size, Scalar | None]:
    """The terms that are sizes, and the sum of the others."""
    if scalar.dtype is not DType.i64:
        return 0, scalar
    parts: dict[Expr, tuple[Size, Expr | None]] = {}
    for node in postorder(scalar.expr, lambda node: not _is_sum(node)):
        if isinstance(node, Apply) and _is_sum(node):
            (a, left), (b, right) = (parts[x] for x in node.arguments)
            data = left if right is None else apply(node.primitive, left or Index(0), right)
            parts[node] = (a + b if node.primitive == "addi" else a - b), data
        else:
            parts[node] = (node.size, None) if isinstance(node, Index) else (0, node)
    own, data = parts[scalar.expr]
    return own, data and Scalar(data, DType.i64)


def _is_sum(node: Expr) -> bool:
    return isinstance(node, Apply) and node.primitive in ("addi", "subi")


def is_ordinary(size: Size) -> bool:
    """Whether it looks like a position in an array, as `i * K + j` does and a hash does not."""
    return all(abs(scale) <= _MAX_SCALE and len(x) <= _MAX_DEGREE for x, scale in sizes.terms(size))
