"""Products, convolutions, factorizations and transforms."""

from __future__ import annotations

from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    TensorType,
    i1,
    i64,
)
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    var_operand_def,
)
from xdsl.parser import Parser

from .. import syntax
from .attributes import (
    ConvolutionAttr,
    DotAlgorithmAttr,
    DotAttr,
    DotAxes,
    FftTypeAttr,
    Integers,
    TransposeAttr,
    integers,
    parse_integers,
)
from .syntax import (
    Clause,
    Properties,
    TensorOp,
    array_clause,
    array_of,
    parse_items,
    precision_clause,
    word_clause,
)


@irdl_op_definition
class DotOp(TensorOp):
    """The product of vectors or matrices."""

    name = "stablehlo.dot"
    CLAUSES: ClassVar = {"precision": precision_clause}

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    precision_config = opt_prop_def(ArrayAttr)


def _paired_clause(role: str) -> Clause:
    """`[1] x [0]`: the axes of each operand that have this role."""

    def read(parser: Parser) -> Properties:
        left, _ = parse_integers(parser), parser.parse_keyword("x")
        sides = {"lhs": left, "rhs": parse_integers(parser)}
        return {f"{side}_{role}_dimensions": array_of(axes) for side, axes in sides.items()}

    return read


@irdl_op_definition
class DotGeneralOp(TensorOp):
    """Sums products over some axes. The shared axes come first, then each operand's own."""

    name = "stablehlo.dot_general"
    CLAUSES: ClassVar = {
        "batching_dims": _paired_clause("batching"),
        "contracting_dims": _paired_clause("contracting"),
        "precision": precision_clause,
        "algorithm": lambda parser: {
            "algorithm": DotAlgorithmAttr(DotAlgorithmAttr.parse_parameter(parser))
        },
    }

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    dot_dimension_numbers = prop_def(DotAttr)
    precision_config = opt_prop_def(ArrayAttr)
    algorithm = opt_prop_def(DotAlgorithmAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, found = parse_items(parser, cls.CLAUSES)
        axes = {key: integers(x) for key, x in found.items() if isinstance(x, DenseArrayBase)}
        rest = {key: x for key, x in found.items() if key not in axes}
        return cls.parse_end(
            parser, operands, {**rest, "dot_dimension_numbers": DotAttr(DotAxes(**axes))}
        )


def _padding_clause(parser: Parser) -> Properties:
    pairs = syntax.parse_list(parser, parse_integers)
    type, widths = TensorType(i64, [len(pairs), 2]), [x for pair in pairs for x in pair]
    return {"padding": DenseIntOrFPElementsAttr.from_list(type, widths)}


def _reversal_clause(parser: Parser) -> Properties:
    return {"window_reversal": DenseArrayBase.from_list(i1, parse_integers(parser))}


def _window_clause(parser: Parser) -> Properties:
    clauses = {
        "stride": array_clause("window_strides"),
        "pad": _padding_clause,
        "lhs_dilate": array_clause("lhs_dilation"),
        "rhs_dilate": array_clause("rhs_dilation"),
        "reverse": _reversal_clause,
    }
    with parser.in_braces():
        return parse_items(parser, clauses)[1]


class Convolution(TensorOp):
    """What the two convolutions share."""

    CLAUSES: ClassVar = {
        "dim_numbers": lambda parser: {
            "dimension_numbers": ConvolutionAttr(ConvolutionAttr.read(parser))
        },
        "window": _window_clause,
    }

    inputs = var_operand_def(TensorType)
    dimension_numbers = prop_def(ConvolutionAttr)
    window_strides = opt_prop_def(Integers)
    padding = opt_prop_def(Integers)
    lhs_dilation = opt_prop_def(Integers)
    rhs_dilation = opt_prop_def(Integers)
    window_reversal = opt_prop_def(Integers)
    feature_group_count = prop_def(IntegerAttr)
    batch_group_count = prop_def(IntegerAttr)
    precision_config = opt_prop_def(ArrayAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = syntax.parse_operands(parser)
        return cls.parse_end(parser, operands, parse_items(parser, cls.CLAUSES)[1])


@irdl_op_definition
class ConvolutionOp(Convolution):
    """Slides a kernel over an image, and sums its products with the pixels that it covers."""

    name = "stablehlo.convolution"


@irdl_op_definition
class DynamicConvOp(Convolution):
    """`convolution`, with its padding as a third operand."""

    name = "stablehlo.dynamic_conv"


@irdl_op_definition
class CholeskyOp(TensorOp):
    """The triangular factor of each positive definite matrix."""

    name = "stablehlo.cholesky"
    CLAUSES: ClassVar = {
        "lower": lambda parser: {"lower": IntegerAttr.from_bool(parser.parse_boolean())}
    }

    a = operand_def(TensorType)
    lower = opt_prop_def(IntegerAttr)


@irdl_op_definition
class TriangularSolveOp(TensorOp):
    """Solves `a @ x = b`, or `x @ a = b`, for a triangular `a`."""

    name = "stablehlo.triangular_solve"

    a = operand_def(TensorType)
    b = operand_def(TensorType)
    left_side = prop_def(IntegerAttr)
    lower = prop_def(IntegerAttr)
    unit_diagonal = prop_def(IntegerAttr)
    transpose_a = prop_def(TransposeAttr)


@irdl_op_definition
class FftOp(TensorOp):
    """A Fourier transform along the last axes."""

    name = "stablehlo.fft"
    CLAUSES: ClassVar = {
        "type": word_clause("fft_type", FftTypeAttr),
        "length": array_clause("fft_length"),
    }

    operand = operand_def(TensorType)
    fft_type = prop_def(FftTypeAttr)
    fft_length = prop_def(Integers)


OPS = (DotOp, DotGeneralOp, ConvolutionOp, DynamicConvOp, CholeskyOp, TriangularSolveOp, FftOp)
