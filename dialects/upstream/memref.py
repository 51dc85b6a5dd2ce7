"""`memref`: the ops that xDSL lacks, or has with no syntax of their own or with other rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects import memref
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    BoolAttr,
    DenseArrayBase,
    IntegerAttr,
    MemRefType,
    StringAttr,
    TensorType,
    UnitAttr,
    UnrankedMemRefType,
    i32,
    i64,
)
from xdsl.dialects.utils.dynamic_index_list import DynamicIndexList, verify_dynamic_index_list
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    AnyAttr,
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.traits import IsTerminator, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from . import syntax
from .parser import UpstreamParser
from .syntax import INDEX

ANY_MEMREF = base(MemRefType) | base(UnrankedMemRefType)

ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu"),
    *("minimumf", "minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)
"""The ways to combine two numbers, in the order in which MLIR numbers them."""


def atomic_kind(parser: Parser, name: str) -> IntegerAttr:
    if name not in ATOMIC_KINDS:
        parser.raise_error(f"expected one of {', '.join(ATOMIC_KINDS)}")
    return IntegerAttr(ATOMIC_KINDS.index(name), i64)


def verify_atomic_kind(kind: IntegerAttr) -> None:
    if kind.value.data not in range(len(ATOMIC_KINDS)):
        raise VerifyException(f"there is no way to combine with the number {kind.value.data}")


def parse_memref_type(parser: Parser) -> MemRefType:
    """`: memref<...>`."""
    parser.parse_punctuation(":")
    if not isinstance(type := parser.parse_type(), MemRefType):
        parser.raise_error("expected a memref type with a rank")
    return type


def parse_prefetch_hints(parser: Parser) -> dict[str, Attribute]:
    """`, read, locality<3>, data`."""
    parser.parse_punctuation(",")
    is_write = parser.parse_keyword_in(("read", "write")) == "write"
    parser.parse_punctuation(",")
    parser.parse_keyword("locality")
    with parser.in_angle_brackets():
        locality = parser.parse_integer()
    parser.parse_punctuation(",")
    is_data = parser.parse_keyword_in(("data", "instr")) == "data"
    return {
        "isWrite": BoolAttr.from_bool(is_write),
        "localityHint": IntegerAttr(locality, i32),
        "isDataCache": BoolAttr.from_bool(is_data),
    }


class Prefetch(IRDLOperation):
    """A hint that an element is about to be used."""

    memref = operand_def(MemRefType)
    indices = var_operand_def(INDEX)
    is_write = prop_def(BoolAttr, prop_name="isWrite")
    locality = prop_def(IntegerAttr, prop_name="localityHint")
    is_data = prop_def(BoolAttr, prop_name="isDataCache")


@irdl_op_definition
class PrefetchOp(Prefetch):
    """`memref.prefetch %x[%i], read, locality<3>, data : memref<?xf32>`."""

    name = "memref.prefetch"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        indices = syntax.parse_indices(parser, parser.Delimiter.SQUARE)
        hints, attributes = parse_prefetch_hints(parser), parser.parse_optional_attr_dict()
        source = parser.resolve_operand(name, parse_memref_type(parser))
        return cls.create(operands=[source, *indices], properties=hints, attributes=attributes)


def _verify_indices(source: SSAValue, indices: Sequence[SSAValue]) -> None:
    assert isinstance(source.type, MemRefType)
    syntax.verify_count(indices, source.type.get_num_dims(), "indices")


class _Access(IRDLOperation):
    T: ClassVar = VarConstraint("T", AnyAttr())
    nontemporal = opt_prop_def(BoolAttr)
    alignment = opt_prop_def(IntegerAttr)
    irdl_options = (ParsePropInAttrDict(),)


@irdl_op_definition
class LoadOp(_Access):
    """`%v = memref.load %x[%i] : memref<?xf32>`."""

    name = "memref.load"

    memref = operand_def(MemRefType.constr(_Access.T))
    indices = var_operand_def(INDEX)
    result = result_def(_Access.T)
    assembly_format = "$memref `[` $indices `]` attr-dict `:` type($memref)"

    def verify_(self) -> None:
        _verify_indices(self.memref, self.indices)


@irdl_op_definition
class StoreOp(_Access):
    """`memref.store %v, %x[%i] : memref<?xf32>`."""

    name = "memref.store"

    value = operand_def(_Access.T)
    memref = operand_def(MemRefType.constr(_Access.T))
    indices = var_operand_def(INDEX)
    assembly_format = "$value `,` $memref `[` $indices `]` attr-dict `:` type($memref)"

    def verify_(self) -> None:
        _verify_indices(self.memref, self.indices)


class AtomicRMWOp(memref.AtomicRMWOp):
    """`%old = memref.atomic_rmw addf %v, %x[%i] : (f32, memref<?xf32>) -> f32`."""

    def verify(self, verify_nested_ops: bool = True) -> None:
        super().verify(verify_nested_ops)
        verify_atomic_kind(self.kind)
        _verify_indices(self.memref, self.indices)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        kind = atomic_kind(parser, parser.parse_optional_str_literal() or parser.parse_identifier())
        names = [parser.parse_unresolved_operand()]
        parser.parse_punctuation(",")
        names.append(parser.parse_unresolved_operand())
        indices = syntax.parse_indices(parser, parser.Delimiter.SQUARE)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_function_type()
        return cls.create(
            operands=[*parser.resolve_operands(names, type.inputs.data, parser.pos), *indices],
            properties={"kind": kind},
            attributes=attributes,
            result_types=type.outputs.data,
        )


@irdl_op_definition
class GenericAtomicRMWOp(IRDLOperation):
    """Replaces an element by what the body makes of it, and gives the new value."""

    name = "memref.generic_atomic_rmw"

    memref = operand_def(MemRefType.constr(_Access.T))
    indices = var_operand_def(INDEX)
    body = region_def("single_block")
    result = result_def(_Access.T)

    def verify_(self) -> None:
        _verify_indices(self.memref, self.indices)
        if self.body.block.arg_types != (self.result.type,):
            raise VerifyException(f"its body takes one {self.result.type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        indices = syntax.parse_indices(parser, parser.Delimiter.SQUARE)
        type = parse_memref_type(parser)
        return cls.create(
            operands=[parser.resolve_operand(name, type), *indices],
            regions=[parser.parse_region()],
            attributes=parser.parse_optional_attr_dict(),
            result_types=[type.element_type],
        )


@irdl_op_definition
class AtomicYieldOp(IRDLOperation):
    """Ends the body of a `memref.generic_atomic_rmw` with the element's new value."""

    name = "memref.atomic_yield"

    value = operand_def()
    traits = traits_def(IsTerminator())
    assembly_format = "$value attr-dict `:` type($value)"


@irdl_op_definition
class GlobalOp(IRDLOperation):
    """`memref.global "private" constant @name : memref<2xf32> = dense<[1.0, 2.0]>`."""

    name = "memref.global"

    sym_name = prop_def(StringAttr)
    sym_visibility = opt_prop_def(StringAttr)
    type = prop_def(MemRefType)
    initial_value = opt_prop_def()
    constant = opt_prop_def(UnitAttr)
    alignment = opt_prop_def(IntegerAttr)
    traits = traits_def(SymbolOpInterface())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = dict[str, Attribute]()
        if visibility := parser.parse_optional_str_literal():
            properties["sym_visibility"] = StringAttr(visibility)
        if parser.parse_optional_keyword("constant"):
            properties["constant"] = UnitAttr()
        properties["sym_name"] = parser.parse_symbol_name()
        properties["type"] = type = parse_memref_type(parser)
        if parser.parse_optional_punctuation("="):
            properties["initial_value"] = _parse_contents(parser, type)
        op = cls.create(properties=properties)
        return syntax.with_attributes(op, parser.parse_optional_attr_dict())


def _parse_contents(parser: Parser, type: MemRefType) -> Attribute:
    """`uninitialized`, or `dense<...>` with no type after it."""
    if parser.parse_optional_keyword("uninitialized"):
        return UnitAttr()
    tensor: Any = TensorType(type.element_type, type.shape)
    if isinstance(parser, UpstreamParser) and parser.parse_optional_keyword("dense_resource"):
        return parser.parse_resource(tensor)
    parser.parse_keyword("dense")
    return parser.parse_dense_int_or_fp_elements_attr(tensor)


@irdl_op_definition
class ReallocOp(IRDLOperation):
    """A vector of a new length, which starts with the elements of the old one."""

    name = "memref.realloc"

    source = operand_def(MemRefType)
    size = opt_operand_def(INDEX)
    alignment = opt_prop_def(IntegerAttr)
    result = result_def(MemRefType)
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$source (`(` $size^ `)`)? attr-dict `:` type($source) `to` type($result)"

    def verify_(self) -> None:
        for value in (self.source, self.result):
            assert isinstance(value.type, MemRefType)
            syntax.verify_count(value.type.get_shape(), 1, "dimensions")
        syntax.verify_count(
            self.operands[1:], self.result.type.get_shape().count(DYNAMIC_INDEX), "sizes"
        )


class _Cast(IRDLOperation):
    source = operand_def(ANY_MEMREF)
    result = result_def(ANY_MEMREF)
    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"


@irdl_op_definition
class CastOp(_Cast):
    """The same memref, with a type that says more, or less, of its sizes and strides."""

    name = "memref.cast"


@irdl_op_definition
class MemorySpaceCastOp(_Cast):
    """The same memref, with a type that names another memory."""

    name = "memref.memory_space_cast"


@irdl_op_definition
class CopyOp(IRDLOperation):
    """Copies the elements of one memref to another of the same shape."""

    name = "memref.copy"

    source = operand_def(ANY_MEMREF)
    target = operand_def(ANY_MEMREF)
    assembly_format = "$source `,` $target attr-dict `:` type($source) `to` type($target)"


@irdl_op_definition
class RankOp(IRDLOperation):
    """The number of a memref's dimensions."""

    name = "memref.rank"

    source = operand_def(ANY_MEMREF)
    result = result_def(INDEX)
    assembly_format = "$source attr-dict `:` type($source)"


@irdl_op_definition
class ExtractAlignedPointerOp(IRDLOperation):
    """A number that is equal for two memrefs exactly if they are views of one allocation."""

    name = "memref.extract_aligned_pointer_as_index"

    source = operand_def(ANY_MEMREF)
    result = result_def()
    assembly_format = "$source `:` type($source) `->` type($result) attr-dict"


@irdl_op_definition
class DistinctObjectsOp(IRDLOperation):
    """The same memrefs, with a promise that they do not overlap."""

    name = "memref.distinct_objects"

    sources = var_operand_def(MemRefType)
    res = var_result_def(MemRefType)

    def verify_(self) -> None:
        if self.operand_types != self.result_types:
            raise VerifyException("its results have the types of its operands")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        bare = parser.Delimiter.NONE
        names = parser.parse_comma_separated_list(bare, parser.parse_unresolved_operand)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(bare, parser.parse_type)
        operands = parser.resolve_operands(names, types, parser.pos)
        return cls.create(operands=operands, result_types=types, attributes=attributes)


@irdl_op_definition
class TransposeOp(IRDLOperation):
    """`%t = memref.transpose %x (i, j) -> (j, i) : memref<...> to memref<...>`: a view."""

    name = "memref.transpose"

    source = operand_def(MemRefType)
    permutation = prop_def(AffineMapAttr)
    result = result_def(MemRefType)

    def verify_(self) -> None:
        assert isinstance(self.source.type, MemRefType)
        map = self.permutation.data
        dims = AffineMap.identity(self.source.type.get_num_dims()).results
        if Counter(map.results) != Counter(dims):
            raise VerifyException("its map must permute the source's dimensions")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, permutation = parser.parse_unresolved_operand(), parser.parse_affine_map()
        attributes = parser.parse_optional_attr_dict()
        source = parser.resolve_operand(name, parse_memref_type(parser))
        parser.parse_keyword("to")
        return cls.create(
            operands=[source],
            properties={"permutation": AffineMapAttr(permutation)},
            attributes=attributes,
            result_types=[parser.parse_type()],
        )


@irdl_op_definition
class ReshapeOp(IRDLOperation):
    """A view of a dense memref, whose sizes are the elements of `shape`."""

    name = "memref.reshape"

    source = operand_def(ANY_MEMREF)
    shape = operand_def(MemRefType)
    result = result_def(ANY_MEMREF)
    assembly_format = "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"


@irdl_op_definition
class ReinterpretCastOp(IRDLOperation):
    """A view of the allocation under a memref, with a new offset, sizes and strides."""

    name = "memref.reinterpret_cast"

    source = operand_def(ANY_MEMREF)
    offsets = var_operand_def(INDEX)
    sizes = var_operand_def(INDEX)
    strides = var_operand_def(INDEX)
    static_offsets = prop_def(DenseArrayBase.constr(i64))
    static_sizes = prop_def(DenseArrayBase.constr(i64))
    static_strides = prop_def(DenseArrayBase.constr(i64))
    result = result_def(MemRefType)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    assembly_format = (
        "$source `to` `offset` `` `:` custom<DynamicIndexList>($offsets, $static_offsets) `` `,` "
        "`sizes` `` `:` custom<DynamicIndexList>($sizes, $static_sizes) `` `,` "
        "`strides` `` `:` custom<DynamicIndexList>($strides, $static_strides) "
        "attr-dict `:` type($source) `to` type($result)"
    )
    custom_directives = (DynamicIndexList,)

    def verify_(self) -> None:
        rank = self.result.type.get_num_dims()
        for numbers, values, count, what in (
            (self.static_offsets, self.offsets, 1, "offsets"),
            (self.static_sizes, self.sizes, rank, "sizes"),
            (self.static_strides, self.strides, rank, "strides"),
        ):
            syntax.verify_count(numbers.get_values(), count, what)
            verify_dynamic_index_list(numbers.get_values(), values, DYNAMIC_INDEX)


MemRef = syntax.extended(
    memref.MemRef,
    *(LoadOp, StoreOp, PrefetchOp, AtomicRMWOp, GenericAtomicRMWOp, AtomicYieldOp, CopyOp),
    *(GlobalOp, ReallocOp, RankOp, ExtractAlignedPointerOp, DistinctObjectsOp),
    *(CastOp, MemorySpaceCastOp, TransposeOp, ReshapeOp, ReinterpretCastOp),
)
