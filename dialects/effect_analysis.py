"""The effects of calls, from a summary of each function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.traits import EffectInstance, MemoryEffectKind, Resource

from .interfaces.calls import CallLike, FunctionLike
from .interfaces.effects import (
    BINDS_SIZE,
    FAILS,
    LEAVES,
    MAY_NOT_END,
    DeclaresCallEffects,
    Footprint,
    footprint,
    ops_run_by,
    own_effects,
)
from .interfaces.views import underlying

_LOCAL = (BINDS_SIZE, LEAVES)
"""The effects that a function's callers cannot see."""


class _Effect(NamedTuple):
    """An effect that a function's callers can see, on one of its parameters or on no buffer."""

    kind: MemoryEffectKind
    position: int | None
    resource: Resource


class EffectAnalysis:
    """Finds the effects of ops, and for a call those of its callee, which it summarizes once.

    Make a new one after a change to what a function does.
    """

    def __init__(self) -> None:
        self._summaries: dict[FunctionLike, set[_Effect]] = {}

    def of(self, op: Operation) -> Sequence[EffectInstance]:
        """An op's effects, without those of the ops inside it. A call has its callee's."""
        callee = _callee(op)
        return own_effects(op) if callee is None else self.of_call(callee, op.operands)

    def of_call(self, callee: FunctionLike, arguments: Sequence[SSAValue]) -> list[EffectInstance]:
        """The effects of calling a function, in terms of the arguments that it is given."""
        return [*_declared(callee, arguments), *_applied(self._summary(callee), arguments)]

    def footprint(self, root: Operation | Block) -> Footprint:
        """What an op or a block reads and writes, including inside the functions that it calls."""
        return footprint(root, self.of)

    def _summary(self, root: FunctionLike) -> set[_Effect]:
        """The effects of a function's body that its callers can see.

        Each effect is passed up through each call once, so this takes linear time.
        """
        if root in self._summaries:
            return self._summaries[root]
        found, pending = [root], list[tuple[FunctionLike, _Effect]]()
        summaries = {root: set[_Effect]()}
        sites = defaultdict[FunctionLike, list[tuple[FunctionLike, Operation]]](list)

        def add(function: FunctionLike, effects: Iterable[EffectInstance]) -> None:
            new = set(_seen_by_callers(function, effects)) - summaries[function]
            summaries[function] |= new
            pending.extend((function, each) for each in new)

        for function in found:
            effects = set[EffectInstance]()
            for op in () if function.ON_TENSORS else ops_run_by(function.block):
                if (callee := _callee(op)) is None or callee in self._summaries:
                    effects.update(self.of(op))
                    continue
                effects.update(_declared(callee, op.operands))
                sites[callee].append((function, op))
                if callee not in summaries:
                    summaries[callee] = set()
                    found.append(callee)
            add(function, effects)
        callers = {callee: [caller for caller, _ in sites[callee]] for callee in found}
        for function in _reaching_a_cycle(callers):
            add(function, (FAILS, MAY_NOT_END))  # the stack may run out
        while pending:
            callee, effect = pending.pop()
            for caller, call in sites[callee]:
                add(caller, _applied([effect], call.operands))
        self._summaries |= summaries
        return summaries[root]


def _callee(op: Operation) -> FunctionLike | None:
    """The function that an op calls, or None. A call on tensors gives None: it writes nothing."""
    return op.resolve() if isinstance(op, CallLike) and not op.ON_TENSORS else None


def _declared(callee: FunctionLike, arguments: Sequence[SSAValue]) -> Sequence[EffectInstance]:
    return callee.call_effects(arguments) if isinstance(callee, DeclaresCallEffects) else ()


def _applied(summary: Iterable[_Effect], arguments: Sequence[SSAValue]) -> Iterator[EffectInstance]:
    for kind, position, resource in summary:
        if position is None or position < len(arguments):
            yield EffectInstance(kind, None if position is None else arguments[position], resource)


def _seen_by_callers(
    function: FunctionLike, effects: Iterable[EffectInstance]
) -> Iterator[_Effect]:
    for effect in effects:
        if not isinstance(effect.value, SSAValue):
            if effect not in _LOCAL:
                yield _Effect(effect.kind, None, effect.resource)
        elif isinstance(root := underlying(effect.value), BlockArgument):
            if root.block is function.block:
                yield _Effect(effect.kind, root.index, effect.resource)


def _reaching_a_cycle(callers: dict[FunctionLike, list[FunctionLike]]) -> set[FunctionLike]:
    """The functions that recurse, or call one that does."""
    order, left = TopologicalSorter[FunctionLike](), set(callers)
    for callee, functions in callers.items():
        order.add(callee)
        for caller in functions:
            order.add(caller, callee)
    with suppress(CycleError):
        order.prepare()
    while ready := order.get_ready():
        left.difference_update(ready)
        order.done(*ready)
    return left
