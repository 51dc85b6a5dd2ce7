"""Gives buffers to the stages that a rewrite adds before a group."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph, loop
from ...dialects.compute.evaluate import can_evaluate, fold
from ...dialects.compute.stage import Stage
from ...support.constants import Constant


def constant_in(buffer: SSAValue) -> Constant | None:
    return buffer.owner.value.data if isinstance(buffer.owner, loop.ConstantOp) else None


class Buffers:
    """Makes the ops, and folds equal stages of constants only once."""

    def __init__(self) -> None:
        self._folded: dict[Hashable, Constant] = {}
        self._ops: list[Operation] = []

    def add(self, op: Operation) -> SSAValue:
        self._ops.append(op)
        return op.results[0]

    def holding(self, stage: Stage, order: Sequence[int] | None = None) -> SSAValue:
        """A buffer with a stage's tensor: a constant if it can be, and else in this `order`."""
        constants = [x for source in stage.sources if (x := constant_in(source))]
        if len(constants) == len(stage.sources) and can_evaluate(stage):
            numbered = stage.map_sources(stage.sources.index)
            if (key := (numbered, *constants)) not in self._folded:
                self._folded[key] = fold(numbered, constants.__getitem__, dense=True)
            return self.add(loop.ConstantOp.of(self._folded[key]))
        layout = graph.Layout(stage.spec, tuple(range(len(stage.axes)) if order is None else order))
        buffer = self.add(loop.AllocOp.of(loop.Buffer(stage.spec, layout.strides)))
        self._ops.append(loop.GroupOp.of(Block([loop.ComputeOp.of(stage, buffer)])))
        return buffer

    def take(self) -> list[Operation]:
        """The ops that have been made since the last call."""
        ops, self._ops = self._ops, []
        return ops
