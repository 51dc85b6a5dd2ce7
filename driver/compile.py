"""`lm.compile`: from a source to a program."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr

from ..backends.llvm.codegen import MachineCode
from ..dialects import device, graph, llvmx
from ..dialects.modules import module_text, standalone
from ..lang.signatures import TypedFunction
from ..passes.backend import Backend
from ..passes.extensions import Extension
from ..passes.loop.checks import UNCHECKED
from ..passes.phases import PHASES
from ..passes.pipeline import Pipeline
from ..passes.running import Watcher, lower, lower_through, remaining_steps
from ..passes.schedule.passes import SchedulePass, kernel_groups
from ..runtime.loading import program_of
from ..runtime.program import Program
from ..support.errors import Answer, AnswerNeededError, CompileError, ValuesNeededError, located
from ..support.files import FilesRead, recording_reads
from ..support.llvm.options import LLVMOptions
from ..support.process.collector import collector_paused
from ..support.process.float_mode import default_float_mode
from ..support.process.forks import importing
from ..support.process.stacks import COMPILER_BYTES, with_stack
from ..support.targets import Target, resolve_target
from . import cache
from .export import export
from .schedules import Schedule, attach
from .sources import load_source
from .toolchain import Toolchain
from .variants import ProgramsByAnswer, ProgramsByType, Specializing

P = ParamSpec("P")
T = TypeVar("T")

Progress = Callable[[str, float], None]
"""Told the name of each step as it starts, and the share of the steps that are done."""

MACHINE_PHASES: Mapping[str, Callable[[MachineCode], str]] = {
    "ll": MachineCode.text,
    "asm": MachineCode.assembly,
}


def _compiling(function: Callable[P, T]) -> Callable[P, T]:
    """Runs it on a large stack, in the default floating-point mode, with the collector paused."""

    @wraps(function)
    def wrapped(*positional: P.args, **named: P.kwargs) -> T:
        with collector_paused(), default_float_mode():
            return with_stack(COMPILER_BYTES, partial(function, *positional, **named))

    return wrapped


def compile(
    source: Any,
    *,
    target: str = "host",
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
    backends: Iterable[Backend | str] = (),
    extensions: Iterable[Extension] = (),
    schedule: Schedule | Mapping[str, Schedule] | str | os.PathLike[str] | None = None,
    llvm: LLVMOptions | None = None,
    outputs: Sequence[str] = (),
    checks: bool = True,
    values: Mapping[str, Any] | None = None,
    pipeline: Pipeline | str | None = None,
    entry: str | None = None,
) -> Program:
    """Compiles once, for all values of the symbolic sizes that `sizes` does not fix.

    The source is a path to a `.onnx` or `.mlir` file, an `onnx.ModelProto`, an xDSL module, a
    function that JAX has lowered or exported, a graph or a kernel. `threads=None` means the cores
    that this process may use. `backends` take parts of the program, the first first. `schedule` is
    one for the program's main work, several by name, or a file of tuning records. `outputs` names
    values to return in place of its results. `checks=False` drops the checks inside the program, so
    that an index out of range is a stray access, as in C. `values` makes constants of some of an
    ONNX model's inputs. `pipeline` gives the passes to run, in place of `Pipeline.default()`.
    `entry` names the function of upstream MLIR to compile; by default it is the only public one, or
    else `main`.
    """
    toolchain = Toolchain(backends, extensions, pipeline)
    return compile_with_progress(
        source,
        CompileOptions(
            target, threads, sizes, toolchain, llvm, outputs, checks, schedule, values or {}, entry
        ),
    )


@dataclass(frozen=True)
class CompileOptions:
    target: str = "host"
    threads: int | None = None
    sizes: Mapping[str, int] | None = None
    toolchain: Toolchain = field(default_factory=Toolchain)
    llvm: LLVMOptions | None = None
    outputs: Sequence[str] = ()
    checks: bool = True
    schedule: Any = None
    values: Mapping[str, Any] = field(default_factory=dict)
    entry: str | None = None
    answers: tuple[Answer, ...] | None = None
    """To the importer's questions about a call. With None, one program must serve all calls."""


def prepare(source: Any, options: CompileOptions) -> ModuleOp:
    """The source as a module that says how it is to be compiled."""
    if not isinstance(llvm := options.llvm or LLVMOptions(), LLVMOptions):
        raise CompileError(f"llvm takes an lm.LLVMOptions, and not {llvm!r}")
    # First, since a mistake in it should not wait for a large import.
    target = resolve_target(
        _with_architecture(options.target), options.threads, llvm.cpu, llvm.features
    )
    if llvm.vector_width:
        target = replace(target, vector_bytes=4 * llvm.vector_width)
    outputs = [options.outputs] if isinstance(options.outputs, str) else list(options.outputs)
    module = load_source(
        source,
        options.sizes,
        options.toolchain,
        outputs,
        options.values,
        options.answers,
        options.entry,
    )
    is_named = options.target != "host" or bool(llvm.cpu or llvm.features or llvm.vector_width)
    _choose_target(module, target, is_named=is_named, threads=options.threads)
    if options.llvm:
        module.attributes[llvmx.OPTIONS] = llvmx.OptionsAttr(llvm)
    if not options.checks:
        module.attributes[UNCHECKED] = UnitAttr()
    attach(module, options.schedule)
    return module


def _with_architecture(target: str) -> str:
    """Plain "cuda" means this machine's GPU, as "host" means its CPU."""
    if target != "cuda":
        return target
    with importing():
        from ..runtime.gpu.session import open_cuda

    return f"cuda:{open_cuda().architecture}"


@_compiling
def compile_with_progress(
    source: Any, options: CompileOptions, progress: Progress = lambda step, done: None
) -> Program:
    progress("read", 0)
    if isinstance(source, TypedFunction):
        with located(source.place):
            if source.open_parameters:
                return ProgramsByType(
                    source, partial(compile_with_progress, options=_snapshot(options))
                )
    with recording_reads() as read:
        try:
            module = prepare(source, replace(options, answers=options.answers or ()))
        except ValuesNeededError as need:
            variant = partial(_with_values, _pinned(source, read), _snapshot(options))
            return Specializing(need, options.values, variant)
        except AnswerNeededError as need:
            return _answering(need, _pinned(source, read), _snapshot(options))
    return build(module, options.toolchain, progress, read)


def _pinned(source: Any, read: FilesRead) -> Callable[[], Any]:
    """Gives the model later, as it is now."""
    if not isinstance(source, str | os.PathLike):
        return partial(lambda model: model, copy.deepcopy(source))
    path = Path(source).absolute()

    def stamps() -> dict[str, int | None]:
        return {x: os.stat(x).st_mtime_ns if os.path.exists(x) else None for x in read.paths}

    before = stamps()

    def unchanged() -> Path:
        if changed := [x for x, stamp in stamps().items() if stamp != before[x]]:
            raise CompileError("the file has changed since it was compiled", min(changed))
        return path

    return unchanged


def _snapshot(options: CompileOptions) -> CompileOptions:
    """For a later compile, by when the caller may have changed its dictionaries and arrays."""
    schedule = options.schedule
    if isinstance(schedule, Mapping):
        schedule = {name: copy.copy(each) for name, each in schedule.items()}
    return replace(
        options,
        sizes=copy.copy(options.sizes),
        outputs=copy.copy(options.outputs),
        schedule=copy.copy(schedule),
        values=copy.deepcopy(dict(options.values)),
    )


def _with_values(
    source: Callable[[], Any], options: CompileOptions, values: Mapping[str, Any]
) -> Program:
    # The values may settle a question that was asked, so the answers start again.
    fixed = replace(options, values={**options.values, **values}, answers=None)
    return compile_with_progress(source(), fixed)


def _answering(
    need: AnswerNeededError, source: Callable[[], Any], options: CompileOptions
) -> Program:
    def variant(answer: Answer) -> Program:
        answers = (*(options.answers or ()), answer)
        return compile_with_progress(source(), replace(options, answers=answers))

    @_compiling
    def single() -> Program:
        with recording_reads() as read:
            module = prepare(source(), options)
        return build(module, options.toolchain, lambda step, done: None, read)

    on_host = CompileOptions(threads=options.threads, toolchain=options.toolchain)
    return ProgramsByAnswer(need, variant, single, partial(compile_with_progress, options=on_host))


@_compiling
def build(
    module: ModuleOp, toolchain: Toolchain, progress: Progress, read: FilesRead | None = None
) -> Program:
    context, entry = toolchain.context, cache.entry_for(module, toolchain)
    image = entry and cache.fetch(entry)
    if image is None:
        steps, done = len(remaining_steps(context, module)) + 3, itertools.count(1)

        def announce(name: str) -> AbstractContextManager[None]:
            return nullcontext(progress(name, next(done) / steps))

        lowered = _lowered(context, module, "llvm", lambda action: announce(action.name))
        with announce("machine code"):
            image = MachineCode(lowered).image()
        if entry:
            with announce("save"):
                cache.store(entry, image)
    return program_of(image, _Origin(context, module, read or FilesRead()))


def _choose_target(
    module: ModuleOp, wanted: Target, *, is_named: bool, threads: int | None
) -> None:
    """IR that names a target keeps it, unless it is still a graph and the caller names another."""
    if (declared := device.declared_target(module)) is not None:
        wanted = replace(wanted if is_named else declared, threads=threads or declared.threads)
        if wanted != declared and not any(isinstance(op, graph.FuncOp) for op in module.ops):
            raise CompileError(
                f"the IR was lowered for {declared.cpu} with {declared.threads} threads; "
                "to change either, start from its graph"
            )
    device.set_target(module, wanted)


def _lowered(
    context: Context, source: ModuleOp, phase: str, watch: Watcher = nullcontext
) -> ModuleOp:
    module = source.clone()
    lower(
        context, module, phase, check_each=bool(os.environ.get("LAMINA_VERIFY_EACH")), watch=watch
    )
    return module


@dataclass(frozen=True)
class _Origin:
    """It lowers the source again, so that a compile pays nothing for what is not asked for."""

    context: Context
    module: ModuleOp
    read: FilesRead

    @_compiling
    def listing(self, phase: str, *, weights: bool) -> str:
        if phase not in (*PHASES, *MACHINE_PHASES):
            raise CompileError(
                f"unknown phase {phase!r}; use {', '.join((*PHASES, *MACHINE_PHASES))}"
            )
        module = _lowered(self.context, self.module, phase if phase in PHASES else "llvm")
        if phase in MACHINE_PHASES:
            return MACHINE_PHASES[phase](MachineCode(module))
        with standalone(module, weights):
            return module_text(module)

    @_compiling
    def schedules(self) -> dict[str, Schedule]:
        module = self.module.clone()
        lower_through(self.context, module, SchedulePass)
        groups = kernel_groups(module).items()
        return {name: Schedule.parse(x.schedule.text()) for name, x in groups if x.schedule}

    @_compiling
    def export(self, folder: Path, name: str, *, source: bool, **options: Any) -> list[Path]:
        return export(
            self.context, self.module, self.read, folder, name, portable=source, **options
        )
