"""Branches and loops; and the ops that check or mark a tensor, and change no value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from ... import ops
from ...dialects import stablehlo as hlo
from ...dialects.upstream.elements import array_of
from ...lang.control import cond
from ...lang.loops import loop
from ...lang.measure import measure
from ...lang.tensor import Tensor
from ...lang.tracer import known_facts, require
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size
from ...support.sizes.facts import at_most, equal, less
from .indexing import window_starts
from .movement import reshaped
from .scope import Broadcast, Scope, Table, dtype_of, maker, returned

table = Table()

_RELATIONS = {
    "EQ": equal,
    "LE": at_most,
    "LT": less,
    "GE": lambda a, b: at_most(b, a),
    "GT": lambda a, b: less(b, a),
}


@table.converts(
    *(hlo.OptimizationBarrierOp, hlo.ShardingConstraintOp, "@Sharding", "@LayoutConstraint"),
    *("@annotate_device_placement", "@xla.sdy.FuncResultSharding"),
)
def _unchanged(op: Operation, scope: Scope) -> list[Broadcast]:
    return [*map(scope.unexpanded, op.operands)]


@table.converts("@shape_assertion")
def _shape_assertion(op: hlo.CustomCallOp, scope: Scope) -> list[Tensor]:
    """It becomes a requirement, which each call checks and the compiler relies on."""
    truth, *shown = op.inputs
    message = op.attributes.get("error_message")
    text = message.data.partition(" Please see ")[0] if isinstance(message, StringAttr) else ""
    values = {
        f"{{{n}}}": x for n, value in enumerate(shown) if (x := scope.number(value)) is not None
    }
    reason = re.sub(r"\{\d+\}", lambda match: str(values.get(match[0], "?")), text)
    compare = maker(truth, hlo.CompareOp.name)
    relation = _RELATIONS.get(compare.comparison_direction.data) if compare else None
    sides = [*map(scope.number, compare.operands)] if compare else []
    if relation and all(isinstance(side, Size) for side in sides):
        condition = relation(*sides)
    else:
        condition = equal(measure(scope[truth].astype(DType.i64))[0], 1)
    require(condition, reason or "an assertion on the shapes fails")
    return []


@table.converts(hlo.IfOp)
def _if(op: hlo.IfOp, scope: Scope) -> Sequence[Tensor]:
    if not op.outputs:
        return []
    return cond(
        scope[op.pred],
        lambda: scope.run(op.true_branch, ()),
        lambda: scope.run(op.false_branch, ()),
    )


@table.converts(hlo.CaseOp)
def _case(op: hlo.CaseOp, scope: Scope) -> Sequence[Tensor]:
    number = scope[op.index].astype(DType.u32)  # so a negative one is past the last branch

    def among(first: int, end: int) -> Sequence[Tensor]:
        if end == first + 1:
            return scope.run(op.branches[first], ())
        middle = (first + end) // 2
        return cond(number < middle, lambda: among(first, middle), lambda: among(middle, end))

    return among(0, len(op.branches)) if op.outputs else []


@dataclass(frozen=True)
class _Counter:
    """A value of a loop's state that goes up by 1 at each step, and ends the loop at a bound."""

    position: int
    start: Size
    steps: Size


def _known_before(value: SSAValue, op: hlo.WhileOp, scope: Scope) -> Any:
    """The number that a value has all through a loop, if that is known before it."""
    if constant := maker(value, hlo.ConstantOp.name):
        return array_of(constant.value).item()
    if isinstance(value, BlockArgument) and value.block.parent_op() is op:
        is_constant = returned(op.body)[value.index] is op.body.block.args[value.index]
        return scope.number(op.inputs[value.index]) if is_constant else None
    return None if op.is_ancestor(value.owner) else scope.number(value)


def _counter(op: hlo.WhileOp, scope: Scope) -> _Counter | None:
    test = maker(returned(op.cond)[0], hlo.CompareOp.name)
    if (
        not test
        or test.comparison_direction.data != "LT"
        or test.operands[0] not in op.cond.block.args
    ):
        return None
    n = test.operands[0].index
    step = maker(returned(op.body)[n], "stablehlo.add")
    if (
        not step
        or step.operands[0] is not op.body.block.args[n]
        or dtype_of(step.result).kind not in "iu"
    ):
        return None
    start, end = scope.number(op.inputs[n]), _known_before(test.operands[1], op, scope)
    if start is None or end is None or _known_before(step.operands[1], op, scope) != 1:
        return None
    return _Counter(n, start, known_facts().simplify(sizes.maximum(end - start, 0)))


def _only_written(op: hlo.WhileOp, position: int, count: Size, scope: Scope) -> Any:
    """The op that writes one row of a tensor of the state, if nothing in the loop reads that."""
    value, result = op.body.block.args[position], returned(op.body)[position]
    update = maker(result, hlo.DynamicUpdateSliceOp.name)
    if not update or update.operand is not value or op.cond.block.args[position].uses:
        return None
    has_rows = scope.unexpanded(op.inputs[position]).shape[:1] == (count,)
    is_row = update.update.type.get_shape()[:1] == (1,)
    return update if has_rows and is_row and value.has_one_use() and result.has_one_use() else None


class _Loop:
    """Sorts a loop's state into what never changes, what is only written, and what is carried.

    JAX's `scan` carries its whole inputs and outputs. Here they are captured and stacked, so that
    a step takes time for its own rows alone.
    """

    def __init__(self, op: hlo.WhileOp, scope: Scope) -> None:
        self.op, self.scope, self.counter = op, scope, _counter(op, scope)
        pairs = enumerate(zip(op.body.block.args, returned(op.body), strict=True))
        changed = [n for n, (before, after) in pairs if before is not after]
        updates = {
            n: self.counter and _only_written(op, n, self.counter.steps, scope) for n in changed
        }
        self.updates: dict[int, hlo.DynamicUpdateSliceOp] = {n: x for n, x in updates.items() if x}
        self.carried = [n for n in changed if n not in self.updates]
        self.directions: dict[int, int] = {}
        """For each of the `updates`: 1 or -1 if it fills the rows forwards or backwards, or 0."""

    def _whole(self, state: Sequence[Tensor]) -> list[Any]:
        carried = dict(zip(self.carried, state, strict=True))
        return [carried.get(n, self.scope.unexpanded(x)) for n, x in enumerate(self.op.inputs)]

    def _goes_on(self, *state: Tensor) -> Tensor:
        return self.scope.run(self.op.cond, self._whole(state))[0]

    def _step(self, number: Size, *state: Tensor) -> list[Tensor]:
        scope, body = self.scope, self.op.body
        if self.counter:
            scope.counters[body.block.args[self.counter.position]] = self.counter.start + number
        scope.enter(body, self._whole(state), skipped=[*self.updates.values()])
        results = [scope[returned(body)[n]] for n in self.carried]
        for n, update in self.updates.items():
            row, shape = scope[update.update], scope.unexpanded(update.operand).shape
            starts = window_starts(scope, update.start_indices, shape, row.shape)
            first, is_whole = starts[0], row.shape[1:] == shape[1:]
            ways = {number: 1, shape[0] - 1 - number: -1}
            self.directions[n] = ways.get(first, 0) if is_whole and isinstance(first, Size) else 0
            results += row, *(ops.full((), x, DType.i64) for x in starts if not self.directions[n])
        scope.counters = {k: x for k, x in scope.counters.items() if k.owner is not body.block}
        return results

    def _written(self, position: int, stacks: list[Tensor]) -> Tensor:
        """The tensor after all its updates. It takes what it needs from the front of `stacks`."""
        x, rows = self.scope[self.op.inputs[position]], stacks.pop(0)
        if not (direction := self.directions[position]):
            return ops.put_windows(x, [stacks.pop(0) for _ in x.shape], rows)
        return reshaped(rows if direction == 1 else ops.flip(rows, 0), x.shape)

    def results(self) -> list[Any]:
        """Traces the loop."""
        state = [self.scope[self.op.inputs[n]] for n in self.carried]
        if state and not (self.counter and self.counter.steps == 0):
            count, test = (self.counter.steps, None) if self.counter else (None, self._goes_on)
            found = list(loop(self._step, *state, count=count, condition=test))
            state, stacks = found[: len(state)], found[len(state) :]
            written = {n: self._written(n, stacks) for n in self.updates}
            return [written.get(n, x) for n, x in enumerate(self._whole(state))]
        return self._whole(state)


table[hlo.WhileOp.name] = lambda op, scope: _Loop(op, scope).results()
