"""Recognizes a sum of products whose factors are narrow elements, widened."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from ...dialects import primitives
from ...dialects.compute.expressions import Apply, Expr, Load, Reduce, find
from ...dialects.primitives import ADDF, ADDI, EXTSI, EXTUI, MULF, MULI
from ...support.dtypes import DType
from ...support.sizes import Variable


@dataclass(frozen=True)
class Factor:
    """One side of a product: a narrow element that is widened, less a zero point."""

    load: Load
    dtype: DType
    """What the element is read as."""
    zero: Expr | None = None
    """An `i32` that is the same for the whole sum."""

    @staticmethod
    def match(node: Expr) -> Factor | None:
        match node:
            case Apply(primitive=primitives.SUBI, arguments=(element, zero)):
                found = Factor.match(element) if node.dtype is DType.i32 else None
                if found and found.zero is None and not find(zero, Reduce):
                    return replace(found, zero=zero)
            case Apply(DType.f32, primitives.EXTF, (Load(DType.bf16) as load,)):
                return None if load.operands else Factor(load, DType.bf16)
            case Apply(primitive=primitives.EXTSI | primitives.EXTUI, arguments=(inner,)):
                return Factor._extended(inner, "i" if node.primitive is EXTSI else "u")
            case _:
                pass
        return None

    @staticmethod
    def _extended(node: Expr, kind: str) -> Factor | None:
        if isinstance(node, Load) and node.dtype.bits in (4, 8, 16):
            return None if node.operands else Factor(node, DType[f"{kind}{node.dtype.bits}"])
        found = Factor.match(node)
        keeps_value = found and found.zero is None and (kind == "i" or found.dtype.kind == "u")
        return found if keeps_value else None

    @property
    def element(self) -> Expr:
        """An integer element, as an `i32`."""
        if self.load.dtype is DType.i32:
            return self.load
        return Apply(DType.i32, EXTSI if self.dtype.kind == "i" else EXTUI, (self.load,))


def sides_of(total: Reduce) -> tuple[Expr, Expr] | None:
    """The two factors of each term, if the reduction is a sum of products."""
    term = total.body
    if total.combiner is ADDI and isinstance(term, Apply) and term.primitive is EXTSI:
        (term,) = term.arguments
    if isinstance(term, Apply) and (total.combiner, term.primitive) in ((ADDI, MULI), (ADDF, MULF)):
        left, right = term.arguments
        return left, right
    return None


def greatest_product(left: Factor, right: Factor) -> int | None:
    """The greatest magnitude of a product of two integer factors. None if it is not known."""
    if left.zero is not None or right.zero is not None:
        return None
    return max(abs(a * b) for a in left.dtype.limits for b in right.dtype.limits)


def is_integer_widening(body: Expr, names: Collection[Variable]) -> bool:
    """Whether a stage with these indices only widens narrow integers, less a shared zero point."""
    if body.dtype is not DType.i32 or (factor := Factor.match(body)) is None:
        return False
    moving = factor.load.variables.intersection(names)
    return factor.zero is None or factor.zero.variables.intersection(names) < moving
