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
    """Describes a target's instruction that adds products of narrow integers to 32-bit lanes.

    List it in an `Extension`. `graph-select-instructions` then finds each contraction whose
    operands fit it, and packs those in words. The default schedules give the contraction register
    tiles of this instruction.
    """

    name: str
    """The name of its primitive in the IR and in errors."""
    left: DType
    """The dtype of the first operand's elements: an integer of 8 or 16 bits."""
    right: DType
    """The dtype of the second's, which has the same width. A lane holds 32 bits of each."""
    lanes: Callable[[Target], Collection[int]]
    """Gives the vector lengths for which a target has the instruction, or none if it lacks it."""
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
        """The primitive for one lane, which uses plain instructions where this one is lacking."""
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
