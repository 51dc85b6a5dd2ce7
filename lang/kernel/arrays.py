"""A kernel's buffers and their views: where each lies, and each access to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.compute.expressions import Index, apply
from ...dialects.compute.stage import Stage
from ...dialects.primitives import ULE
from ...support import sizes
from ...support.constants import Constant
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError
from ...support.sizes import Shape, Size
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Facts, at_most, equal, less
from ...support.sizes.layouts import linearize, row_major
from ..indexing import from_start
from ..scalar import Scalar, as_scalar
from .emitter import BlockScope, Emitter, cut_off
from .inferences import Inferences
from .mirrors import Mirrors
from .overlap import Part, Root, are_apart, find_race
from .views import (
    MAX_DIVISOR_WEIGHT,
    assuming_nonempty,
    shortened,
    shortened_axes,
    shortened_indices,
)


def axes_for(shape: Shape) -> tuple[Axis, ...]:
    return tuple(Axis(sizes.index(f"i{n}"), extent) for n, extent in enumerate(shape))


@dataclass(frozen=True)
class Array:
    buffer: SSAValue
    part: Part
    """The elements of the root that it covers, with an axis for each of its own dimensions."""
    frozen: str | None = None
    """Why it cannot be written, or None if it can."""

    @property
    def spec(self) -> TensorSpec:
        return loop.buffer_of(self.buffer).spec

    def root_indices(self, indices: Sequence[Size]) -> tuple[Size, ...]:
        values = {axis.variable: index for axis, index in zip(self.part.axes, indices, strict=True)}
        return tuple(sizes.substitute(index, values) for index in self.part.indices)


@dataclass
class ParallelAccesses:
    """The accesses inside one parallel loop to arrays from outside it."""

    body: BlockScope
    facts: Facts
    """What is known before the loop."""
    accesses: dict[Part, bool] = field(default_factory=dict)
    lines: dict[Part, str] = field(default_factory=dict)

    def race(self, grid: Sequence[Axis]) -> tuple[Part, Part] | None:
        return find_race(grid, self.accesses, self.facts)

    def error(self, race: tuple[Part, Part]) -> CompileError:
        lines = " and ".join(dict.fromkeys(f"`{self.lines[part]}`" for part in race))
        return CompileError(
            f"iterations of this loop may touch the same element of {race[0].root.name}, in "
            f"{lines}; if they never do, declare it with independent=True"
        )

    def refuse_other_uses(self, total: Array, name: str) -> None:
        """Refuses any access to the memory of a total, which is not whole until the loop ends."""
        for part, line in self.lines.items():
            if not are_apart(part, total.part, self.facts):
                raise CompileError(f"this loop adds up {name}, and also uses it in `{line}`")


class Arrays:
    def __init__(self, emitter: Emitter, inferred: Inferences) -> None:
        self.emitter, self.inferred = emitter, inferred
        self._parameters: set[Root] = set()
        self._watches: list[ParallelAccesses] = []
        self._wholes: dict[Root, Array] = {}
        self._rooms: dict[Root, Root] = {}
        self._placed: dict[Operation, loop.ViewOp] = {}
        self.mirrors = Mirrors(emitter, inferred)

    # Making arrays

    def parameter(self, buffer: SSAValue, name: str) -> Array:
        array = self.adopt(buffer, name)
        self._parameters.add(array.part.root)
        return array

    def allocate(self, spec: TensorSpec) -> Array:
        buffer = self.emitter.add(loop.AllocOp.of(loop.Buffer.dense(spec))).results[0]
        return self.adopt(buffer, "a local buffer", len(self._watches))

    def constant(self, constant: Constant) -> Array:
        buffer = self.emitter.add(loop.ConstantOp.of(constant)).results[0]
        return self.adopt(buffer, "a constant", frozen="an array from Python is a constant")

    def adopt(
        self, buffer: SSAValue, name: str, shared_by: int = 0, frozen: str | None = None
    ) -> Array:
        """Makes a root of a buffer that overlaps no other root."""
        axes = axes_for(shape := loop.buffer_of(buffer).spec.shape)
        part = Part(Root(name, shape, shared_by), tuple(axis.index for axis in axes), axes)
        return self._wholes.setdefault(part.root, Array(buffer, part, frozen))

    def private(self, shared: Array) -> Array:
        """The same memory as a root of its own, which no iterations of the next loop share."""
        return self.adopt(shared.buffer, "a local buffer", len(self._watches) + 1)

    def place_in(self, local: Array, room: Array) -> None:
        """Puts a local buffer at the start of another, which is free for as long as it is used."""
        op = local.buffer.owner
        assert isinstance(op, loop.AllocOp)
        self._placed[op] = view = loop.ViewOp.of(room.buffer, 0, op.result.type)
        Rewriter.insert_op(view, InsertPoint.before(op))
        self._rooms[local.part.root] = room.part.root

    def homes(self, root: Root) -> list[Array]:
        """The whole of a root, then the buffer that it has been placed in, and so on outwards."""
        roots = [root]
        while roots[-1] in self._rooms:
            roots.append(self._rooms[roots[-1]])
        return [self._wholes[each] for each in roots]

    def is_shared(self, root: Root) -> bool:
        """Whether it is from outside a parallel loop that is open."""
        return root.shared_by < len(self._watches)

    def finish(self) -> None:
        """Removes the allocations of the buffers that were placed in others."""
        for op, view in self._placed.items():
            Rewriter.replace_op(op, [], view.results)

    def view(self, source: Array, stage: Stage) -> Array | None:
        """The stage, which is one load of `source`, as a view. None if no strides express it."""
        emitter, buffer = self.emitter, loop.buffer_of(source.buffer)
        repeats = (
            None
            if _is_injective(stage, emitter.scope.facts)
            else "a broadcast view repeats its elements"
        )
        if (window := stage.window(buffer.strides)) is None:
            stage = assuming_nonempty(stage, buffer.spec.shape, emitter.scope.facts)
            window = stage.window(buffer.strides)
        facts, (load,) = inside(emitter.scope.facts, stage.axes), stage.loads
        indices = tuple(map(facts.simplify, source.root_indices(load.direct_indices)))
        part = Part(source.part.root, indices, stage.axes)
        if window is None:
            if all(step is not None for step in _dense_strides(part)):
                self._prefer_dense(part.root)
            return None
        memory, offset = source.buffer, window[0]
        if isinstance(outer := memory.owner, loop.ViewOp):
            memory, offset = outer.source, outer.offset.data + offset
        offset, *strides = (shortened(emitter, size) for size in (offset, *window[1]))
        flat = offset + linearize((axis.index for axis in part.axes), strides)
        frozen, is_dense = source.frozen or repeats, loop.buffer_of(memory).is_dense
        part = shortened_axes(emitter, part, repeats=bool(frozen))
        part = shortened_indices(emitter, part, flat if is_dense else None)
        return Array(self.emit_view(memory, offset, part, strides), part, frozen)

    def with_short_extents(self, array: Array) -> Array:
        """The same elements, with a name for each extent that is too long to divide by."""
        repeats, strides = bool(array.frozen), loop.buffer_of(array.buffer).strides
        part = shortened_axes(self.emitter, array.part, MAX_DIVISOR_WEIGHT, repeats=repeats)
        if part == array.part:
            return array
        return Array(self.emit_view(array.buffer, 0, part, strides), part, array.frozen)

    def emit_view(
        self, memory: SSAValue, offset: Size, part: Part, strides: Sequence[Size]
    ) -> SSAValue:
        spec = TensorSpec(loop.buffer_of(memory).spec.dtype, tuple(x.extent for x in part.axes))
        type = loop.BufferType(loop.Buffer(spec, tuple(strides)))
        return self.emitter.add(loop.ViewOp.of(memory, offset, type)).results[0]

    def is_dense(self, array: Array) -> bool:
        """Whether an array is row-major.

        If it would be so were its parameter row-major, that parameter is made so, and the
        translation starts again.
        """

        def are_dense(strides: Sequence[Size | None]) -> bool:
            shape, facts = array.spec.shape, self.emitter.scope.facts
            return all(
                extent == 1 or (stride is not None and facts.proves(equal(stride, wanted)))
                for extent, stride, wanted in zip(shape, strides, row_major(shape), strict=True)
            )

        if are_dense(loop.buffer_of(array.buffer).strides):
            return True
        if are_dense(_dense_strides(array.part)):
            self._prefer_dense(array.part.root)
        return False

    def _prefer_dense(self, root: Root) -> None:
        if root in self._parameters:
            self.inferred.mark_dense(root.name)

    # Accesses

    def load(self, array: Array, key: Sequence[Any]) -> Scalar:
        return self.emitter.load(array.buffer, self._positions(array, key, writes=False))

    def store(self, array: Array, key: Sequence[Any], value: Scalar) -> None:
        self.emitter.store(value, array.buffer, self._positions(array, key, writes=True))

    def _positions(
        self, array: Array, key: Sequence[Any], *, writes: bool
    ) -> list[Size | SSAValue]:
        positions = list[Size | SSAValue]()
        for axis, (index, extent) in enumerate(
            zip(map(as_scalar, key), array.spec.shape, strict=True)
        ):
            if index.dtype.kind not in "iu":
                raise CompileError(f"an index must be an integer, not {index.dtype}")
            reason = f"an index is out of range for axis {axis} of {array.spec}"
            if (size := self.emitter.index_size(index)) is None:
                positions.append(self._checked(index, extent, reason))
            else:
                positions.append(self._in_range(size, size, extent, reason))
        unknown = {
            n: sizes.index(f"data{n}", signed=True)
            for n, x in enumerate(positions)
            if isinstance(x, SSAValue)
        }
        indices = [
            sizes.variable(unknown[n]) if isinstance(x, SSAValue) else x
            for n, x in enumerate(positions)
        ]
        part = Part(array.part.root, array.root_indices(indices), (), frozenset(unknown.values()))
        self.touch(replace(array, part=part), writes=writes)
        return positions

    def _in_range(self, index: Size, shown: Size, extent: Size, reason: str) -> Size:
        """Checks an index, and counts it from the start."""
        conditions = less(index, extent), at_most(-extent, index)
        self.emitter.require(conditions, reason, {"index": shown, "size": extent})
        return from_start(index, extent)

    def _checked(self, index: Scalar, extent: Size, reason: str) -> SSAValue:
        """Checks an index from data. One in range costs one comparison; a negative one branches."""
        emitter = self.emitter
        position, cell = index.astype(DType.i64), emitter.cell(DType.i64)
        emitter.store(position, cell)
        unusual = Scalar(apply(ULE, Index(extent), position.expr), DType.bool)
        arms = emitter.arms(unusual)
        with emitter.inside(arms[0]):
            size, exact = emitter.let(cut_off(index)), emitter.let(position.expr)
            emitter.store(self._in_range(size, exact, extent, reason), cell)
        emitter.add(
            loop.BranchOp.of(emitter.value(unusual), arms[0].block, arms[1].block, rare=True)
        )
        return emitter.value(emitter.load(cell))

    def touch(self, array: Array, *, writes: bool) -> None:
        """Records that an array is about to be read or written. Record an op's reads first."""
        part, scope = array.part, self.emitter.scope
        if writes and array.frozen:
            raise CompileError(f"cannot write to this array: {array.frozen}")
        if writes and part.root in self._parameters:
            self.inferred.written.add(part.root.name)
        (self.mirrors.before_write if writes else self.mirrors.before_read)(part.root)
        for watch in self._watches[part.root.shared_by :]:
            scopes = list(scope.chain())
            inner = reversed(scopes[: scopes.index(watch.body) + 1])
            ranges = [(x is watch.body, *pair) for x in inner for pair in x.ranges.items()]
            axes = (
                Axis(name, extent) for own, name, extent in ranges if extent is not None and not own
            )
            unknowns = part.unknowns.union(name for _, name, extent in ranges if extent is None)
            conditions = scope.conditions[
                len(watch.body.parent.conditions if watch.body.parent else ()) :
            ]
            seen = Part(part.root, part.indices, (*axes, *part.axes), unknowns, conditions)
            watch.accesses[seen] = writes or watch.accesses.get(seen, False)
            watch.lines.setdefault(seen, self.emitter.source_line)

    @contextmanager
    def in_parallel(self, body: BlockScope) -> Iterator[ParallelAccesses]:
        """Records the accesses in a parallel loop's body."""
        self._watches.append(ParallelAccesses(body, self.emitter.scope.facts))
        yield self._watches[-1]
        self._watches.pop()


def _is_injective(stage: Stage, facts: Facts) -> bool:
    """Whether a view surely repeats no element, as a broadcast may."""

    def moves(axis: Axis, index: Size) -> bool:
        step = sizes.slope(index, axis.variable)
        return step is None or (step != 0 and not sizes.as_call(step, sizes.Function.MIN))

    indices = stage.loads[0].direct_indices
    return all(
        any(moves(axis, x) for x in indices) or facts.proves(at_most(axis.extent, 1))
        for axis in stage.axes
    )


def _dense_strides(part: Part) -> list[Size | None]:
    """The strides that a view would have if its root were dense."""
    return [sizes.slope(part.coordinates[-1], axis.variable) for axis in part.axes]
