"""`dot(a, b, total)`: adds to an `i32` the products of the four bytes of `a` with those of `b`.

The bytes of `a` are unsigned, and those of `b` signed.
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import AnyAttr, VarConstraint, irdl_op_definition, operand_def, result_def

from ...support.dtypes import DType
from ..scalars import ir_type, lanes_of
from .forms import LLVMBuilder, c_function, intrinsic
from .integers import ADDI
from .ops import PrimitiveOp
from .record import Primitive, Spelling, TypeRule

_BYTES = (0, 8, 16, 24)
"""Where each byte starts in its word."""
_AVX2 = {"avx", "avx2"}
_AVX512 = {*_AVX2, "avx512f", "avx512bw"}
_PAIRWISE = {
    4: (set[str](), "x86.sse2.pmadd.wd"),
    8: (_AVX2, "x86.avx2.pmadd.wd"),
    16: (_AVX512, "x86.avx512.pmaddw.d.512"),
}
"""For a number of lanes: the features and the instruction that sum pairs of 16-bit products."""


@irdl_op_definition
class DotOp(PrimitiveOp):
    """`%z = loop.dot %a, %b, %c : i32`: adds to `%c` the products of four bytes with four."""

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


def _evaluate(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
    return total + sum(((a >> n) & 0xFF) * ((b << (24 - n)) >> 24) for n in _BYTES)


def _llvm(
    code: LLVMBuilder, type: Attribute, a: SSAValue, b: SSAValue, total: SSAValue
) -> SSAValue:
    """The best instructions that the target has. Each way is exact."""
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
    for shift in _BYTES:
        left = code.binary("and", code.binary("lshr", a, shift), 0xFF)
        right = code.binary("ashr", code.binary("shl", b, 24 - shift), 24)
        total = code.binary("add", total, code.binary("mul", left, right))
    return total


_C_PRODUCTS = (f"({{W}})((uint8_t)(a >> {n}) * (int8_t)(b >> {n}))" for n in _BYTES)

DOT = Primitive(
    "dot",
    Spelling(DotOp),
    TypeRule.uniform("i32", [DType.i32]),
    _evaluate,
    llvm=_llvm,
    ptx=intrinsic("nvvm.idp4a.u.s"),
    c=c_function("({T})(({W})c + " + " + ".join(_C_PRODUCTS) + ")"),
    accumulates_by=ADDI,
)
