"""The primitives as LLVM instructions, with the cases that LLVM leaves undefined made total."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects import llvm
from xdsl.ir import Attribute, SSAValue

from ...dialects import llvmx
from ...dialects.compute.expressions import identity
from ...dialects.compute.primitives import COMPARISONS, LIBRARY_CALLS
from ...dialects.scalars import dtype_of, lanes_of
from ...support.dtypes import DType
from .instructions import CodeBuilder

_BINARY = {
    **{f"{name}i": name for name in ("add", "sub", "mul", "and", "or", "xor")},
    **{f"{name}f": f"f{name}" for name in ("add", "sub", "mul", "div", "rem")},
}
_INTRINSICS = {
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
    "minimumf": "minimum",
    "maximumf": "maximum",
    "absf": "fabs",
    "fma": "fmuladd",
    **{name: name for name in ("ceil", "floor", "trunc", "roundeven", "sqrt", "copysign")},
    "fptosi": "fptosi.sat",
    "fptoui": "fptoui.sat",
}
_UNARY = {
    "negf": llvm.FNegOp,
    "extsi": llvm.SExtOp,
    "extui": llvm.ZExtOp,
    "trunci": llvm.TruncOp,
    "extf": llvm.FPExtOp,
    "truncf": llvm.FPTruncOp,
    "sitofp": llvm.SIToFPOp,
    "uitofp": llvmx.UIToFPOp,
    "bitcast": llvm.BitcastOp,
}
_SHIFTS = {"shli": "shl", "shrsi": "ashr", "shrui": "lshr"}

Declare = Callable[[str, Sequence[Attribute], Attribute], str]
"""Declares an external function, given its name and types, and returns the name."""


def lower_primitive(
    code: CodeBuilder, name: str, operands: Sequence[SSAValue], type: Attribute, declare: Declare
) -> SSAValue:
    if name in _BINARY:
        return code.binary(_BINARY[name], *operands)
    if name in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[name], operands, type)
    if name in _UNARY:
        return code.op(_UNARY[name], operands, type)
    if name in COMPARISONS:
        return code.compare(name, *operands)
    if name in _SHIFTS:
        return _shift(code, _SHIFTS[name], *operands)
    if name in LIBRARY_CALLS:
        symbol = ("pow" if name == "powf" else name) + ("f" if dtype_of(type) is DType.f32 else "")
        return code.call(declare(symbol, [type] * len(operands), type), operands, type)[0]
    return code.select(*operands) if name == "select" else divide(code, name, *operands)


def _shift(code: CodeBuilder, name: str, value: SSAValue, distance: SSAValue) -> SSAValue:
    last = dtype_of(value.type).bits - 1
    shifted = code.binary(name, value, code.extreme("umin", distance, last))
    return (
        shifted if name == "ashr" else code.select(code.compare("ule", distance, last), shifted, 0)
    )


def divide(code: CodeBuilder, name: str, dividend: SSAValue, divisor: SSAValue) -> SSAValue:
    """One of the primitives' divisions, or `modsi`: the remainder that goes with `floordivsi`."""
    signed, quotient = name.endswith("si"), "div" in name
    lanes = lanes_of(dividend.type) or lanes_of(divisor.type)
    dividend, divisor = code.splat(dividend, lanes), code.splat(divisor, lanes)
    by_zero = trapping = code.compare("eq", divisor, 0)
    if signed:  # dividing the lowest integer by 1 in place of -1 gives the wrapped result
        lowest = code.compare("eq", dividend, -(2 ** (dtype_of(dividend.type).bits - 1)))
        overflows = code.binary("and", lowest, code.compare("eq", divisor, -1))
        trapping = code.binary("or", by_zero, overflows)
    safe, prefix = code.select(trapping, 1, divisor), "s" if signed else "u"
    result = code.binary(prefix + ("div" if quotient else "rem"), dividend, safe)
    if name in ("floordivsi", "modsi"):
        rest = code.binary("srem", dividend, safe) if quotient else result
        opposite = code.compare("slt", code.binary("xor", rest, safe), 0)
        crosses = code.binary("and", code.compare("ne", rest, 0), opposite)
        result = code.select(crosses, code.binary("add", result, -1 if quotient else safe), result)
    return code.select(by_zero, 0, result) if quotient else result


def reduce_lanes(code: CodeBuilder, combiner: str, vector: SSAValue, type: Attribute) -> SSAValue:
    name = _BINARY.get(combiner) or _INTRINSICS[combiner]
    start = [code.literal(identity(combiner, dtype_of(type)))] if name in ("fadd", "fmul") else []
    prefix = "f" if name in ("minimum", "maximum") else ""
    return code.intrinsic(f"vector.reduce.{prefix}{name}", [*start, vector], type)
