"""Branches, loops and calls. Their regions may use any value that is defined before them."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    TensorType,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

from .. import syntax
from .syntax import (
    HloOp,
    parse_items,
    parse_types,
    verify_region,
)


@irdl_op_definition
class IfOp(HloOp):
    """Runs its first region if the condition holds, and otherwise its second."""

    name = "stablehlo.if"

    pred = operand_def(TensorType)
    outputs = var_result_def(TensorType)
    true_branch = region_def("single_block")
    false_branch = region_def("single_block")

    def verify_(self) -> None:
        for region in self.regions:
            verify_region(region, 0, len(self.outputs))


@irdl_op_definition
class CaseOp(HloOp):
    """Runs the region with this number, or the last if there is none."""

    name = "stablehlo.case"

    index = operand_def(TensorType)
    outputs = var_result_def(TensorType)
    branches = var_region_def("single_block")

    def verify_(self) -> None:
        if not self.branches:
            raise VerifyException("it needs a region")
        for region in self.regions:
            verify_region(region, 0, len(self.outputs))


@irdl_op_definition
class WhileOp(HloOp):
    """`stablehlo.while(%x = %start) : tensor<f32> cond { ... } do { ... }`.

    Replaces its state by the results of `body`, for as long as `cond` holds.
    """

    name = "stablehlo.while"

    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    cond = region_def("single_block")
    body = region_def("single_block")

    def verify_(self) -> None:
        if len(self.outputs) != len(self.inputs):
            raise VerifyException("it gives a result for each operand")
        verify_region(self.cond, len(self.inputs), 1)
        verify_region(self.body, len(self.inputs), len(self.inputs))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def binding() -> tuple[Parser.UnresolvedArgument, SSAValue]:
            name, _ = parser.parse_argument(expect_type=False), parser.parse_punctuation("=")
            return name, syntax.parse_value(parser)

        pairs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, binding)
        types = parse_types(parser) if parser.parse_optional_punctuation(":") else []
        attributes = parser.parse_optional_attr_dict_with_keyword()
        arguments = [name.resolve(start.type) for name, start in pairs]
        regions = []
        for keyword in ("cond", "do"):
            parser.parse_keyword(keyword)
            regions.append(parser.parse_region(arguments))
        return cls.of([x for _, x in pairs], types, attributes.data if attributes else {}, regions)


@irdl_op_definition
class OptimizationBarrierOp(HloOp):
    """Gives its operands, and asks a compiler to move no work across it."""

    name = "stablehlo.optimization_barrier"

    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, (operands, _) = parser.parse_optional_attr_dict(), parse_items(parser, {})
        parser.parse_punctuation(":")
        return cls.of(operands, parse_types(parser), attributes)


@irdl_op_definition
class CompositeOp(HloOp):
    """A named op, with the function that defines it."""

    name = "stablehlo.composite"

    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    decomposition = prop_def(SymbolRefAttr)
    composite_attributes = opt_prop_def(DictionaryAttr)
    version = opt_prop_def(IntegerAttr)
    label = prop_def(StringAttr, prop_name="name")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        label = StringAttr(parser.parse_str_literal())
        return cls.parse_end(parser, parse_items(parser, {})[0], {"name": label})


@irdl_op_definition
class CustomCallOp(HloOp):
    """`stablehlo.custom_call @target(%x)`: an op that the compiler is expected to know by name."""

    name = "stablehlo.custom_call"

    call_target_name = prop_def(StringAttr)
    called_computations = opt_prop_def(ArrayAttr)
    backend_config = opt_prop_def(Attribute)
    has_side_effect = opt_prop_def(IntegerAttr)
    api_version = opt_prop_def(IntegerAttr)
    operand_layouts = opt_prop_def(ArrayAttr)
    result_layouts = opt_prop_def(ArrayAttr)
    output_operand_aliases = opt_prop_def(ArrayAttr)
    inputs = var_operand_def()
    outputs = var_result_def()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        target = parser.parse_symbol_name()
        return cls.parse_end(parser, syntax.parse_operands(parser), {"call_target_name": target})


OPS = (IfOp, CaseOp, WhileOp, OptimizationBarrierOp, CompositeOp, CustomCallOp)
