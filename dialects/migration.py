"""Brings the IR text of earlier releases up to date."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import ClassVar

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, SymbolRefAttr, i16
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import VerifyException

from ..support.dtypes import DType
from ..support.errors import blaming
from . import graph, llvm_ops, loop, primitives
from .attributes import ShapedType
from .compute.expressions import Apply, Load
from .compute.stage import Stage
from .functions import Call, Function
from .interfaces.calls import Inlining
from .locations import located_at
from .loop.structured import Compute
from .primitives.comparisons import CompareOp, Predicate
from .primitives.conversions import Conversion, ConvertOp
from .scalars import array_attr, attr_array, ir_type, lanes_of

_SPELLED_AS_STRINGS: Mapping[tuple[type[Operation], str], Callable[[str], Attribute]] = {
    (loop.ForOp, "kind"): lambda text: loop.ModeAttr(loop.Mode(text)),
    (loop.FuncOp, "inline"): lambda text: loop.InliningAttr(Inlining(text)),
    (loop.LanesOp, "combiner"): lambda text: loop.CombinerAttr(primitives.COMBINERS[text]),
    (loop.ReduceOp, "combiner"): lambda text: loop.CombinerAttr(primitives.COMBINERS[text]),
    (CompareOp, "kind"): lambda text: primitives.PredicateAttr(Predicate(text)),
    (ConvertOp, "kind"): lambda text: primitives.ConversionAttr(Conversion(text)),
}


@irdl_op_definition
class _FCmpOp(IRDLOperation):
    """The comparison of floats in version 1 of the IR, which `upgrade` makes an `llvm.fcmp`."""

    name = "llvmx.fcmp"

    T: ClassVar = VarConstraint("T", AnyAttr())
    predicate = prop_def(StringAttr)
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def()

    assembly_format = "$predicate $lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)"


def _renamed(kind: type[IRDLOperation]) -> type[IRDLOperation]:
    """A copy of an `llvm` op's class, under the name in `llvmx` that version 1 gave it."""
    return type(kind.__name__, (kind,), {**vars(kind), "name": kind.name.replace("llvm", "llvmx")})


_MOVED: Mapping[type[Operation], type[Operation]] = {
    _renamed(kind): kind
    for kind in (llvm_ops.SelectOp, llvm_ops.UIToFPOp, llvm_ops.AddrSpaceCastOp, llvm_ops.GEPOp)
}
OLD_OPS = (_FCmpOp, *_MOVED)
"""The ops that version 1 had in the `llvmx` dialect."""


def _moved(op: Operation) -> Operation:
    if isinstance(op, _FCmpOp):
        return llvm_ops.FCmpOp.of(op.predicate.data, op.operands)
    properties = {"elem_type" if key == "element" else key: x for key, x in op.properties.items()}
    return _MOVED[type(op)].create(
        operands=op.operands, result_types=op.result_types, properties=properties
    )


def _reinterpreted(value: SSAValue, dtype: DType, at: InsertPoint) -> SSAValue:
    """The same bits as another dtype. It adds a bitcast, unless it can undo one."""
    type, cast = ir_type(dtype, lanes_of(value.type)), value.owner
    if isinstance(cast, ConvertOp) and cast.kind.data is Conversion.BITCAST:
        value = cast.operand
    if value.type == type:
        return value
    result = primitives.BITCAST.spelling.build([value], type)
    Rewriter.insert_op(result.op, at)
    return result


def _half_as_bits(type: Attribute, holder: Attribute) -> DType | None:
    """The dtype of a tensor or a buffer, if that is a 16-bit float whose element is an `i16`."""
    if not isinstance(holder, ShapedType) or not holder.spec.dtype.is_half:
        return None
    return holder.spec.dtype if type == i16 or getattr(type, "element_type", None) == i16 else None


def _retype_halves(op: Operation) -> None:
    """Gives its own type to a 16-bit float that an op loads, stores, yields or passes as bits."""
    match op:
        case loop.LoadOp() if dtype := _half_as_bits(op.result.type, op.source.type):
            uses, type = list(op.result.uses), ir_type(dtype, lanes_of(op.result.type))
            value = Rewriter.replace_value_with_new_type(op.result, type)
            bits = _reinterpreted(value, DType.i16, InsertPoint.after(op))
            for use in uses:
                use.operation.operands[use.index] = bits
            if isinstance(op.fill, IntegerAttr) and op.fill.type == i16:
                op.fill = array_attr(attr_array(op.fill).view(dtype.numpy))
        case loop.StoreOp() if dtype := _half_as_bits(op.value.type, op.target.type):
            op.operands[0] = _reinterpreted(op.value, dtype, InsertPoint.before(op))
        case loop.YieldOp() if isinstance(stage := op.parent_op(), Compute) and op.operands:
            if dtype := _half_as_bits(op.operands[0].type, stage.output.type):
                op.operands[0] = _reinterpreted(op.operands[0], dtype, InsertPoint.before(op))
        case _:
            pass


def _pass_halves_as_bits(call: graph.CallOp, callee: Function) -> None:
    """Adds a stage that gives its bits, where a 16-bit float is passed for a kernel's `i16`."""
    for position, (operand, type) in enumerate(
        zip(call.operands, callee.block.arg_types, strict=False)
    ):
        if dtype := _half_as_bits(type, operand.type):
            bits = Apply(DType.i16, primitives.BITCAST, (Load(dtype, operand, ()),))
            stage = graph.ComputeOp.of(
                Stage(DType.i16, (), bits), graph.TensorType.of(DType.i16[()])
            )
            Rewriter.insert_op(stage, InsertPoint.before(call))
            call.operands[position] = stage.result


def upgrade(module: ModuleOp) -> None:
    """Rewrites a module that was read from an earlier release's text, in place.

    Version 1 kept some properties among the attributes, and wrote others as strings. It and the
    first texts of version 2 have an `i16` for each 16-bit float.
    """
    calls = list[graph.CallOp]()
    for op in list(module.walk()):
        if type(op) in OLD_OPS:
            with located_at(op), blaming(op.name):
                Rewriter.replace_op(op, _moved(op))
        if op.attributes and isinstance(op, Function | Call):
            for key in op.get_irdl_definition().properties.keys() - op.properties.keys():
                if key in op.attributes:
                    op.properties[key] = op.attributes.pop(key)
        for key, value in op.properties.items():
            if isinstance(value, StringAttr) and (read := _SPELLED_AS_STRINGS.get((type(op), key))):
                with suppress(KeyError, ValueError):  # the verifier reports it
                    op.properties[key] = read(value.data)
        with suppress(IndexError, ValueError, VerifyException):  # the verifier reports it
            _retype_halves(op)
        if isinstance(op, graph.CallOp) and isinstance(op.properties.get("callee"), SymbolRefAttr):
            calls.append(op)
    defined = {op.properties.get("sym_name"): op for op in module.ops} if calls else {}
    for call in calls:
        callee = defined.get(call.callee.root_reference)
        if isinstance(callee, loop.FuncOp) and callee.regions and callee.regions[0].blocks:
            _pass_halves_as_bits(call, callee)
