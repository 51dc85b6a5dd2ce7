"""A function's buffers: making them, taking views of them, and checked loads and stores."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....dialects import loop
from ....dialects.compute.expressions import Check, apply
from ....dialects.primitives import ULT
from ....lang.kernel.emitter import BlockScope, Emitter
from ....lang.scalar import Scalar, where
from ....support import sizes
from ....support.dtypes import DType, TensorSpec
from ....support.errors import CompileError
from ....support.sizes import Shape, Size
from ....support.sizes.extremes import greatest
from ....support.sizes.facts import Condition, at_most, less
from ....support.sizes.layouts import linearize
from ..scalars import index
from .layouts import Layout, dense_layout
from .memrefs import Memref, Root, Value
from .merging import for_each_root

_NEVER = Condition(-1)


def _is_modest(bound: Size) -> bool:
    """Whether it says more than that no size passes `LIMIT`, for which there is never room."""
    return sizes.estimate(bound) < sizes.LIMIT // 2


class Memory:
    """An allocation that outlives its block is *reserved*: its buffer is made outside that block.

    If a loop may still hold it when it runs again, it has several buffers, and takes a free one.
    """

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        self.roots: dict[SSAValue, Sequence[Root]] = {}
        """By the value of the source whose memory they are."""
        self.written: set[BlockArgument] = set()
        """The source's arguments that may be written."""
        self._addresses = itertools.count(1)
        self._reserved: dict[SSAValue, BlockScope] = {}
        self._views: dict[tuple[BlockScope, Root, Size, loop.Buffer], SSAValue] = {}

    # Buffers

    def add_root(self, buffer: SSAValue) -> Root:
        """For a buffer of the present scope."""
        return Root(next(self._addresses), buffer, self.emitter.scope)

    def _new_root(self, spec: TensorSpec) -> Root:
        return self.add_root(self.emitter.add(loop.AllocOp.of(loop.Buffer.dense(spec))).results[0])

    def reserve(self, allocation: SSAValue, dtype: DType, count: int) -> None:
        """Adds placeholders for an allocation's buffers, whose size is found only later."""
        self.roots[allocation] = roots = [self._new_root(dtype[0]) for _ in range(count)]
        self._reserved[allocation] = self.emitter.scope
        for root in roots:
            root.scope = None

    def allocate(
        self,
        spec: TensorSpec,
        layout: Layout | None = None,
        origin: SSAValue | None = None,
        holders: Sequence[Memref] = (),
    ) -> Memref:
        """New memory, for the source's value `origin`. It is apart from the `holders`."""
        dense = dense_layout(spec.shape)
        layout = layout or dense
        self.emitter.require(layout.conditions, f"the strides in its type do not suit {spec}")
        stored = spec if layout == dense else spec.dtype[layout.room]
        if origin is not None and origin in self._reserved:
            roots = self._fill_reservation(origin, stored)
        else:
            roots = [self._new_root(stored)]
            self.roots |= {origin: roots} if origin else {}
        address = self._free_address(roots, holders)
        made = Memref(tuple(roots), address, layout.room, layout.offset, spec.shape, layout.strides)
        return replace(made, crowding=int(layout != dense and 0 in layout.strides))

    def _fill_reservation(self, allocation: SSAValue, spec: TensorSpec) -> Sequence[Root]:
        emitter, home = self.emitter, self._reserved[allocation]
        shape = tuple(self._room(extent, home) for extent in spec.shape)
        emitter.require(map(at_most, spec.shape, shape), "an allocation passes its reserved size")
        for root in self.roots[allocation]:
            placeholder = root.buffer.owner
            assert isinstance(placeholder, Operation)
            with emitter.inside(home):
                buffer = loop.Buffer.dense(TensorSpec(spec.dtype, shape))
                root.buffer, root.scope = emitter.add(loop.AllocOp.of(buffer)).results[0], home
            Rewriter.replace_op(placeholder, [], [root.buffer])
        return self.roots[allocation]

    def _room(self, extent: Size, home: BlockScope) -> Size:
        if (most := self.bound(extent, home)) is None:
            raise CompileError(
                "this memory is used after the branch or the iteration that allocates it, so its "
                "size needs a bound that is known before; allocate it outside"
            )
        return home.facts.simplify(sizes.maximum(most, 0))

    def bound(self, extent: Size, home: BlockScope | None = None) -> Size | None:
        """The most that an extent can be, in the sizes of an outer scope or else in the symbols."""
        scope = self.emitter.scope
        between = list(itertools.takewhile(lambda each: each is not home, scope.chain()))
        ranges = {name: size for each in reversed(between) for name, size in each.ranges.items()}
        checked = {
            name: sizes.minimum(
                sizes.variable(name), *filter(_is_modest, scope.facts.bounds(name)[1])
            )
            for name, size in ranges.items()
            if size is None
        }
        most = greatest(sizes.substitute(extent, checked), ranges, scope.facts)
        return None if most is None or sizes.variables(most) & ranges.keys() else most

    def _free_address(self, roots: Sequence[Root], holders: Sequence[Memref]) -> Size:
        """Of the first root that none of the holders is in. There are more roots than holders."""
        address = index(roots[-1].address)
        for root in reversed(roots[:-1]):
            is_free = reduce(Scalar.__and__, (index(x.address) != root.address for x in holders))
            address = where(is_free, index(root.address), address)
        return self.emitter.named(address.expr) if address.size is None else address.size

    def view(self, memref: Memref) -> SSAValue:
        """A buffer for a memref that has one root.

        It is made as far out as it can be, so that a loop holds no view that does not move with it.
        """
        (root,), emitter = memref.roots, self.emitter
        self.require_element(memref)
        whole, wanted = loop.buffer_of(root.buffer), loop.Buffer(memref.spec, memref.strides)
        if root.scope and memref.offset == 0 and wanted == replace(whole, constant=False):
            return root.buffer
        used = sizes.variables(memref.offset, *memref.shape, *memref.strides)
        scopes = emitter.scope.chain()
        home = next(x for x in scopes if root.scope in (x, None) or x.ranges.keys() & used)
        if (key := (home, root, memref.offset, wanted)) not in self._views:
            with emitter.inside(home):
                op = loop.ViewOp.of(root.buffer, memref.offset, loop.BufferType(wanted))
                self._views[key] = emitter.add(op).results[0]
        return self._views[key]

    def require_element(self, memref: Memref) -> None:
        """The base of an allocation is a memref of rank 0, even if the allocation is empty."""
        if not memref.shape:
            self.emitter.require([less(0, memref.room)], "an empty memref has no first element")

    # Accesses

    def begin_write(self, memref: Memref) -> bool:
        """Notes that a memref of one root is about to be written. Returns whether it can be."""
        (root,) = memref.roots
        if root.global_name:
            raise CompileError(
                f"this writes the global @{root.global_name}, but a program keeps nothing from one "
                "call to the next; pass that memref as an argument"
            )
        if loop.buffer_of(root.buffer).constant:
            self.emitter.require([_NEVER], "a constant cannot be written")
            return False
        self.written.update([root.argument] if root.argument else [])
        return True

    def positions(self, memref: Memref, indices: Sequence[Scalar]) -> list[Size | SSAValue]:
        """The indices of an access, each proved to be in range or else checked."""
        emitter, positions = self.emitter, list[Size | SSAValue]()
        if len(indices) != len(memref.shape):
            raise CompileError(f"{memref.spec} takes {len(memref.shape)} indices")
        for axis, (scalar, extent) in enumerate(zip(indices, memref.shape, strict=True)):
            reason = f"an index is out of range for axis {axis} of a memref"
            if (size := emitter.index_size(scalar)) is not None:
                emitter.require((Condition(size), less(size, extent)), reason)
                positions.append(size)
            else:
                is_inside = apply(ULT, scalar.expr, index(extent).expr)
                check = Check(DType.i64, is_inside, scalar.expr, emitter.message(reason))
                positions.append(emitter.value(Scalar(check, DType.i64)))
        return positions

    def load(self, memref: Memref, positions: Sequence[Size | SSAValue]) -> Scalar:
        """The caller has checked the positions."""

        def emit(known: Memref) -> Sequence[Value]:
            return [self.emitter.load(self.view(known), positions)]

        (element,) = for_each_root(self.emitter, [memref], emit)
        assert isinstance(element, Scalar)
        return element

    def store(self, value: Scalar, memref: Memref, positions: Sequence[Size | SSAValue]) -> None:
        """The caller has checked the positions.

        Passes take a view's elements to be apart. If they may not be, the store goes by address.
        """
        indices = [x for x in positions if not isinstance(x, SSAValue)]
        is_apart = self.emitter.scope.facts.proves(at_most(memref.crowding, 0))
        if not is_apart and len(indices) == len(positions):
            positions = [memref.offset + linearize(indices, memref.strides)]
            memref = replace(memref, offset=0, shape=(memref.room,), strides=(1,))

        def emit(known: Memref) -> Sequence[Value]:
            if self.begin_write(known):
                self.emitter.store(value, self.view(known), positions)
            return ()

        for_each_root(self.emitter, [memref], emit)

    def extents(self, values: Sequence[Scalar]) -> Shape:
        """Integers as the sizes of a memref, each checked to be one."""
        shape = [self.emitter.size(value, signs=[1]) for value in values]
        is_negative = [self.emitter.scope.facts.refutes(Condition(size)) for size in shape]
        self.emitter.require(map(Condition, shape), "a memref's size cannot be negative")
        return tuple(
            0 if refuted else size for size, refuted in zip(shape, is_negative, strict=True)
        )
