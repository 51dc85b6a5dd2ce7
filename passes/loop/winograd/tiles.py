"""The loops that take one convolution's tiles through Winograd's kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.ir import Block, SSAValue

from ....dialects import loop
from ....dialects.attributes import spec_of
from ....dialects.compute import expressions
from ....dialects.compute.expressions import Given, Load, replace_node
from ....dialects.compute.stage import Stage
from ....dialects.loop.steps import split_names
from ....support import sizes
from ....support.constants import derive_later
from ....support.dtypes import DType
from ....support.sizes import Shape, Size, Variable
from ....support.sizes.axes import Axis
from ....support.sizes.facts import Facts, at_most
from ....support.sizes.layouts import delinearize
from ...access import offset_of
from ...schedule.cpu.tasks import TASKS_PER_THREAD
from .convolutions import Convolution
from .guard import OUTPUTS, PATCH
from .kernels import BLOCK_TILES, Kernels, product_stage
from .weights import weight_transform

_F32 = DType.f32


def _allocate(block: Block, *shape: Size) -> SSAValue:
    block.add_op(op := loop.AllocOp.of(loop.Buffer.dense(_F32[shape])))
    return op.result


def _view(block: Block, source: SSAValue, offset: Size, shape: Shape, strides: Shape) -> SSAValue:
    type = loop.BufferType(loop.Buffer(spec_of(source).dtype[shape], strides))
    block.add_op(op := loop.ViewOp.of(source, offset, type))
    return op.result


def _rows(block: Block, source: SSAValue, index: Size, *count: Size) -> SSAValue:
    """One of a buffer's outermost rows, or a `count` of them."""
    buffer = loop.buffer_of(source)
    shape, strides = (*count, *buffer.spec.shape[1:]), buffer.strides
    return _view(block, source, index * strides[0], shape, strides[-len(shape) :])


def _parallel(block: Block, name: str, count: Size) -> tuple[Block, Size]:
    """Adds a loop, and returns its body and its index."""
    axis = Axis(sizes.index(f"winograd.{name}"), count)
    block.add_op(op := loop.ForOp.of([axis], loop.Mode.PARALLEL))
    return op.body.block, axis.index


@dataclass(frozen=True)
class TileLoops:
    """The tiles of all the images are numbered in a row, and any run of them is done together."""

    found: Convolution
    target: SSAValue
    kernels: Kernels
    facts: Facts

    @property
    def grid(self) -> list[Size]:
        tiles = (sizes.ceildiv(axis.extent, OUTPUTS) for axis in self.found.places)
        return [*(axis.extent for axis in self.found.batch), *tiles]

    def build(self, block: Block) -> None:
        """Takes the tiles in blocks that stay in cache, if those are enough for all the threads.

        Otherwise all take each step together, and the weights are read only once.
        """
        found, count, machine = self.found, math.prod(self.grid), self.kernels.target
        spec = _F32[PATCH, PATCH, found.channel.extent, found.filter.extent]
        weights = loop.ConstantOp.of(derive_later(spec, weight_transform, found.weights))
        block.add_op(weights)
        channels = found.channel.extent + found.filter.extent
        conditions = self.facts.simplify_all(
            [
                at_most(BLOCK_TILES * PATCH**2 * channels * _F32.itemsize, machine.l2_bytes),
                at_most(TASKS_PER_THREAD * machine.threads * BLOCK_TILES, count),
            ]
        )
        if any(map(self.facts.refutes, conditions)):
            self._run(block, weights.result, 0, count, room=count)
            return
        if conditions:
            block.add_op(choice := loop.IfOp.of(conditions))
            self._run(choice.else_body.block, weights.result, 0, count, room=count)
            block = choice.then_body.block
        body, index = _parallel(block, "block", sizes.ceildiv(count, BLOCK_TILES))
        first = BLOCK_TILES * index
        self._run(
            body, weights.result, first, sizes.minimum(count - first, BLOCK_TILES), BLOCK_TILES
        )

    def _run(self, block: Block, weights: SSAValue, first: Size, count: Size, room: Size) -> None:
        found = self.found
        patches = _allocate(block, room, PATCH, PATCH, found.channel.extent)
        body, tile = _parallel(block, "patch", count)
        self._read(body, first + tile, _rows(body, patches, tile))

        products = _allocate(block, room, PATCH, PATCH, found.filter.extent)
        if room == count and isinstance(math.prod(self.grid[-2:]), int):
            # The default rules fit a register tile to a known number of rows.
            compute = loop.ComputeOp.of(product_stage(patches, weights), products)
            block.add_op(loop.GroupOp.of(Block([compute])))
        else:
            used = [_rows(block, each, 0, count) for each in (patches, products)]
            block.add_op(self.kernels.multiply(used[0], weights, used[1]))

        body, tile = _parallel(block, "tile", count)
        sums = _allocate(body, OUTPUTS, OUTPUTS, found.filter.extent)
        body.add_op(self.kernels.transform_back(_rows(body, products, tile), sums))
        self._finish(body, first + tile, sums)

    def _corner(self, tile: Size) -> dict[Variable, Size]:
        """The indices of a tile's first result."""
        *batch, y, x = delinearize(tile, self.grid)
        names = (axis.variable for axis in (*self.found.batch, *self.found.places))
        return dict(zip(names, (*batch, OUTPUTS * y, OUTPUTS * x), strict=True))

    def _read(self, block: Block, tile: Size, patch: SSAValue) -> None:
        found, corner = self.found, self._corner(tile)
        rows, columns = found.spans
        at = corner | {x.place: x.first for x in found.spans} | {found.channel.variable: 0}
        shape = (*(self.facts.simplify(x.length) for x in found.spans), found.channel.extent)
        offset = sizes.substitute(offset_of(found.pixel), at)
        image = _view(block, found.image.source, offset, shape, (rows.stride, columns.stride, 1))
        top, left = (corner[x.place] - x.first for x in found.spans)
        block.add_op(self.kernels.transform_patch(image, top, left, patch))

    def _finish(self, block: Block, tile: Size, sums: SSAValue) -> None:
        """Stores the results of a tile that lie in the image, after the stage's epilogue."""
        found, corner, stage = self.found, self._corner(tile), self.found.stage
        assert stage.reduction is not None
        sides = ((x.variable, x.extent - corner[x.variable]) for x in found.places)
        axes = (*(Axis(name, sizes.minimum(n, OUTPUTS)) for name, n in sides), found.filter)
        values = corner | {x.variable: corner[x.variable] + x.index for x in found.places}
        total = Load(_F32, sums, tuple(axis.index for axis in axes))
        later = Given(_F32, None)
        value = expressions.substitute(replace_node(stage.body, stage.reduction, later), values)
        place = Load(
            stage.dtype, self.target, tuple(values.get(x.variable, x.index) for x in stage.axes)
        )
        window = Stage(stage.dtype, axes, place).window(loop.buffer_of(self.target).strides)
        assert window is not None
        own = Stage(stage.dtype, axes, replace_node(value, later, total))
        view = _view(block, self.target, window[0], own.spec.shape, window[1])
        block.add_op(group := loop.GroupOp.of(Block([loop.ComputeOp.of(own, view)])))
        filter = found.filter.variable
        steps = (
            loop.Step("split", (filter, self.kernels.lanes)),
            loop.Step("vectorize", split_names(filter)[1:]),
        )
        group.schedule = loop.ScheduleAttr((loop.Variant(steps),))
