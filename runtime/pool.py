"""Starts the process's thread pool, whose code is `pool.ll`."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

import llvmlite.binding as llvm

from ..support.targets import resolve_target

PARALLEL_FOR = "lamina_parallel_for"
"""The pool's one entry. Saved programs link against it, so its signature is fixed."""

_RESET = "lamina_pool_reset"
_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}


def pool_source(architecture: str) -> str:
    hint = _SPIN_HINTS.get(architecture, "")
    text = Path(__file__).with_name("pool.ll").read_text()
    return f"{text}\ndefine internal void @spin_hint() {{\n  {hint}\n  ret void\n}}\n"


def start_pool(jit: llvm.LLJIT) -> llvm.ResourceTracker:
    builder = llvm.JITLibraryBuilder().add_ir(pool_source(resolve_target().architecture))
    builder.add_current_process().export_symbol(PARALLEL_FOR).export_symbol(_RESET)
    library = builder.link(jit, "pool")
    reset = ctypes.CFUNCTYPE(None)(library[_RESET])
    reset()
    os.register_at_fork(after_in_child=reset)
    # Workers run this code until the process ends, so it must outlive the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((jit, library)))
    return library
