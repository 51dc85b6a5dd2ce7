"""`loop-expand-math`: writes float32 functions as the approximations that their records give."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.compute.expressions import Given
from ...dialects.loop import bodies
from ...dialects.primitives import primitives_of
from ...lang import scalar
from ...lang.scalar import Scalar
from ...support.dtypes import DType
from ..rewriting import apply_patterns


class ExpandMath(RewritePattern):
    """Replaces a float32 primitive by its approximation, if it has one."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        approximation = next((each.approximation for each in primitives_of(op)), None)
        if approximation is None or op.results[0].type != f32:
            return
        block, operand = Block(), Scalar(Given(DType.f32, op.operands[0]), DType.f32)
        result = bodies.emit(approximation(scalar, operand).expr, block)
        rewriter.replace(op, [block.detach_op(each) for each in list(block.ops)], [result])


@dataclass(frozen=True)
class ExpandMathPass(ModulePass):
    """Replaces `exp`, `log`, `tanh` and `erf` of float32 by polynomials.

    A polynomial can be vectorized, and a call of the math library cannot.
    """

    name = "loop-expand-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, ExpandMath(), repeat=False)
