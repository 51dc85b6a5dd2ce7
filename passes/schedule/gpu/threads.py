"""What a block's threads do together: fill shared memory, and combine their partial results.

Each nest of thread loops ends before the next starts. `gpu-outline` adds the barriers for that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ....dialects.compute import expressions
from ....dialects.compute.expressions import Expr, Load, apply
from ....dialects.loop import Mode
from ....dialects.primitives import Primitive
from ....support import sizes
from ....support.errors import ScheduleError
from ....support.sizes import Size, Variable
from ....support.sizes.axes import Axis
from ....support.sizes.facts import less
from ....support.sizes.layouts import delinearize, linearize, row_major
from ...access import offset_of
from ..lowering.loops import Scope, run_loops
from ..planning.plan import Loop, Nest

_ROW_PADDING = 4
"""Added to each row, to spread a column over shared memory's banks and keep rows aligned."""
_TYPICAL_SIZE = 1000
_MAX_UNROLLED = 32


def thread_count(loops: Sequence[Loop]) -> int:
    return math.prod(sizes.estimate(each.extent) for each in loops if each.mode is Mode.THREAD)


def _step(load: Load, each: Loop) -> int:
    """About how far one iteration moves a load, though a division may make its steps uneven."""
    offset = offset_of(load)
    start = {x: 0 if x.is_index else _TYPICAL_SIZE for x in sizes.variables(offset)}
    return abs(sizes.value_at(offset, start | {each.variable: 1}) - sizes.value_at(offset, start))


def _flattened(loops: Sequence[Loop]) -> Size:
    return linearize((x.index for x in loops), row_major(tuple(x.extent for x in loops)))


class SharedCopy:
    """What a loop's iteration reads of an operand, copied to shared memory by all the threads.

    Neighbouring threads read neighbouring elements. The copy has a row for each step of the
    reduction, and holds zeros past a tail.
    """

    def __init__(self, scope: Scope, load: Load, nest: Nest, at: Loop) -> None:
        inner = nest.with_block(nest.loops[nest.loops.index(at) + 1 :])
        moving = [each for each in inner if each.variable in load.variables]
        if loose := [each.variable for each in moving if not isinstance(each.extent, int)]:
            raise ScheduleError(f"cache_read: shared memory has a fixed size, so split {loose[0]}")
        moving.sort(key=lambda each: -_step(load, each))
        steps, cells = ([x for x in moving if x.reduces is kind] for kind in (True, False))
        depth, width = (
            math.prod(sizes.estimate(x.extent) for x in part) for part in (steps, cells)
        )
        padding = _ROW_PADDING if steps and cells and moving[-1].reduces else 0
        rows = scope.allocate(
            load.dtype,
            [Loop(sizes.index("row"), depth), Loop(sizes.index("column"), width + padding)],
        )
        self.element = replace(rows, indices=(_flattened(steps), _flattened(cells)))
        """The load from shared memory that takes the original load's place."""
        around = replace(scope, limits=nest.limits, opened=scope.opened | {at.variable})
        tails = around.limits_on({at.variable, *(each.variable for each in moving)})
        self.source, self.at = load.guarded((*load.guard, *tails)), at
        self.count, threads = depth * width, thread_count(inner)
        turns = max(-(-self.count // threads), 1)
        self.loops = [
            Loop(sizes.index("share.t"), max(min(threads, self.count), 1), mode=Mode.THREAD),
            Loop(
                sizes.index("share.n"),
                turns,
                mode=Mode.UNROLL if turns <= _MAX_UNROLLED else Mode.SERIAL,
            ),
        ]
        self.position = self.loops[1].index * threads + self.loops[0].index
        self.indices = _coordinates(self.position, moving, (self.source, self.element))
        self.registers: Load | None = None

    def prefetch(self, scope: Scope) -> None:
        """Reads the first elements before the loop, so that each iteration can read the next's."""
        self.registers = scope.allocate(self.source.dtype, self.loops)
        self._fetch(scope, self.registers, 0)

    def fill(self, scope: Scope) -> None:
        self._move(scope, self.element, self.registers or self.source)
        if self.registers:
            self._fetch(scope, self.registers, self.at.index + 1)

    def _fetch(self, scope: Scope, registers: Load, iteration: Size) -> None:
        source = self.source.guarded((*self.source.guard, less(self.at.index, self.at.extent)))
        self._move(scope, registers, expressions.substitute(source, {self.at.variable: iteration}))

    def _move(self, scope: Scope, target: Load, value: Expr) -> None:
        def store(scope: Scope) -> None:
            if doubtful := scope.facts.simplify_all([less(self.position, self.count)]):
                scope, _ = scope.branch(doubtful)
            place, element = (
                expressions.simplify(expressions.substitute(x, self.indices), scope.facts)
                for x in (target, value)
            )
            assert isinstance(place, Load)
            scope.store(place, element)

        run_loops(replace(scope, limits=()), self.loops, store)


def _coordinates(
    position: Size, loops: Sequence[Loop], users: Sequence[Expr]
) -> dict[Variable, Size]:
    """Each loop's index at a position in their nest. Loops that the users walk as one share one."""
    values, runs = dict[Variable, Size](), list[Axis]()
    for each in reversed(loops):
        if runs and _continues(each, runs[0], users):
            values[each.variable] = 0
            runs[0] = Axis(runs[0].variable, runs[0].extent * each.extent)
        else:
            runs.insert(0, each.axis)
    indices = delinearize(position, [run.extent for run in runs])
    return values | {run.variable: index for run, index in zip(runs, indices, strict=True)}


def _continues(outer: Loop, run: Axis, users: Sequence[Expr]) -> bool:
    as_one = {outer.variable: 0, run.variable: outer.index * run.extent + run.index}
    return all(expressions.substitute(user, as_one) is user for user in users)


def combine_threads(
    scope: Scope, partial: Load, cells: Sequence[Loop], combiner: Primitive
) -> Load:
    """Halves the threads' partial results again and again. Returns the load of the total."""
    scope, tree = replace(scope, limits=()), scope.allocate(partial.dtype, cells)
    run_loops(scope, cells, lambda scope: scope.store(tree, partial))
    (lane,) = (each for each in cells if each.reduces)

    def at(index: Size) -> Load:
        return replace(tree, indices=tuple(index if x == lane.index else x for x in tree.indices))

    left = sizes.estimate(lane.extent)
    while left > 1:
        moved, left = left // 2, left - left // 2
        merged = apply(combiner, tree, at(lane.index + left))
        loops = [replace(each, extent=moved) if each is lane else each for each in cells]
        run_loops(scope, loops, lambda scope, merged=merged: scope.store(tree, merged))
    return at(0)
