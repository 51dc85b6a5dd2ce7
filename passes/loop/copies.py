"""The small pieces that bufferization builds with: views of part of a buffer, copies and loads."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, SSAValue

from ...dialects import graph, loop
from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import Load
from ...dialects.compute.stage import Stage
from ...dialects.scalars import ir_type
from ...support import sizes
from ...support.sizes import Shape, Size
from ...support.sizes.axes import Axis


@dataclass(frozen=True)
class Box:
    """The elements of a buffer that lie within a shape, from an offset on."""

    buffer: SSAValue
    shape: Shape
    offset: Size = 0

    def view(self, block: Block) -> SSAValue:
        """Appends a view of them. It has the buffer's strides, or the last of those."""
        whole = loop.buffer_of(self.buffer)
        strides = whole.strides[len(whole.strides) - len(self.shape) :]
        type = loop.BufferType(loop.Buffer(whole.spec.dtype[self.shape], strides))
        if self.offset == 0 and type == self.buffer.type:
            return self.buffer
        block.add_op(view := loop.ViewOp.of(self.buffer, self.offset, type))
        return view.result


def buffer_for(tensor: SSAValue) -> loop.Buffer:
    layout = graph.layout_of(tensor)
    return loop.Buffer(layout.spec, layout.strides)


def allocate(tensor: SSAValue, block: Block) -> SSAValue:
    block.add_op(allocation := loop.AllocOp.of(buffer_for(tensor)))
    return allocation.result


def copy(source: SSAValue, target: SSAValue) -> loop.GroupOp:
    """A kernel that fills the target with the source's elements at the same indices."""
    spec = spec_of(target)
    axes = tuple(Axis(sizes.index(f"i{n}"), extent) for n, extent in enumerate(spec.shape))
    element = Load(spec.dtype.signless, source, tuple(axis.index for axis in axes))
    return loop.GroupOp.of(Block([loop.ComputeOp.of(Stage(spec.dtype, axes, element), target)]))


def load(buffer: SSAValue, block: Block, *position: int) -> SSAValue:
    block.add_op(op := loop.LoadOp.of(buffer, position, ir_type(spec_of(buffer).dtype)))
    return op.result
