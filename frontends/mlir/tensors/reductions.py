"""Finds, in a loop's body, a value that only gathers terms, and makes it one reduction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ....dialects import primitives
from ....dialects.compute.expressions import Reduce, identity
from ....dialects.primitives import Primitive
from ....dialects.primitives.floats import MAXNUMF, MINNUMF
from ....dialects.upstream.elements import element_dtype
from ....lang.scalar import Scalar, equal, where
from ....lang.tracer import Tracer
from ....support.dtypes import DType
from ....support.sizes import Shape
from ..scalars import apply_primitive, index
from .scope import Scope

_COMBINERS: Mapping[str, Primitive] = {
    **{f"arith.{name}": each for name, each in primitives.COMBINERS.items()},
    "arith.subf": primitives.ADDF,
    "arith.subi": primitives.ADDI,
    "math.fma": primitives.ADDF,
    "arith.maxnumf": MAXNUMF,
    "arith.minnumf": MINNUMF,
}
_ON_NUMBERS = {MAXNUMF: primitives.MAXIMUMF, MINNUMF: primitives.MINIMUMF}
"""An extreme that ignores NaN is the plain one, of the other terms."""


def dependents(block: Block, roots: Iterable[SSAValue]) -> set[SSAValue]:
    """The roots, and the block's values that they affect."""
    found = set(roots)
    for op in block.ops:
        if any(not found.isdisjoint(inner.operands) for inner in op.walk()):
            found.update(op.results)
    return found


@dataclass(frozen=True)
class Accumulation:
    """A chain of ops, each of which combines the running value with a term that is free of it."""

    combiner: Primitive
    steps: Sequence[tuple[Operation, int]]
    """Each op, and which of its operands is the running value."""

    @staticmethod
    def match(start: SSAValue, end: SSAValue, varying: set[SSAValue]) -> Accumulation | None:
        """`varying` has the values that depend on any of the loop's running values."""
        steps = list[tuple[Operation, int]]()
        while end is not start:
            op = end.owner
            if not isinstance(op, Operation) or op.name not in _COMBINERS:
                return None
            running = [n for n, operand in enumerate(op.operands) if operand in varying]
            allowed = {"arith.subf": [0], "arith.subi": [0], "math.fma": [2]}.get(op.name, running)
            if len(running) != 1 or running != allowed:
                return None
            steps.append((op, running[0]))
            end = op.operands[running[0]]
        combiners = {_COMBINERS[op.name] for op, _ in steps}
        if element_dtype(start.type) is DType.bool:
            return (
                Accumulation(combiners.pop(), steps)
                if combiners in ({primitives.ANDI}, {primitives.ORI})
                else None
            )
        return Accumulation(combiners.pop(), steps) if len(combiners) == 1 else None

    def total(
        self, start: Scalar, extents: Shape, body: Callable[..., Scope], outer: Scope
    ) -> Scalar:
        """The value after all the steps. `body` converts the loop's body at the given indices.

        The terms are combined in any order. Those of a 16-bit float are combined in float32.
        """

        def joined() -> Scalar:
            scope = body(*(index(0 if axis.extent == 1 else axis.index) for axis in axes))
            terms = (self._term(op, running, scope) for op, running in self.steps)
            return reduce(partial(apply_primitive, self.combiner), terms)

        with Tracer.current().over(extents) as axes:
            term = outer.asserting(joined)

        def reduced(combiner: Primitive, each: Scalar) -> Scalar:
            return Scalar(Reduce(each.expr.dtype, combiner, axes, each.expr), each.dtype)

        first = start.astype(term.dtype)
        if (combiner := _ON_NUMBERS.get(self.combiner)) is None:
            total = reduced(self.combiner, term)
            if first.constant != identity(self.combiner, term.dtype).value:
                total = apply_primitive(self.combiner, total, first)
            return total.astype(start.dtype)
        neutral = Scalar(identity(combiner, term.dtype), term.dtype)
        is_number = equal(term, term)
        total = reduced(combiner, where(is_number, term, neutral))
        total = apply_primitive(self.combiner, total, first)
        if first.constant is None or np.isnan(first.constant):
            total = where(reduced(primitives.ORI, is_number), total, first)
        return total.astype(start.dtype)

    @staticmethod
    def _term(op: Operation, running: int, scope: Scope) -> Scalar:
        values = (scope.scalar(x) for n, x in enumerate(op.operands) if n != running)
        term, *factors = (x.astype(DType.f32) if x.dtype.is_half else x for x in values)
        if factors:
            return term * factors[0]
        return -term if op.name in ("arith.subf", "arith.subi") else term
