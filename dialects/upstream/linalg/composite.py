"""The ops of `linalg` that are not one nest of loops."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, IndexType, IntegerAttr, TensorType, i64
from xdsl.dialects.utils.dynamic_index_list import DynamicIndexList
from xdsl.ir import Attribute
from xdsl.irdl import (
    AnyAttr,
    AttrSizedOperandSegments,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from .structured import rank_of

_INTEGERS = DenseArrayBase.constr(i64)
_DESTINATION = VarConstraint("DESTINATION", TensorType.constr())
_TILES = (
    "(`outer_dims_perm` `=` $outer_dims_perm^)? `inner_dims_pos` `=` $inner_dims_pos "
    "`inner_tiles` `=` custom<DynamicIndexList>($inner_tiles, $static_inner_tiles) "
    "`into` $dest attr-dict `:` type($source) `->` type($dest)"
)


@irdl_op_definition
class SoftmaxOp(IRDLOperation):
    """`linalg.softmax dimension(1) ins(%x : type) outs(%y : type) -> type`."""

    name = "linalg.softmax"

    input = operand_def(AnyAttr())
    output = operand_def(AnyAttr())
    dimension = prop_def(IntegerAttr.constr(i64))
    result = opt_result_def(TensorType)

    assembly_format = (
        "attr-dict `dimension` `(` $dimension `)` `ins` `(` $input `:` type($input) `)` "
        "`outs` `(` $output `:` type($output) `)` (`->` type($result)^)?"
    )

    def verify_(self) -> None:
        if not 0 <= self.dimension.value.data < rank_of(self.input):
            raise VerifyException("its dimension is out of range")


class TilingOp(IRDLOperation):
    """It copies between a plain tensor and a packed one, whose last axes are those of a tile."""

    outer_dims_perm = opt_prop_def(_INTEGERS)
    inner_dims_pos = prop_def(_INTEGERS)
    static_inner_tiles = prop_def(_INTEGERS)
    result = result_def(_DESTINATION)

    custom_directives = (DynamicIndexList,)

    @property
    def tiled_axes(self) -> Sequence[int]:
        """The plain tensor's axis for each axis of a tile."""
        return self.inner_dims_pos.get_values()

    @property
    def outer_axes(self) -> Sequence[int]:
        """The plain tensor's axis for each of the packed one's other axes."""
        given = self.outer_dims_perm.get_values() if self.outer_dims_perm else ()
        return given or range(min(map(rank_of, self.operands[:2])))

    def verify_(self) -> None:
        plain, packed = sorted(map(rank_of, self.operands[:2]))
        tiled = self.tiled_axes
        if sorted(self.outer_axes) != [*range(plain)]:
            raise VerifyException("its outer_dims_perm is no permutation of the axes")
        counts = {len({*tiled} & {*range(plain)}), len(tiled), len(self.static_inner_tiles)}
        if counts != {packed - plain}:
            raise VerifyException("it needs one axis and one size for each axis of a tile")


@irdl_op_definition
class PackOp(TilingOp):
    """`linalg.pack %x inner_dims_pos = [0] inner_tiles = [8] into %y : ...`: it cuts tiles."""

    name = "linalg.pack"

    source = operand_def(TensorType)
    dest = operand_def(_DESTINATION)
    padding = opt_operand_def(Attribute)
    inner_tiles = var_operand_def(IndexType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    assembly_format = f"$source (`padding_value` `(` $padding^ `:` type($padding) `)`)? {_TILES}"


@irdl_op_definition
class UnpackOp(TilingOp):
    """`linalg.unpack %x inner_dims_pos = [0] inner_tiles = [8] into %y : ...`: it joins tiles."""

    name = "linalg.unpack"

    source = operand_def(TensorType)
    dest = operand_def(_DESTINATION)
    inner_tiles = var_operand_def(IndexType)

    assembly_format = f"$source {_TILES}"
