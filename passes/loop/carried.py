"""The part of `loop-bufferize` that gives buffers to a loop's state.

A state whose shape varies lies at the start of a flat block. If it is updated in place, the axis
along which it grows is outermost there, so its elements stay put whatever the block's size.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i64
from xdsl.ir import Block, SSAValue

from ...dialects import device, graph, llvmx, loop
from ...dialects.locations import place_of
from ...support import sizes
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError
from ...support.sizes import Size, Variable
from ...support.sizes.facts import Facts, at_most
from ...support.sizes.overflow import does_not_wrap
from ..device.memory import DATA_BYTES
from .copies import Box, copy, load


@dataclass(frozen=True)
class Storage:
    """The block that holds one tensor, whatever its shape is."""

    block: SSAValue
    outermost: int | None
    declared_bytes: int | None = None
    """The block's size, if that is only what an export has declared, and so must be checked."""

    def buffer(self, spec: TensorSpec, block: Block) -> SSAValue:
        """Appends the ops that give a buffer of this shape. Earlier ones are then stale."""
        order = sorted(range(len(spec.shape)), key=lambda axis: axis != self.outermost)
        type = loop.BufferType(loop.Buffer(spec, graph.Layout(spec, tuple(order)).strides))
        if isinstance(self.block.owner, loop.GrowableOp):
            block.add_op(op := loop.GrowOp.create(operands=[self.block], result_types=[type]))
            return op.result
        if (most := self.declared_bytes) is not None:
            conditions = (*does_not_wrap(type.data.bytes), at_most(type.data.bytes, most))
            message = f"a buffer needs more than the {most} bytes that were declared"
            block.add_op(loop.RequireOp.of(conditions, message))
        block.add_op(op := loop.ViewOp.of(self.block, 0, type))
        return op.result


@dataclass(frozen=True)
class Fixed:
    """A state whose shape stays. Its spare buffer is its home, if it is updated in place."""

    home: SSAValue
    spare: SSAValue

    def present(self, block: Block) -> SSAValue:
        return self.home

    first = present

    def before_step(self, block: Block) -> tuple[SSAValue, SSAValue]:
        """The buffers for the old value and for the new."""
        return self.home, self.spare

    def after_step(self, new: SSAValue, block: Block) -> None:
        if new is not self.home:
            block.add_op(copy(new, self.home))


@dataclass(frozen=True)
class Varying:
    """A state whose shape varies. It has the methods of `Fixed`, which here append ops."""

    home: Storage
    spare: Storage | None
    """None if it is updated in place."""
    initial: TensorSpec
    old: TensorSpec
    new: TensorSpec

    def first(self, block: Block) -> SSAValue:
        return self.home.buffer(self.initial, block)

    def present(self, block: Block) -> SSAValue:
        return self.home.buffer(self.old, block)

    def before_step(self, block: Block) -> tuple[SSAValue, SSAValue]:
        if self.spare:
            return self.present(block), self.spare.buffer(self.new, block)
        axis, shapes = (
            self.home.outermost,
            enumerate(zip(self.old.shape, self.new.shape, strict=True)),
        )
        shape = tuple(sizes.maximum(old, new) if n == axis else old for n, (old, new) in shapes)
        room = self.home.buffer(self.old.dtype[shape], block)
        return Box(room, self.old.shape).view(block), Box(room, self.new.shape).view(block)

    def after_step(self, new: SSAValue, block: Block) -> None:
        if self.spare:
            block.add_op(copy(new, self.home.buffer(self.new, block)))


class VaryingExtents:
    """Keeps the extents that vary in one loop, each in a cell."""

    def __init__(
        self, op: graph.LoopOp, facts: Facts, measured: Collection[Variable], block: Block
    ) -> None:
        """Appends the cells to `block`. `measured` are the symbols that come from data."""
        self._op, self._block, self._courses = op, block, op.courses()
        self._cells = {name: self._allocate(DType.i64[()]) for name in self._courses}
        self._store({name: first for name, (first, _) in self._courses.items()}, block)
        module = op.get_toplevel_object()
        assert isinstance(module, ModuleOp)
        bound = module.attributes.get(DATA_BYTES)
        self._declared_bytes = bound.value.data if isinstance(bound, IntegerAttr) else None
        self._refusal = _refusal(module)
        limits = graph.extent_limits(op, facts)
        if self._refusal is None:  # a limit may be far above what is needed
            limits = {name: x for name, x in limits.items() if name in graph.final_extents(op)}
        elif most := self._declared_bytes:
            fixed = (
                each for each in limits.items() if sizes.variables(each[1]).isdisjoint(measured)
            )
            limits = {name: limit for name, limit in fixed if sizes.estimate(limit) <= most}
        self._limits = limits
        self.bounded = {name: sizes.minimum(sizes.variable(name), x) for name, x in limits.items()}
        """Some extents in a form that lets the memory for a step be planned."""

    def varies(self, spec: TensorSpec) -> bool:
        return not sizes.variables(*spec.shape).isdisjoint(self._courses)

    def carry(self, spec: TensorSpec, axis: int | None, *, in_place: bool) -> Varying:
        """Makes room for a state. `axis` is the one along which it changes in place."""
        first, following = ({x: course[n] for x, course in self._courses.items()} for n in (0, 1))
        home, spare = self._storage(spec, axis), None if in_place else self._storage(spec, None)
        return Varying(home, spare, _with(spec, first), spec, _with(spec, following))

    def _storage(self, spec: TensorSpec, outermost: int | None) -> Storage:
        if not self.varies(largest := _with(spec, self._limits)):
            return Storage(self._allocate(spec.dtype[largest.count]), outermost)
        if most := self._declared_bytes:
            return Storage(self._allocate(spec.dtype[most // spec.dtype.itemsize]), outermost, most)
        if self._refusal:
            message = f"nothing bounds the shape of a loop's state, {spec}; {self._refusal}"
            raise CompileError(message, place_of(self._op))
        type = loop.BufferType(loop.Buffer.dense(spec.dtype[0]))
        self._block.add_op(op := loop.GrowableOp.create(result_types=[type]))
        return Storage(op.result, outermost)

    def bind(self, block: Block) -> None:
        """Gives the symbols their present values, for the rest of a block."""
        for name, cell in self._cells.items():
            block.add_op(loop.LetOp.of(name, load(cell, block)))

    def advance(self, block: Block) -> None:
        self._store({name: then for name, (_, then) in self._courses.items()}, block)

    def _store(self, values: Mapping[Variable, Size], block: Block) -> None:
        for name, size in values.items():
            value = loop.IndexOp.of(size, i64)
            block.add_ops([value, loop.StoreOp.of(value.result, self._cells[name], [])])

    def _allocate(self, spec: TensorSpec) -> SSAValue:
        self._block.add_op(op := loop.AllocOp.of(loop.Buffer.dense(spec)))
        return op.result


def _with(spec: TensorSpec, values: Mapping[Variable, Size]) -> TensorSpec:
    return spec.map(lambda size: sizes.substitute(size, values))


def _refusal(module: ModuleOp) -> str | None:
    """What to tell the user, if the program has no heap on which a block could grow."""
    if llvmx.EXPORT in module.attributes:
        return "an export allocates nothing, so give the loop a count, or declare max_bytes"
    return "on a GPU, give the loop a count" if device.gpu_of(module) else None
