"""Dot products of narrow elements that are packed in words, as many machines have instructions for.

Their forms here need no such instruction. `passes/instructions.py` has the targets' own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import auto

import numpy as np
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, prop_def, result_def
from xdsl.utils.str_enum import StrEnum

from ...support import c_text
from ...support.dtypes import DType
from ..directives import DIRECTIVES
from .floats import ADDF
from .forms import CBuilder, LLVMBuilder, intrinsic
from .integers import ADDI
from .ops import PrimitiveOp
from .record import Primitive, Spelling, TypeRule

WORD = DType.i32
"""The dtype that holds the packed elements."""
_HIGH_HALF = -0x10000


class DotKind(StrEnum):
    """The dtypes of the elements in a dot product's first word, and in its second."""

    U8_I8, I8_I8, U8_U8 = auto(), auto(), auto()
    U16_I16, I16_I16, U16_U16 = auto(), auto(), auto()
    BF16_BF16 = auto()


@irdl_attr_definition
class DotKindAttr(EnumAttribute[DotKind], SpacedOpaqueSyntaxAttribute):
    """The dtypes of the elements in the two words of a `loop.dot`.

    It is one of `u8_i8`, `i8_i8`, `u8_u8`, `u16_i16`, `i16_i16`, `u16_u16` and `bf16_bf16`.
    """

    name = "loop.dot_kind"


@irdl_op_definition
class DotOp(PrimitiveOp):
    """Multiplies the narrow elements that are packed in two `i32`, and adds them to a total.

    `%z = loop.dot i8_i8 %a, %b, %c : i32`

    The kind gives the dtypes of the elements of `%a` and of `%b`, and is `u8_i8` if it is left out.
    `%c` is the total. An `i32` total wraps. For `bf16_bf16` it is an `f32`, and a target may round
    its last bit in either direction, and take subnormal numbers for zero.
    """

    name = "loop.dot"

    kind = prop_def(DotKindAttr, default_value=DotKindAttr(DotKind.U8_I8))
    lhs = operand_def()
    rhs = operand_def()
    total = operand_def()
    result = result_def()

    assembly_format = (
        "custom<Keyword>($kind) custom<Known>($lhs, type($lhs)) `,` custom<Known>($rhs, type($rhs))"
        " `,` custom<Known>($total, type($total)) attr-dict `:` type($result)"
    )
    custom_directives = DIRECTIVES

    @property
    def primitive(self) -> Primitive:
        return DOTS[dtypes_of(self.kind.data)]


def dtypes_of(kind: DotKind) -> tuple[DType, DType]:
    left, right = str(kind).split("_")
    return DType[left], DType[right]


@dataclass(frozen=True)
class _Integers:
    left: DType
    right: DType

    @property
    def starts(self) -> range:
        """The bit at which each element starts in its word."""
        return range(0, WORD.bits, self.left.bits)

    def evaluate(self, a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        def part(word: np.ndarray, start: int, dtype: DType) -> np.ndarray:
            return (word >> start).astype(dtype.numpy).astype(np.int32)

        return total + sum(part(a, n, self.left) * part(b, n, self.right) for n in self.starts)

    def llvm(
        self, code: LLVMBuilder, type: Attribute, a: SSAValue, b: SSAValue, total: SSAValue
    ) -> SSAValue:
        def part(word: SSAValue, start: int, dtype: DType) -> SSAValue:
            top = code.binary("shl", word, WORD.bits - dtype.bits - start)
            return code.binary("ashr" if dtype.kind == "i" else "lshr", top, WORD.bits - dtype.bits)

        for n in self.starts:
            product = code.binary("mul", part(a, n, self.left), part(b, n, self.right))
            total = code.binary("add", total, product)
        return total

    def c(self, c: CBuilder) -> str:
        left, right = map(c_text.type_name, (self.left, self.right))
        terms = (f"({{W}})({left})(a >> {n}) * ({{W}})({right})(b >> {n})" for n in self.starts)
        return c.function(f"return ({{T}})(({{W}})c + {' + '.join(terms)});")


class _Halves:
    """A bfloat16 is the high half of a float32, and the product of two is exact in one."""

    def evaluate(self, a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        for halves in ((a << 16, b << 16), (a & _HIGH_HALF, b & _HIGH_HALF)):
            total = total + np.multiply(*(np.asarray(x).view(np.float32) for x in halves))
        return total

    def llvm(
        self, code: LLVMBuilder, type: Attribute, a: SSAValue, b: SSAValue, total: SSAValue
    ) -> SSAValue:
        for step in (("shl", 16), ("and", _HIGH_HALF)):
            halves = (code.unary("bitcast", code.binary(step[0], x, step[1]), type) for x in (a, b))
            total = code.intrinsic("fmuladd", [*halves, total], type)
        return total

    def c(self, c: CBuilder) -> str:
        half = "((union {{{{ {{U}} from; float to; }}}}){{{{({{U}}){} {}}}}}).to".format
        terms = (f"{half('a', step)} * {half('b', step)}" for step in ("<< 16", "& 0xFFFF0000"))
        return c.function(f"return c + {' + '.join(terms)};")


def _primitive(kind: DotKind) -> Primitive:
    left, right = dtypes_of(kind)
    is_float = left.kind == "f"
    forms, total = (_Halves(), DType.f32) if is_float else (_Integers(left, right), DType.i32)
    return Primitive(
        "dot" if kind is DotKind.U8_I8 else f"dot_{left}_{right}",
        Spelling(DotOp, {"kind": DotKindAttr(kind)}),
        TypeRule(f"i32, i32 and {total}", lambda *given: [total] * (given == (WORD, WORD, total))),
        forms.evaluate,
        llvm=forms.llvm,
        ptx=intrinsic("nvvm.idp4a.u.s") if kind is DotKind.U8_I8 else None,
        c=forms.c,
        accumulates_by=ADDF if is_float else ADDI,
    )


DOTS: Mapping[tuple[DType, DType], Primitive] = {dtypes_of(x): _primitive(x) for x in DotKind}
"""The primitive `(a, b, total)`, by the dtypes of the elements of `a` and of `b`."""
