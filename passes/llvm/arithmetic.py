"""Lowers a primitive, by the form that its record has for LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Attribute, SSAValue

from ...dialects.primitives import Primitive
from ...dialects.primitives.forms import LLVMForm
from ...dialects.scalars import dtype_of
from ...support.dtypes import DType
from ...support.targets import Target
from .devices import call_c
from .globals import Globals
from .instructions import CodeBuilder


class PrimitiveBuilder(CodeBuilder):
    """What a primitive's LLVM form is given to build with."""

    def __init__(self, code: CodeBuilder, shared: Globals) -> None:
        super().__init__(code.region, code.block, code.constants)
        self._shared = shared

    @property
    def target(self) -> Target:
        return self._shared.target

    def library(self, name: str, operands: Sequence[SSAValue], type: Attribute) -> SSAValue:
        symbol = self.library_symbol(name + "f" * (dtype_of(type) is DType.f32))
        return call_c(self, self._shared, symbol, operands, type)[0]

    def library_symbol(self, name: str) -> str:
        return name

    def form_of(self, primitive: Primitive) -> LLVMForm:
        return primitive.form("LLVM", primitive.llvm)

    def apply(
        self, primitive: Primitive, operands: Sequence[SSAValue], type: Attribute
    ) -> SSAValue:
        return self.form_of(primitive)(self, type, *operands)

    def reduce_lanes(self, combiner: Primitive, vector: SSAValue, type: Attribute) -> SSAValue:
        return combiner.form("a vector's lanes", combiner.llvm_reduction)(self, type, vector)
