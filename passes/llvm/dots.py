"""Lowers `loop.dot` to a target's instruction."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from xdsl.ir import SSAValue

from ...dialects.primitives import Primitive
from ...dialects.primitives.dot import WORD
from ...dialects.primitives.forms import LLVMBuilder
from ...dialects.scalars import dtype_of, ir_type, lanes_of
from ...support.errors import CompileError, blaming
from ...support.targets import Target
from ..instructions import DotInstruction


class _Builder(LLVMBuilder, Protocol):
    def shuffle(self, first: SSAValue, second: SSAValue, mask: Sequence[int]) -> SSAValue: ...


def instruction_for(
    primitive: Primitive, lanes: int, instructions: Iterable[DotInstruction], target: Target
) -> tuple[DotInstruction, int] | None:
    """The first instruction that does a primitive, and the vectors to cut `lanes` into."""
    for each in (x for x in instructions if x.primitive is primitive):
        if fitting := [n for n in each.lanes(target) if lanes in (n, 2 * n, 4 * n, 8 * n, 16 * n)]:
            return each, max(fitting)
    return None


def lower_dot(
    code: _Builder, instruction: DotInstruction, length: int, operands: Sequence[SSAValue]
) -> SSAValue:
    """Builds the instruction for each `length` lanes of the operands."""
    a, b, total = operands
    if (lanes := lanes_of(total.type) or 1) > length:
        parts = range(lanes // 2), range(lanes // 2, lanes)
        halves = ([code.shuffle(x, x, part) for x in operands] for part in parts)
        low, high = (lower_dot(code, instruction, length, half) for half in halves)
        return code.shuffle(low, high, range(lanes))
    narrow = ir_type(instruction.left, lanes * WORD.bits // instruction.left.bits)
    a, b = (code.unary("bitcast", x, narrow) for x in (a, b))
    with blaming(f"the instruction {instruction.name}"):
        result = instruction.llvm(code, total.type, a, b, total)
        if not isinstance(result, SSAValue) or result.type != total.type:
            raise CompileError(f"its LLVM form must return a vector of {dtype_of(total.type)}")
    return result
