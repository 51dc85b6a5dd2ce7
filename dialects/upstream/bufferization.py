"""`bufferization`: with `dealloc`, and with conversions between any tensor and memref."""

from __future__ import annotations

from xdsl.dialects import bufferization
from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_result_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser

from . import syntax
from .memref import ANY_MEMREF


@irdl_op_definition
class DeallocOp(IRDLOperation):
    """Frees each memref whose condition holds, unless one that is retained shares its memory.

    There is a result for each retained memref: whether it has taken over memory to free.
    """

    name = "bufferization.dealloc"

    memrefs = var_operand_def(ANY_MEMREF)
    conditions = var_operand_def(i1)
    retained = var_operand_def(ANY_MEMREF)
    updated = var_result_def(i1)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_(self) -> None:
        syntax.verify_count(self.conditions, len(self.memrefs), "conditions")
        syntax.verify_count(self.updated, len(self.retained), "results")

    @classmethod
    def parse(cls, parser: Parser) -> DeallocOp:
        memrefs, conditions, retained = (), (), ()
        if parser.parse_optional_punctuation("("):
            memrefs = syntax.parse_typed_values(parser)
            parser.parse_keyword("if")
            conditions = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: parser.parse_operand(i1)
            )
        if parser.parse_optional_keyword("retain"):
            parser.parse_punctuation("(")
            retained = syntax.parse_typed_values(parser)
        op = cls.build(
            operands=[memrefs, conditions, retained], result_types=[[i1] * len(retained)]
        )
        return syntax.with_attributes(op, parser.parse_optional_attr_dict())


@irdl_op_definition
class CloneOp(IRDLOperation):
    """A copy of a memref in new memory."""

    name = "bufferization.clone"

    input = operand_def(ANY_MEMREF)
    output = result_def(ANY_MEMREF)
    assembly_format = "$input attr-dict `:` type($input) `to` type($output)"


@irdl_op_definition
class ToBufferOp(IRDLOperation):
    """The memref that holds a tensor."""

    name = "bufferization.to_buffer"

    tensor = operand_def()
    read_only = opt_prop_def(UnitAttr)
    memref = result_def(ANY_MEMREF)
    assembly_format = (
        "$tensor (`read_only` $read_only^)? attr-dict `:` type($tensor) `to` type($memref)"
    )


@irdl_op_definition
class ToTensorOp(IRDLOperation):
    """The tensor that a memref holds now."""

    name = "bufferization.to_tensor"

    memref = operand_def(ANY_MEMREF)
    restrict = opt_prop_def(UnitAttr)
    writable = opt_prop_def(UnitAttr)
    tensor = result_def()
    assembly_format = (
        "$memref (`restrict` $restrict^)? (`writable` $writable^)? attr-dict `:` type($memref) "
        "`to` type($tensor)"
    )


@irdl_op_definition
class MaterializeInDestinationOp(IRDLOperation):
    """Stores a tensor in a memref, or gives it as the new value of another tensor."""

    name = "bufferization.materialize_in_destination"

    source = operand_def()
    dest = operand_def()
    restrict = opt_prop_def(UnitAttr)
    writable = opt_prop_def(UnitAttr)
    result = opt_result_def()
    assembly_format = (
        "$source `in` (`restrict` $restrict^)? (`writable` $writable^)? $dest attr-dict `:` "
        "functional-type(operands, results)"
    )


Bufferization = syntax.extended(
    bufferization.Bufferization,
    DeallocOp,
    CloneOp,
    ToBufferOp,
    ToTensorOp,
    MaterializeInDestinationOp,
)
