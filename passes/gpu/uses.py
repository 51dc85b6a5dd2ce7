"""Which side reads and which writes each buffer: the host, or the GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import loop
from ...dialects.effect_analysis import EffectAnalysis
from ...dialects.functions import Call, Function
from ...dialects.interfaces.effects import may_write
from ...dialects.interfaces.placement import RunsOnDevice
from ...dialects.interfaces.views import ViewLike
from ..calls.call_graph import CallGraph


class Side(Enum):
    HOST = "host"
    GPU = "gpu"


Use = dict[Side, bool]
"""The sides that touch a buffer, and whether each writes it."""


class Uses:
    """Finds which sides use each buffer. A view counts as the buffer that owns its memory."""

    def __init__(self, calls: CallGraph) -> None:
        self.calls, self.effects = calls, EffectAnalysis()
        self.parameters: dict[Function, list[Use]] = {}
        self.launching: set[Function] = set()
        """The GPU's kernels, and the functions that lead to one."""

    def learn(self, function: Function) -> None:
        """Records which sides use a function's parameters. Its callees must be learned first.

        A function with no body runs on the host, and declares its effects.
        """
        on_gpu = function.has_trait(RunsOnDevice)
        callees = (self.calls.callee(op) for op in function.walk() if isinstance(op, Call))
        if on_gpu or not self.launching.isdisjoint(callees):
            self.launching.add(function)
        if on_gpu or not function.block.is_empty:
            found = self.within(function.block)
            idle = {Side.GPU if function in self.launching else Side.HOST: False}
            uses = [found.get(argument, idle) for argument in function.block.args]
            self.parameters[function] = [
                {Side.GPU: any(use.values())} if on_gpu else use for use in uses
            ]

    def of_operands(self, op: Operation) -> Iterator[tuple[int, Use]]:
        callee = self.calls.callee(op) if isinstance(op, Call) else None
        for position, operand in enumerate(op.operands):
            if not isinstance(operand.type, loop.BufferType) or isinstance(op, ViewLike):
                continue
            if callee and callee in self.parameters:
                yield position, self.parameters[callee][position]
            else:
                is_constant = loop.buffer_of(loop.underlying(operand)).constant
                writes = may_write(self.effects.of(op), operand) and not is_constant
                yield position, {Side.HOST: writes}

    def within(self, root: Operation | Block) -> dict[SSAValue, Use]:
        found = defaultdict[SSAValue, Use](dict)
        for op in root.walk():
            for position, use in self.of_operands(op):
                total = found[loop.underlying(op.operands[position])]
                total |= {side: writes or total.get(side, False) for side, writes in use.items()}
        return dict(found)
