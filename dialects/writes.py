"""Checks that no op writes a tensor, a constant buffer, or an input that is declared read-only.

An input is read-only if the entry's `written` leaves it out. C code cannot be inspected, so what it
declares is trusted.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import EffectInstance

from .attributes import ShapedType
from .diagnostics import refuse
from .effect_analysis import EffectAnalysis
from .interfaces.calls import CallLike, FunctionLike
from .interfaces.effects import UNDECLARED, WRITE, ops_run_by, own_effects
from .interfaces.views import underlying
from .shortcuts import walk


def written_arguments(function: FunctionLike, *, assumed: bool) -> list[SSAValue]:
    """The arguments that a function writes, also through views and calls.

    With `assumed`, this includes those that it passes to code which does not say what it writes.
    """
    arguments = function.block.args
    effects = EffectAnalysis().of_call(function, arguments)
    written = {x.value for x in effects if x.kind is WRITE} if assumed else set(_written(effects))
    return [each for each in arguments if each in written]


def declared_writes(block: Block) -> set[SSAValue]:
    """The buffers that the block's own ops say that they write."""
    return set(_written(effect for op in ops_run_by(block) for effect in own_effects(op)))


def verify_writes(functions: Sequence[FunctionLike], read_only: Mapping[SSAValue, str]) -> None:
    """Refuses a write to anything read-only, in any of a module's functions.

    `read_only` holds each argument that must not change, with its description for the error.
    """
    if all(function.ON_TENSORS for function in functions):
        return
    analysis = EffectAnalysis()
    for function in functions:
        for op, effects in _effects_in(function, analysis):
            for buffer in _written(effects):
                if isinstance(buffer.type, ShapedType) and buffer.type.is_immutable:
                    _refuse(op, "a tensor" if function.ON_TENSORS else "a constant buffer")
                if buffer in read_only:
                    _refuse(op, read_only[buffer])


def _effects_in(
    function: FunctionLike, analysis: EffectAnalysis
) -> Iterator[tuple[Operation, Sequence[EffectInstance]]]:
    if not function.ON_TENSORS:
        yield from ((op, analysis.of(op)) for op in ops_run_by(function.block))
        return
    for call in (op for op in walk(function) if isinstance(op, CallLike)):
        if (callee := call.resolve()) and not callee.ON_TENSORS:
            # Its last buffers are the call's results, which it may write.
            inputs = call.operands[: len(callee.parameter_types) - len(call.results)]
            effects = analysis.of_call(callee, [*inputs, *call.results])
            yield call, [each for each in effects if each.value not in call.results]


def _written(effects: Iterable[EffectInstance]) -> Iterator[SSAValue]:
    """The buffers that these effects are declared to write.

    An op that says nothing is checked once it has been lowered to ops that do.
    """
    for effect in effects:
        if effect.kind is WRITE and isinstance(effect.value, SSAValue):
            if effect.resource is not UNDECLARED:
                yield underlying(effect.value)


def _refuse(op: Operation, what: str) -> None:
    writer = f"@{op.callee_name}" if isinstance(op, CallLike) else "it"
    message = f"{writer} writes {what}"
    refuse(op, message)
