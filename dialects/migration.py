"""Brings IR text of version 1 up to date."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.rewriter import Rewriter

from ..support.errors import blaming
from . import llvm_ops, loop, primitives
from .functions import Call, Function
from .interfaces.calls import Inlining
from .locations import located_at
from .primitives.comparisons import CompareOp, Predicate
from .primitives.conversions import Conversion, ConvertOp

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


def upgrade(module: ModuleOp) -> None:
    """Rewrites a module that was read from version 1 text, in place.

    Version 1 kept some properties among the attributes, and wrote others as strings.
    """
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
