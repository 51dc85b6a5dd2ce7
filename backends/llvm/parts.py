"""Divides a large module's functions among processes, since LLVM runs on one thread."""

from __future__ import annotations

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ...dialects.shortcuts import walk

_MIN_PART_OPS = 3000
"""For fewer, starting a process takes longer than LLVM does."""
_MAX_PARTS = 8


def divide_functions(module: ModuleOp, cores: int) -> list[set[llvm.FuncOp]]:
    """The functions that each part defines. All but the thread pool's tasks stay in the first.

    A task is called through a pointer, so it optimizes as well alone.
    """
    functions = [op for op in module.ops if isinstance(op, llvm.FuncOp) and op.body.blocks]
    names, ops = {x.sym_name.data for x in functions}, {x: walk(x) for x in functions}
    addressed = {
        op.global_name.string_value()
        for function in functions
        for op in ops[function]
        if isinstance(op, llvm.AddressOfOp)
    }

    def can_move(function: llvm.FuncOp) -> bool:
        callees = (op.callee for op in ops[function] if isinstance(op, llvm.CallOp))
        calls_own = any(callee and callee.string_value() in names for callee in callees)
        return function.sym_name.data in addressed and not calls_own

    movable = sorted(filter(can_move, functions), key=lambda function: -len(ops[function]))
    count = min(cores, _MAX_PARTS, sum(len(ops[x]) for x in movable) // _MIN_PART_OPS)
    parts = [set(functions).difference(movable), *(set() for _ in range(count - 1))]
    for function in movable:
        min(parts, key=lambda part: sum(len(ops[x]) for x in part)).add(function)
    return parts
