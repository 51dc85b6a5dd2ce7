"""The custom syntax that StableHLO's ops share: `%a, %b, key = value {attributes} : types`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    FunctionType,
    IntegerAttr,
    NoneType,
    TensorType,
    i64,
)
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from .. import syntax
from .attributes import PrecisionAttr, WordAttr, parse_integers

Properties = dict[str, Attribute]
Clause = Callable[[Parser], Properties]
"""Reads what follows `key =`, and gives the properties that it sets."""


def array_of(values: Iterable[int]) -> DenseArrayBase:
    """`array<i64: ...>`."""
    return DenseArrayBase.from_list(i64, list(values))


def integer_clause(name: str) -> Clause:
    """Sets the property `name` from a number."""
    return lambda parser: {name: IntegerAttr(parser.parse_integer(), i64)}


def array_clause(name: str) -> Clause:
    """Sets the property `name` from a list of numbers."""
    return lambda parser: {name: array_of(parse_integers(parser))}


def word_clause(name: str, kind: type[WordAttr]) -> Clause:
    """Sets the property `name` from a bare word."""
    return lambda parser: {name: kind(kind.parse_parameter(parser))}


def precision_clause(parser: Parser) -> Properties:
    """`[DEFAULT, HIGHEST]`."""
    words = syntax.parse_list(parser, PrecisionAttr.parse_parameter)
    return {"precision_config": ArrayAttr(map(PrecisionAttr, words))}


def parse_items(parser: Parser, clauses: Mapping[str, Clause]) -> tuple[list[SSAValue], Properties]:
    """Operands and clauses, with commas between them."""
    operands: list[SSAValue] = []
    properties: Properties = {}
    while True:
        if operand := syntax.parse_optional_value(parser):
            operands.append(operand)
        elif key := parser.parse_optional_keyword_in(clauses.keys()):
            parser.parse_punctuation("=")
            properties |= clauses[key](parser)
        if not parser.parse_optional_punctuation(","):
            return operands, properties


def parse_types(parser: Parser) -> list[Attribute]:
    """One type or more, with commas between them."""
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


class HloOp(IRDLOperation):
    """An op whose text is its operands and `CLAUSES`, its attributes, and its types."""

    CLAUSES: ClassVar[Mapping[str, Clause]] = {}

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.parse_end(parser, *parse_items(parser, cls.CLAUSES))

    @classmethod
    def parse_end(
        cls, parser: Parser, operands: Sequence[SSAValue], properties: Properties
    ) -> Self:
        """Reads the attributes and the types, and builds the op."""
        attributes = parser.parse_optional_attr_dict()
        return cls.of(operands, cls.parse_results(parser, operands), properties | attributes)

    @classmethod
    def parse_results(cls, parser: Parser, operands: Sequence[SSAValue]) -> Sequence[Attribute]:
        """`: (a, b) -> c`; CHLO's `: a, b -> c`; or a short form that ends in the result's type."""
        parser.parse_punctuation(":")
        start, types = parser.pos, parse_types(parser)
        if isinstance(function := types[0], FunctionType):
            types, results = list(function.inputs), list(function.outputs)
        elif parser.parse_optional_punctuation("->"):
            listed = parser.parse_optional_comma_separated_list(
                parser.Delimiter.PAREN, parser.parse_type
            )
            results = listed or [parser.parse_type()]
        else:
            return types[-1:]
        pairs = zip(types, operands, strict=False)
        # The result of an op that could not be read has no type.
        if len(types) != len(operands) or any(
            x.type not in (type, NoneType()) for type, x in pairs
        ):
            parser.raise_error("these are not the types of the operands", start)
        return results

    @classmethod
    def of(
        cls,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
        named: Mapping[str, Attribute],
        regions: Sequence[Region] = (),
    ) -> Self:
        """The `named` attributes that the op defines become its properties."""
        own = cls.get_irdl_definition().properties
        return cls.create(
            operands=operands,
            result_types=types,
            properties={key: value for key, value in named.items() if key in own},
            attributes={key: value for key, value in named.items() if key not in own},
            regions=regions,
        )


class TensorOp(HloOp):
    """An op that gives one tensor."""

    result = result_def(TensorType)


@irdl_op_definition
class ReturnOp(HloOp):
    """`stablehlo.return %x : tensor<f32>`: ends a region, and gives its results."""

    name = "stablehlo.return"

    values = var_operand_def()
    traits = traits_def(IsTerminator())

    @classmethod
    def parse_results(cls, parser: Parser, operands: Sequence[SSAValue]) -> Sequence[Attribute]:
        if parser.parse_optional_punctuation(":"):
            parse_types(parser)
        return ()


def verify_region(region: Region, takes: int, gives: int) -> None:
    """Checks that it is a function with these numbers of arguments and results."""
    end = region.block.last_op
    if len(region.block.args) != takes or not isinstance(end, ReturnOp):
        raise VerifyException(f"its region must take {takes} values, and end in stablehlo.return")
    if len(end.operands) != gives:
        raise VerifyException(f"its region must return {gives} values")
