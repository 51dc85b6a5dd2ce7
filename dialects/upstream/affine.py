"""`affine`: the ops that xDSL lacks, or has with no syntax of their own or with other rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects import affine
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    DenseArrayBase,
    DenseIntElementsAttr,
    IntegerAttr,
    IntegerType,
    MemRefType,
    TensorType,
    UnitAttr,
    i32,
    i64,
)
from xdsl.dialects.utils.dynamic_index_list import verify_dynamic_index_list
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap, AffineSet
from xdsl.irdl import (
    AnyAttr,
    AttrSizedOperandSegments,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.traits import Pure, RecursiveMemoryEffect

from . import syntax
from .memref import (
    Prefetch,
    atomic_kind,
    parse_memref_type,
    parse_prefetch_hints,
    verify_atomic_kind,
)
from .parser import SemiAffineParser
from .syntax import INDEX


class _MapOfValues:
    """Reads expressions such as `%i + symbol(%n)`, as the results of one map of those values."""

    def __init__(self, parser: Parser) -> None:
        self.parser, self._dims, self._symbols = parser, list[SSAValue](), list[SSAValue]()

    @property
    def operands(self) -> list[SSAValue]:
        return [*self._dims, *self._symbols]

    def expression(self) -> AffineExpr:
        return SemiAffineParser(self.parser._parser_state)._parse_affine_expr(self._optional_value)

    def attribute(self, results: Sequence[AffineExpr]) -> AffineMapAttr:
        return AffineMapAttr(AffineMap(len(self._dims), len(self._symbols), tuple(results)))

    def _optional_value(self) -> AffineExpr | None:
        if self.parser.parse_optional_keyword("symbol"):
            with self.parser.in_parens():
                self._symbols.append(self.parser.parse_operand(INDEX))
            return AffineExpr.symbol(len(self._symbols) - 1)
        if (value := self.parser.parse_optional_operand(INDEX)) is None:
            return None
        self._dims.append(value)
        return AffineExpr.dimension(len(self._dims) - 1)


def _parse_element(parser: Parser) -> tuple[list[SSAValue], AffineMapAttr]:
    """`[%i + 1, 0]`."""
    map = _MapOfValues(parser)
    results = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, map.expression)
    return map.operands, map.attribute(results)


def _parse_arguments(parser: Parser) -> list[SSAValue]:
    """`(%dimensions)[%symbols]`."""
    dimensions = syntax.parse_indices(parser, parser.Delimiter.PAREN)
    symbols = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parser.parse_operand(INDEX)
    )
    return [*dimensions, *(symbols or ())]


def input_count(map: AffineMap | AffineSet) -> int:
    return map.num_dims + map.num_symbols


def _verify_element(source: SSAValue, operands: Sequence[SSAValue], map: AffineMap) -> None:
    assert isinstance(source.type, MemRefType)
    syntax.verify_count(operands, input_count(map), "operands for its map")
    syntax.verify_count(map.results, source.type.get_num_dims(), "indices")


@irdl_op_definition
class LoadOp(IRDLOperation):
    """`%v = affine.load %x[%i + symbol(%n)] : memref<?xf32>`."""

    name = "affine.load"

    T: ClassVar = VarConstraint("T", AnyAttr())
    memref = operand_def(MemRefType.constr(T))
    indices = var_operand_def(INDEX)
    map = prop_def(AffineMapAttr)
    result = result_def(T)

    def verify_(self) -> None:
        _verify_element(self.memref, self.indices, self.map.data)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, (indices, map) = parser.parse_unresolved_operand(), _parse_element(parser)
        attributes, type = parser.parse_optional_attr_dict(), parse_memref_type(parser)
        return cls.create(
            operands=[parser.resolve_operand(name, type), *indices],
            properties={"map": map},
            attributes=attributes,
            result_types=[type.element_type],
        )


@irdl_op_definition
class StoreOp(IRDLOperation):
    """`affine.store %v, %x[%i + symbol(%n)] : memref<?xf32>`."""

    name = "affine.store"

    T: ClassVar = VarConstraint("T", AnyAttr())
    value = operand_def(T)
    memref = operand_def(MemRefType.constr(T))
    indices = var_operand_def(INDEX)
    map = prop_def(AffineMapAttr)

    def verify_(self) -> None:
        _verify_element(self.memref, self.indices, self.map.data)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value = parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        name, (indices, map) = parser.parse_unresolved_operand(), _parse_element(parser)
        attributes, type = parser.parse_optional_attr_dict(), parse_memref_type(parser)
        operands = parser.resolve_operands([value, name], [type.element_type, type], parser.pos)
        return cls.create(
            operands=[*operands, *indices], properties={"map": map}, attributes=attributes
        )


@irdl_op_definition
class PrefetchOp(Prefetch):
    """`affine.prefetch %x[%i + 8], read, locality<3>, data : memref<?xf32>`."""

    name = "affine.prefetch"

    map = prop_def(AffineMapAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, (indices, map) = parser.parse_unresolved_operand(), _parse_element(parser)
        hints, attributes = parse_prefetch_hints(parser), parser.parse_optional_attr_dict()
        operands = [parser.resolve_operand(name, parse_memref_type(parser)), *indices]
        return cls.create(
            operands=operands, properties={"map": map, **hints}, attributes=attributes
        )


@irdl_op_definition
class MaxOp(IRDLOperation):
    """`%m = affine.max affine_map<(d0) -> (d0, 0)>(%i)`: the greatest of a map's results."""

    name = "affine.max"

    arguments = var_operand_def(INDEX)
    map = prop_def(AffineMapAttr)
    result = result_def(INDEX)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        syntax.verify_count(self.operands, input_count(self.map.data), "operands")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create(
            properties={"map": parser.parse_attribute()},
            operands=_parse_arguments(parser),
            attributes=parser.parse_optional_attr_dict(),
            result_types=[INDEX],
        )


@irdl_op_definition
class IfOp(IRDLOperation):
    """`affine.if affine_set<(d0) : (d0 - 2 >= 0)>(%i) { ... } else { ... }`."""

    name = "affine.if"

    arguments = var_operand_def(INDEX)
    condition = prop_def(AffineSetAttr)
    then_region = region_def("single_block")
    else_region = region_def()
    res = var_result_def()
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        syntax.verify_count(self.operands, input_count(self.condition.data), "operands")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, operands = parser.parse_attribute(), _parse_arguments(parser)
        types = syntax.parse_result_types(parser)
        taken, other = syntax.parse_body(parser, affine.YieldOp), Region()
        if parser.parse_optional_keyword("else"):
            other = syntax.parse_body(parser, affine.YieldOp)
        return cls.create(
            operands=operands,
            properties={"condition": condition},
            regions=[taken, other],
            attributes=parser.parse_optional_attr_dict(),
            result_types=types,
        )


def _parse_bounds(parser: Parser, extreme: str) -> tuple[list[SSAValue], Attribute, Attribute]:
    """`(0, max(%i, 1))`: the operands, one map of all the results, and how many each bound has."""
    map, paren = _MapOfValues(parser), parser.Delimiter.PAREN

    def group() -> list[AffineExpr]:
        if parser.parse_optional_keyword(extreme):
            return parser.parse_comma_separated_list(paren, map.expression)
        return [map.expression()]

    groups = parser.parse_comma_separated_list(paren, group)
    counts = DenseIntElementsAttr.from_list(
        TensorType(i32, [len(groups)]), [len(x) for x in groups]
    )
    return map.operands, map.attribute([x for each in groups for x in each]), counts


@irdl_op_definition
class ParallelOp(IRDLOperation):
    """`%s = affine.parallel (%i) = (0) to (symbol(%n)) reduce ("addf") -> f32 { ... }`."""

    name = "affine.parallel"

    arguments = var_operand_def(INDEX)
    lower = prop_def(AffineMapAttr, prop_name="lowerBoundsMap")
    lower_groups = prop_def(DenseIntElementsAttr, prop_name="lowerBoundsGroups")
    upper = prop_def(AffineMapAttr, prop_name="upperBoundsMap")
    upper_groups = prop_def(DenseIntElementsAttr, prop_name="upperBoundsGroups")
    steps = prop_def(ArrayAttr[IntegerAttr])
    reductions = prop_def(ArrayAttr[IntegerAttr])
    body = region_def("single_block")
    res = var_result_def()
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        lower, upper, rank = self.lower.data, self.upper.data, len(self.body.block.args)
        syntax.verify_count(self.operands, input_count(lower) + input_count(upper), "operands")
        syntax.verify_count(self.steps.data, rank, "steps")
        syntax.verify_count(self.reductions.data, len(self.results), "reductions")
        for map, groups in ((lower, self.lower_groups), (upper, self.upper_groups)):
            syntax.verify_count([x for x in groups.get_values() if x > 0], rank, "bounds")
            syntax.verify_count(map.results, sum(groups.get_values()), "results in a map")
        for kind in self.reductions:
            verify_atomic_kind(kind)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variables, paren = syntax.parse_induction_variables(parser), parser.Delimiter.PAREN
        parser.parse_punctuation("=")
        starts, lower, lower_groups = _parse_bounds(parser, "max")
        parser.parse_keyword("to")
        stops, upper, upper_groups = _parse_bounds(parser, "min")
        steps, kinds = [1] * len(variables), list[str]()
        if parser.parse_optional_keyword("step"):
            steps = parser.parse_comma_separated_list(paren, parser.parse_integer)
        if parser.parse_optional_keyword("reduce"):
            kinds = parser.parse_comma_separated_list(paren, parser.parse_str_literal)
        return cls.create(
            operands=[*starts, *stops],
            properties={
                "lowerBoundsMap": lower,
                "lowerBoundsGroups": lower_groups,
                "upperBoundsMap": upper,
                "upperBoundsGroups": upper_groups,
                "steps": ArrayAttr(IntegerAttr(step, i64) for step in steps),
                "reductions": ArrayAttr(atomic_kind(parser, kind) for kind in kinds),
            },
            result_types=syntax.parse_result_types(parser),
            regions=[syntax.parse_body(parser, affine.YieldOp, variables)],
            attributes=parser.parse_optional_attr_dict(),
        )


def _verify_basis(
    numbers: DenseArrayBase[IntegerType], values: Sequence[SSAValue], rank: int
) -> None:
    """The outermost extent may be left out."""
    verify_dynamic_index_list(numbers.get_values(), values, DYNAMIC_INDEX)
    if len(numbers) != rank - 1:
        syntax.verify_count(numbers.get_values(), max(rank, 1), "extents")


@irdl_op_definition
class DelinearizeIndexOp(IRDLOperation):
    """`%i:2 = affine.delinearize_index %p into (%m, 4) : index, index`."""

    name = "affine.delinearize_index"

    position = operand_def(INDEX)
    basis = var_operand_def(INDEX)
    static_basis = prop_def(DenseArrayBase.constr(i64))
    res = var_result_def(INDEX)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _verify_basis(self.static_basis, self.basis, len(self.results))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position = parser.parse_operand(INDEX)
        parser.parse_keyword("into")
        (values, numbers), attributes = (
            syntax.parse_mixed(parser),
            parser.parse_optional_attr_dict(),
        )
        parser.parse_punctuation(":")
        return cls.create(
            operands=[position, *values],
            properties={"static_basis": numbers},
            attributes=attributes,
            result_types=parser.parse_comma_separated_list(
                parser.Delimiter.NONE, parser.parse_type
            ),
        )


@irdl_op_definition
class LinearizeIndexOp(IRDLOperation):
    """`%p = affine.linearize_index [%i, %j] by (%m, 4) : index`."""

    name = "affine.linearize_index"

    indices = var_operand_def(INDEX)
    basis = var_operand_def(INDEX)
    static_basis = prop_def(DenseArrayBase.constr(i64))
    disjoint = opt_prop_def(UnitAttr)
    result = result_def(INDEX)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _verify_basis(self.static_basis, self.basis, len(self.indices))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        disjoint = UnitAttr() if parser.parse_optional_keyword("disjoint") else None
        indices = syntax.parse_indices(parser, parser.Delimiter.SQUARE)
        parser.parse_keyword("by")
        (values, numbers), attributes = (
            syntax.parse_mixed(parser),
            parser.parse_optional_attr_dict(),
        )
        parser.parse_punctuation(":")
        return cls.build(
            operands=[indices, values],
            properties={"static_basis": numbers, "disjoint": disjoint},
            attributes=attributes,
            result_types=[parser.parse_type()],
        )


Affine = syntax.extended(
    affine.Affine,
    *(LoadOp, StoreOp, PrefetchOp, MaxOp, IfOp, ParallelOp, DelinearizeIndexOp, LinearizeIndexOp),
)
