"""The type of a buffer: memory with a shape and strides."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import TensorSpec
from ...support.sizes import Shape, Size
from ...support.sizes.layouts import linearize, row_major
from .. import syntax
from ..attributes import ShapedType
from ..interfaces.sizes import SizeMap


@dataclass(frozen=True)
class Buffer:
    """What a `BufferType` holds: a dtype, a shape, strides, and where the memory is."""

    spec: TensorSpec
    """The dtype and the shape."""
    strides: Shape
    """The distance between neighbours along each axis, in elements."""
    constant: bool = False
    """Whether the contents are known at compile time, so that a schedule may pack them then."""
    space: str | None = None
    """The device whose memory holds it, printed `in "name"`. None is the host."""

    @staticmethod
    def dense(spec: TensorSpec, constant: bool = False) -> Buffer:
        """A row-major buffer of this dtype and shape, in the host's memory."""
        return Buffer(spec, row_major(spec.shape), constant)

    @property
    def is_dense(self) -> bool:
        """Whether it is row-major. The stride of an axis of one element does not matter."""
        steps = zip(self.spec.shape, self.strides, row_major(self.spec.shape), strict=True)
        return all(extent == 1 or stride == wanted for extent, stride, wanted in steps)

    @property
    def bytes(self) -> Size:
        """The size of its allocation in bytes, given that the strides leave no gaps."""
        return self.spec.count * self.spec.dtype.itemsize

    def offset(self, indices: Iterable[Size]) -> Size:
        """How many elements of memory lie before the element at these indices."""
        return linearize(indices, self.strides)


@irdl_attr_definition
class BufferType(ShapedType[Buffer]):
    """The type of memory that holds a tensor's elements: a dtype, a shape and strides.

    `!loop.buffer<f32[M, N], strides [1, M], constant>`

    Strides count elements, and are left out if they are row-major. `constant` says that the
    contents are known at compile time, and cannot be written. `in "gpu"` names the device whose
    memory holds the buffer.
    """

    name = "loop.buffer"

    @property
    def spec(self) -> TensorSpec:
        return self.data.spec

    def map_sizes(self, function: SizeMap) -> Buffer:
        spec = self.spec.map(function)  # first, which gives the symbols their order
        return replace(self.data, spec=spec, strides=tuple(map(function, self.data.strides)))

    @property
    def is_immutable(self) -> bool:
        return self.data.constant

    def verify(self) -> None:
        """Checks that there is one stride for each dimension, and that no size is negative."""
        if len(self.data.strides) != len(self.spec.shape):
            raise VerifyException("a buffer has one stride for each dimension")
        if any(isinstance(size, int) and size < 0 for size in self.spec.shape):
            raise VerifyException("a size cannot be negative")

    @classmethod
    def read(cls, parser: AttrParser) -> Buffer:
        buffer = Buffer.dense(syntax.parse_spec(parser))
        while parser.parse_optional_punctuation(","):
            keyword = parser.parse_keyword_in(("strides", "constant", "in"))
            if keyword == "strides":
                buffer = replace(buffer, strides=syntax.parse_list(parser, syntax.parse_size))
            elif keyword == "in":
                buffer = replace(buffer, space=parser.parse_str_literal())
            else:
                buffer = replace(buffer, constant=True)
        return buffer

    def text(self) -> str:
        text = syntax.format_spec(self.spec)
        if self.data.strides != row_major(self.spec.shape):
            text += f", strides {syntax.format_sizes(self.data.strides)}"
        text += ", constant" if self.data.constant else ""
        return text + (f", in {syntax.format_string(self.data.space)}" if self.data.space else "")


def buffer_of(value: SSAValue) -> Buffer:
    assert isinstance(value.type, BufferType)
    return value.type.data
