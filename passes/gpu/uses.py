"""Which side reads and which writes each buffer: the host, or the GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum

from xdsl.ir import Operation, SSAValue

from ...dialects import device, loop
from ...dialects.functions import Call, Function
from ..calls import CallGraph


class Side(Enum):
    HOST = "host"
    GPU = "gpu"


Use = dict[Side, bool]
"""The sides that touch a buffer, and whether each writes it."""


class Uses:
    """Of whole buffers: a view counts as the buffer that owns its memory."""

    def __init__(self, calls: CallGraph) -> None:
        self.calls = calls
        self.parameters: dict[Function, list[Use]] = {}
        self.launching: set[Function] = set()
        """The GPU's kernels, and the functions that lead to one."""

    def learn(self, function: Function) -> None:
        """Its callees come first. What is not known of one, such as C code, may be written."""
        on_gpu = isinstance(function, device.GpuKernelOp)
        callees = (self.calls.callee(op) for op in function.walk() if isinstance(op, Call))
        if on_gpu or not self.launching.isdisjoint(callees):
            self.launching.add(function)
        if isinstance(function, loop.FuncOp | device.GpuKernelOp):
            found = self.within(function)
            idle = {Side.GPU if function in self.launching else Side.HOST: False}
            uses = [found.get(argument, idle) for argument in function.block.args]
            self.parameters[function] = [
                {Side.GPU: any(use.values())} if on_gpu else use for use in uses
            ]

    def of_operands(self, op: Operation) -> Iterator[tuple[int, Use]]:
        callee = self.calls.callee(op) if isinstance(op, Call) else None
        for position, operand in enumerate(op.operands):
            if not isinstance(operand.type, loop.BufferType) or isinstance(op, loop.ViewOp):
                continue
            if callee and callee in self.parameters:
                yield position, self.parameters[callee][position]
            elif isinstance(callee, device.FunctionOp):
                yield position, {Side.HOST: position >= callee.reads}
            else:
                reads = isinstance(op, loop.LoadOp | loop.PrefetchOp) or operand.type.data.constant
                reads |= isinstance(op, device.CopyOp) and position == 0
                yield position, {Side.HOST: not reads}

    def within(self, root: Operation) -> dict[SSAValue, Use]:
        found = defaultdict[SSAValue, Use](dict)
        for op in root.walk():
            for position, use in self.of_operands(op):
                total = found[loop.underlying(op.operands[position])]
                total |= {side: writes or total.get(side, False) for side, writes in use.items()}
        return dict(found)
