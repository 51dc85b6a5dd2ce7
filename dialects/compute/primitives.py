"""The scalar operations, under their MLIR names, with what each means on NumPy arrays.

Integers are signless, as in MLIR: arrays here are signed, and an operation says when it reads
them as unsigned. Every operation is total. Division by zero gives 0, `INT_MIN / -1` wraps,
a long shift moves every bit out, and float to integer saturates, with 0 for NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...support.dtypes import DType

Evaluator = Callable[..., np.ndarray]


def _as_unsigned(array: np.ndarray) -> np.ndarray:
    return array if array.dtype == np.bool_ else array.view(f"u{array.itemsize}")


def _unsigned(function: Evaluator) -> Evaluator:
    return lambda *arrays: function(*map(_as_unsigned, arrays))


def _truncating_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


def _saturate(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    limits = np.iinfo(dtype)
    low, high = array <= float(limits.min), array >= float(limits.max + 1)
    inside = np.where(low | high | np.isnan(array), 0, array).astype(dtype)
    return np.where(low, dtype.type(limits.min), np.where(high, dtype.type(limits.max), inside))


def _dot(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
    return total + sum(((a >> n) & 0xFF) * ((b << (24 - n)) >> 24) for n in (0, 8, 16, 24))


INTEGER_ARITHMETIC: Mapping[str, Evaluator] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "divsi": _truncating_divide,
    "divui": _unsigned(np.floor_divide),
    "floordivsi": np.floor_divide,
    "remsi": np.fmod,
    "remui": _unsigned(np.remainder),
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "minui": _unsigned(np.minimum),
    "maxui": _unsigned(np.maximum),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "shrui": _unsigned(np.right_shift),
}

FLOAT_ARITHMETIC: Mapping[str, Evaluator] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "negf": np.negative,
    "minimumf": np.minimum,
    "maximumf": np.maximum,
}

_INSTRUCTIONS: Mapping[str, Evaluator] = {
    "absf": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "roundeven": np.rint,
    "sqrt": np.sqrt,
    "copysign": np.copysign,
    "fma": lambda a, b, c: a * b + c,
}

LIBRARY_CALLS: Mapping[str, Evaluator] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "powf": np.power,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
"""Those that no machine has an instruction for: each is a polynomial, or a call into libm."""

MATH: Mapping[str, Evaluator] = {**_INSTRUCTIONS, **LIBRARY_CALLS}

COMPARISONS: Mapping[str, Evaluator] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "slt": np.less,
    "sle": np.less_equal,
    "ult": _unsigned(np.less),
    "ule": _unsigned(np.less_equal),
    "oeq": np.equal,
    "une": np.not_equal,
    "olt": np.less,
    "ole": np.less_equal,
}
FLOAT_COMPARISONS = frozenset({"oeq", "une", "olt", "ole"})

CONVERSIONS: Mapping[str, Callable[[np.ndarray, np.dtype[Any]], np.ndarray]] = {
    "extsi": np.ndarray.astype,
    "extui": lambda array, dtype: _as_unsigned(array).astype(dtype),
    "trunci": np.ndarray.astype,
    "extf": np.ndarray.astype,
    "truncf": np.ndarray.astype,
    "sitofp": np.ndarray.astype,
    "uitofp": lambda array, dtype: _as_unsigned(array).astype(dtype),
    "fptosi": _saturate,
    "fptoui": lambda array, dtype: _saturate(array, np.dtype(f"u{dtype.itemsize}")),
    "bitcast": np.ndarray.view,
}

STEEP = frozenset(
    "ceil floor trunc roundeven remf copysign fptosi fptoui bitcast "
    "sqrt powf log log1p asin acos acosh atanh".split()
)
"""Those of floats that jump somewhere, or whose slope has no bound at the edge of their domain."""

EVALUATORS: Mapping[str, Evaluator] = {
    **INTEGER_ARITHMETIC,
    **FLOAT_ARITHMETIC,
    **MATH,
    **COMPARISONS,
    "remf": np.fmod,
    "dot": _dot,
    "select": np.where,
}

COMBINERS: Mapping[str, Callable[[int], float]] = {
    **dict.fromkeys(("addi", "addf", "maxui", "ori"), lambda bits: 0),
    **dict.fromkeys(("muli", "mulf"), lambda bits: 1),
    **dict.fromkeys(("minui", "andi"), lambda bits: -1),
    "minsi": lambda bits: 2 ** (bits - 1) - 1,
    "maxsi": lambda bits: -(2 ** (bits - 1)),
    "minimumf": lambda bits: math.inf,
    "maximumf": lambda bits: -math.inf,
}
"""The operations that can reduce, each with its identity at a given width."""


def conversion_is_valid(name: str, source: DType, result: DType) -> bool:
    floats = (source.kind == "f", result.kind == "f")
    match name:
        case "extsi" | "extui" | "extf":
            return floats == (name == "extf",) * 2 and source.bits < result.bits
        case "trunci" | "truncf":
            return floats == (name == "truncf",) * 2 and source.bits > result.bits > 1
        case "sitofp" | "uitofp":
            return floats == (False, True)
        case "fptosi" | "fptoui":
            return floats == (True, False) and result.bits > 1
        case _:
            return name == "bitcast" and source.bits == result.bits
