"""Parsing and printing shared by the dialects' custom syntax."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from io import StringIO
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects.builtin import NameLoc
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer

from ..support import sizes
from ..support.dtypes import DType, TensorSpec
from ..support.sizes import Size, Variable
from ..support.sizes.axes import Axis
from ..support.sizes.facts import Condition
from ..support.sizes.text import IR, SizeReader, SizeSyntaxError
from .locations import parts

T = TypeVar("T")
OpT = TypeVar("OpT", bound=Operation)

NAN_BITS = r"nan\(0x([0-9a-f]+)\)"
"""The text of an unusual NaN, which keeps its bits, since a program can read them."""


def _read(parser: AttrParser, read: Callable[[SizeReader], T]) -> T:
    reader = SizeReader(parser.lexer.input.content, parser.pos)
    try:
        result = read(reader)
    except SizeSyntaxError as error:
        parser.raise_error(str(error), error.position, error.position + 1)
    resume_at(parser, reader.position)
    return result


def is_next(parser: AttrParser, text: str) -> bool:
    """Whether the next token starts with this text."""
    return parser.lexer.input.content.startswith(text, parser.pos)


def resume_at(parser: AttrParser, position: int) -> None:
    """Moves past text that MLIR's tokens do not fit, and that was read directly."""
    parser._resume_from(position)


def parse_list(parser: AttrParser, element: Callable[[AttrParser], T]) -> tuple[T, ...]:
    return tuple(
        parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: element(parser))
    )


def format_list(elements: Iterable[str]) -> str:
    return f"[{', '.join(elements)}]"


def parse_size(parser: AttrParser) -> Size:
    """Parses a size in the IR's syntax, such as `2 * N + #i`."""
    return _read(parser, SizeReader.size)


def format_size(size: Size) -> str:
    """A size in the IR's syntax, which `parse_size` reads."""
    return sizes.format_size(size, IR)


def format_sizes(shape: Iterable[Size]) -> str:
    return sizes.format_shape(shape, IR)


def parse_condition(parser: AttrParser) -> Condition:
    return _read(parser, SizeReader.condition)


def parse_variable(parser: AttrParser, *, index: bool | None = None) -> Variable:
    """Parses an index if `index` is true, a symbol if it is false, and by default either."""
    start = parser.pos
    name = sizes.as_variable(parse_size(parser))
    if name is None or index not in (None, name.is_index):
        parser.raise_error(f"expected {'an index, such as #i' if index else 'a symbol'}", start)
    return name


def parse_axis(parser: AttrParser) -> Axis:
    name = parse_variable(parser, index=True)
    parser.parse_punctuation("<")
    return Axis(name, parse_size(parser))


def format_axis(axis: Axis) -> str:
    return f"{IR.name(axis.variable)} < {format_size(axis.extent)}"


def parse_dtype(parser: AttrParser) -> DType:
    return DType[parser.parse_keyword_in(DType.__members__.keys())]


def parse_spec(parser: AttrParser) -> TensorSpec:
    """Parses a dtype and a shape, such as `f32[M, 64]`."""
    return TensorSpec(parse_dtype(parser), parse_list(parser, parse_size))


def format_spec(spec: TensorSpec) -> str:
    """A dtype and a shape in the IR's syntax, which `parse_spec` reads."""
    return f"{spec.dtype}{format_sizes(spec.shape)}"


def format_number(value: Any) -> str:
    """A NumPy scalar, as text that tells it from every other of its dtype."""
    if value != value and value.tobytes() != value.dtype.type("nan").tobytes():
        return f"nan({value.view(f'u{value.itemsize}').item():#x})"
    with np.printoptions(legacy=False):  # the user's choice would drop digits
        return str(value).lower()


def read_float(text: str, dtype: DType) -> Any:
    """The inverse of `format_number`. Raises `ValueError` or `OverflowError`."""
    if bits := re.fullmatch(NAN_BITS, text):
        return np.array(int(bits[1], 16), f"u{dtype.itemsize}").view(dtype.numpy)[()]
    return dtype.numpy.type(float(text))


def format_string(text: str) -> str:
    stream = StringIO()
    Printer(stream).print_string_literal(text)
    return stream.getvalue()


def parse_result_type(parser: Parser) -> Attribute:
    parser.parse_punctuation(":")
    return parser.parse_type()


def print_result_type(printer: Printer, value: SSAValue) -> None:
    printer.print_string(" : ")
    printer.print_attribute(value.type)


def parse_result_types(parser: Parser) -> list[Attribute]:
    parser.parse_punctuation(":")
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def parse_optional_result_types(parser: Parser) -> list[Attribute]:
    listed = is_next(parser, ":")
    return parse_result_types(parser) if listed else []


def print_result_types(printer: Printer, op: Operation) -> None:
    printer.print_string(" : " if op.results else "")
    printer.print_list(op.result_types, printer.print_attribute)


def defined_above(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is not defined above", operand.span)
    return values[operand.index]


def parse_optional_value(parser: Parser) -> SSAValue | None:
    """Parses an operand, if one is next. It must be defined above, and so needs no type."""
    operand = parser.parse_optional_unresolved_operand()
    return operand and defined_above(parser, operand)


def parse_value(parser: Parser) -> SSAValue:
    return parser.expect(lambda: parse_optional_value(parser), "expected an operand")


def parse_operands(parser: Parser) -> list[SSAValue]:
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))


def print_operands(printer: Printer, operands: Sequence[SSAValue]) -> None:
    with printer.in_parens():
        printer.print_list(operands, printer.print_operand)


def parse_body(parser: Parser) -> Region:
    """Parses a region, and gives it a block if it is empty."""
    region = parser.parse_region()
    return region if region.blocks else Region(Block())


def print_body(printer: Printer, region: Region) -> None:
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False, print_empty_block=False)


def parse_attributes(parser: Parser) -> dict[str, Attribute]:
    """Parses `attributes {...}`, which may be left out."""
    found = parser.parse_optional_attr_dict_with_keyword()
    return dict(found.data) if found else {}


def with_attributes(op: OpT, parser: Parser) -> OpT:
    """Gives an op the attributes that end its text."""
    op.attributes = parse_attributes(parser)
    return op


def print_attributes(printer: Printer, op: Operation) -> None:
    printer.print_op_attributes(op.attributes, print_keyword=True)


def print_node_name(printer: Printer, op: Operation) -> None:
    """Shows which of a model's nodes an op came from, even when other locations are not printed."""
    if isinstance(main := parts(op.location)[0], NameLoc) and not printer.print_debuginfo:
        printer.print_string(" ")
        printer.print_attribute(main)


def set_name(value: SSAValue, name: str) -> None:
    """Gives a value a name that `name_of` can read back.

    xDSL drops a trailing `_1` from a name, so such a name gets one more underscore.
    """
    value.name_hint = name + "_" * bool(re.search(r"_\d+$", name))


def name_of(value: SSAValue) -> str | None:
    return value.name_hint and re.sub(r"(?<=\d)_$", "", value.name_hint)
