"""The ops that change part of a tensor, and so can reuse its memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.dialects.builtin import I64, IntegerAttr, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import DType, TensorSpec
from ...support.sizes import Size
from ..attributes import SizeAttr, SizesAttr, spec_of
from ..directives import DIRECTIVES
from ..functions import fits
from ..interfaces.effects import ValueSemantics
from .types import TensorType


class Update(IRDLOperation):
    """The base class of the ops whose result is their first operand, with some elements changed.

    Where such ops lead from a state to the result that replaces it, all share one buffer.
    """

    result = result_def(TensorType)
    traits = traits_def(ValueSemantics())

    custom_directives = DIRECTIVES

    @property
    def old(self) -> SSAValue:
        return self.operands[0]


def _require_type(value: SSAValue, spec: TensorSpec, what: str) -> None:
    if not fits(value.type, TensorType.of(spec)):
        raise VerifyException(f"{what} must be {spec}")


@irdl_op_definition
class SpliceOp(Update):
    """Gives a tensor with a part written into it, from a position along one axis.

    `%y = graph.splice %x, %part axis 1 at P : !graph.tensor<f32[B, P + S]>`

    The result's extent along that axis may differ from the tensor's, so this appends as well as
    replaces. The part must lie within the result, and the two operands together must cover it.
    """

    name = "graph.splice"

    tensor = operand_def(TensorType)
    part = operand_def(TensorType)
    axis = prop_def(IntegerAttr[I64])
    start = prop_def(SizeAttr)

    assembly_format = (
        "custom<Known>($tensor, type($tensor)) `,` custom<Known>($part, type($part)) "
        "`axis` $axis `at` custom<Text>($start) attr-dict `:` type($result)"
    )

    @staticmethod
    def of(old: SSAValue, part: SSAValue, axis: int, start: Size, type: Attribute) -> SpliceOp:
        properties = {"axis": IntegerAttr(axis, i64), "start": SizeAttr(start)}
        return SpliceOp.create(operands=[old, part], properties=properties, result_types=[type])

    def verify_(self) -> None:
        spec, axis = spec_of(self.result), self.axis.value.data
        if not all(0 <= axis < len(spec_of(x).shape) for x in (*self.operands, self.result)):
            raise VerifyException(f"its operands and its result must have an axis {axis}")
        for operand in self.operands:
            shape = (*spec.shape[:axis], spec_of(operand).shape[axis], *spec.shape[axis + 1 :])
            _require_type(operand, spec.dtype[shape], "an operand")


@irdl_op_definition
class ScatterOp(Update):
    """Gives a tensor with some of its rows replaced.

    `%y = graph.scatter %x, %rows, %updates order [0, 1, 2] depth 2 : !graph.tensor<f32[B, T, 8]>`

    It sees the tensor as a matrix: with its axes in that `order`, the first `depth` number the rows
    and the others the columns. `%rows` is an `i64[N]`, and `%updates` has a row for each. They are
    written in turn, and one whose number is out of range is left out.
    """

    name = "graph.scatter"

    tensor = operand_def(TensorType)
    rows = operand_def(TensorType)
    updates = operand_def(TensorType)
    order = prop_def(SizesAttr)
    depth = prop_def(IntegerAttr[I64])

    assembly_format = (
        "custom<Known>($tensor, type($tensor)) `,` custom<Known>($rows, type($rows)) `,` "
        "custom<Known>($updates, type($updates)) `order` custom<Text>($order) `depth` $depth "
        "attr-dict `:` type($result)"
    )

    @staticmethod
    def of(
        old: SSAValue,
        rows: SSAValue,
        updates: SSAValue,
        order: Sequence[int],
        depth: int,
        type: Attribute,
    ) -> ScatterOp:
        properties = {"order": SizesAttr(tuple(order)), "depth": IntegerAttr(depth, i64)}
        operands = [old, rows, updates]
        return ScatterOp.create(operands=operands, properties=properties, result_types=[type])

    @property
    def axes(self) -> tuple[list[int], list[int]]:
        """Those that number the rows, and those that number the columns."""
        order = [axis for axis in self.order.data if isinstance(axis, int)]
        return order[: self.depth.value.data], order[self.depth.value.data :]

    def verify_(self) -> None:
        spec, count, (rows, columns) = spec_of(self.result), spec_of(self.rows).count, self.axes
        if (
            sorted(rows + columns) != [*range(len(spec.shape))]
            or len(rows) != self.depth.value.data
        ):
            raise VerifyException(
                "the order lists each axis once, and the depth is at most the rank"
            )
        width = math.prod(spec.shape[axis] for axis in columns)
        _require_type(self.old, spec, "the first operand")
        _require_type(self.rows, DType.i64[count], "the rows")
        _require_type(self.updates, spec.dtype[count, width], "the updates")
