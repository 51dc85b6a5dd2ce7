"""Converts between Lamina's dtypes and NumPy's scalars, and xDSL's types and attributes."""

from __future__ import annotations

from functools import cache

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, VectorType
from xdsl.ir import Attribute, SSAValue
from xdsl.traits import ConstantLike
from xdsl.utils.exceptions import VerifyException

from ..support.dtypes import DType

_FLOATS = {
    DType.f16: builtin.f16,
    DType.bf16: builtin.bf16,
    DType.f32: builtin.f32,
    DType.f64: builtin.f64,
}


@cache
def ir_type(dtype: DType, lanes: int | None = None) -> Attribute:
    """The IR's type for a scalar of this dtype, or for a vector of `lanes` of them."""
    if lanes is not None:
        return VectorType(ir_type(dtype), [lanes])
    return _FLOATS.get(dtype) or IntegerType(dtype.bits)


_DTYPES = {ir_type(dtype): dtype.signless for dtype in DType}
_UNPACKED = "_lamina_unpacked"


def is_scalar(type: Attribute) -> bool:
    return type in _DTYPES


def unpack_type(type: Attribute) -> tuple[DType, int | None]:
    """The inverse of `ir_type`."""
    # xDSL hashes a type field by field, so the answer is kept in the type, and not in a table.
    fields = vars(type)
    return fields.get(_UNPACKED) or fields.setdefault(_UNPACKED, _unpack(type))


def _unpack(type: Attribute) -> tuple[DType, int | None]:
    element, lanes = type, None
    if isinstance(type, VectorType) and len(shape := type.get_shape()) == 1:
        element, lanes = type.element_type, shape[0]
    if element not in _DTYPES:
        raise VerifyException(f"{type} is not a scalar or vector type that Lamina supports")
    return _DTYPES[element], lanes


def dtype_of(type: Attribute) -> DType:
    """The signless dtype of a scalar type, or of a vector type's elements."""
    return unpack_type(type)[0]


def lanes_of(type: Attribute) -> int | None:
    """The length of a vector type, or None for a scalar type."""
    return unpack_type(type)[1]


def container_type(type: Attribute) -> Attribute:
    """The type that holds a scalar or a vector in the `llvm` dialect, by `DType.container`."""
    dtype, lanes = unpack_type(type)
    return ir_type(dtype.container, lanes)


def array_attr(value: np.ndarray) -> IntegerAttr | FloatAttr:
    """The attribute for an array of rank 0."""
    type = ir_type(DType.of(value.dtype))
    if isinstance(type, IntegerType):
        return IntegerAttr(int(value), type)
    assert isinstance(type, builtin.AnyFloat)
    return FloatAttr(float(value), type)


def attr_array(attr: Attribute) -> np.ndarray:
    """The inverse of `array_attr`."""
    if not isinstance(attr, IntegerAttr | FloatAttr):
        raise VerifyException(f"expected a scalar constant, but got {attr}")
    with np.errstate(all="ignore"):
        return np.asarray(attr.value.data).astype(dtype_of(attr.type).numpy)


def constant_array(value: SSAValue) -> np.ndarray | None:
    """The value of a scalar, if a constant op gives it."""
    attr = ConstantLike.get_constant_value(value)
    return attr_array(attr) if isinstance(attr, IntegerAttr | FloatAttr) else None
