"""The functions that no machine has an instruction for. Each is a call of the math library."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from xdsl.dialects import math
from xdsl.ir import Attribute, Operation, SSAValue

from ...support.dtypes import DType
from .forms import Approximation, LLVMBuilder, c_function, c_library_call, library_call
from .record import FLOAT_DTYPES, FLOATS, INTEGER_DTYPES, Primitive, Signedness, Spelling, TypeRule


def library_function(
    op: type[Operation],
    evaluator: Callable[..., Any],
    *,
    symbol: str | None = None,
    is_steep: bool = False,
    approximation: Approximation | None = None,
) -> Primitive:
    """It has the name of upstream's op, which is also C's unless a `symbol` is given."""
    name = op.name.removeprefix("math.")
    return Primitive(
        name,
        Spelling(op),
        FLOATS,
        evaluator,
        llvm=library_call(symbol or name),
        c=c_library_call(symbol or name),
        vectorizes=False,
        is_steep=is_steep,
        approximation=approximation,
    )


EXP2 = library_function(math.Exp2Op, np.exp2)
EXPM1 = library_function(math.ExpM1Op, np.expm1)
LOG2 = library_function(math.Log2Op, np.log2, is_steep=True)
LOG10 = library_function(math.Log10Op, np.log10, is_steep=True)
LOG1P = library_function(math.Log1pOp, np.log1p, is_steep=True)
CBRT = library_function(math.CbrtOp, np.cbrt, is_steep=True)
POWF = library_function(math.PowFOp, np.power, symbol="pow", is_steep=True)

SIN = library_function(math.SinOp, np.sin)
COS = library_function(math.CosOp, np.cos)
TAN = library_function(math.TanOp, np.tan)
ASIN = library_function(math.AsinOp, np.arcsin, is_steep=True)
ACOS = library_function(math.AcosOp, np.arccos, is_steep=True)
ATAN = library_function(math.AtanOp, np.arctan)
ATAN2 = library_function(math.Atan2Op, np.arctan2, is_steep=True)

SINH = library_function(math.SinhOp, np.sinh)
COSH = library_function(math.CoshOp, np.cosh)
ASINH = library_function(math.AsinhOp, np.arcsinh)
ACOSH = library_function(math.AcoshOp, np.arccosh, is_steep=True)
ATANH = library_function(math.AtanhOp, np.arctanh, is_steep=True)

# A large exponent loses its last bit as a float, so the sign of a whole power is found apart.


def _power_types(base: DType, exponent: DType) -> Collection[DType]:
    return (base,) if base in FLOAT_DTYPES and exponent in INTEGER_DTYPES else ()


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    magnitude = np.power(np.abs(base), exponent.astype(base.dtype))
    return np.copysign(magnitude, np.where(exponent & 1, base, 1))


def _llvm_power(code: LLVMBuilder, type: Attribute, base: SSAValue, exponent: SSAValue) -> SSAValue:
    operands = code.intrinsic("fabs", [base], type), code.unary("sitofp", exponent, type)
    sign = code.select(code.compare("ne", code.binary("and", exponent, 1), 0), base, 1)
    return code.intrinsic("copysign", [code.library("pow", operands, type), sign], type)


FPOWI = Primitive(
    "fpowi",
    Spelling(math.FPowIOp),
    TypeRule("a float and an integer", _power_types),
    _power,
    signedness=Signedness.SIGNED,
    llvm=_llvm_power,
    c=c_function("copysign{f}(pow{f}(fabs{f}(a), ({T})b), b & 1 ? a : ({T})1)"),
    vectorizes=False,
    is_steep=True,
)
