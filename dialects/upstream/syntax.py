"""The pieces of syntax that the ops of these dialects share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, i64
from xdsl.dialects.utils import parse_assignment
from xdsl.dialects.utils.dynamic_index_list import parse_dynamic_index_list_without_types
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

OpT = TypeVar("OpT", bound=IRDLOperation)
Assignment = tuple[Parser.UnresolvedArgument, UnresolvedOperand]

INDEX = IndexType()


def extended(dialect: Dialect, *ops: type[Operation]) -> Dialect:
    """The dialect with more ops, which take the place of any that have their names."""
    by_name = {op.name: op for op in (*dialect.operations, *ops)}
    return Dialect(dialect.name, list(by_name.values()), list(dialect.attributes))


def verify_count(found: Sequence[object], wanted: int, what: str) -> None:
    if len(found) != wanted:
        raise VerifyException(f"it takes {wanted} {what}, but has {len(found)}")


def with_attributes(op: OpT, attributes: dict[str, Attribute]) -> OpT:
    """Gives the op a dictionary from its text, in which properties and attributes are mixed."""
    properties = op.get_irdl_definition().properties
    for name, value in attributes.items():
        (op.properties if name in properties else op.attributes)[name] = value
    return op


def parse_result_types(parser: Parser) -> list[Attribute]:
    """`-> f32`, `-> (f32, i32)`, or nothing."""
    if not parser.parse_optional_punctuation("->"):
        return []
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if types is None else list(types)


def parse_indices(parser: Parser, delimiter: Parser.Delimiter) -> list[SSAValue]:
    """`(%i, %j)` or `[%i, %j]`."""
    return parser.parse_comma_separated_list(delimiter, lambda: parser.parse_operand(INDEX))


def parse_typed_values(parser: Parser) -> Sequence[SSAValue]:
    """`%x, %y : f32, i32)`, after its opening parenthesis."""
    bare = parser.Delimiter.NONE
    names = parser.parse_comma_separated_list(bare, parser.parse_unresolved_operand)
    parser.parse_punctuation(":")
    types = parser.parse_comma_separated_list(bare, parser.parse_type)
    parser.parse_punctuation(")")
    return parser.resolve_operands(names, types, parser.pos)


def parse_mixed(
    parser: Parser, delimiter: Parser.Delimiter = Parser.Delimiter.PAREN
) -> tuple[Sequence[SSAValue], DenseArrayBase]:
    """`(4, %n)`: the values, and an array of the numbers that marks the place of each value."""
    names, numbers = parse_dynamic_index_list_without_types(
        parser, DYNAMIC_INDEX, delimiter=delimiter
    )
    values = [parser.resolve_operand(name, INDEX) for name in names]
    return values, DenseArrayBase.from_list(i64, numbers)


def parse_induction_variables(parser: Parser) -> list[Parser.Argument]:
    """`(%i, %j)`."""
    return parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False).resolve(INDEX)
    )


def parse_assignments(parser: Parser) -> list[Assignment]:
    """`(%argument = %value, ...)`, or nothing."""
    found = parser.parse_optional_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parse_assignment(parser)
    )
    return found or []


def resolve_assignments(
    parser: Parser, assignments: Sequence[Assignment], types: Sequence[Attribute]
) -> tuple[list[Parser.Argument], Sequence[SSAValue]]:
    """A region's arguments, and their first values."""
    values = parser.resolve_operands([value for _, value in assignments], types, parser.pos)
    return [name.resolve(type) for (name, _), type in zip(assignments, types, strict=True)], values


def parse_body(
    parser: Parser, terminator: type[IRDLOperation], arguments: Sequence[Parser.Argument] = ()
) -> Region:
    """A region that may leave out its terminator."""
    region = parser.parse_region(arguments or None)
    if (block := region.last_block) is None:
        region.add_block(block := Block())
    last = block.last_op
    if last is None or not last.has_trait(IsTerminator, value_if_unregistered=False):
        regions = [Region(Block()) for _ in range(getattr(terminator, "IMPLICIT_REGIONS", 0))]
        block.add_op(terminator.create(regions=regions))
    return region
