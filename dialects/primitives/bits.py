"""Logic, shifts and counts of bits. A shift by the width or more moves every bit out."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np
from xdsl.dialects import arith, math
from xdsl.ir import Attribute, SSAValue

from ...support.dtypes import DType
from ..scalars import dtype_of, ir_type
from .forms import Instructions, LLVMForm, binary, c_expression, c_function, intrinsic
from .record import INTEGERS, WIDE_INTEGERS, Primitive, Signedness, SizeRule, Spelling


def _on_truths(function: Callable[[int, int], int]) -> SizeRule:
    return lambda facts, a, b: function(a, b) if a in (0, 1) and b in (0, 1) else None


ANDI = Primitive(
    "andi",
    Spelling(arith.AndIOp),
    INTEGERS,
    np.bitwise_and,
    llvm=binary("and"),
    c=c_expression("{0} & {1}"),
    identity=lambda bits: -1,
    llvm_reduction=intrinsic("vector.reduce.and"),
    on_sizes=_on_truths(operator.and_),
)
ORI = Primitive(
    "ori",
    Spelling(arith.OrIOp),
    INTEGERS,
    np.bitwise_or,
    llvm=binary("or"),
    c=c_expression("{0} | {1}"),
    identity=lambda bits: 0,
    llvm_reduction=intrinsic("vector.reduce.or"),
    on_sizes=_on_truths(operator.or_),
)
XORI = Primitive(
    "xori",
    Spelling(arith.XOrIOp),
    INTEGERS,
    np.bitwise_xor,
    llvm=binary("xor"),
    c=c_expression("{0} ^ {1}"),
    on_sizes=_on_truths(operator.xor),
)


def _shift(name: str, *, fills_with_zeros: bool) -> LLVMForm:
    """The LLVM form of a shift. It limits the distance, as LLVM leaves a long shift undefined."""

    def form(code: Instructions, type: Attribute, value: SSAValue, distance: SSAValue) -> SSAValue:
        last = code.number(dtype_of(type).bits - 1, type)
        shifted = code.binary(name, value, code.intrinsic("umin", [distance, last], type))
        if fills_with_zeros:
            return code.select(code.compare("ule", distance, last), shifted, 0)
        return shifted

    return form


SHLI = Primitive(
    "shli",
    Spelling(arith.ShLIOp),
    INTEGERS,
    np.left_shift,
    llvm=_shift("shl", fills_with_zeros=True),
    c=c_function("({U})b < {bits} ? ({T})(({W})a << b) : 0"),
)
SHRUI = Primitive(
    "shrui",
    Spelling(arith.ShRUIOp),
    INTEGERS,
    np.right_shift,
    signedness=Signedness.UNSIGNED,
    llvm=_shift("lshr", fills_with_zeros=True),
    c=c_function("({U})b < {bits} ? ({T})(({U})a >> b) : 0"),
)
SHRSI = Primitive(
    "shrsi",
    Spelling(arith.ShRSIOp),
    INTEGERS,
    np.right_shift,
    signedness=Signedness.SIGNED,
    llvm=_shift("ashr", fills_with_zeros=False),
    c=c_function("({T})(a >> (({U})b < {bits} ? b : {bits} - 1))"),
)


def _ones(a: np.ndarray) -> np.ndarray:
    return np.add.reduce([a >> n & 1 for n in range(8 * a.itemsize)])


def _zeros(name: str) -> LLVMForm:
    """The LLVM form that counts leading or trailing zeros, and is defined for an operand of 0."""
    return lambda code, type, a: code.intrinsic(
        name, [a, code.number(False, ir_type(DType.bool))], type
    )


CTPOP = Primitive(
    "ctpop",
    Spelling(math.CtPopOp),
    WIDE_INTEGERS,
    _ones,
    signedness=Signedness.UNSIGNED,
    llvm=intrinsic("ctpop"),
    c=c_function("n", after="{T} n = 0; for ({W} x = ({U})a; x; x &= x - 1) n++;"),
    opencl=c_function("popcount(a)"),
)
CTLZ = Primitive(
    "ctlz",
    Spelling(math.CountLeadingZerosOp),
    WIDE_INTEGERS,
    lambda a: np.add.reduce([a >> n == 0 for n in range(8 * a.itemsize)]),
    signedness=Signedness.UNSIGNED,
    llvm=_zeros("ctlz"),
    c=c_function("n", after="{T} n = {bits}; for ({W} x = ({U})a; x; x >>= 1) n--;"),
    opencl=c_function("clz(a)"),
)
CTTZ = Primitive(
    "cttz",
    Spelling(math.CountTrailingZerosOp),
    WIDE_INTEGERS,
    lambda a: _ones(~a & (a - 1)),
    signedness=Signedness.UNSIGNED,
    llvm=_zeros("cttz"),
    c=c_function("n", after="{T} n = 0; while (n < {bits} && !(({U})a >> n & 1)) n++;"),
)
