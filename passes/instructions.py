"""A target's instruction, as an author describes it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps

from xdsl.ir import Attribute, SSAValue

from ..dialects.primitives import ADDI, Primitive
from ..dialects.primitives.declared import declare
from ..dialects.primitives.dot import DotProduct
from ..dialects.primitives.forms import LLVMBuilder, LLVMForm
from ..dialects.scalars import ir_type, lanes_of
from ..support.caching import cached_property
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.targets import Target


@dataclass(frozen=True)
class DotInstruction:
    """An instruction that adds, to each 32-bit lane of a total, the products of narrow integers.

    `graph-select-instructions` finds each contraction whose operands fit, whoever wrote it, and
    packs them in words. The default schedules then give it register tiles of this instruction.
    """

    name: str
    left: DType
    right: DType
    """The operands' dtypes, both of 8 bits or both of 16. A lane holds 32 bits of each."""
    lanes: Callable[[Target], Collection[int]]
    """The lengths of vector for which a target has the instruction. Empty if it lacks it."""
    llvm: LLVMForm
    """`llvm(code, type, a, b, total)` builds it, and returns the new total, which wraps.

    `a` and `b` are vectors of the narrow integers, and `total` is a vector of `i32`.
    """

    def __post_init__(self) -> None:
        dtypes = self.left, self.right
        if not all(isinstance(x, DType) and x.kind in "iu" for x in dtypes) or {
            x.bits for x in dtypes
        } not in ({8}, {16}):
            raise CompileError(
                f"the instruction {self.name} takes two integers of 8 bits, or of 16"
            )

    @cached_property
    def primitive(self) -> Primitive:
        """It computes the same with plain instructions wherever the target lacks this one."""
        product = DotProduct(self.left, self.right)

        @wraps(self.llvm)
        def form(
            code: LLVMBuilder, type: Attribute, a: SSAValue, b: SSAValue, total: SSAValue
        ) -> SSAValue:
            if (lanes := lanes_of(type)) is None or lanes not in self.lanes(code.target):
                return product.llvm(code, type, a, b, total)
            narrow = ir_type(self.left, lanes * len(product.starts))
            return self.llvm(code, type, *(code.unary("bitcast", x, narrow) for x in (a, b)), total)

        words = [DType.i32] * 3
        return declare(
            self.name,
            words,
            DType.i32,
            product.evaluate,
            {"llvm": form},
            None,
            c=product.c,
            accumulates_by=ADDI,
        )
