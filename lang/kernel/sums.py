"""Splits an integer into the part that is made of sizes and loop indices, and the data."""

from __future__ import annotations

from ...dialects.compute.expressions import Apply, Expr, Index, apply, postorder
from ...dialects.primitives import ADDI, MULI, SUBI
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ..scalar import MAX_WEIGHT, Scalar

_MAX_SCALE, _MAX_DEGREE = 2**24, 6


def split_sum(scalar: Scalar) -> tuple[Size, Scalar | None]:
    """The terms that are sizes, and the rest: `2 * (n + i)` is `2 * i` and `2 * n`."""
    if scalar.dtype is not DType.i64:
        return 0, scalar
    parts: dict[Expr, tuple[Size, Expr | None]] = {}
    for node in postorder(scalar.expr, lambda node: not _is_linear(node)):
        if not isinstance(node, Apply) or not _is_linear(node):
            parts[node] = (node.size, None) if isinstance(node, Index) else (0, node)
            continue
        (a, left), (b, right) = (parts[x] for x in node.arguments)
        if node.primitive is not MULI:
            data = left if right is None else apply(node.primitive, left or Index(0), right)
            parts[node] = (a + b if node.primitive is ADDI else a - b), data
        elif (left is None) != (right is None) and a != 0 != b and is_index_like(a * b):
            parts[node] = a * b, apply(MULI, left or Index(a), right or Index(b))
        else:
            parts[node] = 0, node
    own, data = parts[scalar.expr]
    return own, data and Scalar(data, DType.i64)


def _is_linear(node: Expr) -> bool:
    return isinstance(node, Apply) and node.primitive in (ADDI, SUBI, MULI)


def is_index_like(size: Size) -> bool:
    """Whether it looks like a position in an array, as `i * K + j` does and a hash does not."""
    if sizes.weight(size) > MAX_WEIGHT:
        return False
    return all(abs(scale) <= _MAX_SCALE and len(x) <= _MAX_DEGREE for x, scale in sizes.terms(size))
