"""Starts the process's thread pool, whose code is `pool.ll`."""

from __future__ import annotations

import ctypes
import os
import zlib
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ..support.llvm_jobs import Job, run_here
from ..support.targets import resolve_target

PARALLEL_FOR = "lamina_parallel_for"
"""The pool's one entry. Saved programs link against it, so its signature is fixed."""

POOL = "pool"
_RESET = "lamina_pool_reset"
_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}


def pool_source(architecture: str) -> str:
    hint = _SPIN_HINTS.get(architecture, "")
    text = Path(__file__).with_name("pool.ll").read_text()
    return f"{text}\ndefine internal void @spin_hint() {{\n  {hint}\n  ret void\n}}\n"


@cache
def pool_name() -> str:
    """Its name among a saved program's arrays. Another release's pool has another name."""
    target = resolve_target()
    return f"{POOL}{zlib.crc32((target.triple + pool_source(target.architecture)).encode()):08x}"


@cache
def compiled_pool() -> bytes:
    """A program carries it, so that running one need not page in LLVM's code generator."""
    target = resolve_target()
    machine = target.triple, "", target.features if target.abi else "", target.abi  # for any CPU
    return run_here(Job([pool_source(target.architecture)], *machine, ["object"]))["object"]


def start_pool(jit: llvm.LLJIT, code: bytes) -> llvm.ResourceTracker:
    builder = llvm.JITLibraryBuilder().add_object_img(code)
    builder.add_current_process().export_symbol(PARALLEL_FOR).export_symbol(_RESET)
    library = builder.link(jit, "pool")
    reset = ctypes.CFUNCTYPE(None)(library[_RESET])
    reset()
    os.register_at_fork(after_in_child=reset)
    # Workers run this code until the process ends, so it must outlive the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((jit, library)))
    return library
