"""`lm.cond` and `lm.loop`: control flow that runs when the program does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Region

from ..dialects import graph
from ..dialects.compute.expressions import Axis
from ..dialects.functions import PRIVATE
from ..support import sizes
from ..support.dtypes import DType, TensorSpec
from ..support.errors import CompileError
from ..support.extremes import greatest
from ..support.facts import equal, less
from ..support.sizes import Shape, Size
from .builder import GraphBuilder
from .compute import compute
from .indexing import trusted_element
from .measure import measure
from .operator import as_results, operator
from .tensor import Tensor, as_tensor, value_of
from .tracer import Tracer, Value, require

_MAX_DEPTH = 16
_MAX_SPARE_ROWS = 1 << 16
"""A loop that may end early gets room for all its steps, if they are no more than this."""

Step = Callable[..., tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]]
"""From the step's number and the state: whether to go on, the new state, and the rows to stack."""


class _Body(GraphBuilder):
    """Traces a function that may use its caller's tensors and sizes."""

    def __init__(self, outer: GraphBuilder) -> None:
        super().__init__(outer.unit, outer.locate)
        self.outer, self.depth = outer, getattr(outer, "depth", 0) + 1
        if self.depth > _MAX_DEPTH:
            raise CompileError(f"control flow is nested more than {_MAX_DEPTH} deep")
        self.other_symbols = dict.fromkeys(outer.symbols)
        self.assume(outer.requirements)
        self.operands: list[Value] = []
        """The caller's value for each parameter."""
        self._images: dict[Value, Value] = {}

    def parameter(self, operand: Value) -> Tensor:
        self.operands.append(operand)
        return self.add_input(operand.spec)

    def unshift(self, operands: Sequence[Value]) -> None:
        """Adds parameters at the front, which the body does not read."""
        self.operands[:0] = operands
        for n, operand in enumerate(operands):
            self.block.insert_arg(graph.TensorType.of(operand.spec), n)

    def capture(self, value: Value) -> Value:
        """A constant stays one, so that it is folded and packed inside too."""
        if value not in self._images:
            theirs = value if value.tracer is self.outer else self.outer.capture(value)
            self._images[value] = (
                self.parameter(theirs)._value
                if theirs.known is None
                else self.constant(theirs.known, theirs.spec.dtype)
            )
        return self._images[value]

    def close(
        self, results: Sequence[Value], bound: dict[str, Size], shared: list[Value] | None = None
    ) -> Block:
        """Adds the function, and returns a body that calls it. Branches take `shared` operands."""
        function = self.finish(results, {PRIVATE: UnitAttr()}, self.unit.fresh_name("body"))
        self.unit.functions.append(function)
        values = {name: sizes.variable(name) for name in self.outer.symbols} | bound
        block = Block(arg_types=[graph.TensorType.of(x.spec) for x in shared or self.operands])
        passed = [block.args[shared.index(x)] for x in self.operands] if shared else block.args
        call = graph.CallOp.of(
            function.sym_name.data,
            (values.get(name, 0) for name in self.symbols),  # it measures the others itself
            passed,
            [graph.TensorType.of(each.spec) for each in results],
        )
        self.insert(call, block)
        block.add_op(graph.ReturnOp.create(operands=call.results))
        return block


@operator
def _retyped(x: Tensor, shape: Shape, reason: str) -> Tensor:
    for size, wanted in zip(x.shape, shape, strict=True):
        require(equal(size, wanted), reason)
    return compute(shape, lambda *at: trusted_element(value_of(x), at))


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
    body: _Body
    returned: Any
    results: list[Tensor]

    @staticmethod
    def trace(function: Callable[[], Any]) -> _Branch:
        body = _Body(_builder("lm.cond"))
        with body.active():
            return _Branch(body, returned := function(), _sequence(returned))


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, of which only one runs.

    They may use any tensor of the graph. Their results must agree in dtype and rank.
    """
    builder, test = _builder("lm.cond"), _truth(predicate)
    functions = (lambda: if_true(*operands), lambda: if_false(*operands))
    if (known := _known_truth(test)) is not None:
        return functions[not known]()
    first, second = branches = [*map(_Branch.trace, functions)]
    reason = f"the branches give {first.results} and {second.results}"
    if [x.dtype for x in first.results] != [x.dtype for x in second.results]:
        raise CompileError(f"{reason}, which must agree in number and dtype")
    if [x.ndim for x in first.results] != [x.ndim for x in second.results]:
        raise RankError(f"{reason}, which must agree in rank")

    extents, others = ([size for x in each.results for size in x.shape] for each in branches)
    known_names = set(builder.symbols)
    pairs = enumerate(zip(extents, others, strict=True))
    if open := [n for n, (a, b) in pairs if a != b or not sizes.variables(a) <= known_names]:
        limits = [_limit((extents[n], others[n]), builder) for n in open]
        for n, size in zip(open, measure(_sizes_given(test, functions, open), limits), strict=True):
            extents[n] = size
        branches = [*map(_Branch.trace, functions)]  # now that they can name those sizes
    left = iter(extents)
    specs = [TensorSpec(x.dtype, tuple(next(left) for _ in x.shape)) for x in first.results]

    results = []
    for branch in branches:
        with branch.body.active():
            results.append([*map(_with_spec, branch.results, specs, [reason] * len(specs))])
    used = list(dict.fromkeys(x for branch in branches for x in branch.body.operands))
    op = graph.IfOp.create(
        operands=[*map(builder.result_of, (value_of(test), *used))],
        result_types=[*map(graph.TensorType.of, specs)],
        regions=[Region(x.body.close(y, {}, used)) for x, y in zip(branches, results, strict=True)],
    )
    builder.insert(op, builder.block)
    return _like(first.returned, [Tensor(builder.wrap(result)) for result in op.results])


def _sizes_given(test: Tensor, functions: Sequence[Callable[[], Any]], wanted: list[int]) -> Tensor:
    """Memory comes before the work, so the branch first runs as far as its results' sizes need."""

    def sizes_of(function: Callable[[], Any]) -> Tensor:
        extents = [size for x in _sequence(function()) for size in x.shape]
        return as_tensor(np.array([extents[n] for n in wanted], object))

    return cond(test, lambda: sizes_of(functions[0]), lambda: sizes_of(functions[1]))


def _limit(options: Sequence[Size], builder: GraphBuilder) -> Size | None:
    inner = dict.fromkeys(sorted(sizes.variables(*options) - set(builder.symbols)))
    return greatest(sizes.maximum(*options), inner, builder.facts)


def loop(
    body: Callable[..., Any],
    *state: Any,
    count: Any = None,
    condition: Callable[..., Any] | None = None,
) -> Any:
    """Runs `state = body(step, *state)`, at most `count` times and while `condition(*state)`.

    The state keeps its types. What `body` returns beyond it is stacked, with a row for each step.
    Returns the last state, and then the stacks.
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


def repeat(step: Step, state: Sequence[Tensor], count: Size | None, go: Tensor) -> list[Tensor]:
    builder, go = _builder("lm.loop"), _truth(go)
    most = sizes.LIMIT if count is None else sizes.maximum(sizes.as_size(count), 0)
    most = builder.facts.simplify(min(most, sizes.LIMIT) if isinstance(most, int) else most)
    body = _Body(builder)
    number = body.new_symbol()
    (name,) = sizes.variables(number)
    if most != 0:
        body.require(less(number, most), "a step is within its loop")
    previous = [body.parameter(value_of(x)) for x in state]
    with body.active():
        more, new, rows = step(number, *previous)
        more = _truth(more)
        is_counted = _known_truth(more) is True
        results = [
            _with_spec(x, y._value.spec, f"a loop's state must keep its type, but {y} becomes {x}")
            for x, y in zip(new, previous, strict=True)
        ]
        specs = [_row_spec(row, name, builder) for row in rows]
        reasons = (f"each step must give a row of {spec}" for spec in specs)
        stacked = [*map(_with_spec, rows, specs, reasons)]
    if is_counted and _known_truth(go):
        if count is None:
            raise CompileError("the loop never ends")
        return _emit(body, [*results, *stacked], len(state), name, most, conditional=False)

    if stacked and (sizes.estimate(most) > _MAX_SPARE_ROWS or _is_from_data(most, builder)):
        return _counted_first(step, state, count, go)
    body.unshift([value_of(go), value_of(as_tensor(0))])
    with body.active():
        results = [value_of(more), value_of(as_tensor(np.array(number + 1, object))), *results]
    _, steps, *found = _emit(body, results + stacked, len(results), name, most, conditional=True)
    if not stacked:
        return found
    (length,) = measure(steps, [most])
    return [*found[: len(state)], *(stack[:length] for stack in found[len(state) :])]


def _is_from_data(size: Size, builder: GraphBuilder) -> bool:
    while isinstance(builder, _Body):
        builder = builder.outer
    return not sizes.variables(size) <= set(builder.symbols).difference(builder.other_symbols)


def _counted_first(
    step: Step, state: Sequence[Tensor], count: Size | None, go: Tensor
) -> list[Tensor]:
    """With no useful bound on the rows, the loop runs twice: to count them, and to keep them."""

    def counting(
        number: Size, _: Tensor, *now: Tensor
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        more, new, _rows = step(number, *now)
        return more, [as_tensor(np.array(number + 1, object)), *new], []

    steps, *_ = repeat(counting, [as_tensor(0), *state], count, go)
    (length,) = measure(steps, [count])
    return repeat(
        lambda *given: (as_tensor(True), *step(*given)[1:]), state, length, as_tensor(True)
    )


def _row_spec(row: Tensor, step: str, builder: GraphBuilder) -> TensorSpec:
    spec = TensorSpec(row.dtype, row.shape).map(lambda size: sizes.substitute(size, {step: 0}))
    if not sizes.variables(*spec.shape) <= set(builder.symbols):
        raise CompileError(f"the rows that a loop stacks cannot have a size from its data: {row}")
    return spec.map(builder.facts.simplify)


def _emit(
    body: _Body, results: list[Value], carried: int, step: str, count: Size, *, conditional: bool
) -> list[Tensor]:
    builder, axis = body.outer, Axis("#step", count)
    specs = [
        x.spec if n < carried else x.spec.dtype[(count, *x.spec.shape)]
        for n, x in enumerate(results)
    ]
    op = graph.LoopOp.of(
        axis,
        carried,
        [*map(builder.result_of, body.operands)],
        [*map(graph.TensorType.of, specs)],
        body.close(results, {step: axis.index}),
        conditional=conditional,
    )
    return [Tensor(builder.wrap(result)) for result in builder.insert(op, builder.block).results]
