"""The base of the ops that spell a primitive for which upstream has no op, or none for vectors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialect_interfaces.constant_materialization import ConstantMaterializationInterface
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import Pure

from ..scalars import array_attr, constant_array, dtype_of
from .record import Primitive


class PrimitiveOp(IRDLOperation, HasFolderInterface):
    """An op that applies a primitive, whose record verifies, folds and lowers it."""

    traits = traits_def(Pure())

    @property
    def primitive(self) -> Primitive:
        raise NotImplementedError

    def verify_(self) -> None:
        self.primitive.verify(self.operand_types, self.results[0].type)

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        arrays = [array for x in self.operands if (array := constant_array(x)) is not None]
        if len(arrays) < len(self.operands) or self.primitive.evaluator is None:
            return None
        result = self.primitive.evaluate(arrays, dtype_of(self.results[0].type))
        # A constant does not keep the bits of a NaN, which a bitcast would show.
        return None if np.isnan(result) else (array_attr(result),)


class ScalarConstants(ConstantMaterializationInterface):
    """Lets xDSL's folder put a folded scalar back in the IR."""

    def materialize_constant(self, value: Attribute, type: Attribute) -> Operation | None:
        if not isinstance(value, IntegerAttr | FloatAttr):
            return None
        return arith.ConstantOp(value, type)
