"""`lm.loop`: a loop that runs when the program does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..dialects import graph
from ..dialects.interfaces.sizes import substituted
from ..support import sizes
from ..support.dtypes import TensorSpec
from ..support.errors import CompileError
from ..support.sizes import Function, Shape, Size, Variable
from ..support.sizes.axes import Axis
from ..support.sizes.comparisons import stepping
from ..support.sizes.extremes import greatest
from ..support.sizes.facts import Condition, Facts, equal, less
from .bodies import Body, Closure
from .builder import GraphBuilder, with_equal_shape
from .compute import compute
from .control import as_tensors, current_builder, known_truth, like, truth, with_spec
from .measure import measure
from .operator import operator
from .scalar import Scalar, as_scalar, where
from .tensor import Tensor, as_tensor, value_of
from .tracer import Value, require

_MAX_SPARE_ROWS, _MAX_SPARE_BYTES = 1 << 16, 1 << 30
"""A loop that may end early gets room for all its steps, if they are within both of these."""

LoopBody = Callable[..., tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]]
"""From the step's number and the state: whether to go on, the new state, and the rows to stack."""
_Place = tuple[int, int]
"""The position of a tensor in the state, and one of its axes."""


def loop(
    body: Callable[..., Any],
    *state: Any,
    count: Any = None,
    condition: Callable[..., Any] | None = None,
) -> Any:
    """A loop in a graph: repeats `state = body(step, *state)`.

    It runs at most `count` times, and only while `condition(*state)` holds. At least one of the two
    must be given. The state keeps its dtypes and ranks, and may change its shapes, in which case
    `body` is traced more than once. Any more tensors that it returns are stacked, with a row for
    each step. Returns the last state, and then the stacks.
    """
    if count is None and condition is None:
        raise CompileError("lm.loop needs a count, a condition, or both")
    returns: list[Any] = []

    def step(number: Size, *now: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        returns.append(body(number, *now))
        results = as_tensors(returns[-1])
        if len(results) < len(now):
            raise CompileError(f"the body must return the {len(now)} tensors of its state first")
        new = results[: len(now)]
        return as_tensor(condition(*new) if condition else True), new, results[len(now) :]

    start = [*map(as_tensor, state)]
    if isinstance(count, Tensor):
        (count,) = measure(count, signed=True)
    results = repeat(step, start, count, as_tensor(condition(*start) if condition else True))
    return like(returns[0], results)


@dataclass(frozen=True)
class _Trace:
    """One trace of a loop's body."""

    body: Body
    step: Variable
    varying: Mapping[_Place, Size]
    """The symbol for each extent of the state that is taken to vary."""
    previous: Sequence[Tensor]
    more: Tensor
    new: Sequence[Tensor]
    rows: Sequence[Tensor]

    @staticmethod
    def of(
        function: LoopBody, state: Sequence[Tensor], most: Size, groups: Sequence[Sequence[_Place]]
    ) -> _Trace:
        """The places in each of the `groups` share a symbol."""
        body = Body(current_builder("lm.loop"))
        (step,) = sizes.variables(number := body.new_symbol())
        if most != 0:
            body.require(less(number, most), "a step is within its loop")
        symbols = [body.new_symbol() for _ in groups]
        varying = {x: symbol for group, symbol in zip(groups, symbols, strict=True) for x in group}
        previous = [body.parameter(value_of(x), _shape(x, n, varying)) for n, x in enumerate(state)]
        with body.active(), stepping(step):
            more, new, rows = function(number, *previous)
            more = truth(more)
        for x, y in zip(new, previous, strict=True):
            if x.dtype is not y.dtype or x.ndim != y.ndim:
                raise CompileError(_change(y, x))
        return _Trace(body, step, varying, previous, more, new, rows)

    def groups(self) -> list[list[_Place]]:
        """The extents that vary. Those that start alike and change alike are one group."""
        found, facts = defaultdict[tuple[Size, Size], list[_Place]](list), self.body.facts
        for n, (x, y) in enumerate(zip(self.previous, self.new, strict=True)):
            for axis, (old, new) in enumerate(zip(x._value.spec.shape, y.shape, strict=True)):
                if (n, axis) in self.varying or _changes(old, new, facts):
                    found[old, facts.simplify(new)].append((n, axis))
        return list(found.values())

    def following(self, *, hidden: Callable[[Size, Size], Size]) -> dict[_Place, Size]:
        """The next value of each varying extent. `hidden` gives it where data decides it."""
        known = {self.step, *sizes.variables(*self.varying.values())}
        found: dict[Size, Size] = {}
        for (n, axis), old in self.varying.items():
            if old not in found:
                new = self.body.facts.simplify(self.new[n].shape[axis])
                is_hidden = self.body.is_own(*map(sizes.variable, sizes.variables(new) - known))
                found[old] = hidden(old, new) if is_hidden else new
        return {place: found[old] for place, old in self.varying.items()}


def _shape(x: Tensor, position: int, extents: Mapping[_Place, Size]) -> Shape:
    return tuple(
        extents.get((position, axis), size) for axis, size in enumerate(x._value.spec.shape)
    )


def _changes(old: Size, new: Size, facts: Facts) -> bool:
    """Whether an extent varies. A symbol that is only broadcast is required to stay instead."""
    joined = sizes.as_call(new, Function.BROADCAST)
    return not (joined and old in joined.arguments) and not facts.proves(equal(old, new))


def _change(old: Tensor, new: Tensor) -> str:
    return f"a loop's state must keep its type, but {old} becomes {new}"


def repeat(step: LoopBody, state: Sequence[Tensor], count: Size | None, go: Tensor) -> list[Tensor]:
    builder, go = current_builder("lm.loop"), truth(go)
    most = sizes.LIMIT if count is None else sizes.maximum(sizes.as_size(count), 0)
    most = builder.facts.simplify(min(most, sizes.LIMIT) if isinstance(most, int) else most)
    most = 0 if builder.facts.proves(less(most, 1)) else most
    trace = _Trace.of(step, state, most, groups := [])
    while trace.groups() != groups:  # which ends, since groups are only added or split
        trace = _Trace.of(step, state, most, groups := trace.groups())
    body, starts = trace.body, bool(known_truth(go))
    with body.active():
        if (is_counted := starts and bool(known_truth(trace.more))) and count is None:
            raise CompileError("the loop never ends")
        firsts = {x: state[n].shape[axis] for (n, axis), x in trace.varying.items()}
        start = {name: first for x, first in firsts.items() for name in sizes.variables(x)}
        specs = [_row_spec(row, {trace.step: 0, **start}, body) for row in trace.rows]
        reasons = (f"each step must give a row of {spec}" for spec in specs)
        stacked = [*map(with_spec, trace.rows, specs, reasons)]
    if is_counted:
        return _Emitter(trace, []).emit(stacked, most)
    if stacked and groups:
        stacks = [_no_rows(as_tensor(np.zeros((), x.dtype.numpy)), x.shape) for x in specs]
        return repeat(_appending(step, len(state)), [*state, *stacks], count, go)

    body.unshift([value_of(go), value_of(as_tensor(0))])
    with body.active():
        taken = as_tensor(np.array(sizes.variable(trace.step) + 1, object))
    emitter = _Emitter(trace, [trace.more, taken])
    if stacked and (is_large := _too_large_to_spare(most, specs, builder)) is not None:
        # The loop runs twice: to count the rows, and to keep them.
        _, steps, *_ = emitter.emit([], most, go & is_large)
        (most,) = measure(_rows_needed(is_large, steps, most), [None if count is None else most])
    _, steps, *found = emitter.emit(stacked, most)
    if not stacked:
        return found
    (length,) = measure(steps, [most])
    return [*found[: len(state)], *(stack[:length] for stack in found[len(state) :])]


@operator
def _no_rows(zero: Tensor, row: Shape) -> Tensor:
    return compute((0, *row), lambda *_: zero[()])


@operator
def _with_row(stack: Tensor, row: Tensor) -> Tensor:
    count, *shape = stack.shape
    for size, wanted in zip(row.shape, shape, strict=True):
        require(equal(size, wanted), f"each step must give a row of {row.dtype[tuple(shape)]}")

    def body(n: Scalar, *at: Scalar) -> Scalar:
        return where(n < count, stack.get((n, *at), 0), row[at])

    return compute((count + 1, *shape), body)


def _appending(step: LoopBody, carried: int) -> LoopBody:
    """A body whose stacks are the last of its state, and grow as the rest does."""

    def appending(number: Size, *now: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        more, new, rows = step(number, *now[:carried])
        return more, [*new, *map(_with_row, now[carried:], rows)], []

    return appending


def _is_modest(count: Size, builder: GraphBuilder) -> bool:
    """Whether room for this many rows can be planned."""
    is_from_inputs = sizes.variables(count) <= set(builder.root.input_symbols)
    return is_from_inputs and sizes.estimate(count) <= _MAX_SPARE_ROWS


def _too_large_to_spare(
    count: Size, rows: Sequence[TensorSpec], builder: GraphBuilder
) -> Tensor | None:
    """Whether room for all the steps that a loop could take is too much. None if it never is."""
    if not _is_modest(count, builder):
        return as_tensor(True)
    total = count * sum(row.count * row.dtype.itemsize for row in rows)
    is_large = as_tensor(np.array(total, object)) > _MAX_SPARE_BYTES
    return None if known_truth(is_large) is False else is_large


@operator
def _rows_needed(is_counted: Tensor, steps: Tensor, most: Size) -> Tensor:
    return compute((), lambda: where(is_counted[()], steps[()], as_scalar(most)))


def _row_spec(row: Tensor, start: Mapping[Variable, Size], body: Body) -> TensorSpec:
    """A row's type in the first step, where the loop's symbols have their `start` values."""
    spec = TensorSpec(row.dtype, row.shape).map(lambda size: sizes.substitute(size, start))
    if body.is_own(*spec.shape):
        raise CompileError(f"the rows that a loop stacks cannot have a size from its data: {row}")
    return spec.map(body.outer.facts.simplify)


class _Emitter:
    """Makes ops of a loop's last trace. `control` are the results that let it end early, if any."""

    def __init__(self, trace: _Trace, control: Sequence[Tensor]) -> None:
        self._trace, self._is_conditional, body = trace, bool(control), trace.body
        self._found: dict[Size, Size] = {}
        """The symbols whose values a step must find first, with those values."""
        measured = dict.fromkeys(body.other_symbols.keys() - {trace.step})
        for name in sizes.variables(*trace.varying.values()):
            del measured[name]

        def hidden(old: Size, new: Size) -> Size:
            # What is added is kept apart, so that it still shows that the state only grows.
            base = old if body.facts.proves(Condition(new - old)) else 0
            self._found[symbol := body.new_symbol()] = new - base
            limit = greatest(new - base, measured, body.facts)
            return base + (symbol if limit is None else sizes.minimum(symbol, limit))

        extents = trace.following(hidden=hidden)
        self._finder = self._close_finder() if self._found else None
        with body.active():
            self._results = [*map(value_of, control)]
            for n, (old, new) in enumerate(zip(trace.previous, trace.new, strict=True)):
                spec = old.dtype[_shape(old, n, extents)]
                self._results.append(with_spec(new, spec, _change(old, new)))

    def _close_finder(self) -> Closure:
        body = self._trace.body
        values = body.constant(np.array(list(self._found.values()), object))
        return body.close([values], len(body.operands))

    def emit(self, rows: Sequence[Value], count: Size, go: Tensor | None = None) -> list[Tensor]:
        """Adds the loop to the graph. `go` takes the place of its first condition."""
        trace, body, carried = self._trace, self._trace.body, len(self._results)
        builder, axis = body.outer, Axis(sizes.index("step"), count)
        closure = body.close(
            [*self._results, *rows], len(body.operands) if self._finder else carried
        )
        if go is not None:
            closure = replace(closure, operands=[value_of(go), *closure.operands[1:]])
        varying, found = (
            {name: builder.new_symbol() for name in sorted(sizes.variables(*each))}
            for each in (trace.varying.values(), self._found)
        )
        bound = {trace.step: axis.index, **varying}
        finder = self._finder and body.call(self._finder, closure.operands, bound)
        bound |= found
        stacks = (graph.TensorType.of(x.spec.dtype[(count, *x.spec.shape)]) for x in rows)
        op = graph.LoopOp.of(
            axis,
            carried,
            [*map(builder.result_of, closure.operands)],
            [*(substituted(x, bound) for x in closure.function.block.arg_types[:carried]), *stacks],
            body.call(closure, closure.operands, bound),
            conditional=self._is_conditional,
            varying=list(varying.values()),
            finding=(list(found.values()), finder) if finder else None,
        )
        results = [Tensor(builder.wrap(x)) for x in builder.insert(op, builder.block).results]
        return _with_known_extents(results, op, builder) if varying else results


def _with_known_extents(
    results: Sequence[Tensor], op: graph.LoopOp, builder: GraphBuilder
) -> list[Tensor]:
    """A loop's results, with each extent that has varied replaced by its value, or else bounded."""
    known = {
        name: sizes.minimum(sizes.variable(name), limit)
        for name, limit in graph.extent_limits(op, builder.facts).items()
        if _is_modest(limit, builder)
    }
    known |= graph.final_extents(op)
    shapes = (tuple(sizes.substitute(size, known) for size in x.shape) for x in results)
    pairs = zip(results, shapes, strict=True)
    return [x if shape == x.shape else with_equal_shape(x, shape) for x, shape in pairs]
