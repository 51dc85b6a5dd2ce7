"""Shardy's marks, which say how tensors are spread over devices, and change no value."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import StringAttr, TensorType
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.parser import Parser

from .. import syntax
from .attributes import parse_text
from .syntax import HloOp, TensorOp

_BRACKETED = r"<(?:[^<>]|<[^<>]*>)*>"


def _verbatim(parser: Parser, name: str) -> Attribute:
    """The attribute whose name the custom syntax leaves out. Lamina does not look inside it."""
    text = parse_text(parser, _BRACKETED, f"the contents of #{name}")[0]
    return Parser(parser.ctx, f"#{name}{text}").parse_attribute()


@irdl_op_definition
class MeshOp(HloOp):
    """`sdy.mesh @name = <["x"=2]>`: names an arrangement of devices."""

    name = "sdy.mesh"

    sym_name = prop_def(StringAttr)
    mesh = prop_def(Attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        label, _ = parser.parse_symbol_name(), parser.parse_punctuation("=")
        properties = {"sym_name": label, "mesh": _verbatim(parser, "sdy.mesh")}
        return cls.of((), (), properties | parser.parse_optional_attr_dict())


@irdl_op_definition
class ShardingConstraintOp(TensorOp):
    """`sdy.sharding_constraint %x <@mesh, [{"x"}, {}]>`: the same tensor, spread in this way."""

    name = "sdy.sharding_constraint"

    operand = operand_def(TensorType)
    sharding = prop_def(Attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = syntax.parse_value(parser)
        return cls.parse_end(parser, [operand], {"sharding": _verbatim(parser, "sdy.sharding")})


OPS = (MeshOp, ShardingConstraintOp)
