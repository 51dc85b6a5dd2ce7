"""`device-plan-memory`: places every allocation, so that a running program allocates nothing.

Buffers whose lifetimes do not meet share a slot of the caller's workspace, and a slot is as large
as its largest buffer. A function that needs memory takes an arena from its caller; a kernel's arena
has a slice for each thread.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, loop
from ...dialects.functions import Call, Function, entry_function, functions
from ...dialects.locations import place_of
from ...support import sizes
from ...support.archive import ALIGNMENT
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.facts import Facts
from ...support.sizes import Size
from ..rewriting import ops_in

_MAX_PRIVATE_BYTES = 16 * 1024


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


def _assign_slots(function: Function, allocations: list[loop.AllocOp]) -> list[_Slot]:
    facts, lifetimes = function.facts, _lifetimes(function.block, allocations)
    slots: list[_Slot] = []
    for op in sorted(allocations, key=lifetimes.__getitem__):
        first, last = lifetimes[op]
        size = _rounded(loop.buffer_of(op.result).bytes, facts)
        if any(map(sizes.is_index, sizes.variables(size))):
            raise CompileError("an allocation's size cannot depend on a loop's index", place_of(op))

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
        self.functions = functions(module)
        self.entry = entry_function(module)
        self.threads = device.target_of(module).threads
        self.needs: dict[str, Size | None] = {}
        """Each planned function's arena size, in its own symbols. None while it is planned."""

    def plan(self, function: Function) -> Size:
        name = function.sym_name.data
        if name not in self.needs:
            self.needs[name] = None
            self._lend_arenas(function)
            self.needs[name] = self._place(function)
        if (need := self.needs[name]) is None:
            raise CompileError(f"@{name} calls itself", place_of(function))
        return need

    def _lend_arenas(self, function: Function) -> None:
        for call in ops_in(function, Call):
            callee = self.functions[call.callee_name]
            if (need := self.plan(callee)) != 0:
                arena = loop.AllocOp.of(_arena(sizes.substitute(need, call.bindings(callee))))
                Rewriter.insert_op(arena, InsertPoint.before(call))
                call.operands = [*call.operands, arena.result]

    def _place(self, function: Function) -> Size:
        shared: list[loop.AllocOp] = []
        for op in ops_in(function, loop.AllocOp):
            size = loop.buffer_of(op.result).bytes
            if function is not self.entry and isinstance(size, int) and size <= _MAX_PRIVATE_BYTES:
                Rewriter.replace_op(op, device.PrivateOp.create(result_types=op.result_types))
            else:
                shared.append(op)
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
        planner = _Planner(op)
        for function in planner.functions.values():
            planner.plan(function)
