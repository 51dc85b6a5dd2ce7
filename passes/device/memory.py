"""`device-plan-memory`: places every allocation, so that a running program allocates nothing.

Buffers lie in the caller's workspace, or in one block of their device's memory. A function that
needs memory takes an arena from its caller; a kernel's arena has a slice for each thread. Only what
no plan can bound comes from the heap: a buffer whose size comes from data, or one in a recursive
function.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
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
from ...support.facts import Condition, Facts, at_most
from ...support.sizes import Size
from ..calls import CallGraph
from ..rewriting import ancestors, function_of, ops_in
from .slots import Lifetime, assign_offsets

DATA_BYTES = "lamina.max_bytes"
"""On a module: the room that a buffer gets, and must fit in, if data decides its size."""

_MAX_PRIVATE_BYTES = 16 * 1024
_MAX_FRAME_BYTES = 256
"""The same, where there may be very many: in the entry, and in a recursive function."""


def _arena(size: Size, space: str | None = None) -> loop.Buffer:
    return replace(loop.Buffer.dense(DType.u8[size]), space=space)


def _lifetimes(
    block: Block, allocations: Mapping[loop.AllocOp, Size]
) -> dict[loop.AllocOp, Lifetime]:
    """From the first to the last of the block's ops that may touch a buffer, or a view of it."""
    positions = {inner: n for n, op in enumerate(block.ops) for inner in op.walk()}
    lifetimes = {}
    for op, size in allocations.items():
        users = (use.operation for alias in loop.aliases(op.result) for use in alias.uses)
        touches = [positions[x] for x in users if not isinstance(x, loop.ViewOp)] or [positions[op]]
        lifetimes[op] = Lifetime(min(touches), max(touches), size)
    return lifetimes


def _largest_size(op: loop.AllocOp, facts: Facts) -> Size | None:
    """In bytes, over all iterations of the loops around it."""
    spec = loop.buffer_of(op.result).spec
    outer = (
        each for parent in reversed(list(ancestors(op))) for each in parent.properties.values()
    )
    loops = {
        axis.name: axis.extent for each in outer if isinstance(each, AxesAttr) for axis in each.data
    }
    data = sizes.variables(*spec.shape, *loops.values()) - {*loops, *function_of(op).symbols.data}
    ranges, total = {**dict.fromkeys(sorted(data)), **loops}, spec.dtype.itemsize
    for extent in spec.shape:
        if (bound := greatest(extent, ranges, facts)) is None:
            return None
        total *= bound if facts.proves(Condition(bound)) else sizes.maximum(bound, 0)
    return total


class _Planner:
    def __init__(self, module: ModuleOp) -> None:
        self.calls, self.entry = CallGraph(module), entry_function(module)
        self.recursive = self.calls.recursive()
        self.threads = device.target_of(module).threads
        bound = module.attributes.get(DATA_BYTES)
        self.data_bytes = bound.value.data if isinstance(bound, IntegerAttr) else None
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
        spaces = defaultdict[str | None, dict[loop.AllocOp, Size]](dict)
        for op in ops_in(function, loop.AllocOp):
            buffer = loop.buffer_of(op.result)
            if isinstance(buffer.bytes, int) and buffer.bytes <= limit and not buffer.space:
                Rewriter.replace_op(op, device.PrivateOp.create(result_types=op.result_types))
            elif recursive or (largest := self._room_for(op, facts)) is None:
                heap = device.HeapOp.create(result_types=op.result_types, location=op.location)
                Rewriter.replace_op(op, heap)
            else:
                spaces[buffer.space][op] = largest
        # The host's comes last, since the workspace must be the entry's first op.
        totals = {
            x: self._fill(function, x, spaces[x]) for x in sorted(spaces, key=lambda x: not x)
        }
        return totals.get(None, 0)

    def _room_for(self, op: loop.AllocOp, facts: Facts) -> Size | None:
        if (largest := _largest_size(op, facts)) is not None or self.data_bytes is None:
            return largest
        spec = loop.buffer_of(op.result).spec
        # Each factor and each partial product, since the whole could wrap around.
        products = (
            spec.dtype.itemsize * math.prod(spec.shape[: n + 1]) for n in range(len(spec.shape))
        )
        conditions = (at_most(size, self.data_bytes) for size in (*spec.shape, *products))
        message = f"a buffer needs more than the {self.data_bytes} bytes that were declared"
        Rewriter.insert_op(
            loop.RequireOp.of(facts.simplify_all(conditions), message), InsertPoint.before(op)
        )
        return self.data_bytes

    def _fill(
        self, function: Function, space: str | None, allocations: Mapping[loop.AllocOp, Size]
    ) -> Size:
        offsets, each = assign_offsets(_lifetimes(function.block, allocations), function.facts)
        start: Size = 0
        total = each if each != 0 else ALIGNMENT
        if isinstance(function, device.KernelOp):
            start, total = sizes.variable(function.thread.data[0]) * each, total * self.threads
        arena = self._arena_of(function, _arena(total, space))
        for op, offset in offsets.items():
            Rewriter.replace_op(op, device.PlaceOp.of(arena, start + offset, op.result.type))
        return total

    def _arena_of(self, function: Function, buffer: loop.Buffer) -> SSAValue:
        type, block = loop.BufferType(buffer), function.block
        if function is not self.entry and not buffer.space:
            return block.insert_arg(type, len(block.args))
        if isinstance(block.first_op, device.WorkspaceOp):
            raise CompileError("the entry has a workspace, and allocations too", place_of(function))
        kind = device.HeapOp if buffer.space else device.WorkspaceOp
        arena: Operation = kind.create(result_types=[type], location=function.location)
        Rewriter.insert_op(arena, InsertPoint.at_start(block))
        return arena.results[0]


@dataclass(frozen=True)
class PlanMemoryPass(ModulePass):
    """Places each allocation in private memory, or at an offset in the caller's workspace."""

    name = "device-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _Planner(op).run()
