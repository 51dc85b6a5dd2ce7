"""Starts the process's thread pool, whose code is `pool.ll`."""

from __future__ import annotations

import ctypes
import os
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ..support.llvm.jobs import Job, run_here
from ..support.process.stacks import THREAD_BYTES
from ..support.targets import resolve_target

PARALLEL_FOR = "lamina_parallel_for"
"""The pool's one entry. Saved programs link against it, so its signature is fixed."""

POOL = "pool"
_RESET = "lamina_pool_reset"
_AT_FORK = "call i32 @pthread_atfork(ptr null, ptr null, ptr @lamina_pool_reset)"


@dataclass(frozen=True)
class _Machine:
    """LLVM text for what differs among architectures."""

    spin_hint: str = ""
    get_mode: str = "%bits = call i32 @llvm.get.rounding()\n%mode = zext i32 %bits to i64"
    """Defines `%mode`: the direction of rounding, and whether denormals are flushed to zero."""
    set_mode: str = "%bits = trunc i64 %mode to i32\ncall void @llvm.set.rounding(i32 %bits)"
    size_t: str = "i64"


_MACHINES = {
    "x86_64": _Machine(
        "call void @llvm.x86.sse2.pause()",
        "%cell = alloca i64\nstore i64 0, ptr %cell\n"
        "call void @llvm.x86.sse.stmxcsr(ptr %cell)\n%mode = load i64, ptr %cell",
        "%cell = alloca i64\nstore i64 %mode, ptr %cell\n"
        "call void @llvm.x86.sse.ldmxcsr(ptr %cell)",
    ),
    "aarch64": _Machine(
        "call void @llvm.aarch64.isb(i32 15)",
        "%mode = call i64 @llvm.aarch64.get.fpcr()",
        "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    ),
    "armv7": _Machine(
        "",
        "%bits = call i32 @llvm.get.fpmode.i32()\n%mode = zext i32 %bits to i64",
        "%bits = trunc i64 %mode to i32\ncall void @llvm.set.fpmode.i32(i32 %bits)",
        "i32",
    ),
}


def pool_source(architecture: str, *, in_python: bool = False) -> str:
    """The pool's LLVM text for an architecture.

    `in_python` leaves forks to `start_pool`, since glibc has `pthread_atfork` only as static code.
    """
    machine = _MACHINES.get(architecture, _Machine())
    functions = {
        "void @spin_hint()": f"{machine.spin_hint}\nret void",
        "i64 @float_mode()": f"{machine.get_mode}\nret i64 %mode",
        "void @set_float_mode(i64 %mode)": f"{machine.set_mode}\nret void",
        "%size_t @stack_bytes()": f"ret %size_t {THREAD_BYTES}",
        "void @reset_after_forks()": "ret void" if in_python else f"{_AT_FORK}\nret void",
    }
    return "\n".join(
        (
            f"%size_t = type {machine.size_t}",
            Path(__file__).with_name("pool.ll").read_text(),
            *(f"define internal {head} {{\n{body}\n}}" for head, body in functions.items()),
        )
    )


def stack_source() -> str:
    return Path(__file__).with_name("stack.ll").read_text()


@cache
def pool_name() -> str:
    """The pool's name among a saved program's arrays, which changes with the pool's source."""
    target = resolve_target()
    source = pool_source(target.architecture, in_python=True)
    return f"{POOL}{zlib.crc32((target.triple + source).encode()):08x}"


@cache
def compiled_pool() -> bytes:
    """The pool's object code. Programs carry it, so that running one needs no code generator."""
    target = resolve_target()
    machine = target.triple, "", target.features if target.abi else "", target.abi  # for any CPU
    source = pool_source(target.architecture, in_python=True)
    return run_here(Job([source], *machine, ["object"]))["object"]


def start_pool(jit: llvm.LLJIT, code: bytes) -> llvm.ResourceTracker:
    builder = llvm.JITLibraryBuilder().add_object_img(code)
    builder.add_current_process().export_symbol(PARALLEL_FOR).export_symbol(_RESET)
    library = builder.link(jit, "pool")
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library[_RESET]))
    # Workers run this code until the process ends, so it must outlive the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((jit, library)))
    return library
