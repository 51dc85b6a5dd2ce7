"""`cf`: a branch may have weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects import cf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, SSAValue
from xdsl.parser import Parser

from . import syntax


def _parse_edge(parser: Parser) -> tuple[Block, Sequence[SSAValue]]:
    """`, ^block(%x, %y : f32, i32)`."""
    parser.parse_punctuation(",")
    block = parser.parse_successor()
    return block, syntax.parse_typed_values(parser) if parser.parse_optional_punctuation(
        "("
    ) else ()


class ConditionalBranchOp(cf.ConditionalBranchOp):
    """Drops the hint `weights([1, 9])`."""

    @classmethod
    def create(cls, **fields: Any) -> Self:
        op = super().create(**fields)
        op.properties.pop("branch_weights", None)
        return op

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.parse_operand(i1)
        if parser.parse_optional_keyword("weights"):
            with parser.in_parens():
                parser.parse_attribute()
        op = cls(condition, *_parse_edge(parser), *_parse_edge(parser))
        return syntax.with_attributes(op, parser.parse_optional_attr_dict())


Cf = syntax.extended(cf.Cf, ConditionalBranchOp)
