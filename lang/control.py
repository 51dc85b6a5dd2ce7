"""`lm.cond` and `lm.loop`: control flow that runs when the program does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import Region

from ..dialects import graph
from ..dialects.attributes import spec_of
from ..support import sizes
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError
from ..support.sizes import Shape, Size, Variable
from ..support.sizes.axes import Axis
from ..support.sizes.comparisons import stepping
from ..support.sizes.envelopes import linear_bound
from ..support.sizes.extremes import greatest
from ..support.sizes.facts import equal, less
from .bodies import Body, Closure
from .builder import GraphBuilder, type_of, with_equal_shape
from .compute import compute
from .measure import measure
from .operator import as_results, operator
from .scalar import as_scalar, where
from .tensor import Tensor, as_tensor, value_of
from .tracer import Tracer, Value, require

_MAX_SPARE_ROWS, _MAX_SPARE_BYTES = 1 << 16, 1 << 30
"""A loop that may end early gets room for all its steps, if they are within both of these."""
_MAX_LIMIT_WEIGHT = 16
"""A longer bound on a branch's result is loosened, since each branch could double its length."""

LoopBody = Callable[..., tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]]
"""From the step's number and the state: whether to go on, the new state, and the rows to stack."""


@operator
def _retyped(x: Tensor, shape: Shape, reason: str) -> Tensor:
    for size, wanted in zip(x.shape, shape, strict=True):
        require(equal(size, wanted), reason)
    return with_equal_shape(x, shape)


def _with_spec(x: Tensor, spec: TensorSpec, reason: str) -> Value:
    if x.dtype is not spec.dtype or x.ndim != len(spec.shape):
        raise CompileError(reason)
    return value_of(x if value_of(x).spec == spec else _retyped(x, spec.shape, reason))


def _builder(what: str) -> GraphBuilder:
    if not isinstance(builder := Tracer.current(), GraphBuilder):
        raise CompileError(f"{what} belongs in a graph, and not in an operator or a kernel")
    return builder


def _truth(x: Any) -> Tensor:
    x = as_tensor(x)
    if x.dtype is not DType.bool:
        raise CompileError(f"a condition must be one bool, and not {x}")
    return x.reshape(())


def _known_truth(x: Tensor) -> bool | None:
    known = value_of(x).known
    return None if known is None else bool(known.item())


def _sequence(returned: Any) -> list[Tensor]:
    return [*map(Tensor, as_results(returned, "the body"))]


def _like(returned: Any, results: Sequence[Tensor]) -> Any:
    return tuple(results) if isinstance(returned, tuple | list) else results[0]


class RankError(CompileError):
    """The branches' results differ in rank."""


@dataclass
class _Branch:
    body: Body
    returned: Any
    results: list[Tensor]

    @staticmethod
    def trace(function: Callable[..., Any], operands: Sequence[Any]) -> _Branch:
        body = Body(_builder("lm.cond"))
        with body.active():
            return _Branch(body, returned := function(*operands), _sequence(returned))

    @property
    def extents(self) -> list[Size]:
        return [size for x in self.results for size in x.shape]


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """A branch in a graph: gives `if_true(*operands)` or `if_false(*operands)`.

    `predicate` is a tensor of one bool, and only the function that it picks runs. Both may use any
    tensor of the graph. Their results must agree in dtype and rank.
    """
    builder, test = _builder("lm.cond"), _truth(predicate)
    if (known := _known_truth(test)) is not None:
        return (if_true if known else if_false)(*operands)
    first, second = branches = _Branch.trace(if_true, operands), _Branch.trace(if_false, operands)
    reason = f"the branches give {first.results} and {second.results}"
    if [x.dtype for x in first.results] != [x.dtype for x in second.results]:
        raise CompileError(f"{reason}, which must agree in number and dtype")
    if [x.ndim for x in first.results] != [x.ndim for x in second.results]:
        raise RankError(f"{reason}, which must agree in rank")

    extents = iter(_common_extents(test, branches, builder))
    specs = [TensorSpec(x.dtype, tuple(next(extents) for _ in x.shape)) for x in first.results]
    results = []
    for branch in branches:
        with branch.body.active():
            results.append([*map(_with_spec, branch.results, specs, [reason] * len(specs))])
    return _like(first.returned, _emit_branch(test, branches, results))


def _common_extents(test: Tensor, branches: Sequence[_Branch], builder: GraphBuilder) -> list[Size]:
    """The sizes of a branch's results. Those on which the arms differ are found at run time.

    Buffers are planned before a branch runs, so its results' sizes must be known first. An extra
    branch therefore runs as much of each arm as those sizes need.
    """
    extents, others = (branch.extents for branch in branches)
    pairs = enumerate(zip(extents, others, strict=True))
    if open := [n for n, (a, b) in pairs if a != b or branches[0].body.is_own(a)]:
        tables = (np.array([branch.extents[n] for n in open], object) for branch in branches)
        results = [[x.body.constant(table)] for x, table in zip(branches, tables, strict=True)]
        (found,) = _emit_branch(test, branches, results)
        limits = [_limit((extents[n], others[n]), branches, builder) for n in open]
        for n, size in zip(open, measure(found, limits), strict=True):
            extents[n] = size
    return extents


def _limit(
    options: Sequence[Size], branches: Sequence[_Branch], builder: GraphBuilder
) -> Size | None:
    inner = dict.fromkeys(name for branch in branches for name in branch.body.other_symbols)
    limit = greatest(sizes.maximum(*options), inner, builder.facts)
    if limit is None or sizes.weight(limit) <= _MAX_LIMIT_WEIGHT:
        return limit
    return linear_bound(limit, builder.root.input_symbols)


def _emit_branch(
    test: Tensor, branches: Sequence[_Branch], results: Sequence[Sequence[Value]]
) -> list[Tensor]:
    builder = _builder("lm.cond")
    closures = [x.body.close(y) for x, y in zip(branches, results, strict=True)]
    used = list(dict.fromkeys(x for closure in closures for x in closure.operands))
    op = graph.IfOp.create(
        operands=[*map(builder.result_of, (value_of(test), *used))],
        result_types=[*map(type_of, results[0])],
        regions=[Region(x.body.call(y, used, {})) for x, y in zip(branches, closures, strict=True)],
    )
    return [Tensor(builder.wrap(result)) for result in builder.insert(op, builder.block).results]


def loop(
    body: Callable[..., Any],
    *state: Any,
    count: Any = None,
    condition: Callable[..., Any] | None = None,
) -> Any:
    """A loop in a graph: repeats `state = body(step, *state)`.

    It runs at most `count` times, and only while `condition(*state)` holds. At least one of the two
    must be given. The state keeps its dtypes and shapes. Any more tensors that `body` returns are
    stacked, with a row for each step. Returns the last state, and then the stacks.
    """
    if count is None and condition is None:
        raise CompileError("lm.loop needs a count, a condition, or both")
    returns: list[Any] = []

    def step(number: Size, *now: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        returns.append(body(number, *now))
        results = _sequence(returns[-1])
        if len(results) < len(now):
            raise CompileError(f"the body must return the {len(now)} tensors of its state first")
        new = results[: len(now)]
        return as_tensor(condition(*new) if condition else True), new, results[len(now) :]

    start = [*map(as_tensor, state)]
    if isinstance(count, Tensor):
        (count,) = measure(count, signed=True)
    results = repeat(step, start, count, as_tensor(condition(*start) if condition else True))
    return _like(returns[0], results)


def repeat(step: LoopBody, state: Sequence[Tensor], count: Size | None, go: Tensor) -> list[Tensor]:
    builder, go = _builder("lm.loop"), _truth(go)
    most = sizes.LIMIT if count is None else sizes.maximum(sizes.as_size(count), 0)
    most = builder.facts.simplify(min(most, sizes.LIMIT) if isinstance(most, int) else most)
    most = 0 if builder.facts.proves(less(most, 1)) else most
    body = Body(builder)
    number = body.new_symbol()
    (name,) = sizes.variables(number)
    if most != 0:
        body.require(less(number, most), "a step is within its loop")
    previous = [body.parameter(value_of(x)) for x in state]
    with body.active(), stepping(name):
        more, new, rows = step(number, *previous)
        more = _truth(more)
        is_counted = _known_truth(more) is True
        results = [
            _with_spec(x, y._value.spec, f"a loop's state must keep its type, but {y} becomes {x}")
            for x, y in zip(new, previous, strict=True)
        ]
        specs = [_row_spec(row, name, body) for row in rows]
        reasons = (f"each step must give a row of {spec}" for spec in specs)
        stacked = [*map(_with_spec, rows, specs, reasons)]
    if is_counted and _known_truth(go):
        if count is None:
            raise CompileError("the loop never ends")
        closure = body.close([*results, *stacked], len(state))
        return _emit_loop(body, closure, len(state), name, most, conditional=False)

    body.unshift([value_of(go), value_of(as_tensor(0))])
    with body.active():
        results = [value_of(more), value_of(as_tensor(np.array(number + 1, object))), *results]
    carried = len(results)
    if stacked and (is_large := _too_large_to_spare(most, specs, builder)) is not None:
        # The loop runs twice: to count the rows, and to keep them.
        counter = body.close(results, carried)
        counter = replace(counter, operands=[value_of(go & is_large), *counter.operands[1:]])
        _, steps, *_ = _emit_loop(body, counter, carried, name, most, conditional=True)
        (most,) = measure(_rows_needed(is_large, steps, most), [None if count is None else most])
    closure = body.close([*results, *stacked], carried)
    _, steps, *found = _emit_loop(body, closure, carried, name, most, conditional=True)
    if not stacked:
        return found
    (length,) = measure(steps, [most])
    return [*found[: len(state)], *(stack[:length] for stack in found[len(state) :])]


def _too_large_to_spare(
    count: Size, rows: Sequence[TensorSpec], builder: GraphBuilder
) -> Tensor | None:
    """Whether room for all the steps that a loop could take is too much. None if it never is."""
    is_from_data = not sizes.variables(count) <= set(builder.root.input_symbols)
    if is_from_data or sizes.estimate(count) > _MAX_SPARE_ROWS:
        return as_tensor(True)
    total = count * sum(row.count * row.dtype.itemsize for row in rows)
    is_large = as_tensor(np.array(total, object)) > _MAX_SPARE_BYTES
    return None if _known_truth(is_large) is False else is_large


@operator
def _rows_needed(is_counted: Tensor, steps: Tensor, most: Size) -> Tensor:
    return compute((), lambda: where(is_counted[()], steps[()], as_scalar(most)))


def _row_spec(row: Tensor, step: Variable, body: Body) -> TensorSpec:
    spec = TensorSpec(row.dtype, row.shape).map(lambda size: sizes.substitute(size, {step: 0}))
    if body.is_own(*spec.shape):
        raise CompileError(f"the rows that a loop stacks cannot have a size from its data: {row}")
    return spec.map(body.outer.facts.simplify)


def _emit_loop(
    body: Body, closure: Closure, carried: int, step: Variable, count: Size, *, conditional: bool
) -> list[Tensor]:
    builder, axis = body.outer, Axis(sizes.index("step"), count)
    results = graph.returned(closure.function.block)
    stacks = (
        graph.TensorType.of(x.dtype[(count, *x.shape)]) for x in map(spec_of, results[carried:])
    )
    op = graph.LoopOp.of(
        axis,
        carried,
        [*map(builder.result_of, closure.operands)],
        [*(each.type for each in results[:carried]), *stacks],
        body.call(closure, closure.operands, {step: axis.index}),
        conditional=conditional,
    )
    return [Tensor(builder.wrap(result)) for result in builder.insert(op, builder.block).results]
