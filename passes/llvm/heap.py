"""Buffers from `malloc`. Each op keeps one block, which it resizes, until its function returns."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import f64, i32, i64
from xdsl.ir import SSAValue

from ...dialects import device, loop
from ...dialects.locations import place_of
from .globals import Globals
from .instructions import POINTER, Code
from .scopes import Scope


class Heap:
    def __init__(self, shared: Globals) -> None:
        self.shared = shared
        self.cells: list[SSAValue] = []

    def allocate(self, op: device.HeapOp, scope: Scope) -> SSAValue:
        code, buffer = scope.code, loop.buffer_of(op.result)
        cell = code.alloca(POINTER, 1, 8)
        entry = code.at(code.region.blocks[0])
        entry.store(entry.op(llvm.IntToPtrOp, [code.number(0)], POINTER), cell, 8)
        self.cells.append(cell)
        estimate = code.number(buffer.spec.dtype.itemsize, f64)  # a float cannot wrap around
        for extent in buffer.spec.shape:
            estimate = code.binary(
                "fmul", estimate, code.op(llvm.SIToFPOp, [scope.value(extent)], f64)
            )
        fits = code.compare("olt", estimate, 2**60)
        size = code.select(fits, code.extreme("smax", scope.value(buffer.bytes), 1), -1)
        realloc = self.shared.declare("realloc", [POINTER, i64], POINTER)
        (block,) = code.call(realloc, [code.load(cell, POINTER, 8), size], POINTER)
        status = self.shared.status(f"{place_of(op)}: a local buffer does not fit in memory")
        code.leave_if(
            code.compare("eq", code.op(llvm.PtrToIntOp, [block], i64), 0), code.number(status, i32)
        )
        code.store(block, cell, 8)
        return block

    def free_at_returns(self, code: Code) -> None:
        for block in code.region.blocks if self.cells else ():
            if isinstance(block.last_op, llvm.ReturnOp):
                free, end = self.shared.declare("free", [POINTER], None), code.at(block)
                for cell in self.cells:
                    end.call(free, [end.load(cell, POINTER, 8)], None)
