"""The `arith` and `math` dialects: xDSL's, with the ops that it lacks or reads only in part.

xDSL's comparisons, selects and casts take no tensors, and some of its ops lack upstream's flags.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.arith import FastMathFlagsAttr, IntegerOverflowAttr
from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    TensorType,
    UnitAttr,
    VectorType,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from .elements import ELEMENT_TYPES, array_of, element_type, hexadecimal

ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_MAX_LISTED = 100


class ConstantOp(arith.ConstantOp):
    """Prints a large tensor as MLIR reads it. xDSL's is slow, and does not pack an `i1`."""

    def print(self, printer: Printer) -> None:
        is_known = element_type(type := self.result.type) in ELEMENT_TYPES
        if isinstance(self.value, DenseIntOrFPElementsAttr) and is_known:
            values = array_of(self.value)
            if values.size > _MAX_LISTED or _has_negative_zero(values):
                printer.print_op_attributes(self.attributes)
                printer.print_string(f" dense<{hexadecimal(values)}> : {type}")
                return
        super().print(printer)


def _has_negative_zero(values: np.ndarray) -> bool:
    """xDSL would print zeros of both signs as one."""
    return values.dtype.kind not in "biu" and bool((np.signbit(values) & (values == 0)).any())


def _truths_like(type: Attribute) -> Attribute:
    if isinstance(type, TensorType):
        return TensorType(i1, type.shape, type.encoding)
    return VectorType(i1, type.shape, type.scalable_dims) if isinstance(type, VectorType) else i1


class _ElementwiseOp(IRDLOperation):
    """`%a, %b flags {attributes} : type`, where the operands and the results have that type."""

    inputs = var_operand_def()
    outputs = var_result_def()
    predicate = opt_prop_def(IntegerAttr)
    exact = opt_prop_def(UnitAttr, prop_name="isExact")
    roundingmode = opt_prop_def(IntegerAttr)
    fastmath = opt_prop_def(FastMathFlagsAttr)
    overflow = opt_prop_def(IntegerOverflowAttr, prop_name="overflowFlags")

    traits = traits_def(Pure())

    ARITY: ClassVar[tuple[int, int]] = (1, 1)
    """The numbers of operands and of results."""

    @classmethod
    def types_from(cls, written: Sequence[Attribute]) -> tuple[list[Attribute], list[Attribute]]:
        """Those of the operands and of the results, from those in the text."""
        return [written[0]] * cls.ARITY[0], [written[0]] * cls.ARITY[1]

    @property
    def written_types(self) -> Sequence[Attribute]:
        return self.operand_types[:1]

    def verify_(self) -> None:
        if (len(self.operands), len(self.results)) != self.ARITY:
            raise VerifyException("expected {} operands and {} results".format(*self.ARITY))
        if self.types_from(self.written_types) != ([*self.operand_types], [*self.result_types]):
            raise VerifyException("the types of its operands and results do not agree")

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        return parser.parse_comma_separated_list(
            parser.Delimiter.NONE, parser.parse_unresolved_operand
        )

    def print_operands(self, printer: Printer) -> None:
        printer.print_list(self.operands, printer.print_operand)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        operands = cls.parse_operands(parser, properties)
        if parser.parse_optional_keyword("exact"):
            properties["isExact"] = UnitAttr()
        if mode := parser.parse_optional_keyword_in(ROUNDING_MODES):
            properties["roundingmode"] = IntegerAttr(ROUNDING_MODES.index(mode), i32)
        if parser.parse_optional_keyword("fastmath"):
            properties["fastmath"] = FastMathFlagsAttr(FastMathFlagsAttr.parse_parameter(parser))
        if parser.parse_optional_keyword("overflow"):
            flags = IntegerOverflowAttr.parse_parameter(parser)
            properties["overflowFlags"] = IntegerOverflowAttr(flags)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        written = [parser.parse_type()]
        if parser.parse_optional_keyword("to") or parser.parse_optional_punctuation(","):
            written.append(parser.parse_type())
        inputs, outputs = cls.types_from(written)
        return cls.create(
            operands=parser.resolve_operands(operands, inputs, parser.pos),
            result_types=outputs,
            properties=properties,
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.print_operands(printer)
        printer.print_string(" exact" if self.exact else "")
        if self.roundingmode is not None:
            printer.print_string(f" {ROUNDING_MODES[self.roundingmode.value.data]}")
        for keyword, flags in (("fastmath", self.fastmath), ("overflow", self.overflow)):
            if flags is not None and flags.data:
                printer.print_string(f" {keyword}")
                flags.print_parameter(printer)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        separator = " to " if isinstance(self, _CastOp) else ", "
        printer.print_list(self.written_types, printer.print_attribute, separator)


class _CastOp(_ElementwiseOp):
    """`%a : source to result`."""

    @classmethod
    def types_from(cls, written: Sequence[Attribute]) -> tuple[list[Attribute], list[Attribute]]:
        return [written[0]], [written[-1]]

    @property
    def written_types(self) -> Sequence[Attribute]:
        return (*self.operand_types, *self.result_types)


class _TestOp(_ElementwiseOp):
    """It gives an `i1` for each element."""

    @classmethod
    def types_from(cls, written: Sequence[Attribute]) -> tuple[list[Attribute], list[Attribute]]:
        return [written[0]] * cls.ARITY[0], [_truths_like(written[0])]


class _CompareOp(_TestOp):
    """`predicate, %a, %b : type`."""

    ARITY: ClassVar[tuple[int, int]] = (2, 1)
    PREDICATES: ClassVar[Sequence[str]]

    def verify_(self) -> None:
        super().verify_()
        if self.predicate is None or not 0 <= self.predicate.value.data < len(self.PREDICATES):
            raise VerifyException("it has no valid predicate")

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        if (name := parser.parse_identifier_or_str_literal()) not in cls.PREDICATES:
            parser.raise_error(f"expected one of {', '.join(cls.PREDICATES)}")
        properties["predicate"] = IntegerAttr(cls.PREDICATES.index(name), i64)
        parser.parse_punctuation(",")
        return super().parse_operands(parser, properties)

    def print_operands(self, printer: Printer) -> None:
        assert self.predicate is not None
        printer.print_string(f"{self.PREDICATES[self.predicate.value.data]}, ")
        super().print_operands(printer)


class _SelectOp(_ElementwiseOp):
    """`%c, %a, %b : type`, with the condition's type first unless that is `i1`."""

    ARITY: ClassVar[tuple[int, int]] = (3, 1)

    @classmethod
    def types_from(cls, written: Sequence[Attribute]) -> tuple[list[Attribute], list[Attribute]]:
        *condition, type = written
        return [_truths_like(type) if condition else i1, type, type], [type]

    @property
    def written_types(self) -> Sequence[Attribute]:
        return [x for x in self.operand_types[:1] if x != i1] + [self.results[0].type]


class _ClampOp(_ElementwiseOp):
    """`%x to [%low, %high] : type`."""

    ARITY: ClassVar[tuple[int, int]] = (3, 1)

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        value = parser.parse_unresolved_operand()
        parser.parse_keyword("to")
        with parser.in_square_brackets():
            return [value, *super().parse_operands(parser, properties)]

    def print_operands(self, printer: Printer) -> None:
        printer.print_operand(self.operands[0])
        printer.print_string(" to ")
        with printer.in_square_brackets():
            printer.print_list(self.operands[1:], printer.print_operand)


def _defined(base: type[_ElementwiseOp], names: str, **fields: Any) -> list[type[Operation]]:
    def define(name: str) -> type[Operation]:
        title = name.partition(".")[2].title().replace("_", "")
        body = {"name": name, "__doc__": base.__doc__, "__module__": __name__, **fields}
        body["__annotations__"] = dict.fromkeys(fields, ClassVar[Any])
        return irdl_op_definition(type(f"{title}Op", (base,), body))

    return [*map(define, names.split())]


_OURS = (
    ConstantOp,
    *_defined(_CompareOp, "arith.cmpi", PREDICATES=arith.CMPI_COMPARISON_OPERATIONS),
    *_defined(_CompareOp, "arith.cmpf", PREDICATES=arith.CMPF_COMPARISON_OPERATIONS),
    *_defined(_SelectOp, "arith.select"),
    *_defined(
        _CastOp,
        "arith.extsi arith.extui arith.trunci arith.extf arith.truncf arith.sitofp arith.uitofp "
        "arith.fptosi arith.fptoui arith.index_cast arith.index_castui",
    ),
    *_defined(
        _ElementwiseOp, "arith.divsi arith.divui arith.shrsi arith.shrui arith.remf", ARITY=(2, 1)
    ),
    *_defined(_TestOp, "math.isnan math.isinf math.isfinite math.isnormal"),
    *_defined(_ClampOp, "math.clampf"),
    *_defined(_ElementwiseOp, "math.erfc"),
    *_defined(_ElementwiseOp, "math.sincos", ARITY=(1, 2)),
)

OPS: Mapping[str, type[Operation]] = {
    kind.name: kind for kind in (*arith.Arith.operations, *math.Math.operations, *_OURS)
}
"""Both dialects' ops, by name."""


def _completed(dialect: Dialect) -> Dialect:
    ops = [kind for kind in OPS.values() if kind.dialect_name() == dialect.name]
    return Dialect(
        dialect.name, ops, [*dialect.attributes], [arith.ArithConstantMaterializationInterface()]
    )


Arith, Math = _completed(arith.Arith), _completed(math.Math)
