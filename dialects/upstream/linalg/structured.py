"""Structured ops: a nest of loops, a map from its indices into each operand, and a scalar body."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    ShapedType,
    StringAttr,
    TensorType,
    i32,
    i64,
)
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Block, Data, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from ..elements import element_type

SEGMENTS = "operandSegmentSizes"


class KeywordAttr(Data[str]):
    """One word, in angle brackets."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class IteratorTypeAttr(KeywordAttr):
    """`#linalg.iterator_type<parallel>`, or `<reduction>`: whether a loop's steps run in turn."""

    name = "linalg.iterator_type"

    def verify(self) -> None:
        if self.data not in ("parallel", "reduction"):
            raise VerifyException(f"a loop is parallel or a reduction, and not {self.data!r}")


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    """`linalg.yield %x : f32`: the new element of each output."""

    name = "linalg.yield"

    traits = traits_def(IsTerminator())


@irdl_op_definition
class IndexOp(IRDLOperation):
    """`linalg.index 0 : index`: the position in one loop of the structured op around it."""

    name = "linalg.index"

    dim = prop_def(IntegerAttr.constr(i64))
    result = result_def(IndexType)

    traits = traits_def(NoMemoryEffect())
    assembly_format = "$dim attr-dict `:` type($result)"

    def verify_(self) -> None:
        around = self.parent_op()
        while around is not None and not isinstance(around, StructuredOp):
            around = around.parent_op()
        if around is None or not 0 <= self.dim.value.data < len(around.reduces):
            raise VerifyException(f"no structured op around it has a loop {self.dim.value.data}")


def rank_of(value: SSAValue) -> int:
    """A scalar's is 0."""
    return value.type.get_num_dims() if isinstance(value.type, ShapedType) else 0


def projection(loops: int, kept: Iterable[int]) -> AffineMap:
    """The map that gives some of the loops' indices."""
    return AffineMap(loops, 0, tuple(map(AffineExpr.dimension, kept)))


def element_block(operands: Iterable[SSAValue]) -> Block:
    """An empty body, which takes an element of each operand."""
    return Block(arg_types=[element_type(each.type) for each in operands])


class StructuredOp(IRDLOperation):
    """At each point of its loops, its body computes the outputs' elements from all the operands'.

    On tensors it gives the new outputs as its results. On memrefs it writes them.
    """

    arguments = var_operand_def()
    new_outputs = var_result_def(TensorType)
    body = region_def("single_block")
    segments = opt_prop_def(DenseArrayBase.constr(i32), prop_name=SEGMENTS)

    @property
    def input_count(self) -> int:
        return (
            next(iter(self.segments.get_values()), 0) if self.segments else len(self.operands) - 1
        )

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[: self.input_count]

    @property
    def outputs(self) -> Sequence[SSAValue]:
        return self.operands[self.input_count :]

    @property
    def maps(self) -> Sequence[AffineMap]:
        """For each operand, from the loops' indices to the position of its element."""
        raise NotImplementedError

    @property
    def reduces(self) -> Sequence[bool]:
        """For each loop, whether its steps share an output's element, and so run in turn."""
        return [not is_used for is_used in self.maps[-1].used_dims_bit_vector()]

    def verify_(self) -> None:
        if not self.outputs or not all(isinstance(x.type, ShapedType) for x in self.outputs):
            raise VerifyException("it needs tensors or memrefs as its outputs")
        maps, block = self.maps, self.body.block
        if len(maps) != len(self.operands):
            raise VerifyException(f"it has {len(self.operands)} operands, but {len(maps)} maps")
        for position, (map, operand) in enumerate(zip(maps, self.operands, strict=True)):
            if (map.num_dims, map.num_symbols) != (len(self.reduces), 0):
                raise VerifyException(f"each map must take the {len(self.reduces)} loops' indices")
            if len(map.results) != rank_of(operand):
                raise VerifyException(f"operand {position} must have rank {len(map.results)}")
        elements = element_block(self.operands).arg_types
        if block.arg_types != elements:
            raise VerifyException("its body must take an element of each operand")
        end = block.last_op
        if not isinstance(end, YieldOp) or end.operand_types != elements[self.input_count :]:
            raise VerifyException("its body must yield an element of each output")
        if list(self.result_types) != _tensor_types(self.outputs):
            raise VerifyException("its results must have the types of its outputs")

    @classmethod
    def of(
        cls,
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        body: Region,
        named: dict[str, Attribute],
    ) -> Self:
        """`named` has its properties and its attributes together."""
        is_property = cls.get_irdl_definition().properties.__contains__
        return cls.create(
            operands=[*inputs, *outputs],
            result_types=_tensor_types(outputs),
            properties={key: x for key, x in named.items() if is_property(key)},
            attributes={key: x for key, x in named.items() if not is_property(key)},
            regions=[body],
        )

    def print_operands(self, printer: Printer) -> None:
        for keyword, values in (("ins", self.inputs), ("outs", self.outputs)):
            if values:
                printer.print_string(f" {keyword}(")
                printer.print_list(values, printer.print_operand)
                printer.print_string(" : ")
                printer.print_list((x.type for x in values), printer.print_attribute)
                printer.print_string(")")

    def print_result_types(self, printer: Printer) -> None:
        if self.results:
            printer.print_string(" -> (" if self.results[1:] else " -> ")
            printer.print_list(self.result_types, printer.print_attribute)
            printer.print_string(")" if self.results[1:] else "")


def _tensor_types(values: Iterable[SSAValue]) -> list[Attribute]:
    return [each.type for each in values if isinstance(each.type, TensorType)]


def segments(inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]) -> dict[str, Attribute]:
    """The property that says how many of an op's operands are inputs."""
    return {SEGMENTS: DenseArrayBase.from_list(i32, [len(inputs), len(outputs)])}


def parse_operands(parser: Parser) -> tuple[Sequence[SSAValue], Sequence[SSAValue]]:
    """`ins(%a : type) outs(%b : type)`."""

    def group(keyword: str) -> Sequence[SSAValue]:
        if not parser.parse_optional_keyword(keyword):
            return ()
        with parser.in_parens():
            start, listed = parser.pos, parser.parse_optional_undelimited_comma_separated_list
            names = listed(
                parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
            )
            if not names:
                return ()
            parser.parse_punctuation(":")
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            return parser.resolve_operands(names, types, start)

    return group("ins"), group("outs")


def parse_result_types(parser: Parser, outputs: Sequence[SSAValue]) -> None:
    """`-> type`, which only repeats the outputs' types."""
    start, types = parser.pos, []
    if parser.parse_optional_punctuation("->"):
        types = parser.parse_optional_comma_separated_list(
            parser.Delimiter.PAREN, parser.parse_type
        )
        if types is None:
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    if types != _tensor_types(outputs):
        parser.raise_error("the results must have the types of the outputs", start)


@irdl_op_definition
class GenericOp(StructuredOp):
    """`linalg.generic {indexing_maps = [...], iterator_types = [...]} ins(...) outs(...) {...}`."""

    name = "linalg.generic"

    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    doc = opt_prop_def(StringAttr)
    library_call = opt_prop_def(StringAttr)

    @staticmethod
    def over(
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        maps: Iterable[AffineMap],
        reduces: Iterable[bool],
        body: Block,
    ) -> GenericOp:
        kinds = ("reduction" if each else "parallel" for each in reduces)
        properties = segments(inputs, outputs) | {
            "indexing_maps": ArrayAttr(map(AffineMapAttr, maps)),
            "iterator_types": ArrayAttr(map(IteratorTypeAttr, kinds)),
        }
        return GenericOp.of(inputs, outputs, Region(body), properties)

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [each.data for each in self.indexing_maps]

    @property
    def reduces(self) -> Sequence[bool]:
        return [each.data == "reduction" for each in self.iterator_types]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        traits: Any = parser.parse_attribute()  # a dictionary, or its alias
        try:
            named = dict(traits.data)
            named["iterator_types"] = ArrayAttr(
                IteratorTypeAttr(each.data) for each in named["iterator_types"]
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            parser.raise_error('expected iterator_types, each "parallel" or "reduction"')
        inputs, outputs = parse_operands(parser)
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            named |= parser.parse_optional_attr_dict()
        body = parser.parse_region()
        parse_result_types(parser, outputs)
        return cls.of(inputs, outputs, body, named | segments(inputs, outputs))

    def print(self, printer: Printer) -> None:
        kinds = ArrayAttr(StringAttr(each.data) for each in self.iterator_types)
        traits = self.properties | {"iterator_types": kinds}
        printer.print_op_attributes(traits, reserved_attr_names=[SEGMENTS])
        self.print_operands(printer)
        printer.print_string(" attrs =" if self.attributes else "")
        printer.print_op_attributes(self.attributes)
        printer.print_string(" ")
        printer.print_region(self.body)
        self.print_result_types(printer)


class _PlainOp(StructuredOp):
    """`ins(...) outs(...) AXES = [...] (%a: type) {...}`, with the parts that its kind has."""

    AXES: ClassVar[str | None] = None
    """The name of its list of axes."""
    HAS_BODY: ClassVar[bool] = True
    """Otherwise it copies its input's element."""

    @property
    def axes(self) -> Sequence[int]:
        axes: Any = self.properties[self.AXES or ""]
        values, rank = axes.get_values(), max(map(rank_of, self.operands), default=0)
        if len(set(values)) != len(values) or not all(0 <= each < rank for each in values):
            raise VerifyException(f"its {self.AXES} must differ, and be below {rank}")
        return values

    @classmethod
    def payload_operands(cls, elements: Sequence[SSAValue]) -> Sequence[SSAValue]:
        """What the op in the short form `{ arith.addf }` takes."""
        return elements[:-1]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        payload = None
        if cls.HAS_BODY and parser.parse_optional_punctuation("{"):
            payload = (
                parser.ctx.get_op(parser.parse_identifier()),
                parser.parse_optional_attr_dict(),
            )
            parser.parse_punctuation("}")
        named = parser.parse_optional_attr_dict()
        inputs, outputs = parse_operands(parser)
        if not outputs:
            parser.raise_error("expected outs")
        if cls.AXES:
            parser.parse_keyword(cls.AXES)
            parser.parse_punctuation("=")
            axes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            named[cls.AXES] = DenseArrayBase.from_list(i64, axes)
        named |= parser.parse_optional_attr_dict()
        if cls.HAS_BODY and payload is None:
            arguments = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: _parse_argument(parser)
            )
            return cls.of(inputs, outputs, parser.parse_region(arguments), named)
        block = element_block((*inputs, *outputs))
        results: Sequence[SSAValue] = block.args[:1]
        if payload:
            kind, properties = payload
            op = kind.create(
                operands=cls.payload_operands(block.args),
                result_types=block.arg_types[-1:],
                properties=properties,
            )
            block.add_op(op)
            results = op.results
        block.add_op(YieldOp(*results))
        return cls.of(inputs, outputs, Region(block), named)

    def print(self, printer: Printer) -> None:
        self.print_operands(printer)
        printer.print_string(f" {self.AXES} = {list(self.axes)}" if self.AXES else "")
        printer.print_op_attributes(self.attributes)
        if self.HAS_BODY:
            printer.print_string(" (")
            printer.print_list(self.body.block.args, printer.print_block_argument)
            printer.print_string(") ")
            printer.print_region(self.body, print_entry_block_args=False)


def _parse_argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    argument.location = parser.parse_optional_location()
    return argument


@irdl_op_definition
class MapOp(_PlainOp):
    """`linalg.map { arith.addf } ins(...) outs(...)`: a function of corresponding elements."""

    name = "linalg.map"

    @property
    def maps(self) -> Sequence[AffineMap]:
        return [AffineMap.identity(rank_of(self.operands[-1]))] * len(self.operands)


@irdl_op_definition
class ReduceOp(_PlainOp):
    """`linalg.reduce { arith.addf } ins(...) outs(...) dimensions = [0]`: it combines elements."""

    name = "linalg.reduce"

    AXES: ClassVar[str | None] = "dimensions"
    dimensions = prop_def(DenseArrayBase.constr(i64))

    @property
    def input_count(self) -> int:
        return len(self.operands) // 2

    @property
    def maps(self) -> Sequence[AffineMap]:
        loops = rank_of(self.operands[0])
        kept = projection(loops, (n for n in range(loops) if n not in self.axes))
        return [AffineMap.identity(loops)] * self.input_count + [kept] * self.input_count

    @classmethod
    def payload_operands(cls, elements: Sequence[SSAValue]) -> Sequence[SSAValue]:
        return [elements[-1], *elements[:-1]]


@irdl_op_definition
class TransposeOp(_PlainOp):
    """`linalg.transpose ins(...) outs(...) permutation = [1, 0]`: it reorders axes."""

    name = "linalg.transpose"

    AXES: ClassVar[str | None] = "permutation"
    HAS_BODY: ClassVar[bool] = False
    permutation = prop_def(DenseArrayBase.constr(i64))

    @property
    def maps(self) -> Sequence[AffineMap]:
        loops = len(axes := self.axes)
        inverse = sorted(range(loops), key=axes.__getitem__)
        return [projection(loops, inverse), AffineMap.identity(loops)]


@irdl_op_definition
class BroadcastOp(_PlainOp):
    """`linalg.broadcast ins(...) outs(...) dimensions = [0]`: it repeats along new axes."""

    name = "linalg.broadcast"

    AXES: ClassVar[str | None] = "dimensions"
    HAS_BODY: ClassVar[bool] = False
    dimensions = prop_def(DenseArrayBase.constr(i64))

    @property
    def maps(self) -> Sequence[AffineMap]:
        loops = rank_of(self.operands[-1])
        kept = projection(loops, (n for n in range(loops) if n not in self.axes))
        return [kept, AffineMap.identity(loops)]
