"""The scalar primitives as C. Nothing here is undefined there: overflow wraps, and all is total."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from string import Template

import numpy as np

from ...dialects.compute.expressions import Literal
from ...dialects.compute.primitives import MATH
from ...dialects.syntax import format_number
from ...support import c_text
from ...support.dtypes import DType

_OPERATORS = {
    "addf": "+",
    "subf": "-",
    "mulf": "*",
    "divf": "/",
    "andi": "&",
    "ori": "|",
    "xori": "^",
    "eq": "==",
    "ne": "!=",
    "slt": "<",
    "sle": "<=",
    "oeq": "==",
    "une": "!=",
    "olt": "<",
    "ole": "<=",
}
_RENAMED = {"absf": "fabs", "roundeven": "rint", "powf": "pow", "remf": "fmod"}

# $T is the operands' type, $U its unsigned form, $W that but no narrower than int, $R the result's.
_HELPERS = {
    "addi": "($T)(($W)a + ($W)b)",
    "subi": "($T)(($W)a - ($W)b)",
    "muli": "($T)(($W)a * ($W)b)",
    "divsi": "b == 0 || b == -1 ? ($T)(($W)a * ($W)b) : ($T)(a / b)",
    "floordivsi": "($T)lm_floordiv(a, b)",
    "remsi": "b == 0 || b == -1 ? 0 : ($T)(a % b)",
    "divui": "b == 0 ? 0 : ($T)(($U)a / ($U)b)",
    "remui": "b == 0 ? 0 : ($T)(($U)a % ($U)b)",
    "minsi": "a < b ? a : b",
    "maxsi": "a > b ? a : b",
    "minui": "($U)a < ($U)b ? a : b",
    "maxui": "($U)a > ($U)b ? a : b",
    "ult": "($U)a < ($U)b",
    "ule": "($U)a <= ($U)b",
    "shli": "($U)b < $bits ? ($T)(($W)a << b) : 0",
    "shrui": "($U)b < $bits ? ($T)(($U)a >> b) : 0",
    "shrsi": "($T)(a >> (($U)b < $bits ? b : $bits - 1))",
    "minimumf": "a < b || a != a ? a : b",
    "maximumf": "a > b || a != a ? a : b",
    "fptosi": "a != a ? 0 : a <= -$half ? INT${result}_MIN : a >= $half ? INT${result}_MAX : ($R)a",
    "fptoui": "($R)(!(a > 0) ? 0 : a >= 2 * $half ? UINT${result}_MAX : (uint${result}_t)a)",
    "dot": "($T)(($W)c"
    + "".join(f" + ($W)((uint8_t)(a >> {n}) * (int8_t)(b >> {n}))" for n in (0, 8, 16, 24))
    + ")",
    "bitcast": "((union { $T from; $R to; }){a}).to",
}


def bracketed(text: str) -> str:
    """Safe as the operand of any operator."""
    flat = text
    while (shorter := re.sub(r"\([^()\[\]]*\)|\[[^()\[\]]*\]", "_", flat)) != flat:
        flat = shorter
    return text if re.fullmatch(r"[\w.]+", flat) else f"({text})"


def literal(value: Literal) -> str:
    number, single = value.value, value.dtype is DType.f32
    if value.dtype.kind != "f":
        return "INT64_MIN" if number == -(2**63) else str(int(number))
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return f"{format_number(np.float32(number))}f" if single else repr(number)


class Primitives:
    """Spells primitives, and collects the small functions that they need."""

    def __init__(self, *, overloaded: bool = False) -> None:
        self.overloaded = overloaded
        """Whether one math function serves every type, as in OpenCL."""
        self.helpers: dict[str, str] = {}

    def spell(self, name: str, arguments: Sequence[str], source: DType, result: DType) -> str:
        operands = [*map(bracketed, arguments)]
        if name in _OPERATORS:
            return f" {_OPERATORS[name]} ".join(operands)
        if name in _HELPERS:
            return f"{self._helper(name, len(arguments), source, result)}({', '.join(arguments)})"
        if name in ("select", "fma", "negf"):
            return {"select": "{} ? {} : {}", "fma": "{} * {} + {}", "negf": "-{}"}[name].format(
                *operands
            )
        if name in MATH or name in _RENAMED:
            suffix = "f" * (source is DType.f32 and not self.overloaded)
            return f"{_RENAMED.get(name, name)}{suffix}({', '.join(arguments)})"
        unsigned = (
            f"({_unsigned(source)})" if name in ("extui", "uitofp") and source.bits > 1 else ""
        )
        sign = "-" if name in ("extsi", "sitofp") and source is DType.bool else ""
        return f"{sign}({c_text.type_name(result)}){unsigned}{operands[0]}"

    def _helper(self, name: str, count: int, source: DType, result: DType) -> str:
        symbol = f"lm_{name}_{source}" + (f"_{result}" if count == 1 else "")
        types = {
            "T": c_text.type_name(source),
            "R": c_text.type_name(result),
            "U": _unsigned(source),
        }
        body = Template(_HELPERS[name]).substitute(
            types,
            W=f"uint{max(source.bits, 32)}_t",
            bits=source.bits,
            result=result.bits,
            half=f"0x1p{result.bits - 1}f",
        )
        parameters = ", ".join(f"{types['T']} {x}" for x in "abc"[:count])
        self.helpers[symbol] = (
            f"#ifndef {symbol.upper()}\n#define {symbol.upper()}\n"
            f"static inline {types['R']} {symbol}({parameters}) {{ return {body}; }}\n#endif"
        )
        return symbol


def _unsigned(dtype: DType) -> str:
    return f"uint{8 * dtype.itemsize}_t"
