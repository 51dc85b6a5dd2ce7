"""The ops that combine or order elements. Most have a region, which is a function of scalars."""

from __future__ import annotations

from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    IntegerAttr,
    TensorType,
)
from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

from .. import syntax
from .attributes import (
    Integers,
    ScatterAttr,
)
from .elementwise import ElementwiseOp
from .syntax import (
    HloOp,
    ReturnOp,
    TensorOp,
    array_clause,
    integer_clause,
    parse_items,
    verify_region,
)


class _Reduction(HloOp):
    """Its operands are some inputs, and then an initial value for each."""

    arguments = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    body = region_def("single_block")

    def verify_(self) -> None:
        if not self.outputs or len(self.arguments) != 2 * len(self.outputs):
            raise VerifyException("it takes an input and an initial value for each result")
        verify_region(self.body, len(self.arguments), len(self.outputs))


def _applying(parser: Parser, name: str, initial: SSAValue) -> Region:
    """The region that `applies stablehlo.add` is short for."""
    kind = parser.ctx.get_optional_op(name)
    if kind is None or not issubclass(kind, ElementwiseOp):
        parser.raise_error(f"a reduction cannot apply {name}")
    block = Block(arg_types=[initial.type] * 2)
    block.add_op(step := kind.of(block.args, [initial.type], {}))
    block.add_op(ReturnOp.of(step.results, (), {}))
    return Region(block)


def _parse_reducer(parser: Parser, count: int) -> Region:
    """The text pairs the arguments by input. The region has all the left ones first."""

    def argument() -> Parser.Argument:
        found = parser.parse_argument()
        parser.parse_optional_location()
        return found

    parser.parse_keyword("reducer")
    pairs = [
        parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument) for _ in range(count)
    ]
    return parser.parse_region([x for side in zip(*pairs, strict=True) for x in side])


@irdl_op_definition
class ReduceOp(_Reduction):
    """`stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]`.

    Combines the elements along some axes, in any order. Several inputs are combined in step.
    """

    name = "stablehlo.reduce"

    dimensions = prop_def(Integers)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def pair() -> tuple[SSAValue, SSAValue]:
            with parser.in_parens():
                values = syntax.parse_value(parser)
                parser.parse_keyword("init")
                parser.parse_punctuation(":")
                return values, syntax.parse_value(parser)

        pairs = parser.parse_comma_separated_list(parser.Delimiter.NONE, pair)
        operands = [x for side in zip(*pairs, strict=True) for x in side]
        applied = parser.parse_identifier() if parser.parse_optional_keyword("applies") else None
        parser.parse_keyword("across")
        _, properties = parse_items(parser, {"dimensions": array_clause("dimensions")})
        op = cls.parse_end(parser, operands, properties)
        op.add_region(
            _applying(parser, applied, operands[-1])
            if applied
            else _parse_reducer(parser, len(pairs))
        )
        return op


@irdl_op_definition
class ReduceWindowOp(_Reduction):
    """A `reduce` of each window of the inputs."""

    name = "stablehlo.reduce_window"

    window_dimensions = prop_def(Integers)
    window_strides = opt_prop_def(Integers)
    base_dilations = opt_prop_def(Integers)
    window_dilations = opt_prop_def(Integers)
    padding = opt_prop_def(Integers)


@irdl_op_definition
class SelectAndScatterOp(TensorOp):
    """Picks an element of each window, and combines there an element of `source`.

    It is the gradient of a pool that takes the maximum.
    """

    name = "stablehlo.select_and_scatter"

    operand = operand_def(TensorType)
    source = operand_def(TensorType)
    init_value = operand_def(TensorType)
    window_dimensions = opt_prop_def(Integers)
    window_strides = opt_prop_def(Integers)
    padding = opt_prop_def(Integers)
    select = region_def("single_block")
    scatter = region_def("single_block")

    def verify_(self) -> None:
        for region in self.regions:
            verify_region(region, 2, 1)


@irdl_op_definition
class ScatterOp(HloOp):
    """Combines windows of updates into the inputs, each at a vector of indices.

    Its operands are the inputs, the indices, and the updates for each input.
    """

    name = "stablehlo.scatter"

    arguments = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    scatter_dimension_numbers = prop_def(ScatterAttr)
    indices_are_sorted = opt_prop_def(IntegerAttr)
    unique_indices = opt_prop_def(IntegerAttr)
    update_computation = region_def("single_block")

    def verify_(self) -> None:
        if not self.outputs or len(self.arguments) != 2 * len(self.outputs) + 1:
            raise VerifyException("it takes indices, and an input and updates for each result")
        verify_region(self.update_computation, 2 * len(self.outputs), len(self.outputs))


@irdl_op_definition
class MapOp(TensorOp):
    """Applies its region to each element of the inputs."""

    name = "stablehlo.map"

    inputs = var_operand_def(TensorType)
    dimensions = prop_def(Integers)
    computation = region_def("single_block")

    def verify_(self) -> None:
        verify_region(self.computation, len(self.inputs), 1)


@irdl_op_definition
class SortOp(HloOp):
    """Sorts all the inputs in one order. Its region says whether one place comes before another."""

    name = "stablehlo.sort"

    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    dimension = opt_prop_def(IntegerAttr)
    is_stable = opt_prop_def(IntegerAttr)
    comparator = region_def("single_block")

    def verify_(self) -> None:
        verify_region(self.comparator, 2 * len(self.inputs), 1)


@irdl_op_definition
class TopKOp(HloOp):
    """`chlo.top_k(%x, k = 2)`: the largest elements of the last axis, and their positions."""

    name = "chlo.top_k"
    CLAUSES: ClassVar = {
        "k": integer_clause("k"),
        "is_stable": lambda parser: {"is_stable": IntegerAttr.from_bool(parser.parse_boolean())},
    }

    operand = operand_def(TensorType)
    k = prop_def(IntegerAttr)
    is_stable = opt_prop_def(IntegerAttr)
    values = result_def(TensorType)
    indices = result_def(TensorType)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            operands, properties = parse_items(parser, cls.CLAUSES)
        return cls.parse_end(parser, operands, properties)


OPS = (ReduceOp, ReduceWindowOp, SelectAndScatterOp, ScatterOp, MapOp, SortOp, TopKOp)
