"""`gpu-place-transfers`: puts each buffer in the memory of the side that uses it.

A buffer that only the GPU touches lives there alone, the entry's arguments too. A weight goes there
once for the life of the program. A buffer that both sides touch has a twin on the GPU, and is
copied when the side that is about to use it has fallen behind.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, UnitAttr, i64
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, loop
from ...dialects.functions import Function, find_entry
from ...dialects.interfaces.control import may_leave
from ...dialects.interfaces.views import ViewLike
from ...support.constants import Constant
from ..calls.call_graph import CallGraph
from ..calls.inline import InlineCall
from ..calls.unused import remove_unused_functions
from ..rewriting import apply_patterns, erase_unused, functions_in
from .uses import Side, Uses

_Current = dict[SSAValue, set[Side]]
"""For each buffer that has a twin, the sides that have its latest contents."""


def _on_gpu(value: SSAValue) -> loop.BufferType:
    return loop.BufferType(replace(loop.buffer_of(value), space=device.GPU))


def _move(root: SSAValue) -> None:
    for value in loop.aliases(root):
        Rewriter.replace_value_with_new_type(value, _on_gpu(value))


class _GpuPlacer:
    def __init__(self, function: Function, uses: Uses, slots: dict[Constant, int]) -> None:
        self.function, self.uses, self.slots = function, uses, slots
        self.twins: dict[SSAValue, SSAValue] = {}
        self.mixed: set[SSAValue] = set()

    def run(self) -> None:
        function, found = self.function, self.uses.within(self.function)
        launches = [
            (op, position)
            for op in function.walk()
            for position, use in self.uses.of_operands(op)
            if Side.GPU in use
        ]
        weights = {root for root in found if isinstance(root.owner, loop.ConstantOp)}
        self.mixed = {root for root, use in found.items() if len(use) == 2} - weights
        names = function.input_names if isinstance(function, loop.FuncOp) else ()
        inputs = function.block.args[: len(names)]
        arguments = [x for x in function.block.args if x in self.mixed]
        current: _Current = {x: {Side.HOST} if x in inputs else set(Side) for x in arguments}
        self._follow(function.block, current, arguments)
        for op, position in launches:
            if loop.underlying(op.operands[position]) in (*self.mixed, *weights):
                op.operands[position] = self._twin(op.operands[position])
        for root, use in found.items():
            if set(use) == {Side.GPU} and root not in weights:
                _move(root)
        erase_unused(function.block)

    def _twin(self, value: SSAValue) -> SSAValue:
        if value not in self.twins:
            owner, type = value.owner, _on_gpu(value)
            if isinstance(owner, ViewLike):
                twin = loop.ViewOp.of(self._twin(owner.viewed), owner.start, type)
            elif isinstance(owner, loop.ConstantOp):
                slot = IntegerAttr(self.slots.setdefault(owner.value.data, len(self.slots)), i64)
                twin = device.ResidentOp.create(
                    operands=[value], properties={"slot": slot}, result_types=[type]
                )
            else:
                twin = loop.AllocOp.of(type.data)
            at = (
                InsertPoint.at_start(owner)
                if isinstance(owner, Block)
                else InsertPoint.after(owner)
            )
            Rewriter.insert_op(twin, at)
            self.twins[value] = twin.results[0]
        return self.twins[value]

    def _follow(self, block: Block, current: _Current, pinned: Collection[SSAValue]) -> None:
        """Places a block's transfers, and tracks which sides have each buffer's latest contents.

        The host must have the latest contents of the `pinned` buffers wherever the block is left. A
        loop or a branch pins a buffer that both sides touch in it, if either writes it.
        """
        for op in list(block.ops):
            if isinstance(op, loop.AllocOp) and op.result in self.mixed:
                current[op.result] = set(Side)
            uses = {root: use for root, use in self.uses.within(op).items() if root in current}
            if may_leave(op):
                for root in pinned:
                    uses.setdefault(root, {}).setdefault(Side.HOST, False)
            contested = [x for x, use in uses.items() if len(use) == 2 and any(use.values())]
            needs = {x: {Side.HOST} if x in contested else set(use) for x, use in uses.items()}
            self._catch_up(needs, current, InsertPoint.before(op))
            for region in op.regions:
                self._follow(region.block, {x: set(needs[x]) for x in needs}, contested)
            current |= {root: needs[root] for root, use in uses.items() if any(use.values())}
        self._catch_up({root: {Side.HOST} for root in pinned}, current, InsertPoint.at_end(block))

    def _catch_up(self, needs: _Current, current: _Current, point: InsertPoint) -> None:
        copies, waits = list[Operation](), False
        for root, sides in needs.items():
            for side in sides - current[root]:
                pair = [root, self._twin(root)][:: 1 if side is Side.GPU else -1]
                copies.append(
                    device.CopyOp.create(operands=pair, properties={"queued": UnitAttr()})
                )
                waits |= side is Side.HOST
            current[root] |= sides
        if copies:
            Rewriter.insert_op([*copies, device.WaitOp()] if waits else copies, point)


def _inline_mixed(module: ModuleOp) -> None:
    """Inlines each callee that both launches kernels and touches its arguments on the host.

    Only the function that owns a buffer can transfer it.
    """
    calls = CallGraph(module)
    uses, pattern = Uses(calls), InlineCall(module)
    for function in calls.reached(calls.functions.values()):
        for call in calls.calls[function]:
            if calls.callee(call) in pattern.chosen and not call.results:
                # It gets a scope for the sizes that it names.
                scope = loop.ScopeOp.create(regions=[Region(Block())])
                Rewriter.insert_op(scope, InsertPoint.before(call))
                call.detach()
                scope.body.block.add_op(call)
        apply_patterns(function, pattern, repeat=False)
        uses.learn(function)
        if function in uses.launching and calls.sites[function]:
            buffers = zip(function.block.args, uses.parameters[function], strict=True)
            if any(Side.HOST in use for _, use in buffers):
                pattern.chosen.add(function)
    remove_unused_functions(module)


@dataclass(frozen=True)
class PlaceGpuTransfersPass(ModulePass):
    """Puts each buffer in the memory of the side that uses it: the host's, or the GPU's.

    A weight is uploaded once for the life of the program. A buffer that both sides touch gets a
    copy on each, and a transfer wherever the side that is about to use it lacks its latest
    contents.
    """

    name = "gpu-place-transfers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if all(kernel.is_placed for kernel in functions_in(op, device.GpuKernelOp)):
            return
        _inline_mixed(op)
        calls, entry, slots = CallGraph(op), find_entry(op), dict[Constant, int]()
        uses, order = Uses(calls), calls.reached(calls.functions.values())
        for function in order:
            uses.learn(function)
        for function in (x for x in order if x in uses.launching):
            if isinstance(function, loop.FuncOp):
                _GpuPlacer(function, uses, slots).run()
            if function is not entry:
                for argument in function.block.args:
                    if isinstance(argument.type, loop.BufferType):
                        _move(argument)
