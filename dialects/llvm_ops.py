"""The ops of MLIR's `llvm` dialect that xDSL lacks, or has only for scalars.

They have MLIR's names, properties and syntax, and `LLVM` is xDSL's dialect with these in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import I32, DenseArrayBase, IntegerAttr, VectorType, i1, i32, i64
from xdsl.ir import Dialect, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from . import syntax

_STRICT = llvm.FastMathAttr(None)


@irdl_op_definition
class FCmpOp(IRDLOperation):
    """Compares two floats, or two vectors of floats lane by lane.

    `%b = llvm.fcmp "olt" %x, %y : vector<4xf32>`
    """

    name = "llvm.fcmp"

    T: ClassVar = VarConstraint("T", AnyAttr())
    predicate = prop_def(IntegerAttr)
    flags = prop_def(llvm.FastMathAttr, default_value=_STRICT, prop_name="fastmathFlags")
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def()
    traits = traits_def(Pure())

    @staticmethod
    def of(predicate: str, operands: Sequence[SSAValue]) -> FCmpOp:
        number, type = llvm.FCmpPredicateFlag[predicate.upper()].to_int(), operands[0].type
        result = VectorType(i1, type.get_shape()) if isinstance(type, VectorType) else i1
        properties = {"predicate": IntegerAttr(number, i64)}
        return FCmpOp.create(operands=operands, result_types=[result], properties=properties)

    @classmethod
    def parse(cls, parser: Parser) -> FCmpOp:
        predicate = parser.parse_str_literal()
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, parser.parse_unresolved_operand
        )
        attributes, type = parser.parse_optional_attr_dict(), syntax.parse_result_type(parser)
        op = cls.of(predicate, parser.resolve_operands(operands, [type] * 2, parser.pos))
        op.properties["fastmathFlags"] = attributes.pop("fastmathFlags", _STRICT)
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(f' "{llvm.FCmpPredicateFlag.from_int(self.predicate.value.data)}" ')
        printer.print_list(self.operands, printer.print_operand)
        flags = {} if self.flags == _STRICT else {"fastmathFlags": self.flags}
        printer.print_op_attributes(flags | self.attributes)
        syntax.print_result_type(printer, self.lhs)


@irdl_op_definition
class SelectOp(IRDLOperation):
    """Chooses one of two values by an `i1`, or lane by lane by a vector of them.

    `%z = llvm.select %b, %x, %y : vector<4xi1>, vector<4xf32>`
    """

    name = "llvm.select"

    T: ClassVar = VarConstraint("T", AnyAttr())
    flags = prop_def(llvm.FastMathAttr, default_value=_STRICT, prop_name="fastmathFlags")
    condition = operand_def()
    if_true = operand_def(T)
    if_false = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = (
        "$condition `,` $if_true `,` $if_false attr-dict `:` type($condition) `,` type($result)"
    )


class _Cast(IRDLOperation):
    operand = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    assembly_format = "$operand attr-dict `:` type($operand) `to` type($result)"


@irdl_op_definition
class UIToFPOp(_Cast):
    """Converts an unsigned integer to a float.

    `%y = llvm.uitofp %x : i32 to f32`
    """

    name = "llvm.uitofp"


@irdl_op_definition
class FPToSIOp(_Cast):
    """Converts a float to a signed integer. One that is out of range gives poison.

    `%y = llvm.fptosi %x : f32 to i32`
    """

    name = "llvm.fptosi"


@irdl_op_definition
class AddrSpaceCastOp(_Cast):
    """Converts a pointer to another address space, as from a GPU's shared memory.

    `%q = llvm.addrspacecast %p : !llvm.ptr<3> to !llvm.ptr`
    """

    name = "llvm.addrspacecast"


_ONE_INDEX = DenseArrayBase.from_list(i32, [llvm.GEP_USE_SSA_VAL])


@irdl_op_definition
class GEPOp(IRDLOperation):
    """Gives the address that lies a number of elements after a pointer.

    `%q = llvm.getelementptr %p[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32`

    It takes one index. A vector of indices gives a vector of pointers.
    """

    name = "llvm.getelementptr"

    base = operand_def()
    offset = operand_def()
    elem_type = prop_def()
    indices = prop_def(DenseArrayBase, default_value=_ONE_INDEX, prop_name="rawConstantIndices")
    flags = prop_def(IntegerAttr[I32], default_value=IntegerAttr(0, i32), prop_name="noWrapFlags")
    result = result_def()
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = (
        "$base `[` $offset `]` attr-dict `:` functional-type(operands, results) `,` $elem_type"
    )


_OURS = {op.name: op for op in (FCmpOp, SelectOp, UIToFPOp, FPToSIOp, AddrSpaceCastOp, GEPOp)}
LLVM = Dialect(
    "llvm",
    list(({op.name: op for op in llvm.LLVM.operations} | _OURS).values()),
    list(llvm.LLVM.attributes),
)
