"""Buffers from `malloc` or a device.

The ops of one slot keep one block, which each resizes, until their function returns.
"""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects import llvm
from xdsl.dialects.builtin import f64, i32, i64
from xdsl.ir import Block, SSAValue

from ...dialects import device, loop
from ...dialects.locations import place_of
from ...runtime.regions import device_function
from .devices import call_c, fail_if_null
from .globals import Globals
from .instructions import POINTER, CodeBuilder
from .scopes import CodeScope


class Heap:
    def __init__(self, shared: Globals) -> None:
        self.shared = shared
        self.cells: dict[tuple[Hashable, str | None], SSAValue] = {}
        """For each slot and memory: where the address of its block is."""

    def allocate(
        self, op: device.HeapOp, scope: CodeScope, room: SSAValue | None = None
    ) -> SSAValue:
        code, buffer = scope.code, loop.buffer_of(op.result)
        estimate = code.number(buffer.spec.dtype.itemsize, f64)  # a float cannot wrap around
        for extent in buffer.spec.shape:
            estimate = code.binary(
                "fmul", estimate, code.op(llvm.SIToFPOp, [scope.value(extent)], f64)
            )
        fits = code.compare("olt", estimate, 2**60)
        size = code.select(fits, code.extreme("smax", scope.value(buffer.bytes), 1), -1)
        if op.room is None:
            return self._resize(op, code, size)
        is_enough = code.compare("ule", size, scope.value(loop.buffer_of(op.room).bytes))
        address = code.choose(is_enough, lambda _: room, lambda code: self._resize(op, code, size))
        assert address is not None
        return address

    def _resize(self, op: device.HeapOp, code: CodeBuilder, size: SSAValue) -> SSAValue:
        buffer = loop.buffer_of(op.result)
        if (key := (op if op.slot is None else op.slot, buffer.space)) not in self.cells:
            self.cells[key] = code.alloca(POINTER, 1, 8)
            entry = code.at(code.region.blocks[0])
            entry.store(entry.op(llvm.IntToPtrOp, [code.number(0)], POINTER), self.cells[key], 8)
        cell = self.cells[key]
        old, size = code.load(cell, POINTER, 8), self.shared.size_t(code, size)
        if space := buffer.space:
            self._release(code, cell, space)
            (block,) = call_c(
                code, self.shared, device_function(space, "allocate"), [size], POINTER
            )
        else:
            (block,) = call_c(code, self.shared, "realloc", [old, size], POINTER)
        problem = (
            f"the back end {space} is out of memory"
            if space
            else f"{place_of(op) or 'the program'}: a local buffer does not fit in memory"
        )
        fail_if_null(code, self.shared, block, problem)
        code.store(block, cell, 8)
        return block

    def free_at_returns(self, code: CodeBuilder) -> None:
        """Gives the function one exit, which releases each block that it has."""
        if not self.cells:
            return
        end = Block(arg_types=[i32])
        for block in code.region.blocks:
            if isinstance(last := block.last_op, llvm.ReturnOp):
                code.at(block).jump(end, *last.operands)
                block.erase_op(last)
        code.enter(end)
        for (_, space), cell in self.cells.items():
            self._release(code, cell, space)
        code.leave(end.args[0])

    def _release(self, code: CodeBuilder, cell: SSAValue, space: str | None) -> None:
        pointer = code.load(cell, POINTER, 8)

        def release(code: CodeBuilder) -> None:
            function = device_function(space, "release") if space else "free"
            call_c(code, self.shared, function, [pointer], None)
            code.store(code.op(llvm.IntToPtrOp, [code.number(0)], POINTER), cell, 8)

        is_held = code.compare("ne", code.op(llvm.PtrToIntOp, [pointer], i64), 0)
        code.choose(is_held, release, lambda code: None)
