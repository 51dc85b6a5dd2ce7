"""The `tensor` dialect: xDSL's, with the ops that it lacks, or refuses with dynamic sizes."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DenseArrayBase, IndexType, TensorType, UnitAttr, i64
from xdsl.dialects.tensor import (
    CastOp,
    CollapseShapeOp,
    ConcatOp,
    DimOp,
    ExtractOp,
    ExtractSliceOp,
    FromElementsOp,
    InsertOp,
    InsertSliceOp,
    SplatOp,
    YieldOp,
)
from xdsl.dialects.utils.dynamic_index_list import DynamicIndexList
from xdsl.dialects.utils.reshape_ops_utils import ContiguousArrayOfIntArray
from xdsl.ir import Dialect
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
)
from xdsl.traits import Pure, SingleBlockImplicitTerminator

__all__ = [
    "BitcastOp",
    "CastOp",
    "CollapseShapeOp",
    "ConcatOp",
    "DimOp",
    "EmptyOp",
    "ExpandShapeOp",
    "ExtractOp",
    "ExtractSliceOp",
    "FromElementsOp",
    "GenerateOp",
    "InsertOp",
    "InsertSliceOp",
    "PadOp",
    "ParallelInsertSliceOp",
    "RankOp",
    "ReshapeOp",
    "SplatOp",
    "Tensor",
    "YieldOp",
]

_INTEGERS = DenseArrayBase.constr(i64)


@irdl_op_definition
class EmptyOp(IRDLOperation):
    """`tensor.empty(%n) : tensor<?xf32>`: a tensor with a shape, and no contents to speak of."""

    name = "tensor.empty"

    dynamic_sizes = var_operand_def(IndexType)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    assembly_format = "`(` $dynamic_sizes `)` attr-dict `:` type($result)"


@irdl_op_definition
class GenerateOp(IRDLOperation):
    """`tensor.generate %n {...} : tensor<?xf32>`: its body gives each element from the indices."""

    name = "tensor.generate"

    dynamic_sizes = var_operand_def(IndexType)
    body = region_def("single_block")
    result = result_def(TensorType)

    traits = traits_def(SingleBlockImplicitTerminator(YieldOp))
    assembly_format = "$dynamic_sizes $body attr-dict `:` type($result)"


@irdl_op_definition
class RankOp(IRDLOperation):
    """`tensor.rank %x : tensor<?xf32>`: the number of its axes."""

    name = "tensor.rank"

    source = operand_def()
    result = result_def(IndexType)

    traits = traits_def(Pure())
    assembly_format = "$source attr-dict `:` type($source)"


@irdl_op_definition
class BitcastOp(IRDLOperation):
    """`tensor.bitcast %x : tensor<4xui8> to tensor<4xi8>`: the same bits, as another type."""

    name = "tensor.bitcast"

    source = operand_def()
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"


@irdl_op_definition
class ReshapeOp(IRDLOperation):
    """`tensor.reshape %x(%shape) : (...) -> ...`: the same elements, with a shape from a tensor."""

    name = "tensor.reshape"

    source = operand_def()
    shape = operand_def(TensorType)
    result = result_def()

    traits = traits_def(Pure())
    assembly_format = "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"


@irdl_op_definition
class ExpandShapeOp(IRDLOperation):
    """`tensor.expand_shape %x [[0, 1]] output_shape [%n, 2] : ... into ...`: it splits axes."""

    name = "tensor.expand_shape"

    T: ClassVar = VarConstraint("T", AnyAttr())
    src = operand_def(TensorType.constr(T))
    output_shape = var_operand_def(IndexType)
    reassociation = prop_def(ContiguousArrayOfIntArray())
    static_output_shape = prop_def(_INTEGERS)
    result = result_def(TensorType.constr(T))

    traits = traits_def(Pure())
    custom_directives = (DynamicIndexList,)
    assembly_format = (
        "$src $reassociation `output_shape` "
        "custom<DynamicIndexList>($output_shape, $static_output_shape) "
        "attr-dict `:` type($src) `into` type($result)"
    )


@irdl_op_definition
class PadOp(IRDLOperation):
    """`tensor.pad %x low[1] high[%n] {...} : ... to ...`: its body gives the new elements."""

    name = "tensor.pad"

    T: ClassVar = VarConstraint("T", AnyAttr())
    source = operand_def(TensorType.constr(T))
    low = var_operand_def(IndexType)
    high = var_operand_def(IndexType)
    static_low = prop_def(_INTEGERS)
    static_high = prop_def(_INTEGERS)
    nofold = opt_prop_def(UnitAttr)
    body = region_def("single_block")
    result = result_def(TensorType.constr(T))

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(SingleBlockImplicitTerminator(YieldOp))
    custom_directives = (DynamicIndexList,)
    assembly_format = (
        "$source (`nofold` $nofold^)? `low` `` custom<DynamicIndexList>($low, $static_low) "
        "`high` `` custom<DynamicIndexList>($high, $static_high) "
        "$body attr-dict `:` type($source) `to` type($result)"
    )


@irdl_op_definition
class ParallelInsertSliceOp(IRDLOperation):
    """An `insert_slice` by which one step of an `scf.forall` adds its part to a result."""

    name = "tensor.parallel_insert_slice"

    source = operand_def(TensorType)
    dest = operand_def(TensorType)
    offsets = var_operand_def(IndexType)
    sizes = var_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    static_offsets = prop_def(_INTEGERS)
    static_sizes = prop_def(_INTEGERS)
    static_strides = prop_def(_INTEGERS)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    custom_directives = (DynamicIndexList,)
    assembly_format = InsertSliceOp.assembly_format


_OURS = (
    EmptyOp,
    GenerateOp,
    RankOp,
    BitcastOp,
    ReshapeOp,
    ExpandShapeOp,
    PadOp,
    ParallelInsertSliceOp,
)

Tensor = Dialect("tensor", [*{op.name: op for op in (*tensor.Tensor.operations, *_OURS)}.values()])
