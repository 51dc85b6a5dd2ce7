"""`lamina-opt`: xDSL's opt driver, with Lamina's dialects, passes, targets and short errors."""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import TextIOWrapper
from pathlib import Path
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.universe import Universe
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException
from xdsl.utils.target import Target
from xdsl.xdsl_opt_main import xDSLOptMain

from ..backends.llvm.codegen import MachineCode
from ..backends.llvm.printer import print_module
from ..dialects.constants import Constant
from ..dialects.modules import module_text, parse_module, standalone, verify
from ..dialects.weights import large_constants, write_side_file
from ..driver.extensions import Toolchain
from ..driver.sources import load_source, note_files_of
from ..passes.pipelines import PASSES, LowerPass
from ..support.archive import is_archive
from ..support.errors import CompileError, InputError, LaminaError
from ..support.files import (
    FilesRead,
    is_same_file,
    is_stream,
    note_read,
    recording_reads,
    replacing,
)
from ..support.text import decode_text
from .failures import run_reporting
from .universe import factory

_SEPARATOR = "// -----"
_ONNX_SUFFIXES = frozenset(
    ".onnx .pb .onnxtxt .onnxtext .json .onnxjson .txtpb .textproto .prototxt .pbtxt".split()
)
"""Those that `onnx` knows. Any other file is taken for IR."""


@dataclass(frozen=True)
class LLVMTextTarget(Target):
    """Finishes the pipeline, and prints LLVM's text."""

    name = "ll"

    optimize: bool = True

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        LowerPass().apply(ctx, module)
        output.write(MachineCode(module).text() if self.optimize else print_module(module))


@dataclass(frozen=True)
class AssemblyTarget(Target):
    """Finishes the pipeline, and prints assembly."""

    name = "asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        LowerPass().apply(ctx, module)
        output.write(MachineCode(module).assembly())


class LaminaOpt(xDSLOptMain):
    def register_all_dialects(self) -> None:
        self.toolchain = Toolchain()
        self.ctx = self.toolchain.context
        for name, dialect in Universe.get_multiverse().all_dialects.items():
            if name not in self.ctx.registered_dialect_names:
                self.ctx.register_dialect(name, dialect)

    def register_all_passes(self) -> None:
        super().register_all_passes()
        for name, each in {**PASSES, **self._added_passes()}.items():
            self.register_pass(name, factory(each))

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        for flag, purpose in (
            ("--list-passes", "list Lamina's passes in order, with what each does"),
            ("--print-after-all", "print the IR after each pass, those inside lamina-lower too"),
        ):
            arg_parser.add_argument(flag, action="store_true", help=purpose)

    def _list_passes(self) -> None:
        passes = {**PASSES, **self._added_passes()}
        for name, each in passes.items():
            print(f"{name:26}{(inspect.getdoc(each) or '').partition(chr(10))[0]}")

    def _added_passes(self) -> dict[str, type[ModulePass]]:
        return {
            step.action.name: type(step.action) for _, step in self.toolchain.context.plugins.steps
        }

    @contextmanager
    def _printing(self, module: ModuleOp, name: str) -> Iterator[None]:
        yield
        self._print_after(module, name)

    def _print_after(self, module: ModuleOp, name: str) -> None:
        if self.args.print_after_all and name != LowerPass.name:
            print(f"// ----- after {name}\n{module_text(module)}", file=sys.stderr)

    def register_all_targets(self) -> None:
        super().register_all_targets()
        for target in (LLVMTextTarget, AssemblyTarget):
            self.available_targets[target.name] = factory(target)

    def setup_pipeline(self) -> None:
        try:
            super().setup_pipeline()
        except (ValueError, ArgSpecParseError) as error:
            raise CompileError(f"in -p: {str(error).strip().splitlines()[-1].strip()}") from None
        upstream, context = self.pipeline.callback, self.toolchain.context
        context.plugins = replace(context.plugins, watch=self._printing)

        def between(before: ModulePass | None, module: ModuleOp, after: ModulePass | None) -> None:
            if before:
                self._print_after(module, before.name)
            if verifies:
                verify(module)
            if upstream:
                upstream(before, module, after)

        verifies, self.args.disable_verify = not self.args.disable_verify, True
        self.pipeline = PassPipeline(self.pipeline.passes, between)

    def run(self) -> None:
        """Unlike upstream's, it writes the output file only once all has gone well."""
        if self.args.list_passes:
            self._list_passes()
            return
        with recording_reads() as read:
            text, weights = self._results()
        if self.args.output_file is None:
            sys.stdout.write(text)
        else:
            self._write(Path(self.args.output_file), text, weights, read)

    def _results(self) -> tuple[str, dict[str, Constant]]:
        """The text to write, and the constants that it leaves to a side file."""
        texts, weights, line = list[str](), dict[str, Constant](), 1
        for chunk in self._chunks():
            try:
                module = self._module(chunk, line)
                texts.append(self._process(module))
                weights |= large_constants(module) if self._side_file else {}
            except LaminaError as error:
                if not (self.args.verify_diagnostics or self.args.parsing_diagnostics):
                    raise
                texts.append(f"error: {error}\n")
            line += chunk.count("\n")
        return f"{_SEPARATOR}\n".join(texts), weights

    @property
    def _input(self) -> Path:
        name = self.args.input_file
        return Path("/dev/stdin" if name in (None, "-") else name)

    @property
    def _is_onnx(self) -> bool:
        return self._input.suffix.lower() in _ONNX_SUFFIXES

    @property
    def _side_file(self) -> Path | None:
        """Only IR that goes to a file of its own has a place beside it."""
        output = self.args.output_file
        if output is None or self.args.target != "mlir":
            return None
        if is_stream(Path(output)) or is_same_file(output, "/dev/stdout"):
            return None
        return Path(f"{output}.weights")

    def _chunks(self) -> list[str]:
        note_read(self._input)
        if self._is_onnx:
            return [""]  # the importer reads it
        name = self.args.input_file
        try:
            data = sys.stdin.buffer.read() if name in (None, "-") else Path(name).read_bytes()
        except OSError as error:
            raise CompileError(f"cannot read the file: {error.strerror}", name) from None
        text = decode_text(data, self.get_input_name(), CompileError)
        return text.split(_SEPARATOR) if self.args.split_input_file else [text]

    def _module(self, chunk: str, line: int) -> ModuleOp:
        if self._is_onnx:
            return load_source(self._input, None, self.toolchain)
        folder = Path(self.args.input_file or "").parent
        module = parse_module(chunk, self.get_input_name(), folder, self.ctx, line)
        note_files_of(module)
        return module

    def _process(self, module: ModuleOp) -> str:
        try:
            self.apply_passes(module)
            if self.args.target != "mlir":
                return self.output_resulting_program(module)
        except DiagnosticException as error:  # from one of upstream's passes
            raise CompileError(str(error).partition("\n")[0]) from None
        is_for_reading = self.args.output_file is None and sys.stdout.isatty()
        with standalone(module, self._side_file or not is_for_reading):
            return self.output_resulting_program(module)

    def _write(self, path: Path, text: str, weights: dict[str, Constant], read: FilesRead) -> None:
        """The text is whole on disk before the side file is replaced, and then takes its place."""
        side_file = self._side_file
        if side_file and not self._is_onnx and is_same_file(path, self._input):
            read.forget(path, side_file)  # IR may be rewritten in place
        read.check_output(path)
        if side_file and weights:
            read.check_output(side_file)
            if side_file.exists() and not is_archive(side_file):
                raise InputError("cannot replace the file, which is no side file", str(side_file))
        with replacing(path) as file:
            file.write(text.encode())
            file.flush()
            if side_file and weights:
                write_side_file(side_file, weights)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as IR is read, whatever the locale
    description = "Runs passes on Lamina's IR. `-p lamina-lower` runs the whole pipeline."
    return run_reporting("lamina-opt", lambda: LaminaOpt(description, argv).run())
