"""What a `for` goes over: `range`, `lm.grid`, `lm.parallel`, arrays, `zip` and their like."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes import Size, as_size
from ...support.sizes.facts import equal
from ..scalar import Scalar, as_scalar
from ..tensor import Tensor
from .numbers import RunTimeValue, is_python_value, is_scalar, is_weak
from .ranges import Range, range_of

if TYPE_CHECKING:
    from .expressions import Evaluator


def grid(*extents: Any) -> Any:
    """Makes nested loops in a kernel, as in `for i, j in lm.grid(M, N)`.

    An extent may also be a `range`.
    """
    return itertools.product(*(x if isinstance(x, range) else range(x) for x in extents))


def parallel(*extents: Any, independent: bool = False) -> Any:
    """Makes nested loops in a kernel, as `grid` does, and spreads them over all the threads.

    The compiler must prove that no iteration touches an element that another writes, apart from
    totals. `independent=True` promises that, where it cannot be proved.
    """
    points = grid(*extents)
    return points if len(extents) > 1 else (point for (point,) in points)


def prange(*bounds: int) -> Any:
    """`lm.parallel(range(...))`, under the name that Numba gives it."""
    return range(*bounds)


@dataclass(frozen=True)
class Iteration(RunTimeValue):
    """A nest of counted loops."""

    ranges: tuple[Range, ...]
    item: Callable[[tuple[Scalar, ...]], Any] | None = None
    """Makes an item from each range's value. Without it, the items are those values."""
    is_parallel: bool = False
    is_independent: bool = False

    def __repr__(self) -> str:
        return "a range or an iterator"


def iteration_of(evaluate: Evaluator, value: Any) -> Iteration:
    """Anything that is not unrolled, as loops."""
    if isinstance(value, Iteration):
        return value
    if isinstance(value, range):
        return Iteration((range_of(evaluate.emitter, [value.start, value.stop, value.step]),))
    if isinstance(value, tuple | list):
        item = lookup(evaluate, value)
        return _counted(len(value), lambda n: item(as_scalar(n)))
    if isinstance(array := evaluate.as_tensor(value), Tensor) and array.ndim:
        evaluate.tracer.keep(array)
        return _counted(array.shape[0], lambda n: evaluate.subscripts.read(array, as_scalar(n)))
    raise CompileError(
        f"a loop cannot go over {value!r}; use range, lm.grid, lm.parallel, an array or a tuple"
    )


def lookup(evaluate: Evaluator, items: Sequence[Any]) -> Callable[[Any], Any]:
    """A function that gives a tuple's item, for an index that is known only at run time."""
    if items and all(isinstance(x, tuple | list) and len(x) == len(items[0]) for x in items):
        columns = [lookup(evaluate, column) for column in zip(*items, strict=True)]
        return lambda index: tuple(column(index) for column in columns)
    if not all(map(is_scalar, items)):
        raise CompileError(
            "a tuple of arrays needs a constant index, and a loop over one cannot break, continue "
            "or zip it with an array"
        )
    evaluate.tracer.keep(table := evaluate.as_array(items))
    weak = all(map(is_weak, items))
    return lambda index: replace(evaluate.subscripts.read(table, index), weak=weak)


def _counted(count: Size, item: Callable[[Size], Any]) -> Iteration:
    return Iteration((Range.of(0, 1, count),), lambda at: item(as_size(at[0].size)))


def _sequence(evaluate: Evaluator, value: Any) -> tuple[Size, Callable[[Size], Any]]:
    """The number of its items, and a function that gives one by its position."""
    found = iteration_of(evaluate, value)
    if found.is_parallel or len(found.ranges) != 1:
        raise CompileError("a parallel loop or a grid must stand alone after `in`; index by it")
    (steps,), item = found.ranges, found.item or (lambda at: at[0])
    steps.require_short(evaluate.emitter, steps.count)
    count = evaluate.tracer.facts.simplify(sizes.maximum(steps.count, 0))
    return count, lambda n: item((steps.at(n),))


def length_of(evaluate: Evaluator, value: Iteration) -> Size:
    return _sequence(evaluate, value)[0]


def _range(evaluate: Evaluator, *bounds: Any) -> Iteration | range:
    if is_python_value(bounds):
        return range(*bounds)
    return Iteration((range_of(evaluate.emitter, bounds),))


def _grid(evaluate: Evaluator, *extents: Any) -> Iteration:
    ranges = list[Range]()
    for extent in extents:
        found = extent if isinstance(extent, range | Iteration) else _range(evaluate, extent)
        if (found := iteration_of(evaluate, found)).item:
            raise CompileError("an extent is an integer or a range")
        ranges += found.ranges
    return Iteration(tuple(ranges))


def _parallel(evaluate: Evaluator, *extents: Any, independent: bool = False) -> Iteration:
    return replace(_grid(evaluate, *extents), is_parallel=True, is_independent=bool(independent))


def _are_unrolled(values: Sequence[Any]) -> bool:
    kinds = [*map(type, values)]
    return {tuple, list, range}.issuperset(kinds) and not {range}.issuperset(kinds)


def _enumerate(evaluate: Evaluator, iterable: Any, start: Any = 0) -> Any:
    if _are_unrolled([iterable]):
        return tuple((start + n, item) for n, item in enumerate(iterable))
    count, item = _sequence(evaluate, iterable)
    return _counted(count, lambda n: (as_scalar(n) + start, item(n)))


def _zip(evaluate: Evaluator, *iterables: Any, strict: bool = False) -> Any:
    if _are_unrolled(iterables) or not iterables:
        return tuple(zip(*iterables, strict=strict))
    counts, items = zip(*(_sequence(evaluate, each) for each in iterables), strict=True)
    if strict:
        evaluate.emitter.require((equal(x, counts[0]) for x in counts), "zip needs equal lengths")
    return _counted(sizes.minimum(*counts), lambda n: tuple(item(n) for item in items))


def _reversed(evaluate: Evaluator, sequence: Any, /) -> Any:
    if isinstance(sequence, tuple | list | range):
        return sequence[::-1]
    count, item = _sequence(evaluate, sequence)
    return _counted(count, lambda n: item(count - 1 - n))


def _ndindex(evaluate: Evaluator, *shape: Any) -> Iteration:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return replace(_grid(evaluate, *extents), item=lambda at: at)


ITERATORS: dict[Any, Callable[..., Any]] = {
    range: _range,
    grid: _grid,
    parallel: _parallel,
    prange: lambda evaluate, *bounds: _parallel(evaluate, _range(evaluate, *bounds)),
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    np.ndindex: _ndindex,
}
"""What each of these functions gives in a kernel, from the evaluator and its arguments."""
