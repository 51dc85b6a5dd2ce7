"""Upstream's element types as dtypes, and its dense attributes as NumPy arrays."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    Signedness,
)
from xdsl.ir import Attribute

from ...support.archive import aligned
from ...support.dtypes import DType
from ...support.errors import CompileError

_WIDTHS = (8, 16, 32, 64)

ELEMENT_TYPES: Mapping[Attribute, DType] = {
    builtin.i1: DType.bool,
    **{IntegerType(n): DType[f"i{n}"] for n in _WIDTHS},
    **{IntegerType(n, Signedness.UNSIGNED): DType[f"u{n}"] for n in _WIDTHS},
    **{IntegerType(n, Signedness.SIGNED): DType[f"i{n}"] for n in _WIDTHS},
    builtin.IndexType(): DType.i64,
    builtin.f16: DType.f16,
    builtin.bf16: DType.bf16,
    builtin.f32: DType.f32,
    builtin.f64: DType.f64,
}
"""Those that Lamina takes. Callers see a signless integer as a signed one."""

_NOT_STRUCTURE = re.compile(r"[^\[\],]+")
_WORD = re.compile(r"[^\[\],\s]+")


def element_type(type: Attribute) -> Attribute:
    """Of a tensor or a memref. A scalar's is its own type."""
    return type.element_type if isinstance(type, builtin.TensorType | builtin.MemRefType) else type


def element_dtype(type: Attribute) -> DType:
    """The dtype of a scalar, or of a tensor's or a memref's elements."""
    if (dtype := ELEMENT_TYPES.get(element_type(type))) is None:
        raise CompileError(f"the type {type} is not supported")
    return dtype


def upstream_type(dtype: DType) -> Attribute:
    """The inverse of `element_dtype`."""
    if dtype.is_nibble:
        raise CompileError(f"Lamina does not write {dtype} as upstream MLIR; convert it first")
    return next(type for type, each in ELEMENT_TYPES.items() if each is dtype)


def array_of(attr: Attribute) -> np.ndarray:
    """The values of a dense attribute or a number. One value all over takes no memory."""
    if isinstance(attr, IntegerAttr):
        dtype = element_dtype(attr.type)
        return np.asarray(np.uint64(attr.value.data % 2**64).astype(dtype.numpy))
    if isinstance(attr, FloatAttr):
        with np.errstate(all="ignore"):
            return np.asarray(attr.value.data).astype(element_dtype(attr.type).numpy)
    if not isinstance(attr, DenseIntOrFPElementsAttr):
        raise CompileError(f"expected a number or a dense attribute, but got {attr}")
    dtype, shape = element_dtype(attr.type), attr.get_shape()
    bits = np.frombuffer(attr.data.data, f"u{dtype.itemsize}")
    is_splat = bits.size > 1 and bits[0] == bits[-1] and bool((bits == bits[0]).all())
    bits = bits[:1].copy() if is_splat else bits
    values = bits != 0 if dtype is DType.bool else bits.view(dtype.numpy)
    return np.broadcast_to(values[0], shape) if is_splat else aligned(values.reshape(shape))


def dense_attr(type: Any, values: np.ndarray) -> DenseIntOrFPElementsAttr:
    """The inverse of `array_of`, for a tensor or memref type."""
    stored = -values.astype(np.int8) if values.dtype == np.bool_ else values  # as xDSL does
    return DenseIntOrFPElementsAttr(type, BytesAttr(stored.tobytes()))


def hexadecimal(values: np.ndarray) -> str:
    """The literal that `read_bytes` reads. One value all over is written once."""
    values = values if any(values.strides) else np.asarray(values.flat[0])
    if values.dtype == np.bool_:
        values = np.packbits(values if values.ndim else np.full(8, values), bitorder="little")
    return f'"0x{values.tobytes().hex().upper()}"'


def read_bytes(data: bytes | memoryview, dtype: DType, shape: Sequence[int]) -> np.ndarray:
    """The array that a hexadecimal literal holds. Raises `ValueError` if it has another size."""
    count = math.prod(shape)
    values = np.frombuffer(data, np.uint8 if dtype is DType.bool else dtype.numpy)
    if dtype is DType.bool:
        if values.size == -(-count // 8):  # eight to a byte
            values = np.unpackbits(values, count=count, bitorder="little")
        values = values != 0
    return np.broadcast_to(values[0], shape) if values.size == 1 else values.reshape(shape)


def read_literal(text: str, dtype: DType, shape: Sequence[int]) -> np.ndarray:
    """The array that nested lists spell, or one number. Raises `ValueError` if they do not fit."""
    words = _WORD.findall(text)
    values = _read_floats(words, dtype) if dtype.kind == "f" else _read_integers(words, dtype)
    structure = _NOT_STRUCTURE.sub("", text)
    if not structure and values.size == 1:
        return np.broadcast_to(values[0], shape)
    expected = ""
    for extent in reversed(shape if words else ()):
        expected = f"[{','.join([expected] * extent)}]"
    if words and structure != expected:
        raise ValueError("the lists have another shape")
    return values.reshape(shape)


def _read_floats(words: Sequence[str], dtype: DType) -> np.ndarray:
    """A hexadecimal number gives a float's bits."""
    with np.errstate(all="ignore"):
        values = np.array([0.0 if x[:2] == "0x" else float(x) for x in words]).astype(dtype.numpy)
    bits = values.view(f"u{dtype.itemsize}")
    for position, word in enumerate(words):
        if word[:2] == "0x":
            bits[position] = int(word, 16)
    return values


def _read_integers(words: Sequence[str], dtype: DType) -> np.ndarray:
    """A signless integer may be written with a sign or without."""
    truths = {"true": 1, "false": 0} if dtype is DType.bool else {}
    numbers = [truths[x] if x in truths else int(x, 16 if "x" in x else 10) for x in words]
    if not all(-(2 ** (dtype.bits - 1)) <= number < 2**dtype.bits for number in numbers):
        raise ValueError("a number is out of range")
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype.numpy)
