"""The default schedule for a chain with a single row, as attention has in one step of a decoder.

Its time is that of reading the large operand of each product, the keys and the values. So each is
read once, in the order of its memory, and all the heads that share it use each line while it is in
registers. A few heads would not keep the threads busy, so the tasks are chunks of one head's keys.
The sizes alone decide the chunks, so a result has the same bits for any number of threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....dialects.compute.expressions import Load
from ....support import sizes
from ....support.sizes import Size, Variable
from ....support.targets import Target
from ...access import distance, offset_of
from ..planning.knobs import Knobs
from ..planning.plan import Nest
from ..planning.recorder import Recorder, fitted
from .rows import lanes_for, schedule_rows
from .shapes import choose_tile

_MAX_RUN = 512
_MAX_DOT_ROWS = 8
_PREFETCH_BYTES = 2048
_CHUNKS, _LEAST_CHUNK, _MOST_CHUNK = 4, 32, 256


@dataclass(frozen=True)
class Stream:
    """How a product reads its large operand: one short run after another."""

    load: Load
    walk: Variable
    """The loop over the runs."""
    run: Variable
    """The loop along one."""

    @staticmethod
    def of(nest: Nest, column: Variable) -> Stream | None:
        summed = [each for each in nest.loops if each.reduces]
        load, *others = (x for x in nest.term_loads if column in x.variables)
        if others or len(summed) != 1 or load not in nest.cacheable_loads(load.source):
            return None
        loops = (*summed, *(each for each in nest.loops if each.variable == column))
        run, walk = sorted(loops, key=lambda each: distance(offset_of(load), each.variable))
        is_short = isinstance(run.extent, int) and 0 < run.extent <= _MAX_RUN
        if is_short and distance(offset_of(load), run.variable) == 1:
            return Stream(load, walk.variable, run.variable)
        return None


def split_heads(schedule: Recorder, position: int, column: Variable) -> Variable | None:
    """Splits a loop that a product's large operand follows only as `head // n`.

    Returns the loop over the `n` heads that share one of the operand's, if there is such a loop.
    """

    def shared(schedule: Recorder) -> list[Load]:
        return [x for x in schedule.plan.nests[position].term_loads if column in x.variables]

    for call in (call for load in shared(schedule) for call in sizes.calls(offset_of(load))):
        head, count = sizes.as_variable(call.arguments[0]), call.arguments[-1]
        is_loop = head is not None and head != column and head in schedule.plan.names
        if head and is_loop and call.function is sizes.Function.FLOORDIV and isinstance(count, int):
            _, inner = (trial := schedule.copy()).split(head, count)
            is_even = not trial.plan.nests[position].limits and not trial.plan.loop(inner).reduces
            if is_even and not any(inner in load.variables for load in shared(trial)):
                return schedule.split(head, count)[1]
    return None


def schedule_streams(
    schedule: Recorder, columns: Sequence[Variable | None], target: Target, knobs: Knobs
) -> Recorder:
    """Runs the stages one after another. Each that has a column must have a `Stream`."""
    schedule = schedule.copy()
    for position, column in reversed(list(enumerate(columns))):  # a stage may become two
        part = schedule.alone(position)
        if column:
            _stream(part, column, target, knobs)
        schedule.replay(part.steps if column else schedule_rows(part, target, knobs)[0].steps)
    return schedule


def _stream(schedule: Recorder, column: Variable, target: Target, knobs: Knobs) -> None:
    heads = split_heads(schedule, 0, column)
    (nest,) = schedule.plan.nests
    stream = Stream.of(nest, column)
    assert stream is not None
    tasks = [name for name in nest.names if name not in (heads, stream.walk, stream.run)]
    length, count = schedule.extent(stream.run), schedule.extent(heads) if heads else 1
    share = sizes.ceildiv(schedule.extent(stream.walk), _CHUNKS)
    chunk, walk = schedule.split(
        stream.walk, sizes.minimum(sizes.maximum(share, _LEAST_CHUNK), _MOST_CHUNK)
    )
    lanes = fitted(lanes_for(nest, target), length)
    if stream.run == column:  # each run is added to a tile of sums
        schedule.step("rfactor", chunk)
        schedule.replay(schedule_rows(schedule.alone(1), target, knobs)[0].steps)
        tile = choose_tile(count, length, lanes, target, schedule)
        panel, run = schedule.split(column, tile.width)
        outer, row = _split_rows(schedule, heads, tile.rows)
        between = [panel, *outer, walk]
    else:  # each run gives a dot product for each head
        outer, row = _split_rows(schedule, heads, _even_part(count))
        between, run = [walk, *outer], stream.run
    vector, lane = schedule.split(run, lanes)
    spread = [*row, vector] if stream.run == column else [vector, *row]
    schedule.reorder([*tasks, chunk, *between, *spread, lane])
    schedule.each("parallel", [*tasks, chunk])
    schedule.each("unroll", spread)
    schedule.step("vectorize", lane)
    ahead = sizes.ceildiv(_PREFETCH_BYTES, length * stream.load.dtype.itemsize)
    if knobs.prefetch != 0 and stream.load.source in schedule.plan.operands:
        schedule.step("prefetch", stream.load.source, walk, knobs.prefetch or ahead)


def _split_rows(
    schedule: Recorder, heads: Variable | None, count: int
) -> tuple[list[Variable], list[Variable]]:
    """The loop over tiles of heads, and the loop within one. There are none for a single head."""
    outer, inner = schedule.split(heads, count) if heads else (None, None)
    return ([outer], [inner]) if outer and inner else ([], [])


def _even_part(rows: Size) -> int:
    """The most rows, up to a few, that divide these evenly."""
    return max(n for n in range(1, _MAX_DOT_ROWS + 1) if sizes.mod(rows, n) == 0)
