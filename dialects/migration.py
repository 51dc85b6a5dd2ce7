"""Brings IR text of version 1 up to date. Only its generic form needs that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation

from . import loop, primitives
from .functions import Call, Function
from .interfaces.calls import Inlining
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


def upgrade(module: ModuleOp) -> None:
    """Version 1 kept some properties among the attributes, and wrote others as strings."""
    for op in module.walk():
        if op.attributes and isinstance(op, Function | Call):
            for key in op.get_irdl_definition().properties.keys() - op.properties.keys():
                if key in op.attributes:
                    op.properties[key] = op.attributes.pop(key)
        for key, value in op.properties.items():
            if isinstance(value, StringAttr) and (read := _SPELLED_AS_STRINGS.get((type(op), key))):
                with suppress(KeyError, ValueError):  # the verifier reports it
                    op.properties[key] = read(value.data)
