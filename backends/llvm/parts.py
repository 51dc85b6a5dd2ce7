"""Divides a large module's functions into parts, which LLVM can compile at the same time."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ...dialects.shortcuts import walk

_MIN_PROCESS_OPS = 1200
"""For fewer, starting a process takes longer than LLVM does."""
_MAX_PROCESSES = 8
_PARTS_PER_PROCESS = 5
"""The count of ops says only roughly how long LLVM takes, so each process takes parts in turn."""


def divide_functions(module: ModuleOp, cores: int) -> tuple[list[list[llvm.FuncOp]], int]:
    """The functions that each part defines, and the number of processes to share them.

    All but the thread pool's tasks stay in the first part. A task is called through a pointer, so
    it optimizes as well alone. The later parts get smaller, so that the processes end together.
    """
    functions = [op for op in module.ops if isinstance(op, llvm.FuncOp) and op.body.blocks]
    names, ops = {x.sym_name.data for x in functions}, {x: walk(x) for x in functions}
    addressed = {
        op.global_name.string_value()
        for function in functions
        for op in ops[function]
        if type(op) is llvm.AddressOfOp
    }

    def can_move(function: llvm.FuncOp) -> bool:
        callees = (op.callee for op in ops[function] if type(op) is llvm.CallOp)
        calls_own = any(callee and callee.string_value() in names for callee in callees)
        return function.sym_name.data in addressed and not calls_own

    movable = sorted(filter(can_move, functions), key=lambda function: -len(ops[function]))
    left = sum(len(ops[x]) for x in movable)
    processes = min(cores, _MAX_PROCESSES, left // _MIN_PROCESS_OPS)
    if processes < 2:
        return [functions], 1
    moved, least = set(movable), left // (processes * _PARTS_PER_PROCESS * 2)
    parts, room = [[x for x in functions if x not in moved]], 0
    for function in movable:
        if room <= 0:
            parts.append([])
            room = max(least, left // (processes * _PARTS_PER_PROCESS // 2))
        parts[-1].append(function)
        room, left = room - len(ops[function]), left - len(ops[function])
    return parts, processes
