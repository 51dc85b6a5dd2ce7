"""The ops that work on each element alone. Their operands have one shape, and do not broadcast."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar, Self

from xdsl.dialects.builtin import IntegerAttr, TensorType, i32
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

from .. import syntax
from .attributes import ComparisonTypeAttr, DirectionAttr
from .syntax import Properties, TensorOp


class ElementwiseOp(TensorOp):
    """Takes `ARITY` tensors of one element type, apart from a select's condition."""

    ARITY: ClassVar[int] = 1

    inputs = var_operand_def(TensorType)
    result_accuracy = opt_prop_def(Attribute)

    def verify_(self) -> None:
        if len(self.inputs) != self.ARITY:
            raise VerifyException(f"it takes {self.ARITY} operands, not {len(self.inputs)}")
        alike = self.operand_types[self.name == "stablehlo.select" :]
        if len({x.element_type for x in alike if isinstance(x, TensorType)}) != 1:
            raise VerifyException("its operands must have one element type")


def _family(dialect: str, arity: int, meanings: Mapping[str, str]) -> list[type[ElementwiseOp]]:
    """An op for each name, with its meaning as its docstring."""

    def define(name: str, meaning: str) -> type[ElementwiseOp]:
        members = {"name": f"{dialect}.{name}", "__doc__": meaning, "__module__": __name__}
        kind = type(f"{name.title().replace('_', '')}Op", (ElementwiseOp,), members)
        defined = irdl_op_definition(kind)
        defined.ARITY = arity
        return defined

    return [define(*item) for item in meanings.items()]


_UNARY = {
    "abs": "The magnitude.",
    "cbrt": "The cube root.",
    "ceil": "Rounds up.",
    "convert": "The same value, in the result's element type.",
    "cosine": "The cosine.",
    "count_leading_zeros": "The number of 0 bits above the highest 1.",
    "exponential": "`e ** x`.",
    "exponential_minus_one": "`e ** x - 1`.",
    "floor": "Rounds down.",
    "imag": "The imaginary part.",
    "is_finite": "Whether it is neither NaN nor an infinity.",
    "log": "The natural logarithm.",
    "log_plus_one": "`log(1 + x)`.",
    "logistic": "`1 / (1 + exp(-x))`.",
    "negate": "`-x`.",
    "not": "Flips each bit.",
    "popcnt": "The number of 1 bits.",
    "real": "The real part.",
    "round_nearest_afz": "Rounds to the nearest integer, and a half away from 0.",
    "round_nearest_even": "Rounds to the nearest integer, and a half to the even one.",
    "rsqrt": "`1 / sqrt(x)`.",
    "sign": "-1, 0 or 1. NaN and each zero stay as they are.",
    "sine": "The sine.",
    "sqrt": "The square root.",
    "tan": "The tangent.",
    "tanh": "The hyperbolic tangent.",
}
_BINARY = {
    "add": "`a + b`, which for bools is their or.",
    "and": "`a & b`.",
    "atan2": "The angle of the point `(b, a)`.",
    "complex": "The complex number with these two parts.",
    "divide": "`a / b`, which for integers is cut off towards 0.",
    "maximum": "The larger, or NaN if either is.",
    "minimum": "The smaller, or NaN if either is.",
    "multiply": "`a * b`, which for bools is their and.",
    "or": "`a | b`.",
    "power": "`a ** b`.",
    "remainder": "What `divide` leaves, with the sign of `a`.",
    "shift_left": "`a << b`.",
    "shift_right_arithmetic": "`a >> b`, filled with the highest bit.",
    "shift_right_logical": "`a >> b`, filled with zeros.",
    "subtract": "`a - b`.",
    "xor": "`a ^ b`.",
}
_TERNARY = {
    "clamp": "Limits its second operand to lie between the others, which may have rank 0.",
    "select": "Its second operand where the first holds, and otherwise its third.",
}
_CHLO_UNARY = {
    "acos": "The inverse of the cosine.",
    "acosh": "The inverse of the hyperbolic cosine.",
    "asin": "The inverse of the sine.",
    "asinh": "The inverse of the hyperbolic sine.",
    "atan": "The inverse of the tangent.",
    "atanh": "The inverse of the hyperbolic tangent.",
    "bessel_i1e": "The modified Bessel function of order 1, times `exp(-abs(x))`.",
    "conj": "The complex conjugate.",
    "cosh": "The hyperbolic cosine.",
    "digamma": "The derivative of `lgamma`.",
    "erf": "The error function.",
    "erf_inv": "The inverse of the error function.",
    "erfc": "`1 - erf(x)`.",
    "is_inf": "Whether it is an infinity.",
    "lgamma": "The logarithm of the magnitude of the gamma function.",
    "sinh": "The hyperbolic sine.",
    "square": "`x * x`.",
    "tan": "The tangent.",
}
_CHLO_BINARY = {
    "mulhi": "The upper half of the product of two integers.",
    "next_after": "The float next to `a`, towards `b`.",
    "polygamma": "Derivative number `a` of `digamma`, at `b`.",
    "zeta": "Hurwitz's zeta function.",
}


@irdl_op_definition
class CompareOp(ElementwiseOp):
    """`stablehlo.compare LT, %a, %b, FLOAT`: whether each pair of elements is so related."""

    name = "stablehlo.compare"
    ARITY: ClassVar = 2

    comparison_direction = prop_def(DirectionAttr)
    compare_type = opt_prop_def(ComparisonTypeAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        direction = DirectionAttr(DirectionAttr.parse_parameter(parser))
        properties: Properties = {"comparison_direction": direction}
        operands = []
        for _ in range(2):
            parser.parse_punctuation(",")
            operands.append(syntax.parse_value(parser))
        if parser.parse_optional_punctuation(","):
            kind = ComparisonTypeAttr.parse_parameter(parser)
            properties["compare_type"] = ComparisonTypeAttr(kind)
        return cls.parse_end(parser, operands, properties)


def _format_clause(parser: Parser) -> Properties:
    bits = re.fullmatch(r"e(\d{1,9})m(\d{1,9})", parser.parse_identifier())
    if bits is None:
        parser.raise_error("expected a format such as e8m7")
    exponent, mantissa = (IntegerAttr(int(count), i32) for count in bits.groups())
    return {"exponent_bits": exponent, "mantissa_bits": mantissa}


@irdl_op_definition
class ReducePrecisionOp(ElementwiseOp):
    """`stablehlo.reduce_precision %x, format = e8m7`: rounds as a narrower float would."""

    name = "stablehlo.reduce_precision"
    CLAUSES: ClassVar = {"format": _format_clause}

    exponent_bits = prop_def(IntegerAttr)
    mantissa_bits = prop_def(IntegerAttr)


OPS = (
    *_family("stablehlo", 1, _UNARY),
    *_family("stablehlo", 2, _BINARY),
    *_family("stablehlo", 3, _TERNARY),
    *_family("chlo", 1, _CHLO_UNARY),
    *_family("chlo", 2, _CHLO_BINARY),
    CompareOp,
    ReducePrecisionOp,
)
