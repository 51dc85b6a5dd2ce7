"""`loop.dot` as the best instructions that the target has. Each way is exact."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.ir import SSAValue

from ...dialects.scalars import ir_type, lanes_of
from ...support.dtypes import DType
from ...support.targets import Target
from .instructions import CodeBuilder

_AVX2 = {"avx", "avx2"}
_AVX512 = {*_AVX2, "avx512f", "avx512bw"}
_PAIRWISE = {
    4: (set[str](), "x86.sse2.pmadd.wd"),
    8: (_AVX2, "x86.avx2.pmadd.wd"),
    16: (_AVX512, "x86.avx512.pmaddw.d.512"),
}
"""For a number of lanes: the features and the instruction that sum pairs of 16-bit products."""


def lower_dot(
    code: CodeBuilder, target: Target, a: SSAValue, b: SSAValue, total: SSAValue
) -> SSAValue:
    lanes, features = lanes_of(total.type) or 1, target.enabled_features

    def split(value: SSAValue, dtype: DType) -> SSAValue:
        return code.op(llvm.BitcastOp, [value], ir_type(dtype, lanes * 4 // dtype.itemsize))

    def instruction(name: str, total: SSAValue, a: SSAValue) -> SSAValue:
        return code.intrinsic(name, [total, split(a, DType.i8), split(b, DType.i8)], total.type)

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
                total = code.binary(
                    "add", total, code.intrinsic(_PAIRWISE[lanes][1], pair, total.type)
                )
            return total
    if target.architecture == "aarch64" and lanes == 4:
        if "i8mm" in features:
            return instruction("aarch64.neon.usdot", total, a)
        if "dotprod" in features:  # it is signed: an unsigned byte is (byte - 128) - (-128)
            lowest, name = code.number(-0x7F7F7F80, total.type), "aarch64.neon.sdot"
            offset = instruction(name, code.number(0, total.type), lowest)
            return code.binary(
                "sub", instruction(name, total, code.binary("xor", a, lowest)), offset
            )
    for shift in (0, 8, 16, 24):
        left = code.binary("and", code.binary("lshr", a, shift), 0xFF)
        right = code.binary("ashr", code.binary("shl", b, 24 - shift), 24)
        total = code.binary("add", total, code.binary("mul", left, right))
    return total
