"""What a block's threads do together: fill shared memory, and combine their partial results.

Each nest of thread loops ends before the next starts. `gpu-outline` adds the barriers for that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ...dialects.compute import expressions
from ...dialects.compute.expressions import Axis, Expr, Load, apply
from ...dialects.loop import Mode
from ...support import sizes
from ...support.errors import ScheduleError
from ...support.facts import Condition, less
from ...support.layouts import delinearize, linearize, row_major
from ...support.sizes import Size
from ..access import offset_of
from .loops import Scope, run_loops
from .plan import Loop

_ROW_PADDING = 4
"""It spreads a column over the banks of shared memory, and keeps each row aligned for vectors."""
_TYPICAL_SIZE = 1000


def thread_count(loops: Sequence[Loop]) -> int:
    return math.prod(sizes.estimate(each.extent) for each in loops if each.mode is Mode.THREAD)


def _step(load: Load, each: Loop) -> int:
    """About how far one iteration moves a load, though a division may make its steps uneven."""
    offset = offset_of(load)
    start = {x: 0 if sizes.is_index(x) else _TYPICAL_SIZE for x in sizes.variables(offset)}
    return abs(sizes.evaluate(offset, start | {each.name: 1}) - sizes.evaluate(offset, start))


def _flattened(loops: Sequence[Loop]) -> Size:
    return linearize((x.index for x in loops), row_major(tuple(x.extent for x in loops)))


def share_operand(
    scope: Scope, load: Load, inner: Sequence[Loop], limits: Sequence[Condition]
) -> Load:
    """Has all the threads copy what the inner loops will read. Returns the load from the copy.

    Neighbouring threads read neighbouring elements. The copy has a row for each step of the
    reduction, and holds zeros past a tail.
    """
    moving = [each for each in inner if each.name in load.variables]
    if symbolic := [each.name for each in moving if not isinstance(each.extent, int)]:
        raise ScheduleError(f"cache_read: shared memory has a fixed size, so split {symbolic[0]}")
    moving.sort(key=lambda each: -_step(load, each))
    steps, cells = ([x for x in moving if x.reduces is kind] for kind in (True, False))
    depth, width = (math.prod(sizes.estimate(x.extent) for x in part) for part in (steps, cells))
    padding = _ROW_PADDING if steps and cells and moving[-1].reduces else 0
    copy = replace(
        scope.allocate(load.dtype, [Loop("", depth), Loop("", width + padding)]),
        indices=(_flattened(steps), _flattened(cells)),
    )
    tails = replace(scope, limits=tuple(limits)).limits_on({each.name for each in moving})
    source = load.guarded((*load.guard, *tails))

    count, threads = depth * width, thread_count(inner)
    thread = Loop("#share.t", min(threads, count), mode=Mode.THREAD)
    turn = Loop("#share.n", -(-count // threads), mode=Mode.UNROLL)
    position = turn.index * threads + thread.index
    values = _coordinates(position, moving, (source, copy))

    def store(scope: Scope) -> None:
        if doubtful := scope.facts.simplify_all([less(position, count)]):
            scope, _ = scope.branch(doubtful)
        target, value = (
            expressions.simplify(expressions.substitute(x, values), scope.facts)
            for x in (copy, source)
        )
        assert isinstance(target, Load)
        scope.store(target, value)

    if count:
        run_loops(replace(scope, limits=()), [thread, turn], store)
    return copy


def _coordinates(position: Size, loops: Sequence[Loop], users: Sequence[Expr]) -> dict[str, Size]:
    """Each loop's index at a position in their nest. Loops that the users walk as one share one."""
    values, runs = dict[str, Size](), list[Axis]()
    for each in reversed(loops):
        if runs and _continues(each, runs[0], users):
            values[each.name] = 0
            runs[0] = Axis(runs[0].name, runs[0].extent * each.extent)
        else:
            runs.insert(0, each.axis)
    indices = delinearize(position, [run.extent for run in runs])
    return values | {run.name: index for run, index in zip(runs, indices, strict=True)}


def _continues(outer: Loop, run: Axis, users: Sequence[Expr]) -> bool:
    as_one = {outer.name: 0, run.name: outer.index * run.extent + run.index}
    return all(expressions.substitute(user, as_one) is user for user in users)


def combine_threads(scope: Scope, partial: Load, cells: Sequence[Loop], combiner: str) -> Load:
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
