"""`lamina run`, `lamina compile` and `lamina bench`."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ..runtime.program import Program, load, signature_of
from ..support.archive import is_archive
from ..support.errors import InputError
from .arrays import random_inputs, read_inputs, write_outputs
from .failures import run_reporting
from .progress import progress_bar

_MIN_CALLS = 5


def _program(arguments: argparse.Namespace, fixed: Mapping[str, int] | None = None) -> Program:
    path: Path = arguments.model
    if path.suffix == ".lam" or is_archive(path):
        if arguments.threads is not None or fixed or arguments.target != "host":
            raise InputError("a saved program's threads, target and sizes are settled", str(path))
        return load(path)
    from ..driver.compile import Options, compile_with_progress  # a saved program needs neither

    with progress_bar() as progress:
        return compile_with_progress(
            path, Options(arguments.target, arguments.threads, fixed), progress
        )


def _inputs(program: Program, arguments: argparse.Namespace) -> dict[str, np.ndarray]:
    if arguments.input:
        return read_inputs(signature_of(program), arguments.input)
    inputs = random_inputs(signature_of(program), dict(arguments.size))
    listed = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
    print(f"random inputs: {listed}", file=sys.stderr)
    return inputs


def _run(arguments: argparse.Namespace) -> None:
    program = _program(arguments)
    inputs, signature = _inputs(program, arguments), signature_of(program)
    results = program(**inputs)
    results = results if isinstance(results, tuple) else [results][: len(signature.outputs)]
    written = [parameter.name for parameter in signature.inputs if parameter.written]
    names = [*written, *(output.name for output in signature.outputs)]
    arrays = [*(inputs[name] for name in written), *map(np.asarray, results)]
    if arguments.output:
        write_outputs(arguments.output, names, arrays)
    for name, array in zip(names, arrays, strict=True):
        first = ", ".join(f"{value:.6g}" for value in array.flat[:6].tolist())
        print(f"{name}: {array.dtype} {list(array.shape)} = [{first}{', ...' * (array.size > 6)}]")


def _compile(arguments: argparse.Namespace) -> None:
    output = arguments.output or Path(arguments.model.stem + ".lam")
    program = _program(arguments, dict(arguments.size))
    program.save(output)
    print(f"{output}: {program}")


def _bench(arguments: argparse.Namespace) -> None:
    program = _program(arguments)
    inputs = _inputs(program, arguments)
    program(**inputs)  # the first call links the code and touches the memory
    times: list[float] = []
    deadline = time.perf_counter() + arguments.seconds
    while len(times) < _MIN_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        program(**inputs)
        times.append(1e3 * (time.perf_counter() - start))
    low, median, high = statistics.quantiles(times, n=4)
    print(f"median {median:.4g} ms, quartiles {low:.4g} to {high:.4g} ms, {len(times)} calls")


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not (value.isascii() and value.isdigit()):
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, but got {text!r}")
    return name, int(value)


def _seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lamina", description="Compile and run tensor programs.")
    parser.add_argument("--version", action="version", version=f"lamina {version('lamina')}")
    commands = parser.add_subparsers(required=True, metavar="command")
    run = commands.add_parser("run", help="run a model once")
    compile = commands.add_parser("compile", help="compile a model, and save the program")
    bench = commands.add_parser("bench", help="time a model")
    for command, action in ((run, _run), (compile, _compile), (bench, _bench)):
        command.set_defaults(action=action, target="host")
        command.add_argument("model", type=Path, help="a .onnx, .mlir or .lam file")
        command.add_argument("--threads", type=int, help="default: the cores that may be used")
        choice = command.add_mutually_exclusive_group()
        purpose = "fix a symbolic size" if command is compile else "a size for random inputs"
        choice.add_argument(
            "--size", type=_size, action="append", default=[], metavar="NAME=N", help=purpose
        )
        if command is not compile:
            choice.add_argument(
                "--input",
                action="append",
                metavar="NAME=FILE",
                help="a .npy file, or a .npz of named inputs; without any, inputs are random",
            )
    run.add_argument("-o", "--output", type=Path, help="write the results to a .npz or .npy file")
    compile.add_argument("-o", "--output", type=Path, help="default: the model's name with .lam")
    compile.add_argument("--target", default="host", help="host, or TRIPLE[:CPU]")
    bench.add_argument("--seconds", type=_seconds, default=2.0, help="how long to run; default 2")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return run_reporting("lamina", lambda: arguments.action(arguments))
