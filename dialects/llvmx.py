"""The `llvmx` dialect: the instructions that upstream's `llvm` lacks, and Lamina's marks."""

from __future__ import annotations

from typing import Any, ClassVar

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ..runtime.gpu_code import GpuCode
from ..runtime.signature import Signature
from ..support.errors import CompileError
from ..support.llvm.options import LLVMOptions
from .attributes import JsonAttr

SIGNATURE = "lamina.signature"
"""On the module: how to call its entry."""
WEIGHT = "lamina.weight"
"""On an external global: the constant that the loader links it to."""
OPTIONS = "lamina.llvm"
"""On the module: how LLVM is to treat it."""
EXPORT = "lamina.export"
"""On the module: the name under which C calls it."""
GPU_CODE = "lamina.gpu"
"""On a module inside the program's: it holds the GPU's kernels, and this describes them."""
CONVENTION = "lamina.convention"
"""On a function: a calling convention that upstream does not know."""
SIGN_EXTENDED = "llvm.signext"
"""On a function's parameter or result."""
ALIGNMENT = "lamina.alignment"
"""On a call of an intrinsic: the alignment of the addresses that it takes."""
UNROLL = "lamina.unroll"
"""On a loop's back edge: unroll it fully."""


@irdl_attr_definition
class SignatureAttr(JsonAttr[Signature]):
    name = "llvmx.signature"

    KIND: ClassVar[Any] = Signature


@irdl_attr_definition
class OptionsAttr(JsonAttr[LLVMOptions]):
    name = "llvmx.options"

    KIND: ClassVar[Any] = LLVMOptions


@irdl_attr_definition
class GpuCodeAttr(JsonAttr[GpuCode]):
    name = "llvmx.gpu"

    KIND: ClassVar[Any] = GpuCode


def gpu_kernels_of(module: ModuleOp) -> tuple[ModuleOp, GpuCode] | None:
    for op in module.ops:
        if isinstance(op, ModuleOp) and isinstance(x := op.attributes.get(GPU_CODE), GpuCodeAttr):
            return op, x.data
    return None


def options_of(module: ModuleOp) -> LLVMOptions:
    attribute = module.attributes.get(OPTIONS)
    return attribute.data if isinstance(attribute, OptionsAttr) else LLVMOptions()


def signature_of(module: ModuleOp) -> Signature:
    attribute = module.attributes.get(SIGNATURE)
    if not isinstance(attribute, SignatureAttr):
        raise CompileError(f"the module has no {SIGNATURE}, so it cannot be called")
    return attribute.data


@irdl_op_definition
class FCmpOp(IRDLOperation):
    """`fcmp`, on vectors too."""

    name = "llvmx.fcmp"

    T: ClassVar = VarConstraint("T", AnyAttr())
    predicate = prop_def(StringAttr)
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$predicate $lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)"


@irdl_op_definition
class SelectOp(IRDLOperation):
    """`select`, on a vector of conditions too."""

    name = "llvmx.select"

    T: ClassVar = VarConstraint("T", AnyAttr())
    condition = operand_def()
    if_true = operand_def(T)
    if_false = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = (
        "$condition `,` $if_true `,` $if_false attr-dict `:` type($condition) `,` type($result)"
    )


@irdl_op_definition
class UIToFPOp(IRDLOperation):
    name = "llvmx.uitofp"

    operand = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$operand attr-dict `:` type($operand) `to` type($result)"


@irdl_op_definition
class AddrSpaceCastOp(IRDLOperation):
    name = "llvmx.addrspacecast"

    operand = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$operand attr-dict `:` type($operand) `to` type($result)"


@irdl_op_definition
class VectorGEPOp(IRDLOperation):
    """`getelementptr` with a vector of offsets, which gives a vector of pointers."""

    name = "llvmx.getelementptr"

    base = operand_def()
    offsets = operand_def()
    element = prop_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = (
        "$base `[` $offsets `]` attr-dict `:` functional-type(operands, results) `,` $element"
    )


LLVMX = Dialect(
    "llvmx",
    [FCmpOp, SelectOp, UIToFPOp, AddrSpaceCastOp, VectorGEPOp],
    [SignatureAttr, OptionsAttr, GpuCodeAttr],
)
