"""The base of the ops that spell a primitive for which upstream has no op, or none for vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, EnumAttribute, SSAValue
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from ..scalars import dtype_of
from .record import Primitive


class PrimitiveOp(IRDLOperation, HasFolderInterface):
    """An op with one result, which its record verifies, folds and lowers."""

    traits = traits_def(Pure())

    @property
    def primitive(self) -> Primitive:
        raise NotImplementedError

    def verify_(self) -> None:
        self.primitive.verify(self.operand_types, self.results[0].type)

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        arrays = [array for x in self.operands if (array := constant_array(x)) is not None]
        if len(arrays) < len(self.operands):
            return None
        result = self.primitive.evaluate(arrays, dtype_of(self.results[0].type))
        # A constant does not keep the bits of a NaN, which a bitcast would show.
        return None if np.isnan(result) else (array_attr(result),)


class FamilyOp(PrimitiveOp):
    """`kind %operands : result type`: one op for a family of primitives."""

    KIND: ClassVar[type[EnumAttribute]]
    """The class of its property `kind`."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        kind = cls.KIND(parser.parse_str_enum(cls.KIND.enum_type))
        operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_operand)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(
            operands=operands,
            result_types=[parser.parse_type()],
            properties={"kind": kind},
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        kind = self.properties["kind"]
        assert isinstance(kind, self.KIND)
        printer.print_string(f" {kind.data} ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.results[0].type)
