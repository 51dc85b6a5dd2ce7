"""`scf`: the forms of xDSL's ops that it does not read, and `scf.forall`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects import scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DenseArrayBase, UnitAttr, i1, i64
from xdsl.dialects.utils.dynamic_index_list import (
    get_dynamic_index_list,
    verify_dynamic_index_list,
)
from xdsl.ir import Operation, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.traits import IsTerminator, NoTerminator, RecursiveMemoryEffect

from . import syntax
from .syntax import INDEX

_UNSIGNED = "unsignedCmp"


class ForOp(scf.ForOp):
    """Also `scf.for unsigned`, whose bounds have no sign, and one result type with no brackets."""

    @property
    def is_unsigned(self) -> bool:
        return _UNSIGNED in self.attributes

    @classmethod
    def create(cls, **fields: Any) -> Self:
        op = super().create(**fields)
        if _UNSIGNED in op.properties:
            op.attributes[_UNSIGNED] = op.properties.pop(_UNSIGNED)
        return op

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = {_UNSIGNED: UnitAttr()} if parser.parse_optional_keyword("unsigned") else {}
        variable, names = parser.parse_argument(expect_type=False), []
        for word in ("=", "to", "step"):
            parser.parse_characters(word)
            names.append(parser.parse_unresolved_operand())
        is_carrying = parser.parse_optional_keyword("iter_args")
        assignments = syntax.parse_assignments(parser) if is_carrying else []
        types = syntax.parse_result_types(parser)
        carried, first = syntax.resolve_assignments(parser, assignments, types)
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        start, stop, step = parser.resolve_operands(names, [type] * 3, parser.pos)
        body = syntax.parse_body(parser, scf.YieldOp, [variable.resolve(type), *carried])
        op = cls(start, stop, step, first, body)
        return syntax.with_attributes(op, attributes | parser.parse_optional_attr_dict())


class IfOp(scf.IfOp):
    """Also with one result type and no parentheses."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, types = parser.parse_operand(i1), syntax.parse_result_types(parser)
        taken, other = syntax.parse_body(parser, scf.YieldOp), Region()
        if parser.parse_optional_keyword("else"):
            other = syntax.parse_body(parser, scf.YieldOp)
        return cls(condition, types, taken, other, parser.parse_optional_attr_dict())


class WhileOp(scf.WhileOp):
    """Also one that carries no values."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        assignments = syntax.parse_assignments(parser)
        parser.parse_punctuation(":")
        type = parser.parse_function_type()
        arguments, values = syntax.resolve_assignments(parser, assignments, type.inputs.data)
        before = parser.parse_region(arguments)
        parser.parse_keyword("do")
        op = cls(values, type.outputs.data, before, parser.parse_region())
        attributes = parser.parse_optional_attr_dict_with_keyword()
        return syntax.with_attributes(op, dict(attributes.data if attributes else {}))


class ExecuteRegionOp(scf.ExecuteRegionOp):
    """Drops the hint `no_inline`. It prints in the generic form, which keeps its `scf.yield`."""

    print = Operation.print

    @classmethod
    def create(cls, **fields: Any) -> Self:
        op = super().create(**fields)
        op.properties.pop("no_inline", None)
        return op

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        types = syntax.parse_result_types(parser)
        parser.parse_optional_keyword("no_inline")
        op = cls(types, parser.parse_region())
        return syntax.with_attributes(op, parser.parse_optional_attr_dict())


class IndexSwitchOp(scf.IndexSwitchOp):
    """Also with arms that leave out an empty `scf.yield`."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        selector, attributes = parser.parse_operand(INDEX), parser.parse_optional_attr_dict()
        types, cases, arms = [], list[int](), list[Region]()
        if parser.parse_optional_punctuation("->"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        while parser.parse_optional_keyword("case"):
            cases.append(parser.parse_integer())
            arms.append(syntax.parse_body(parser, scf.YieldOp))
        parser.parse_keyword("default")
        default = syntax.parse_body(parser, scf.YieldOp)
        return cls(selector, DenseArrayBase.from_list(i64, cases), default, arms, types, attributes)


class ParallelOp(scf.ParallelOp):
    """`scf.parallel (%i) = (%start) to (%stop) step (%step) init (%x) -> f32 { ... }`."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variables, paren = syntax.parse_induction_variables(parser), parser.Delimiter.PAREN
        bounds = []
        for word in ("=", "to", "step"):
            parser.parse_characters(word)
            bounds.append(syntax.parse_indices(parser, paren))
        names = []
        if parser.parse_optional_keyword("init"):
            names = parser.parse_comma_separated_list(paren, parser.parse_unresolved_operand)
        values = parser.resolve_operands(names, syntax.parse_result_types(parser), parser.pos)
        lower, upper, steps = bounds
        op = cls(lower, upper, steps, syntax.parse_body(parser, scf.ReduceOp, variables), values)
        return syntax.with_attributes(op, parser.parse_optional_attr_dict())


@irdl_op_definition
class InParallelOp(IRDLOperation):
    """Ends the body of an `scf.forall`. On tensors, it holds the writes to the shared results."""

    name = "scf.forall.in_parallel"

    body = region_def()
    traits = traits_def(IsTerminator(), NoTerminator(), RecursiveMemoryEffect())
    assembly_format = "$body attr-dict"
    IMPLICIT_REGIONS: ClassVar = 1


@irdl_op_definition
class ForallOp(IRDLOperation):
    """`scf.forall (%i, %j) in (4, %n) { ... }`: a nest whose iterations may run at once."""

    name = "scf.forall"

    lower = var_operand_def(INDEX)
    upper = var_operand_def(INDEX)
    steps = var_operand_def(INDEX)
    outputs = var_operand_def()
    static_lower = prop_def(DenseArrayBase.constr(i64), prop_name="staticLowerBound")
    static_upper = prop_def(DenseArrayBase.constr(i64), prop_name="staticUpperBound")
    static_steps = prop_def(DenseArrayBase.constr(i64), prop_name="staticStep")
    mapping = opt_prop_def(ArrayAttr)
    body = region_def("single_block")
    res = var_result_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def _lists(self) -> list[tuple[Sequence[int], Sequence[SSAValue]]]:
        numbers = (self.static_lower, self.static_upper, self.static_steps)
        values = (self.lower, self.upper, self.steps)
        return [(x.get_values(), y) for x, y in zip(numbers, values, strict=True)]

    @property
    def ranges(self) -> list[tuple[SSAValue | int, ...]]:
        """The start, the stop and the step of each loop."""
        lists = (get_dynamic_index_list(*each, DYNAMIC_INDEX) for each in self._lists)
        return list(zip(*lists, strict=True))

    def verify_(self) -> None:
        for numbers, values in self._lists:
            syntax.verify_count(numbers, len(self.body.block.args) - len(self.outputs), "bounds")
            verify_dynamic_index_list(numbers, values, DYNAMIC_INDEX)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variables, bounds = syntax.parse_induction_variables(parser), []
        if parser.parse_optional_keyword("in"):
            zeros, ones = (DenseArrayBase.from_list(i64, [n] * len(variables)) for n in (0, 1))
            bounds = [((), zeros), syntax.parse_mixed(parser), ((), ones)]
        for word in () if bounds else ("=", "to", "step"):
            parser.parse_characters(word)
            bounds.append(syntax.parse_mixed(parser))
        is_shared = parser.parse_optional_keyword("shared_outs")
        assignments = syntax.parse_assignments(parser) if is_shared else []
        types = syntax.parse_result_types(parser)
        shared, outputs = syntax.resolve_assignments(parser, assignments, types)
        values, numbers = zip(*bounds, strict=True)
        names = ("staticLowerBound", "staticUpperBound", "staticStep")
        op = cls.build(
            operands=[*values, outputs],
            properties=dict(zip(names, numbers, strict=True)),
            regions=[syntax.parse_body(parser, InParallelOp, [*variables, *shared])],
            result_types=[types],
        )
        return syntax.with_attributes(op, parser.parse_optional_attr_dict())


Scf = syntax.extended(
    scf.Scf,
    *(ForOp, IfOp, WhileOp, ExecuteRegionOp, IndexSwitchOp, ParallelOp, ForallOp, InParallelOp),
)
