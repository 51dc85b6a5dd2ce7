"""The forms of the conversions between float32 and the 16-bit floats.

A back end holds a 16-bit float as its bits, so loads, masks and shuffles need no support for it.
A conversion is an instruction where the target has an exact one, and otherwise integer arithmetic,
which every target has and vectorizes.
"""

from __future__ import annotations

from xdsl.ir import Attribute, SSAValue

from ...support.dtypes import DType
from ...support.targets import Target
from ..scalars import dtype_of, ir_type, lanes_of
from .forms import CBuilder, LLVMBuilder

_REBIAS = (127 - 15) << 23
"""From float16's exponent to float32's."""


def _converts_f16(target: Target) -> bool:
    needed = {"x86_64": {"avx", "f16c"}, "aarch64": {"neon"}}.get(target.architecture)
    return needed is not None and needed <= target.enabled_features


def _cast(code: LLVMBuilder, name: str, value: SSAValue, dtype: DType) -> SSAValue:
    return code.unary(name, value, ir_type(dtype, lanes_of(value.type)))


def _fenced(code: LLVMBuilder, value: SSAValue) -> SSAValue:
    """Keeps LLVM from doing the arithmetic around a conversion in 16 bits, and so lane by lane."""
    if lanes_of(value.type) is None and not code.target.gpu:
        return value  # a fence would stop LLVM's own vectorizer
    return code.intrinsic("arithmetic.fence", [value], value.type)


def llvm_widened(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    """Converts a 16-bit float to float32, exactly."""
    (source,) = code.sources
    if source is DType.f16 and (code.target.gpu or _converts_f16(code.target)):
        return _fenced(code, code.unary("fpext", _cast(code, "bitcast", x, source), type))
    bits, binary = _cast(code, "zext", x, DType.i32), code.binary
    if source is DType.bf16:
        return code.unary("bitcast", binary("shl", bits, 16), type)
    size = binary("and", bits, 0x7FFF)
    normal = binary("add", binary("shl", size, 13), _REBIAS)
    large = code.select(code.compare("sge", size, 0x7C00), binary("add", normal, _REBIAS), normal)
    subnormal = binary("fmul", code.unary("sitofp", size, type), code.number(2.0**-24, type))
    small = code.unary("bitcast", subnormal, bits.type)
    result = code.select(code.compare("slt", size, 0x400), small, large)
    return code.unary(
        "bitcast", binary("or", result, binary("shl", binary("xor", bits, size), 16)), type
    )


def llvm_narrowed(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    """Converts a float32 to the nearest 16-bit float, with ties to even."""
    if dtype_of(type) is DType.f16 and (code.target.gpu or _converts_f16(code.target)):
        return _truncated(code, type, x)
    bits, binary = _cast(code, "bitcast", x, DType.i32), code.binary
    size = binary("and", bits, 0x7FFFFFFF)

    def rounded(value: SSAValue, lost: int) -> SSAValue:
        is_odd = binary("and", binary("lshr", size, lost), 1)
        return binary(
            "lshr", binary("add", binary("add", value, 2 ** (lost - 1) - 1), is_odd), lost
        )

    if dtype_of(type) is DType.bf16:
        nan, number = 0x7FC0, rounded(size, 16)
    else:
        # Adding a half rounds a subnormal, and leaves it in the low bits.
        shifted = binary("fadd", code.unary("bitcast", size, x.type), code.number(0.5, x.type))
        subnormal = binary("sub", code.unary("bitcast", shifted, bits.type), 0x3F000000)
        normal = rounded(binary("sub", size, _REBIAS), 13)
        finite = code.select(code.compare("slt", size, 0x38800000), subnormal, normal)
        nan, number = 0x7E00, code.select(code.compare("sge", size, 0x47800000), 0x7C00, finite)
    result = code.select(code.compare("sgt", size, 0x7F800000), nan, number)
    sign = binary("and", binary("lshr", bits, 16), 0x8000)
    return _cast(code, "trunc", binary("or", result, sign), DType.i16)


def llvm_flushed(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    """As `llvm_narrowed` to bfloat16, but by an instruction that may take a subnormal for zero."""
    features, lanes = code.target.enabled_features, lanes_of(type)
    has_instruction = features >= {"avx512bf16", "avx512vl"} or features >= {"neon", "bf16"}
    if has_instruction and lanes in (4, 8, 16, 32) and not code.target.gpu:
        return _truncated(code, type, x)
    return llvm_narrowed(code, type, x)


def _truncated(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    return _cast(code, "bitcast", code.unary("fptrunc", _fenced(code, x), type), DType.i16)


_C_BITS = "union {{ uint32_t bits; float value; }} x;"
_C_FROM_BF16 = f"{_C_BITS} x.bits = (uint32_t)a << 16; return x.value;"
_C_FROM_F16 = f"""{_C_BITS}
  uint32_t size = a & 0x7FFFu;
  if (size < 0x400) x.value = (float)size * 0x1p-24f;
  else x.bits = (size << 13) + (size < 0x7C00 ? {_REBIAS:#x}u : {2 * _REBIAS:#x}u);
  x.bits |= (uint32_t)(a & 0x8000u) << 16;
  return x.value;"""
_C_SIGN_AND_SIZE = f"""{_C_BITS}
  x.value = a;
  uint32_t sign = x.bits >> 16 & 0x8000u, size = x.bits & 0x7FFFFFFFu;"""
_C_TO_BF16 = f"""{_C_SIGN_AND_SIZE}
  if (size > 0x7F800000) return (uint16_t)(sign | 0x7FC0);
  return (uint16_t)(sign | (size + 0x7FFF + (size >> 16 & 1)) >> 16);"""
_C_TO_F16 = f"""{_C_SIGN_AND_SIZE}
  if (size >= 0x47800000) return (uint16_t)(sign | (size > 0x7F800000 ? 0x7E00 : 0x7C00));
  if (size >= 0x38800000)
    return (uint16_t)(sign | (size - {_REBIAS:#x}u + 0xFFF + (size >> 13 & 1)) >> 13);
  x.bits = size;
  x.value += 0.5f;
  return (uint16_t)(sign | (x.bits - 0x3F000000));"""


def c_widened(c: CBuilder) -> str:
    return c.function(_C_FROM_F16 if c.sources[0] is DType.f16 else _C_FROM_BF16)


def c_narrowed(c: CBuilder) -> str:
    return c.function(_C_TO_F16 if c.result is DType.f16 else _C_TO_BF16)
