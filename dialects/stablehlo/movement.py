"""The ops that make tensors, and those that rearrange or pick their elements.

A `dynamic_` op takes as a tensor of integers what its plain form has in an attribute or a type.
"""

from __future__ import annotations

from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    TensorType,
)
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import Parser

from .. import syntax
from .attributes import (
    GatherAttr,
    GeneratorAttr,
    Integers,
)
from .syntax import (
    HloOp,
    TensorOp,
    array_clause,
    array_of,
    integer_clause,
    word_clause,
)


@irdl_op_definition
class ConstantOp(TensorOp):
    """`stablehlo.constant dense<1.0> : tensor<f32>`."""

    name = "stablehlo.constant"

    value = prop_def(DenseIntOrFPElementsAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, start = parser.parse_optional_attr_dict(), parser.pos
        if not isinstance(value := parser.parse_attribute(), DenseIntOrFPElementsAttr):
            parser.raise_error("expected dense elements", start)
        return cls.of((), [value.type], {**attributes, "value": value})


@irdl_op_definition
class IotaOp(TensorOp):
    """Each element is its position along one axis."""

    name = "stablehlo.iota"
    CLAUSES: ClassVar = {"dim": integer_clause("iota_dimension")}

    iota_dimension = prop_def(IntegerAttr)


@irdl_op_definition
class DynamicIotaOp(TensorOp):
    """`iota`, with its shape as an operand."""

    name = "stablehlo.dynamic_iota"
    CLAUSES: ClassVar = {"dim": integer_clause("iota_dimension")}

    output_shape = operand_def(TensorType)
    iota_dimension = prop_def(IntegerAttr)


@irdl_op_definition
class RngBitGeneratorOp(HloOp):
    """Random bits from a key and a counter, and the state for the next bits."""

    name = "stablehlo.rng_bit_generator"
    CLAUSES: ClassVar = {"algorithm": word_clause("rng_algorithm", GeneratorAttr)}

    initial_state = operand_def(TensorType)
    rng_algorithm = prop_def(GeneratorAttr)
    output_state = result_def(TensorType)
    output = result_def(TensorType)


@irdl_op_definition
class GetDimensionSizeOp(TensorOp):
    """The extent of one axis, as a `tensor<i32>`."""

    name = "stablehlo.get_dimension_size"
    CLAUSES: ClassVar = {"dim": integer_clause("dimension")}

    operand = operand_def(TensorType)
    dimension = prop_def(IntegerAttr)


@irdl_op_definition
class BitcastConvertOp(TensorOp):
    """The same bits as another type. A last axis holds the narrow parts of a wide element."""

    name = "stablehlo.bitcast_convert"

    operand = operand_def(TensorType)


@irdl_op_definition
class ReshapeOp(TensorOp):
    """The same elements in row-major order, with the result's shape."""

    name = "stablehlo.reshape"

    operand = operand_def(TensorType)


@irdl_op_definition
class DynamicReshapeOp(TensorOp):
    """`reshape`, with its shape as an operand."""

    name = "stablehlo.dynamic_reshape"

    operand = operand_def(TensorType)
    output_shape = operand_def(TensorType)


@irdl_op_definition
class TransposeOp(TensorOp):
    """Puts the axes in another order."""

    name = "stablehlo.transpose"
    CLAUSES: ClassVar = {"dims": array_clause("permutation")}

    operand = operand_def(TensorType)
    permutation = prop_def(Integers)


@irdl_op_definition
class ReverseOp(TensorOp):
    """Reverses some axes."""

    name = "stablehlo.reverse"
    CLAUSES: ClassVar = {"dims": array_clause("dimensions")}

    operand = operand_def(TensorType)
    dimensions = prop_def(Integers)


@irdl_op_definition
class BroadcastOp(TensorOp):
    """Repeats a tensor along new leading axes."""

    name = "stablehlo.broadcast"
    CLAUSES: ClassVar = {"sizes": array_clause("broadcast_sizes")}

    operand = operand_def(TensorType)
    broadcast_sizes = prop_def(Integers)


@irdl_op_definition
class BroadcastInDimOp(TensorOp):
    """Gives each axis a place in the result, and repeats the tensor to fill that."""

    name = "stablehlo.broadcast_in_dim"
    CLAUSES: ClassVar = {"dims": array_clause("broadcast_dimensions")}

    operand = operand_def(TensorType)
    broadcast_dimensions = prop_def(Integers)


@irdl_op_definition
class DynamicBroadcastInDimOp(TensorOp):
    """`broadcast_in_dim`, with its shape as an operand."""

    name = "stablehlo.dynamic_broadcast_in_dim"
    CLAUSES: ClassVar = {"dims": array_clause("broadcast_dimensions")}

    operand = operand_def(TensorType)
    output_dimensions = operand_def(TensorType)
    broadcast_dimensions = prop_def(Integers)
    known_expanding_dimensions = opt_prop_def(Integers)
    known_nonexpanding_dimensions = opt_prop_def(Integers)


@irdl_op_definition
class ConcatenateOp(TensorOp):
    """Joins tensors along an axis."""

    name = "stablehlo.concatenate"
    CLAUSES: ClassVar = {"dim": integer_clause("dimension")}

    inputs = var_operand_def(TensorType)
    dimension = prop_def(IntegerAttr)


@irdl_op_definition
class PadOp(TensorOp):
    """Adds a value before, after and between the elements. A negative width removes elements."""

    name = "stablehlo.pad"
    CLAUSES: ClassVar = {
        "low": array_clause("edge_padding_low"),
        "high": array_clause("edge_padding_high"),
        "interior": array_clause("interior_padding"),
    }

    operand = operand_def(TensorType)
    padding_value = operand_def(TensorType)
    edge_padding_low = prop_def(Integers)
    edge_padding_high = prop_def(Integers)
    interior_padding = prop_def(Integers)


@irdl_op_definition
class DynamicPadOp(TensorOp):
    """`pad`, with its widths as operands."""

    name = "stablehlo.dynamic_pad"

    operand = operand_def(TensorType)
    padding_value = operand_def(TensorType)
    edge_padding_low = operand_def(TensorType)
    edge_padding_high = operand_def(TensorType)
    interior_padding = operand_def(TensorType)


@irdl_op_definition
class SliceOp(TensorOp):
    """`stablehlo.slice %x [0:4, 1:9:2]`: a start, a limit and a stride for each axis."""

    name = "stablehlo.slice"

    operand = operand_def(TensorType)
    start_indices = prop_def(Integers)
    limit_indices = prop_def(Integers)
    strides = prop_def(Integers)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def bounds() -> tuple[int, int, int]:
            start, _ = parser.parse_integer(), parser.parse_punctuation(":")
            limit, has_stride = parser.parse_integer(), parser.parse_optional_punctuation(":")
            return start, limit, parser.parse_integer() if has_stride else 1

        operand = syntax.parse_value(parser)
        axes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, bounds)
        names = enumerate(("start_indices", "limit_indices", "strides"))
        return cls.parse_end(
            parser, [operand], {key: array_of(x[n] for x in axes) for n, key in names}
        )


@irdl_op_definition
class RealDynamicSliceOp(TensorOp):
    """`slice`, with its bounds as operands."""

    name = "stablehlo.real_dynamic_slice"

    operand = operand_def(TensorType)
    start_indices = operand_def(TensorType)
    limit_indices = operand_def(TensorType)
    strides = operand_def(TensorType)


@irdl_op_definition
class DynamicSliceOp(TensorOp):
    """A window of a fixed shape, at starts that are operands. It is moved until it fits."""

    name = "stablehlo.dynamic_slice"
    CLAUSES: ClassVar = {"sizes": array_clause("slice_sizes")}

    operand = operand_def(TensorType)
    start_indices = var_operand_def(TensorType)
    slice_sizes = prop_def(Integers)


@irdl_op_definition
class DynamicUpdateSliceOp(TensorOp):
    """Replaces a window, at starts that are operands. It is moved until it fits."""

    name = "stablehlo.dynamic_update_slice"

    operand = operand_def(TensorType)
    update = operand_def(TensorType)
    start_indices = var_operand_def(TensorType)


@irdl_op_definition
class GatherOp(TensorOp):
    """A `dynamic_slice` for each vector of indices."""

    name = "stablehlo.gather"

    operand = operand_def(TensorType)
    start_indices = operand_def(TensorType)
    dimension_numbers = prop_def(GatherAttr)
    slice_sizes = prop_def(Integers)
    indices_are_sorted = opt_prop_def(IntegerAttr)


@irdl_op_definition
class DynamicGatherOp(TensorOp):
    """`gather`, with the window's shape as an operand."""

    name = "stablehlo.dynamic_gather"

    operand = operand_def(TensorType)
    start_indices = operand_def(TensorType)
    slice_sizes = operand_def(TensorType)
    dimension_numbers = prop_def(GatherAttr)
    indices_are_sorted = opt_prop_def(IntegerAttr)


OPS = (
    ConstantOp,
    IotaOp,
    DynamicIotaOp,
    RngBitGeneratorOp,
    GetDimensionSizeOp,
    BitcastConvertOp,
    ReshapeOp,
    DynamicReshapeOp,
    TransposeOp,
    ReverseOp,
    BroadcastOp,
    BroadcastInDimOp,
    DynamicBroadcastInDimOp,
    ConcatenateOp,
    PadOp,
    DynamicPadOp,
    SliceOp,
    RealDynamicSliceOp,
    DynamicSliceOp,
    DynamicUpdateSliceOp,
    GatherOp,
    DynamicGatherOp,
)
