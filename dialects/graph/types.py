"""The type of an immutable tensor, and the order of its dimensions in memory."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import TensorSpec
from ...support.errors import CompileError
from ...support.sizes import Shape
from ...support.sizes.layouts import row_major
from .. import syntax
from ..attributes import ShapedType
from ..interfaces.sizes import SizeMap
from ..interfaces.types import stored_as


@dataclass(frozen=True)
class Layout:
    spec: TensorSpec
    order: tuple[int, ...]
    """The dimensions as they lie in memory, outermost first. It changes speed, never values."""

    @property
    def is_row_major(self) -> bool:
        return self.order == tuple(range(len(self.order)))

    @property
    def strides(self) -> Shape:
        stored = row_major(tuple(self.spec.shape[axis] for axis in self.order))
        return tuple(stored[self.order.index(axis)] for axis in range(len(self.order)))


@irdl_attr_definition
class TensorType(ShapedType[Layout]):
    """The type of an immutable tensor: a dtype, a shape of sizes, and an order in memory.

    `!graph.tensor<f32[N, 64, H, W], order [0, 2, 3, 1]>`

    `order` lists the dimensions as they lie in memory, outermost first, and is left out if that is
    row-major. It changes speed, and never values.
    """

    name = "graph.tensor"

    @staticmethod
    def of(spec: TensorSpec) -> TensorType:
        """The type of a row-major tensor with this dtype and shape."""
        return TensorType(Layout(spec, tuple(range(len(spec.shape)))))

    @property
    def spec(self) -> TensorSpec:
        return self.data.spec

    def map_sizes(self, function: SizeMap) -> Layout:
        return Layout(self.spec.map(function), self.data.order)

    def verify(self) -> None:
        """Checks that the order lists each dimension once, and that no size is negative."""
        if not isinstance(self.data, Layout):
            raise CompileError(f"make a tensor's type with TensorType.of({self.data})")
        if sorted(self.data.order) != list(range(len(self.spec.shape))):
            raise VerifyException("the order must list each dimension once")
        if any(isinstance(size, int) and size < 0 for size in self.spec.shape):
            raise VerifyException("a size cannot be negative")

    @classmethod
    def read(cls, parser: AttrParser) -> Layout:
        spec = syntax.parse_spec(parser)
        if not parser.parse_optional_punctuation(","):
            return Layout(spec, tuple(range(len(spec.shape))))
        parser.parse_keyword("order")
        return Layout(spec, syntax.parse_list(parser, AttrParser.parse_integer))

    def text(self) -> str:
        order = "" if self.data.is_row_major else f", order {list(self.data.order)}"
        return syntax.format_spec(self.spec) + order


def is_tensor(type: Attribute) -> bool:
    """Whether it is Lamina's type of tensor, or an author's."""
    return isinstance(stored_as(type), TensorType)


def layout_of(value: SSAValue) -> Layout:
    type = stored_as(value.type)
    assert isinstance(type, TensorType)
    return type.data
