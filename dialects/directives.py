"""Directives for the ops' `assembly_format`. An op that uses any lists `DIRECTIVES`."""

from __future__ import annotations

from typing import Any

from xdsl.ir import Block, Region
from xdsl.irdl import IRDLOperation
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    FormatDirective,
    ParsingState,
    PrintingState,
    RegionVariable,
    TypeDirective,
    VariableDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from . import syntax
from .attributes import TextAttr


@irdl_custom_directive
class Text(CustomDirective):
    """`custom<Text>($size)`: a `TextAttr`, without its `#name<...>`."""

    attribute: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        definition = state.op_type.get_irdl_definition().properties[self.attribute.name]
        (kind,) = definition.constr.get_bases() or set()
        assert issubclass(kind, TextAttr)
        self.attribute.set(state, kind.new(kind.read(parser)))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        attribute = self.attribute.get(op)
        assert isinstance(attribute, TextAttr)
        state.print_whitespace(printer)
        printer.print_string(attribute.text())

    def is_anchorable(self) -> bool:
        return self.attribute.is_anchorable()

    def is_present(self, op: IRDLOperation) -> bool:
        return self.attribute.is_present(op)


@irdl_custom_directive
class Keyword(CustomDirective):
    """`custom<Keyword>($kind)`: the value of an enum attribute, left out if it is the default."""

    attribute: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        default: Any = self.attribute.default_value
        value = parser.parse_optional_str_enum(default.enum_type)
        self.attribute.set(state, default if value is None else type(default)(value))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.attribute.print(printer, state, op)


@irdl_custom_directive
class Known(CustomDirective):
    """`custom<Known>($x, type($x))`: operands that are defined above, and so show no types."""

    operands: FormatDirective
    types: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.operands.parse(parser, state)
        assert isinstance(self.operands, VariableDirective)
        found = state.operands[self.operands.index] or ()
        self.types.set(state, [syntax.defined_above(parser, each).type for each in found])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.operands.print(printer, state, op)

    def is_anchorable(self) -> bool:
        return self.operands.is_anchorable()

    def is_present(self, op: IRDLOperation) -> bool:
        return self.operands.is_present(op)

    def set_empty(self, state: ParsingState) -> None:
        self.operands.set_empty(state)
        self.types.set_empty(state)


@irdl_custom_directive
class Body(CustomDirective):
    """`custom<Body>($body)`: a region that has one block, even when it is empty."""

    region: RegionVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.region.set(state, syntax.parse_body(parser))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        state.print_whitespace(printer)
        printer.print_region(self.region.get(op), print_empty_block=False)

    def is_anchorable(self) -> bool:
        return True

    def is_present(self, op: IRDLOperation) -> bool:
        return not self.region.get(op).block.is_empty

    def set_empty(self, state: ParsingState) -> None:
        self.region.set(state, Region(Block()))


@irdl_custom_directive
class Node(CustomDirective):
    """`custom<Node>()`: prints the model's node that the op came from, as its location.

    It must be last in the format, where xDSL parses a location.
    """

    def parse(self, parser: Parser, state: ParsingState) -> None:
        pass

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        syntax.print_node_name(printer, op)


DIRECTIVES = (Text, Keyword, Known, Body, Node)
"""Lamina's directives for `assembly_format`. An op lists them as its `custom_directives`."""
