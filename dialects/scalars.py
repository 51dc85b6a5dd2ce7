"""Between Lamina's dtypes and literals, and xDSL's types and attributes."""

from __future__ import annotations

from functools import cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, VectorType
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from ..support.dtypes import DType
from .compute.expressions import Literal


@cache
def ir_type(dtype: DType, lanes: int | None = None) -> Attribute:
    """The type of a value in a register: a scalar, or a vector of `lanes`."""
    if lanes is not None:
        return VectorType(ir_type(dtype), [lanes])
    if dtype.signless.kind == "f":
        return {DType.f32: builtin.f32, DType.f64: builtin.f64}[dtype]
    return IntegerType(dtype.bits)


_DTYPES = {ir_type(dtype): dtype.signless for dtype in DType}


def is_scalar(type: Attribute) -> bool:
    return type in _DTYPES


@cache
def unpack_type(type: Attribute) -> tuple[DType, int | None]:
    """The inverse of `ir_type`."""
    element, lanes = type, None
    if isinstance(type, VectorType) and len(shape := type.get_shape()) == 1:
        element, lanes = type.element_type, shape[0]
    if element not in _DTYPES:
        raise VerifyException(f"{type} is not a scalar or vector type that Lamina supports")
    return _DTYPES[element], lanes


def dtype_of(type: Attribute) -> DType:
    return unpack_type(type)[0]


def lanes_of(type: Attribute) -> int | None:
    return unpack_type(type)[1]


def literal_attr(literal: Literal) -> IntegerAttr | FloatAttr:
    type = ir_type(literal.dtype)
    if isinstance(type, IntegerType):
        return IntegerAttr(int(literal.value), type)
    assert isinstance(type, builtin.AnyFloat)
    return FloatAttr(literal.value, type)


def attr_literal(attr: Attribute) -> Literal:
    if not isinstance(attr, IntegerAttr | FloatAttr):
        raise VerifyException(f"expected a scalar constant, but got {attr}")
    return Literal.of(attr.value.data, dtype_of(attr.type))
