"""Division of integers. Dividing by zero gives 0, remainder 0, and `INT_MIN / -1` wraps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Attribute, SSAValue

from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.facts import Condition, Facts, less
from ..scalars import dtype_of, ir_type, lanes_of
from .forms import Instructions, LLVMForm, c_function
from .record import INTEGERS, Primitive, Signedness, Spelling

Division = Callable[[Instructions, SSAValue, SSAValue], SSAValue]
"""Appends LLVM instructions for a dividend and a divisor of one type."""


def _safe_divisor(code: Instructions, a: SSAValue, b: SSAValue, *, signed: bool) -> SSAValue:
    """The divisor, or 1 where dividing by it would trap.

    For `INT_MIN / -1`, dividing by 1 gives the wrapped result.
    """
    traps = code.compare("eq", b, 0)
    if signed:
        is_lowest = code.compare("eq", a, -(2 ** (dtype_of(a.type).bits - 1)))
        traps = code.binary("or", traps, code.binary("and", is_lowest, code.compare("eq", b, -1)))
    return code.select(traps, 1, b)


def _zero_if_by_zero(code: Instructions, quotient: SSAValue, divisor: SSAValue) -> SSAValue:
    return code.select(code.compare("eq", divisor, 0), 0, quotient)


def _crosses_zero(code: Instructions, rest: SSAValue, divisor: SSAValue) -> SSAValue:
    """Whether a truncated quotient lies above the floor, given its remainder."""
    is_opposite = code.compare("slt", code.binary("xor", rest, divisor), 0)
    return code.binary("and", code.compare("ne", rest, 0), is_opposite)


def unsigned_quotient(code: Instructions, a: SSAValue, b: SSAValue) -> SSAValue:
    quotient = code.binary("udiv", a, _safe_divisor(code, a, b, signed=False))
    return _zero_if_by_zero(code, quotient, b)


def unsigned_remainder(code: Instructions, a: SSAValue, b: SSAValue) -> SSAValue:
    return code.binary("urem", a, _safe_divisor(code, a, b, signed=False))


def _signed_quotient(code: Instructions, a: SSAValue, b: SSAValue) -> SSAValue:
    quotient = code.binary("sdiv", a, _safe_divisor(code, a, b, signed=True))
    return _zero_if_by_zero(code, quotient, b)


def _signed_remainder(code: Instructions, a: SSAValue, b: SSAValue) -> SSAValue:
    return code.binary("srem", a, _safe_divisor(code, a, b, signed=True))


def floor_quotient(code: Instructions, a: SSAValue, b: SSAValue) -> SSAValue:
    safe = _safe_divisor(code, a, b, signed=True)
    quotient, rest = code.binary("sdiv", a, safe), code.binary("srem", a, safe)
    lower = code.binary("add", quotient, -1)
    return _zero_if_by_zero(code, code.select(_crosses_zero(code, rest, safe), lower, quotient), b)


def floor_remainder(code: Instructions, a: SSAValue, b: SSAValue) -> SSAValue:
    """The remainder that has the divisor's sign, as in Python."""
    safe = _safe_divisor(code, a, b, signed=True)
    rest = code.binary("srem", a, safe)
    return code.select(_crosses_zero(code, rest, safe), code.binary("add", rest, safe), rest)


def _rounding_up(floor: Division, remainder: Division) -> Division:
    def ceiling(code: Instructions, a: SSAValue, b: SSAValue) -> SSAValue:
        quotient, is_exact = floor(code, a, b), code.compare("eq", remainder(code, a, b), 0)
        return code.select(is_exact, quotient, code.binary("add", quotient, 1))

    return ceiling


def _unsigned(divide: Division) -> LLVMForm:
    return lambda code, type, a, b: divide(code, a, b)


def _signed(divide: Division) -> LLVMForm:
    """The LLVM form of a signed division. It widens an `i1`, which cannot hold the divisor 1."""

    def form(code: Instructions, type: Attribute, a: SSAValue, b: SSAValue) -> SSAValue:
        if dtype_of(type) is not DType.bool:
            return divide(code, a, b)
        a, b = (code.unary("sext", x, ir_type(DType.i8, lanes_of(type))) for x in (a, b))
        return code.unary("trunc", divide(code, a, b), type)

    return form


def _ceiling(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a // b + (a % b != 0)


def _are_natural(facts: Facts, *operands: Size) -> bool:
    return all(facts.proves(Condition(size)) for size in operands)


def _truncated_size(facts: Facts, a: Size, b: Size) -> Size | None:
    if _are_natural(facts, a, b):
        return sizes.floordiv(a, b)
    if facts.proves(less(0, b)):
        return sizes.maximum(a, 0) // b - sizes.maximum(-a, 0) // b
    return None


DIVSI = Primitive(
    "divsi",
    Spelling(arith.DivSIOp),
    INTEGERS,
    lambda a, b: (a - np.fmod(a, b)) // b,
    signedness=Signedness.SIGNED,
    llvm=_signed(_signed_quotient),
    c=c_function("b == 0 || b == -1 ? ({T})(({W})a * ({W})b) : ({T})(a / b)"),
    on_sizes=_truncated_size,
)
FLOORDIVSI = Primitive(
    "floordivsi",
    Spelling(arith.FloorDivSIOp),
    INTEGERS,
    np.floor_divide,
    signedness=Signedness.SIGNED,
    llvm=_signed(floor_quotient),
    c=c_function("({T})lm_floordiv(a, b)"),
    on_sizes=lambda facts, a, b: sizes.floordiv(a, b),
)
CEILDIVSI = Primitive(
    "ceildivsi",
    Spelling(arith.CeilDivSIOp),
    INTEGERS,
    _ceiling,
    signedness=Signedness.SIGNED,
    llvm=_signed(_rounding_up(floor_quotient, _signed_remainder)),
    c=c_function("({T})(lm_floordiv(a, b) + (lm_mod(a, b) != 0))"),
)
REMSI = Primitive(
    "remsi",
    Spelling(arith.RemSIOp),
    INTEGERS,
    np.fmod,
    signedness=Signedness.SIGNED,
    llvm=_signed(_signed_remainder),
    c=c_function("b == 0 || b == -1 ? 0 : ({T})(a % b)"),
    on_sizes=lambda facts, a, b: sizes.mod(a, b) if _are_natural(facts, a, b) else None,
)
DIVUI = Primitive(
    "divui",
    Spelling(arith.DivUIOp),
    INTEGERS,
    np.floor_divide,
    signedness=Signedness.UNSIGNED,
    llvm=_unsigned(unsigned_quotient),
    c=c_function("b == 0 ? 0 : ({T})(({U})a / ({U})b)"),
)
CEILDIVUI = Primitive(
    "ceildivui",
    Spelling(arith.CeilDivUIOp),
    INTEGERS,
    _ceiling,
    signedness=Signedness.UNSIGNED,
    llvm=_unsigned(_rounding_up(unsigned_quotient, unsigned_remainder)),
    c=c_function("b == 0 ? 0 : ({T})(({U})a / ({U})b + (({U})a % ({U})b != 0))"),
)
REMUI = Primitive(
    "remui",
    Spelling(arith.RemUIOp),
    INTEGERS,
    np.remainder,
    signedness=Signedness.UNSIGNED,
    llvm=_unsigned(unsigned_remainder),
    c=c_function("b == 0 ? 0 : ({T})(({U})a % ({U})b)"),
)
