"""Dot products of narrow integers that are packed in words, as many machines have instructions for.

`DOT` is the built-in one. `DotProduct` has the plain forms of any other.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import AnyAttr, VarConstraint, irdl_op_definition, operand_def, result_def

from ...support import c_text
from ...support.dtypes import DType
from ..scalars import ir_type, lanes_of
from .forms import CBuilder, Instructions, LLVMBuilder, intrinsic
from .integers import ADDI
from .ops import PrimitiveOp
from .record import Primitive, Spelling, TypeRule

_AVX2 = {"avx", "avx2"}
_AVX512 = {*_AVX2, "avx512f", "avx512bw"}
_PAIRWISE = {
    4: (set[str](), "x86.sse2.pmadd.wd"),
    8: (_AVX2, "x86.avx2.pmadd.wd"),
    16: (_AVX512, "x86.avx512.pmaddw.d.512"),
}
"""For a number of lanes: the features and the instruction that sum pairs of 16-bit products."""


@dataclass(frozen=True)
class DotProduct:
    """A dot product of the narrow integers that are packed in two words, added to a total.

    Its operands `(a, b, total)` are all `i32`. Its methods are the forms that need no special
    instruction.
    """

    left: DType
    right: DType
    """The dtypes of the parts, which have one width."""

    @property
    def starts(self) -> range:
        """The bit at which each part starts in its word."""
        return range(0, 32, self.left.bits)

    def evaluate(self, a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        def part(word: np.ndarray, start: int, dtype: DType) -> np.ndarray:
            return (word >> start).astype(dtype.numpy).astype(np.int32)

        return total + sum(part(a, n, self.left) * part(b, n, self.right) for n in self.starts)

    def llvm(
        self, code: Instructions, type: Attribute, a: SSAValue, b: SSAValue, total: SSAValue
    ) -> SSAValue:
        def part(word: SSAValue, start: int, dtype: DType) -> SSAValue:
            top = code.binary("shl", word, 32 - dtype.bits - start)
            return code.binary("ashr" if dtype.kind == "i" else "lshr", top, 32 - dtype.bits)

        for n in self.starts:
            product = code.binary("mul", part(a, n, self.left), part(b, n, self.right))
            total = code.binary("add", total, product)
        return total

    def c(self, c: CBuilder) -> str:
        left, right = map(c_text.type_name, (self.left, self.right))
        terms = (f"({{W}})({left})(a >> {n}) * ({{W}})({right})(b >> {n})" for n in self.starts)
        return c.function(f"return ({{T}})(({{W}})c + {' + '.join(terms)});")


BYTES = DotProduct(DType.u8, DType.i8)


@irdl_op_definition
class DotOp(PrimitiveOp):
    """Multiplies four pairs of bytes that are packed in two `i32`, and adds them to a total.

    `%z = loop.dot %a, %b, %c : i32`

    The bytes of `%a` are unsigned, and those of `%b` signed. `%c` is the total, which wraps.
    """

    name = "loop.dot"

    T: ClassVar = VarConstraint("T", AnyAttr())
    lhs = operand_def(T)
    rhs = operand_def(T)
    total = operand_def(T)
    result = result_def(T)
    assembly_format = "$lhs `,` $rhs `,` $total attr-dict `:` type($result)"

    @property
    def primitive(self) -> Primitive:
        return DOT


def _llvm(
    code: LLVMBuilder, type: Attribute, a: SSAValue, b: SSAValue, total: SSAValue
) -> SSAValue:
    """Builds `loop.dot` from the best instructions that the target has. Every choice is exact."""
    target, lanes = code.target, lanes_of(type) or 1
    features = target.enabled_features

    def split(value: SSAValue, dtype: DType) -> SSAValue:
        return code.unary("bitcast", value, ir_type(dtype, lanes * 4 // dtype.itemsize))

    def instruction(name: str, total: SSAValue, a: SSAValue) -> SSAValue:
        return code.intrinsic(name, [total, split(a, DType.i8), split(b, DType.i8)], type)

    if target.architecture == "x86_64" and lanes in _PAIRWISE:
        if features >= {*_AVX512, "avx512vl", "avx512vnni"} or (
            features >= {*_AVX2, "avxvnni"} and lanes < 16
        ):
            return instruction(f"x86.avx512.vpdpbusd.{32 * lanes}", total, a)
        if features >= _PAIRWISE[lanes][0]:
            left, right = split(a, DType.i16), split(b, DType.i16)
            even = (
                code.binary("and", left, 0xFF),
                code.binary("ashr", code.binary("shl", right, 8), 8),
            )
            for pair in (even, (code.binary("lshr", left, 8), code.binary("ashr", right, 8))):
                total = code.binary("add", total, code.intrinsic(_PAIRWISE[lanes][1], pair, type))
            return total
    if target.architecture == "aarch64" and lanes == 4:
        if "i8mm" in features:
            return instruction("aarch64.neon.usdot", total, a)
        if "dotprod" in features:  # it is signed: an unsigned byte is (byte - 128) - (-128)
            lowest, name = code.number(-0x7F7F7F80, type), "aarch64.neon.sdot"
            offset = instruction(name, code.number(0, type), lowest)
            return code.binary(
                "sub", instruction(name, total, code.binary("xor", a, lowest)), offset
            )
    return BYTES.llvm(code, type, a, b, total)


DOT = Primitive(
    "dot",
    Spelling(DotOp),
    TypeRule.uniform("i32", [DType.i32]),
    BYTES.evaluate,
    llvm=_llvm,
    ptx=intrinsic("nvvm.idp4a.u.s"),
    c=BYTES.c,
    accumulates_by=ADDI,
)
