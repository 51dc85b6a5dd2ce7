"""The text of the last phase, which holds only upstream's dialects, so that MLIR's tools take it.

Each of Lamina's attributes is written there as a string, and a weight as its global's value.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    BytesAttr,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    TensorType,
    i8,
)
from xdsl.ir import Operation
from xdsl.utils.exceptions import ParseError, VerifyException

from ..support import sizes
from ..support.archive import aligned, raw_bytes
from ..support.constants import Constant
from ..support.errors import CompileError
from . import llvmx
from .constants import ConstantAttr
from .device.offload import OFFLOAD
from .device.target import TARGET
from .locations import place_of
from .text_parser import TextParser

_WRITTEN_AS_STRINGS = (
    *(llvmx.SIGNATURE, llvmx.WEIGHT, llvmx.OPTIONS, llvmx.GPU_CODE),
    *(TARGET, OFFLOAD),
)


def is_llvm(module: ModuleOp) -> bool:
    return any(isinstance(op, llvm.FuncOp) for op in module.ops)


def _marked(module: ModuleOp) -> list[Operation]:
    return [op for op in (module, *module.ops) if op.attributes]


def _weight_of(op: Operation) -> Constant | None:
    weight = op.attributes.get(llvmx.WEIGHT)
    return weight.data if isinstance(weight, ConstantAttr) else None


@contextmanager
def as_plain_llvm(module: ModuleOp, *, with_weights: bool) -> Iterator[None]:
    """Turns Lamina's attributes into upstream's while a module is printed, and then back."""
    saved = [(op, op.attributes, op.properties) for op in _marked(module)]
    for op, attributes, properties in saved:
        if with_weights and (weight := _weight_of(op)) and weight.values.size:
            data = bytes(raw_bytes(weight.values))
            value = DenseIntOrFPElementsAttr(TensorType(i8, [len(data)]), BytesAttr(data))
            op.properties = properties | {"value": value}
        op.attributes = {
            key: StringAttr(str(x)) if key in _WRITTEN_AS_STRINGS else x
            for key, x in attributes.items()
        }
    try:
        yield
    finally:
        for op, attributes, properties in saved:
            op.attributes, op.properties = attributes, properties


def read_plain_llvm(module: ModuleOp, context: Context) -> None:
    """The inverse of `as_plain_llvm`, also for the text as MLIR prints it."""
    for op in module.walk():
        if isinstance(op, llvm.TruncOp) and isinstance(
            flags := op.properties.get("overflowFlags"), IntegerAttr
        ):
            op.overflowFlags = llvm.OverflowAttr.from_int(flags.value.data)
    for op in _marked(module):
        for key, text in op.attributes.items():
            if key in _WRITTEN_AS_STRINGS and isinstance(text, StringAttr):
                try:
                    op.attributes[key] = TextParser(context, text.data).parse_attribute()
                except (ParseError, VerifyException, ValueError) as error:
                    cause = getattr(error, "msg", error)
                    raise CompileError(f"in {key}: {cause}", place_of(op)) from None
        if (weight := _weight_of(op)) and (value := op.properties.pop("value", None)):
            if not weight.is_loaded and isinstance(value, DenseIntOrFPElementsAttr):
                weight.load(_values(value.data.data, weight))


def _values(data: bytes, weight: Constant) -> np.ndarray:
    try:
        flat = np.frombuffer(data, weight.spec.dtype.numpy)
        return aligned(flat.reshape([sizes.evaluate(size, {}) for size in weight.spec.shape]))
    except ValueError:
        raise CompileError(f"the data of {weight.name!r} is not a {weight.spec}") from None
