"""The `linalg` dialect. Each structured op, named or generic, gives its maps and its body."""

from xdsl.ir import Dialect

from .composite import PackOp, SoftmaxOp, UnpackOp
from .named import NAMED_OPS, ElementwiseKindAttr, NamedOp, TypeFunctionAttr
from .structured import (
    BroadcastOp,
    GenericOp,
    IndexOp,
    IteratorTypeAttr,
    MapOp,
    ReduceOp,
    StructuredOp,
    TransposeOp,
    YieldOp,
    rank_of,
)

__all__ = [
    "GenericOp",
    "IndexOp",
    "Linalg",
    "NamedOp",
    "PackOp",
    "SoftmaxOp",
    "StructuredOp",
    "UnpackOp",
    "YieldOp",
    "rank_of",
]

Linalg = Dialect(
    "linalg",
    [
        *(GenericOp, MapOp, ReduceOp, TransposeOp, BroadcastOp, IndexOp, YieldOp),
        *(SoftmaxOp, PackOp, UnpackOp),
        *NAMED_OPS,
    ],
    [IteratorTypeAttr, TypeFunctionAttr, ElementwiseKindAttr],
)
