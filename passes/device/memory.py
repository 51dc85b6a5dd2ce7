"""`device-plan-memory`: places every allocation, so that a running program allocates nothing.

Buffers whose lifetimes do not meet share a slot of the caller's workspace, and a slot is as large
as its largest buffer. A function that needs memory takes an arena from its caller; a kernel's arena
has a slice for each thread. Only what no plan can bound comes from the heap: a buffer whose size
comes from data, or one in a recursive function.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, loop
from ...dialects.attributes import AxesAttr
from ...dialects.functions import Function, entry_function
from ...dialects.locations import place_of
from ...support import sizes
from ...support.archive import ALIGNMENT
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.extremes import greatest
from ...support.facts import Condition, Facts
from ...support.sizes import Size
from ..calls import CallGraph
from ..rewriting import ancestors, ops_in

_MAX_PRIVATE_BYTES = 16 * 1024
_MAX_FRAME_BYTES = 256
"""The same, where there may be very many: in the entry, and in a recursive function."""


def _arena(size: Size) -> loop.Buffer:
    return loop.Buffer.dense(DType.u8[size])


def _rounded(size: Size, facts: Facts) -> Size:
    aligned = facts.multiple(size) % ALIGNMENT == 0
    return size if aligned else sizes.ceildiv(size, ALIGNMENT) * ALIGNMENT


@dataclass
class _Slot:
    size: Size = 0
    busy_until: int = -1
    tenants: list[loop.AllocOp] = field(default_factory=list)


def _lifetimes(
    block: Block, allocations: list[loop.AllocOp]
) -> dict[loop.AllocOp, tuple[int, int]]:
    """The first and last of the block's ops that may touch each buffer, or a view of it."""
    positions = {inner: n for n, op in enumerate(block.ops) for inner in op.walk()}
    lifetimes = {}
    for op in allocations:
        users = (use.operation for alias in loop.aliases(op.result) for use in alias.uses)
        touches = [positions[x] for x in users if not isinstance(x, loop.ViewOp)] or [positions[op]]
        lifetimes[op] = min(touches), max(touches)
    return lifetimes


def _largest_size(op: loop.AllocOp, facts: Facts) -> Size | None:
    """In bytes, over all iterations of the loops around it."""
    size = loop.buffer_of(op.result).bytes
    outer = (
        each for parent in reversed(list(ancestors(op))) for each in parent.properties.values()
    )
    loops = {
        axis.name: axis.extent for each in outer if isinstance(each, AxesAttr) for axis in each.data
    }
    data = filter(sizes.is_index, sizes.variables(size, *loops.values()) - loops.keys())
    bound = greatest(size, {**dict.fromkeys(data), **loops}, facts)
    if bound is None or facts.proves(Condition(bound)):
        return bound
    return sizes.maximum(bound, 0)


def _assign_slots(function: Function, allocations: dict[loop.AllocOp, Size]) -> list[_Slot]:
    facts, lifetimes = function.facts, _lifetimes(function.block, list(allocations))
    slots: list[_Slot] = []
    for op in sorted(allocations, key=lifetimes.__getitem__):
        (first, last), size = lifetimes[op], _rounded(allocations[op], facts)

        def cost(slot: _Slot, size: Size = size) -> tuple[int, int]:
            """Least growth, and then the most recently used, which is likeliest to be in cache."""
            return max(0, sizes.estimate(size - slot.size)), -slot.busy_until

        slot = min((slot for slot in slots if slot.busy_until < first), key=cost, default=None)
        if slot is None:
            slots.append(slot := _Slot(size))
        slot.size, slot.busy_until = facts.simplify(sizes.maximum(slot.size, size)), last
        slot.tenants.append(op)
    return slots


class _Planner:
    def __init__(self, module: ModuleOp) -> None:
        self.calls, self.entry = CallGraph(module), entry_function(module)
        self.recursive = self.calls.recursive()
        self.threads = device.target_of(module).threads
        self.needs: dict[Function, Size] = {}
        """Each planned function's arena size, in its own symbols."""

    def run(self) -> None:
        for function in self.calls.reached(self.calls.functions.values()):
            self._lend_arenas(function)
            self.needs[function] = self._place(function)

    def _lend_arenas(self, function: Function) -> None:
        for call in self.calls.calls[function]:
            callee = self.calls.callee(call)
            if (need := self.needs.get(callee, 0)) != 0:
                arena = loop.AllocOp.of(_arena(sizes.substitute(need, call.bindings(callee))))
                Rewriter.insert_op(arena, InsertPoint.before(call))
                call.operands = [*call.operands, arena.result]

    def _place(self, function: Function) -> Size:
        facts, recursive = function.facts, function in self.recursive
        limit = _MAX_FRAME_BYTES if recursive or function is self.entry else _MAX_PRIVATE_BYTES
        shared: dict[loop.AllocOp, Size] = {}
        for op in ops_in(function, loop.AllocOp):
            size = loop.buffer_of(op.result).bytes
            if isinstance(size, int) and size <= limit:
                Rewriter.replace_op(op, device.PrivateOp.create(result_types=op.result_types))
            elif recursive or (largest := _largest_size(op, facts)) is None:
                heap = device.HeapOp.create(result_types=op.result_types, location=op.location)
                Rewriter.replace_op(op, heap)
            else:
                shared[op] = largest
        if not shared:
            return 0
        slots = _assign_slots(function, shared)
        each: Size = sum(slot.size for slot in slots)
        offset: Size = 0
        total = each if each != 0 else ALIGNMENT
        if isinstance(function, device.KernelOp):
            offset, total = sizes.variable(function.thread.data[0]) * each, total * self.threads
        arena = self._arena_of(function, total)
        for slot in slots:
            for op in slot.tenants:
                Rewriter.replace_op(op, device.PlaceOp.of(arena, offset, op.result.type))
            offset += slot.size
        return total

    def _arena_of(self, function: Function, size: Size) -> SSAValue:
        type, block = loop.BufferType(_arena(size)), function.block
        if function is not self.entry:
            return block.insert_arg(type, len(block.args))
        if isinstance(block.first_op, device.WorkspaceOp):
            raise CompileError("the entry has a workspace, and allocations too", place_of(function))
        workspace: Operation = device.WorkspaceOp.create(result_types=[type])
        Rewriter.insert_op(workspace, InsertPoint.at_start(block))
        return workspace.results[0]


@dataclass(frozen=True)
class PlanMemoryPass(ModulePass):
    """Places each allocation in private memory, or at an offset in the caller's workspace."""

    name = "device-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _Planner(op).run()
