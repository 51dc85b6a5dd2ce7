"""The record of a function that no machine has an instruction for, and the math library has."""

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
    approximation: Approximation,
    *,
    symbol: str | None = None,
    is_steep: bool = False,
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
