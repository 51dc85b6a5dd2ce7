"""`!loop.buffer<f32[M, N], strides [1, M], constant>`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.sizes import Shape, Size
from .. import syntax
from ..attributes import ShapedType, SizeMap


@dataclass(frozen=True)
class Buffer:
    spec: TensorSpec
    strides: Shape
    """In elements. They are not printed when they are row-major."""
    constant: bool = False
    """Whether the contents are known at compile time, so that a schedule may pack them then."""

    @staticmethod
    def dense(spec: TensorSpec, constant: bool = False) -> Buffer:
        return Buffer(spec, sizes.row_major(spec.shape), constant)

    @property
    def bytes(self) -> Size:
        """The size of its allocation, given that the strides leave no gaps."""
        return self.spec.count * self.spec.dtype.itemsize

    def offset(self, indices: Iterable[Size]) -> Size:
        return sizes.linearize(indices, self.strides)


@irdl_attr_definition
class BufferType(ShapedType[Buffer]):
    name = "loop.buffer"

    @property
    def spec(self) -> TensorSpec:
        return self.data.spec

    def map_sizes(self, function: SizeMap) -> Buffer:
        return Buffer(
            self.spec.map(function), tuple(map(function, self.data.strides)), self.data.constant
        )

    def verify(self) -> None:
        if len(self.data.strides) != len(self.spec.shape):
            raise VerifyException("a buffer has one stride for each dimension")
        if any(isinstance(size, int) and size < 0 for size in self.spec.shape):
            raise VerifyException("a size cannot be negative")

    @classmethod
    def read(cls, parser: AttrParser) -> Buffer:
        buffer = Buffer.dense(syntax.parse_spec(parser))
        while parser.parse_optional_punctuation(","):
            if parser.parse_keyword_in(("strides", "constant")) == "strides":
                buffer = replace(buffer, strides=syntax.parse_list(parser, syntax.parse_size))
            else:
                buffer = replace(buffer, constant=True)
        return buffer

    def text(self) -> str:
        text = syntax.format_spec(self.spec)
        if self.data.strides != sizes.row_major(self.spec.shape):
            text += f", strides {syntax.format_sizes(self.data.strides)}"
        return text + (", constant" if self.data.constant else "")


def buffer_of(value: SSAValue) -> Buffer:
    assert isinstance(value.type, BufferType)
    return value.type.data
