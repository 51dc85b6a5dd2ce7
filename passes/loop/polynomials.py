"""`loop-expand-math`: writes library functions as the approximations that their records give."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects import loop
from ...dialects.compute.expressions import Given, apply
from ...dialects.device import declared_target
from ...dialects.loop import bodies
from ...dialects.primitives import APPROXIMATED, LDEXP, primitives_of
from ...dialects.scalars import unpack_type
from ...lang import scalar
from ...lang.scalar import Scalar
from ...support.dtypes import DType
from ...support.targets import Target
from ..rewriting import apply_patterns


@dataclass(frozen=True)
class _Arithmetic:
    """What an approximation builds with."""

    has_ldexp: bool

    where = staticmethod(scalar.where)
    floating = staticmethod(scalar.floating)

    def ldexp(self, x: Scalar, exponent: Scalar) -> Scalar | None:
        if not self.has_ldexp:
            return None
        return Scalar(apply(LDEXP, x.expr, exponent.astype(DType.i32).expr), x.dtype)


class ExpandMath(RewritePattern):
    """Replaces a primitive on scalars by its approximation, if it has one for their dtype."""

    def __init__(self, names: Collection[str], target: Target | None) -> None:
        # LLVM aborts on an ldexp of 512 bits where it has been told to prefer narrower vectors.
        is_wide = target and not target.is_a("gpu") and target.vector_bytes == 64
        has_ldexp = {"avx512f", "avx512vl"} <= set(
            target.enabled_features if target and is_wide else ()
        )
        self._names, self._arithmetic = names, _Arithmetic(has_ldexp)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        primitive = next(iter(primitives_of(op)), None)
        if not primitive or not primitive.approximation or primitive.name not in self._names:
            return
        approximation, (dtype, lanes) = primitive.approximation, unpack_type(op.results[0].type)
        if lanes or dtype not in approximation.dtypes:
            return
        block, operands = Block(), [Scalar(Given(dtype, x), dtype) for x in op.operands]
        result = bodies.emit(approximation.function(self._arithmetic, *operands).expr, block)
        if approximation.fails:
            rare = bodies.emit(approximation.fails(*operands).expr, block)
            call = loop.FallBackOp.create(
                operands=[rare, result, *op.operands],
                result_types=[result.type],
                properties={"function": StringAttr(primitive.name)},
            )
            block.add_op(call)
            result = call.result
        rewriter.replace(op, [block.detach_op(each) for each in list(block.ops)], [result])


@dataclass(frozen=True)
class ExpandMathPass(ModulePass):
    """Replaces the math library's functions by polynomials, which unlike calls can be vectorized.

    It takes all those of float32, and `exp`, `expm1`, `log`, `log1p`, `tanh`, `sin` and `cos` of
    float64. Rare operands, such as a huge angle, go to the library through a `loop.fall_back`.
    """

    name = "loop-expand-math"

    only: tuple[str, ...] = ()
    """The names of the functions to replace, if not all."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, ExpandMath(self.only or APPROXIMATED, declared_target(op)), repeat=False)
