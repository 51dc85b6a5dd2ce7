"""The `fixed` dialect: tensors of 16-bit fixed-point numbers, whose arithmetic saturates."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Dialect, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

import lamina as lm
from lamina import authoring, f32, i16, i32, ops
from lamina.authoring import ConvertibleType, Expandable, TensorType, TextAttr, spec_of


@dataclass(frozen=True)
class Format:
    spec: authoring.TensorSpec
    fraction: int
    """How many of the bits are after the point."""


@irdl_attr_definition
class FixedType(TextAttr[Format], TypeAttribute, ConvertibleType):
    """`!fixed.tensor<i16[N], 8>`: each integer `n` stands for `n / 2**8`."""

    name = "fixed.tensor"

    @property
    def storage(self):
        return TensorType.of(self.data.spec)

    @classmethod
    def read(cls, parser):
        spec = authoring.parse_spec(parser)
        parser.parse_punctuation(",")
        return Format(spec, parser.parse_integer())

    def text(self):
        return f"{authoring.format_spec(self.data.spec)}, {self.data.fraction}"

    def map_sizes(self, function):
        return Format(self.data.spec.map(function), self.data.fraction)

    def verify(self):
        if self.data.spec.dtype is not i16 or self.data.fraction not in range(1, 16):
            raise VerifyException("it is stored in i16, with from 1 to 15 bits of fraction")


def _saturated(wide):
    return ops.clip(wide, -(2**15), 2**15 - 1).astype(i16)


class _Cast(IRDLOperation, Expandable):
    traits = traits_def(Pure())
    assembly_format = "operands attr-dict `:` type(operands) `to` type(results)"

    def verify_(self):
        source, result = spec_of(self.operands[0]), spec_of(self.results[0])
        if source.shape != result.shape or f32 not in (source.dtype, result.dtype):
            raise VerifyException("it converts to or from f32, and keeps the shape")


@irdl_op_definition
class DecodeOp(_Cast):
    """Gives the float32 that each number stands for, which is exact."""

    name = "fixed.decode"

    x = operand_def(FixedType)
    result = result_def(TensorType)

    def expand(self, x):
        return x.astype(f32) / 2**self.x.type.data.fraction


@irdl_op_definition
class EncodeOp(_Cast, HasFolderInterface):
    """Rounds each float32 to the nearest fixed-point number."""

    name = "fixed.encode"

    x = operand_def(TensorType)
    result = result_def(FixedType)

    def fold(self):
        """Encoding what was just decoded gives it back."""
        decode = self.x.owner
        is_round_trip = isinstance(decode, DecodeOp) and decode.x.type == self.result.type
        return (decode.x,) if is_round_trip else None

    def expand(self, x):
        return ops.rint(x * 2**self.result.type.data.fraction).astype(i16)


class _Binary(IRDLOperation, Expandable):
    T: ClassVar = VarConstraint("T", base(FixedType))
    a = operand_def(T)
    b = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$a `,` $b attr-dict `:` type($result)"


@irdl_op_definition
class AddOp(_Binary):
    """The sum, or the nearest number that the type has."""

    name = "fixed.add"

    def expand(self, a, b):
        return _saturated(a.astype(i32) + b)


@irdl_op_definition
class MulOp(_Binary):
    """The product, rounded to the nearest number that the type has, and up on a tie."""

    name = "fixed.mul"

    def expand(self, a, b):
        fraction = self.result.type.data.fraction
        return _saturated((a.astype(i32) * b + 2 ** (fraction - 1)) >> fraction)


def _apply(kind, type, *tensors):
    """`type` gives the result's, from the first operand."""
    return authoring.apply_op(
        lambda *values: kind.create(operands=values, result_types=[type(values[0])]), *tensors
    )


def encode(x, fraction):
    return _apply(EncodeOp, lambda x: FixedType(Format(i16[spec_of(x).shape], fraction)), x)


def decode(x):
    return _apply(DecodeOp, lambda x: TensorType.of(f32[spec_of(x).shape]), x)


def add(a, b):
    return _apply(AddOp, lambda a: a.type, a, b)


def mul(a, b):
    return _apply(MulOp, lambda a: a.type, a, b)


EXTENSION = lm.Extension(
    name="fixed",
    dialects=[Dialect("fixed", [EncodeOp, DecodeOp, AddOp, MulOp], [FixedType])],
    fingerprint=hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
)
