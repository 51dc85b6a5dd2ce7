"""`lm.compile`: from a source to a program."""

from __future__ import annotations

import gc
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr

from ..backends.llvm.codegen import MachineCode
from ..dialects import device, graph
from ..dialects.modules import module_text, standalone
from ..passes.loop.checks import UNCHECKED
from ..passes.partition.backend import Backend
from ..passes.pipelines import STAGES, lower, remaining_steps
from ..runtime.program import Program
from ..support.errors import CompileError
from ..support.targets import resolve_target
from . import cache
from .extensions import Extension, Toolchain
from .sources import load_source

Progress = Callable[[str, float], None]
"""Told the name of each step as it starts, and the share of the steps that are done."""

MACHINE_STAGES: Mapping[str, Callable[[MachineCode], str]] = {
    "ll": MachineCode.text,
    "asm": MachineCode.assembly,
}


def compile(
    source: Any,
    *,
    target: str = "host",
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
    backends: Iterable[Backend | str] = (),
    extensions: Iterable[Extension] = (),
    checks: bool = True,
) -> Program:
    """Compiles once, for all values of the symbolic sizes that `sizes` does not fix.

    The source is a path to a `.onnx` or `.mlir` file, an `onnx.ModelProto`, an xDSL module, a graph
    or a kernel. `threads=None` means the cores that this process may use. `backends` take parts of
    the program, the first first. `checks=False` drops the checks inside the program, so that an
    index out of range is a stray access, as in C.
    """
    toolchain = Toolchain(backends, extensions)
    return compile_with_progress(source, Options(target, threads, sizes, toolchain, checks))


@dataclass(frozen=True)
class Options:
    target: str = "host"
    threads: int | None = None
    sizes: Mapping[str, int] | None = None
    toolchain: Toolchain = field(default_factory=Toolchain)
    checks: bool = True


def prepare(source: Any, options: Options) -> ModuleOp:
    """The source as a module that says how it is to be compiled."""
    resolve_target(options.target, options.threads)  # a mistake should not wait for an import
    module = load_source(source, options.sizes, options.toolchain)
    _choose_target(module, options.target, options.threads)
    if not options.checks:
        module.attributes[UNCHECKED] = UnitAttr()
    return module


def compile_with_progress(
    source: Any, options: Options, progress: Progress = lambda step, done: None
) -> Program:
    with _collector_paused():
        progress("read", 0)
        module, context = prepare(source, options), options.toolchain.context
        fingerprint = options.toolchain.fingerprint
        entry = None if fingerprint is None else cache.entry_for(module, fingerprint)
        image = entry and cache.fetch(entry)
        if image is None:
            steps, done = len(remaining_steps(context, module)) + 3, itertools.count(1)

            def announce(name: str) -> AbstractContextManager[None]:
                return nullcontext(progress(name, next(done) / steps))

            lowered = _lowered(context, module, "llvm", announce)
            with announce("machine code"):
                image = MachineCode(lowered).image()
            if entry:
                with announce("save"):
                    cache.store(entry, image)
    return Program(image, partial(_listing, context, module))


def _choose_target(module: ModuleOp, name: str, threads: int | None) -> None:
    """IR that names a target keeps it, unless it is still a graph and the caller names another."""
    declared, wanted = device.declared_target(module), resolve_target(name, threads)
    if declared is not None:
        wanted = resolve_target(name, threads or declared.threads)
        if name == "host":
            wanted = replace(declared, threads=wanted.threads)
        if wanted != declared and not any(isinstance(op, graph.FuncOp) for op in module.ops):
            raise CompileError(
                f"the IR was lowered for {declared.cpu} with {declared.threads} threads; "
                "to change either, start from its graph"
            )
    device.set_target(module, wanted)


def _lowered(
    context: Context, source: ModuleOp, stage: str, watch: Callable[[str], Any] = nullcontext
) -> ModuleOp:
    module = source.clone()
    lower(
        context, module, stage, verify_each=bool(os.environ.get("LAMINA_VERIFY_EACH")), watch=watch
    )
    return module


def _listing(context: Context, source: ModuleOp, stage: str) -> str:
    """Lowers the source again, so that a compile pays nothing for text that is not asked for."""
    if stage not in (*STAGES, *MACHINE_STAGES):
        raise CompileError(f"unknown stage {stage!r}; use {', '.join((*STAGES, *MACHINE_STAGES))}")
    with _collector_paused():
        module = _lowered(context, source, stage if stage in STAGES else "llvm")
        if stage in MACHINE_STAGES:
            return MACHINE_STAGES[stage](MachineCode(module))
        with standalone(module, cache.weights_folder(), shared=True):
            return module_text(module)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's cycle collector would scan the growing IR again and again, and free little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
