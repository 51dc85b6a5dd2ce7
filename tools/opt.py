"""`lamina-opt`: xDSL's opt driver, with Lamina's dialects, passes, targets and short errors."""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from ..dialects.modules import module_text, parse_module, standalone, verify
from ..driver.cache import weights_folder
from ..driver.extensions import Toolchain
from ..driver.sources import load_source
from ..passes.pipelines import PASSES, LowerPass
from ..support.errors import CompileError, LaminaError
from ..support.files import replacing
from .failures import run_reporting
from .universe import factory

_SEPARATOR = "// -----"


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
        results: list[str] = []
        line = 1
        for chunk in self._chunks():
            try:
                results.append(self._process(chunk, line))
            except LaminaError as error:
                if not (self.args.verify_diagnostics or self.args.parsing_diagnostics):
                    raise
                results.append(f"error: {error}\n")
            line += chunk.count(b"\n")
        text = f"{_SEPARATOR}\n".join(results)
        if self.args.output_file is None:
            sys.stdout.write(text)
        else:
            with replacing(Path(self.args.output_file)) as file:
                file.write(text.encode())

    def _chunks(self) -> list[bytes]:
        name = self.args.input_file
        try:
            data = sys.stdin.buffer.read() if name in (None, "-") else Path(name).read_bytes()
        except OSError as error:
            raise CompileError(f"cannot read the file: {error.strerror}", name) from None
        return data.split(_SEPARATOR.encode()) if self.args.split_input_file else [data]

    def _process(self, chunk: bytes, line: int) -> str:
        source = Path(self.args.input_file or "")
        if source.suffix == ".onnx":
            module = load_source(source, None, self.toolchain)
        else:
            module = parse_module(chunk, self.get_input_name(), source.parent, self.ctx, line)
        try:
            self.apply_passes(module)
            if self.args.target != "mlir":
                return self.output_resulting_program(module)
        except DiagnosticException as error:  # from one of upstream's passes
            raise CompileError(str(error).partition("\n")[0]) from None
        beside = self.args.output_file and not self.args.split_input_file
        side_file = Path(f"{self.args.output_file}.weights") if beside else weights_folder()
        with standalone(module, side_file, shared=not beside):
            return self.output_resulting_program(module)


def main(argv: Sequence[str] | None = None) -> int:
    description = "Runs passes on Lamina's IR. `-p lamina-lower` runs the whole pipeline."
    return run_reporting("lamina-opt", lambda: LaminaOpt(description, argv).run())
