"""Sums, products, extremes and powers of integers. Overflow wraps."""

from __future__ import annotations

import numpy as np
from xdsl.dialects import arith, math
from xdsl.ir import Attribute, SSAValue

from ...support import sizes
from ...support.dtypes import DType
from ..scalars import dtype_of, ir_type
from .forms import Instructions, binary, c_function, intrinsic
from .record import INTEGERS, WIDE_INTEGERS, Primitive, Signedness, Spelling, TypeRule

ADDI = Primitive(
    "addi",
    Spelling(arith.AddiOp),
    INTEGERS,
    np.add,
    also_spelled=(Spelling(arith.AddUIExtendedOp),),
    llvm=binary("add"),
    c=c_function("({T})(({W})a + ({W})b)"),
    identity=lambda bits: 0,
    llvm_reduction=intrinsic("vector.reduce.add"),
    on_sizes=lambda facts, a, b: a + b,
)
SUBI = Primitive(
    "subi",
    Spelling(arith.SubiOp),
    INTEGERS,
    np.subtract,
    llvm=binary("sub"),
    c=c_function("({T})(({W})a - ({W})b)"),
    on_sizes=lambda facts, a, b: a - b,
)
MULI = Primitive(
    "muli",
    Spelling(arith.MuliOp),
    INTEGERS,
    np.multiply,
    also_spelled=(Spelling(arith.MulUIExtendedOp), Spelling(arith.MulSIExtendedOp)),
    llvm=binary("mul"),
    c=c_function("({T})(({W})a * ({W})b)"),
    identity=lambda bits: 1,
    llvm_reduction=intrinsic("vector.reduce.mul"),
    on_sizes=lambda facts, a, b: a * b,
)
MINSI = Primitive(
    "minsi",
    Spelling(arith.MinSIOp),
    INTEGERS,
    np.minimum,
    signedness=Signedness.SIGNED,
    llvm=intrinsic("smin"),
    c=c_function("a < b ? a : b"),
    identity=lambda bits: 2 ** (bits - 1) - 1,
    llvm_reduction=intrinsic("vector.reduce.smin"),
    on_sizes=lambda facts, a, b: sizes.minimum(a, b),
)
MAXSI = Primitive(
    "maxsi",
    Spelling(arith.MaxSIOp),
    INTEGERS,
    np.maximum,
    signedness=Signedness.SIGNED,
    llvm=intrinsic("smax"),
    c=c_function("a > b ? a : b"),
    identity=lambda bits: -(2 ** (bits - 1)),
    llvm_reduction=intrinsic("vector.reduce.smax"),
    on_sizes=lambda facts, a, b: sizes.maximum(a, b),
)
MINUI = Primitive(
    "minui",
    Spelling(arith.MinUIOp),
    INTEGERS,
    np.minimum,
    signedness=Signedness.UNSIGNED,
    llvm=intrinsic("umin"),
    c=c_function("({U})a < ({U})b ? a : b"),
    identity=lambda bits: -1,
    llvm_reduction=intrinsic("vector.reduce.umin"),
)
MAXUI = Primitive(
    "maxui",
    Spelling(arith.MaxUIOp),
    INTEGERS,
    np.maximum,
    signedness=Signedness.UNSIGNED,
    llvm=intrinsic("umax"),
    c=c_function("({U})a > ({U})b ? a : b"),
    identity=lambda bits: 0,
    llvm_reduction=intrinsic("vector.reduce.umax"),
)
ABSI = Primitive(
    "absi",
    Spelling(math.AbsIOp),
    INTEGERS,
    np.abs,
    signedness=Signedness.SIGNED,
    llvm=lambda code, type, a: code.intrinsic(
        "abs", [a, code.number(False, ir_type(DType.bool))], type
    ),
    c=c_function("a < 0 ? ({T})(0 - ({W})a) : a"),
)

# The second results of upstream's extended arithmetic

CARRY = Primitive(
    "carry",
    Spelling(arith.AddUIExtendedOp, result=1),
    TypeRule(
        WIDE_INTEGERS.description,
        lambda a, b: (DType.bool,) if WIDE_INTEGERS.results(a, b) else (),
    ),
    lambda a, b: a + b < a,
    signedness=Signedness.UNSIGNED,
    llvm=lambda code, type, a, b: code.compare("ult", code.binary("add", a, b), a),
    c=c_function("({U})(({W})a + ({W})b) < ({U})a"),
)


def _high_half(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(a.astype(object) * b.astype(object) >> 8 * a.itemsize, a.dtype)


def _unsigned_high_half(code: Instructions, type: Attribute, a: SSAValue, b: SSAValue) -> SSAValue:
    """Long multiplication with two digits, since no type is twice as wide as `i64`."""
    half = dtype_of(type).bits // 2

    def digits(value: SSAValue) -> tuple[SSAValue, SSAValue]:
        return code.binary("lshr", value, half), code.binary("and", value, 2**half - 1)

    def multiply_add(left: SSAValue, right: SSAValue, carry: SSAValue) -> SSAValue:
        return code.binary("add", code.binary("mul", left, right), carry)

    (a1, a0), (b1, b0) = digits(a), digits(b)
    first_carry, middle = digits(multiply_add(a1, b0, digits(code.binary("mul", a0, b0))[0]))
    second_carry, _ = digits(multiply_add(a0, b1, middle))
    return multiply_add(a1, b1, code.binary("add", first_carry, second_carry))


def _signed_high_half(code: Instructions, type: Attribute, a: SSAValue, b: SSAValue) -> SSAValue:
    high = _unsigned_high_half(code, type, a, b)
    for one, other in ((a, b), (b, a)):
        high = code.binary("sub", high, code.select(code.compare("slt", one, 0), other, 0))
    return high


_C_HIGH_HALF = (
    "const int h = {bits} / 2; const {W} m = (({W})1 << h) - 1, x = ({U})a, y = ({U})b,"
    " p = (x >> h) * (y & m) + ((x & m) * (y & m) >> h), q = (x & m) * (y >> h) + (p & m),"
    " high = (x >> h) * (y >> h) + (p >> h) + (q >> h);"
)

MULHUI = Primitive(
    "mulhui",
    Spelling(arith.MulUIExtendedOp, result=1),
    WIDE_INTEGERS,
    _high_half,
    signedness=Signedness.UNSIGNED,
    llvm=_unsigned_high_half,
    c=c_function("({T})high", after=_C_HIGH_HALF),
    opencl=c_function("({T})mul_hi(({U})a, ({U})b)"),
)
MULHSI = Primitive(
    "mulhsi",
    Spelling(arith.MulSIExtendedOp, result=1),
    WIDE_INTEGERS,
    _high_half,
    signedness=Signedness.SIGNED,
    llvm=_signed_high_half,
    c=c_function("({T})(high - (a < 0 ? y : 0) - (b < 0 ? x : 0))", after=_C_HIGH_HALF),
    opencl=c_function("mul_hi(a, b)"),
)

# A negative exponent leaves a fraction, which truncates to 0 unless the base is 1 or -1.


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    inverse = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, inverse, np.power(base, np.maximum(exponent, 0)))


def _llvm_power(
    code: Instructions, type: Attribute, base: SSAValue, exponent: SSAValue
) -> SSAValue:
    result, square = code.number(1, type), base
    for bit in range(dtype_of(type).bits - 1):
        is_set = code.compare("ne", code.binary("and", exponent, 1 << bit), 0)
        result = code.select(is_set, code.binary("mul", result, square), result)
        square = code.binary("mul", square, square)
    is_unit = code.binary("or", code.compare("eq", base, 1), code.compare("eq", base, -1))
    return code.select(code.binary("or", is_unit, code.compare("sge", exponent, 0)), result, 0)


IPOWI = Primitive(
    "ipowi",
    Spelling(math.IPowIOp),
    WIDE_INTEGERS,
    _power,
    signedness=Signedness.SIGNED,
    llvm=_llvm_power,
    c=c_function(
        "b < 0 && a != 1 && a != -1 ? 0 : ({T})r",
        after="{W} r = 1; for ({W} x = ({W})a, n = ({U})b; n; n >>= 1, x *= x) if (n & 1) r *= x;",
    ),
)
