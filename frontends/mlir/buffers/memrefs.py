"""What the conversion knows of a memref: the buffers that it may be in, and where in them.

The `loop` dialect has no pointers. So a memref is no value there: it is a description, made of
sizes, from which each access gets a view. Where control flow chooses a memref, its address says
which buffer holds it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from xdsl.ir import BlockArgument, SSAValue

from ....dialects import loop
from ....lang.kernel.emitter import BlockScope
from ....lang.scalar import Scalar
from ....support.dtypes import DType, TensorSpec
from ....support.sizes import Shape, Size
from ....support.sizes.layouts import row_major

_FIRST_EXTENT = 4
"""In `Memref.fields`."""


@dataclass(eq=False)
class Root:
    """A buffer with memory of its own: an argument, an allocation or a constant."""

    address: int
    """Stands for its pointer. No other root of the function has it."""
    buffer: SSAValue
    scope: BlockScope | None
    """The scope that holds the buffer. None while that is a placeholder."""
    argument: BlockArgument | None = None
    """The argument of the source's function that it is, or is a copy of."""
    global_name: str | None = None
    """The name of the global variable that it is, unless that is declared constant."""
    is_window: bool = False
    """Whether it is a part of a caller's buffer, whose start and end are not known."""


@dataclass(frozen=True)
class Memref:
    """Its elements all lie within its allocation: the op that made it has checked that."""

    roots: tuple[Root, ...]
    """Those that it may be in, in the order of their addresses."""
    address: Size
    room: Size
    """The number of elements in its allocation."""
    offset: Size
    shape: Shape
    strides: Shape
    crowding: Size = 0
    """Above 0 if two of its elements may be one, as with a stride of 0."""

    @staticmethod
    def whole(root: Root) -> Memref:
        """All the elements of a root, as they lie."""
        buffer = loop.buffer_of(root.buffer)
        return Memref(
            (root,), root.address, buffer.spec.count, 0, buffer.spec.shape, buffer.strides
        )

    @property
    def dtype(self) -> DType:
        return loop.buffer_of(self.roots[0].buffer).spec.dtype

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.dtype, self.shape)

    @property
    def count(self) -> Size:
        return math.prod(self.shape)

    @property
    def fields(self) -> tuple[Size, ...]:
        """All its sizes, in one row."""
        return self.address, self.room, self.offset, self.crowding, *self.shape, *self.strides

    def is_extent(self, field: int) -> bool:
        return 0 <= field - _FIRST_EXTENT < len(self.shape)

    def with_fields(self, roots: Iterable[Root], fields: Sequence[Size]) -> Memref:
        address, room, offset, crowding, *rest = fields
        ordered, rank = sorted(set(roots), key=lambda root: root.address), len(self.shape)
        shape, strides = tuple(rest[:rank]), tuple(rest[rank:])
        return Memref(tuple(ordered), address, room, offset, shape, strides, crowding)

    def among(self, roots: Sequence[Root]) -> Memref:
        """The same memref, where it is known to be in one of these."""
        address = self.address if roots[1:] else roots[0].address
        return replace(self, roots=tuple(roots), address=address)

    def reshaped(self, shape: Sequence[Size]) -> Memref:
        """A dense memref that starts where this does."""
        return replace(self, shape=tuple(shape), strides=row_major(tuple(shape)))

    def may_overlap(self, other: Memref) -> bool:
        return not set(self.roots).isdisjoint(other.roots)


Value: TypeAlias = Scalar | Memref
"""What stands for a value of the source. A tensor is a memref that nothing writes."""
