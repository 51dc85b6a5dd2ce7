"""Names that hold different arrays on the paths into a point, such as a loop's head.

A *state* says which buffer each name holds, and a cell holds the number of the current state. Code
that reads the names is translated once for each state. So it always knows its buffers, nothing is
copied, and the proofs about overlap and races stay exact.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import loop
from ...support import sizes
from ...support.constants import Constant
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.extremes import greatest
from ...support.sizes.facts import Condition, at_most
from ..tensor import Tensor
from .arrays import Array
from .emitter import BlockScope
from .numbers import RunTimeValue
from .operators import KernelTracer
from .overlap import Root
from .windows import Varying, Window

MAX_STATES = 32
_MAX_EXACT = 2
"""How many states may differ only in their sizes, before one with varying sizes takes the rest."""
_ADVICE = "allocate one buffer of the largest size first, and write slices of it"


@dataclass(frozen=True, eq=False)
class Choice(RunTimeValue):
    """A value that is one of several arrays, as the state of a join says."""

    join: Join
    key: Hashable

    @property
    def spec(self) -> TensorSpec:
        """Its dtype and rank."""
        window = self.join.states[0].windows[self.key]
        return window.whole.spec.dtype[(0,) * window.rank]

    def __repr__(self) -> str:
        return "an array that depends on the path taken"

    def copied(self) -> Tensor:
        """Its elements in one new buffer, for an operator that reads it with no name between."""
        join, key, emitter = self.join, self.key, self.join.emitter

        def extent(axis: int) -> Size:
            first, *others = (state.windows[key].sizes[axis] for state in join.states)
            if not isinstance(first, Varying) and all(first == other for other in others):
                return first
            cell = emitter.cell(DType.i64)
            join.in_each_state(lambda arrays: emitter.store(arrays[key].shape[axis], cell))
            return sizes.maximum(emitter.named(emitter.load(cell).expr), 0)

        spec = self.spec.dtype[tuple(map(extent, range(len(self.spec.shape))))]
        copy = join.tracer.tensor(join.tracer.arrays.allocate(spec))
        join.in_each_state(lambda arrays: join.tracer.assign(copy, arrays[key]))
        return copy


@dataclass(eq=False)
class _State:
    windows: Mapping[Hashable, Window]
    cells: dict[tuple[Hashable, int], SSAValue] = field(default_factory=dict)
    repeats: bool = False
    """In a loop: whether a turn can start in it."""


@dataclass
class Path:
    """One way into a join. It may reuse the buffers that other paths have moved out."""

    holds: set[Root] = field(default_factory=set)
    """Those that are in use on it."""
    shapes: Collection[tuple[Size | Varying, ...]] = ()
    """In a loop: the shapes that the carried arrays have as the turn starts."""


class Join:
    def __init__(self, tracer: KernelTracer) -> None:
        """Call it in the scope that holds the branch or the loop, before that op is added."""
        self.tracer, self.emitter, self.scope = tracer, tracer.emitter, tracer.emitter.scope
        self.states: list[_State] = []
        self._number = self.emitter.cell(DType.i64)
        self._outer: list[Array] = []
        """The buffers that were moved out to this scope."""
        self._constants: dict[Constant, Array] = {}

    # Into the join

    def arrive(
        self, values: Mapping[Hashable, Any], path: Path | None = None, *, repeats: bool = True
    ) -> None:
        """Records, at the end of the current block, which arrays the keys hold there."""
        path = path or Path()
        if choice := next((x for x in values.values() if isinstance(x, Choice)), None):
            choice.join.in_each_state(
                lambda arrays: self.arrive(
                    choice.join.resolved(dict(values), arrays), path, repeats=repeats
                )
            )
            return
        windows = {key: self._window(self.tracer.array(x), path) for key, x in values.items()}
        state = self._state_for(windows)
        state.repeats |= repeats
        for (key, position), cell in state.cells.items():
            self.emitter.store(windows[key].sizes[position], cell)
        self.emitter.store(self.states.index(state), self._number)

    def _window(self, array: Array, path: Path) -> Window:
        """Uses the innermost buffer that is visible, which is the root that other names have."""
        homes, blocks = (
            self.tracer.arrays.homes(array.part.root),
            [x.block for x in self.scope.chain()],
        )
        for whole in homes:
            owner = whole.buffer.owner
            if (owner if isinstance(owner, Block) else owner.parent) in blocks:
                return Window.of(array, whole)
        return Window.of(array, self._move_out(homes[-1], path))

    def _move_out(self, local: Array, path: Path) -> Array:
        """Gives a buffer of an inner block a place that outlives that block."""
        op, arrays = local.buffer.owner, self.tracer.arrays
        assert not isinstance(op, Block)
        if local.part.root in arrays.mirrors:
            raise CompileError("this reshaped view cannot outlive its block; name a copy of it")
        if isinstance(op, loop.ConstantOp):
            if (constant := op.value.data) not in self._constants:
                with self.emitter.inside(self.scope):
                    self._constants[constant] = arrays.constant(constant)
            return self._constants[constant]
        free = [x for x in self._outer if x.part.root not in path.holds]
        free.sort(key=lambda each: each.spec != local.spec)
        if (outer := next((x for x in free if self._fits(local.spec, x.spec)), None)) is None:
            room = self._room_for(local.spec)
            if path.shapes and local.spec.shape not in path.shapes:  # it changes from turn to turn
                room = room.map(self._roomiest)
            with self.emitter.inside(self.scope):
                self._outer.append(outer := arrays.allocate(room))
        path.holds.add(outer.part.root)
        arrays.place_in(local, outer)
        return outer

    def _fits(self, spec: TensorSpec, room: TensorSpec) -> bool:
        if (spec.dtype, len(spec.shape)) != (room.dtype, len(room.shape)):
            return False
        return all(map(self._is_within, spec.shape, room.shape))

    def _is_within(self, size: Size, limit: Size) -> bool:
        return size == limit or self.emitter.scope.facts.proves(at_most(size, limit))

    def _is_visible(self, size: Size) -> bool:
        with self.emitter.inside(self.scope):
            return self.emitter.can_name(sizes.variables(size))

    def _bound(self, size: Size) -> Size | None:
        """The most that a size can be, in terms of what is visible at the join."""
        if self._is_visible(size):
            return size
        scopes = list(self.emitter.scope.chain())
        inner = reversed(scopes[: scopes.index(self.scope)])
        ranges = {name: extent for scope in inner for name, extent in scope.ranges.items()}
        bound = greatest(size, ranges, self.emitter.scope.facts)
        return None if bound is None else self.scope.facts.simplify(sizes.maximum(bound, 0))

    def _room_for(self, spec: TensorSpec) -> TensorSpec:
        shape = [bound for size in spec.shape if (bound := self._bound(size)) is not None]
        if len(shape) != len(spec.shape):
            raise CompileError(f"an array outlives its block, and its size has no bound; {_ADVICE}")
        return spec.dtype[tuple(shape)]

    def _roomiest(self, extent: Size) -> Size:
        """The largest extent of the states' buffers that holds this one, so that few are needed."""
        for window in (x for state in self.states for x in state.windows.values()):
            for other in window.whole.spec.shape:
                extent = other if self._is_within(extent, other) else extent
        return extent

    def _state_for(self, windows: Mapping[Hashable, Window]) -> _State:
        kinds = {key: window.kind for key, window in windows.items()}
        alike = [x for x in self.states if {k: v.kind for k, v in x.windows.items()} == kinds]
        for state in alike:
            if all(
                self._widened(state.windows[k], x) == state.windows[k] for k, x in windows.items()
            ):
                return state
        if len(self.states) == MAX_STATES:
            raise CompileError(
                f"names hold arrays in over {MAX_STATES} different ways here; write into a fixed "
                f"buffer, as in `x[:] = ...`. For an array that grows, {_ADVICE}"
            )
        is_reused = any(x.whole in self._outer for x in windows.values())
        earlier = alike[-1].windows if len(alike) >= (1 if is_reused else _MAX_EXACT) else windows
        self.states.append(
            state := _State({k: self._widened(earlier[k], x) for k, x in windows.items()})
        )
        with self.emitter.inside(self.scope):
            for key, window in state.windows.items():
                varying = (n for n, size in enumerate(window.sizes) if isinstance(size, Varying))
                state.cells |= {(key, n): self.emitter.cell(DType.i64) for n in varying}
        return state

    def _widened(self, old: Window, new: Window) -> Window:
        """A window that covers both, and has only sizes that are visible at the join."""

        def cover(position: int, first: Size | Varying, size: Any) -> Size | Varying:
            if not isinstance(first, Varying) and first == size and self._is_visible(size):
                return size
            limit = first.limit if isinstance(first, Varying) else first
            if position >= old.rank or limit is None:
                return Varying()
            # Only these are tried, so that a size which grows cannot raise its limit for ever.
            limits = (self._bound(size) if old is new else limit, *old.whole.spec.shape)
            found = (x for x in limits if x is not None and self._is_visible(x))
            fitting = (x for x in found if self._is_within(size, x) and self._is_within(limit, x))
            return Varying(next(fitting, None))

        return replace(old, sizes=tuple(map(cover, range(len(old.sizes)), old.sizes, new.sizes)))

    # Out of the join

    def turns(self) -> Iterator[tuple[int, Path]]:
        """Each state in which a loop's turn can start, with those that the turns before it add."""
        done = set[int]()
        while waiting := [n for n, x in enumerate(self.states) if x.repeats and n not in done]:
            done.add(number := waiting[0])
            windows = self.states[number].windows.values()
            shapes = [x.sizes[: x.rank] for x in windows]
            yield number, Path({x.whole.part.root for x in windows}, shapes)

    def enter(self, number: int) -> dict[Any, Tensor]:
        """The arrays of a state, for a block that runs only in that state."""
        state, emitter, found = self.states[number], self.emitter, {}

        def read(key: Hashable, position: int) -> Size:
            return emitter.named(emitter.load(state.cells[key, position]).expr)

        for key, window in state.windows.items():
            array = window.array(self.tracer.arrays, partial(read, key))
            emitter.scope.assume(
                *emitter.scope.facts.simplify_all(map(Condition, array.spec.shape))
            )
            found[key] = self.tracer.tensor(array)
        return found

    def close(self) -> Mapping[Any, Tensor | Choice]:
        """The values after the join, once its branch or loop is in place."""
        if len(self.states) > 1:
            self.tracer.has_choices = True
            return {key: Choice(self, key) for key in self.states[0].windows}
        for op in (*(use.operation for use in self._number.uses), self._number.owner):
            assert not isinstance(op, Block)
            Rewriter.erase_op(op)
        return self.enter(0) if self.states else {}

    def resolved(self, value: Any, arrays: Mapping[Hashable, Tensor]) -> Any:
        """A value with one state's arrays in place of this join's choices."""
        if isinstance(value, Choice):
            return arrays[value.key] if value.join is self else value
        if isinstance(value, dict):
            return {key: self.resolved(each, arrays) for key, each in value.items()}
        if type(value) in (tuple, list) and any(x.join is self for x in choices_in(value)):
            return type(value)(self.resolved(each, arrays) for each in value)
        return value

    def in_each_state(self, work: Callable[[Mapping[Hashable, Tensor]], None]) -> None:
        self.tracer.settle()
        arms = {number: self.emitter.scope.nested() for number in range(len(self.states))}
        for number, arm in arms.items():
            with self.emitter.inside(arm):
                work(self.enter(number))
        self.dispatch(list(arms.items()))

    def dispatch(self, arms: Sequence[tuple[int, BlockScope]]) -> None:
        """Adds the branches that run the arm of the current state."""
        emitter, arms = self.emitter, sorted(arms, key=lambda arm: arm[0])
        halves = arms[: len(arms) // 2], arms[len(arms) // 2 :]
        scopes = [half[0][1] if len(half) == 1 else emitter.scope.nested() for half in halves]
        for half, scope in zip(halves, scopes, strict=True):
            if len(half) > 1:
                with emitter.inside(scope):
                    self.dispatch(half)
        emitter.add_branch(emitter.load(self._number) < halves[1][0][0], scopes)


def choices_in(value: Any) -> Iterator[Choice]:
    if isinstance(value, Choice):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from choices_in(each)
