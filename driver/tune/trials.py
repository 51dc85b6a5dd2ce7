"""Tries schedules on one kernel, in a process of its own, which a bad one may hang or kill."""

from __future__ import annotations

import json
import math
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ...backends.llvm.codegen import MachineCode
from ...dialects import loop
from ...dialects.functions import MAIN, functions, names_attr
from ...dialects.modules import parse_module
from ...passes.rewriting import ops_in
from ...passes.running import lower
from ...passes.schedule.text import parse_variants
from ...runtime.program import Program
from ...support import sizes
from ...support.archive import aligned
from ...support.constants import Constant
from ...support.dtypes import TensorSpec
from ...support.errors import CompileError, LaminaError
from ...support.process.collector import collector_paused
from ...support.targets import host_cpu
from ..toolchain import Toolchain

_TURNS, _TURN_SECONDS = 9, 0.004
_HOPELESS = 3
"""A candidate that takes this many times as long is not timed again."""
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Batch:
    """It holds only text and numbers, so that any executor can send it anywhere."""

    module: str
    """The kernel, with the target."""
    sizes: Mapping[str, int]
    cpu: str
    reference: str
    candidates: Sequence[str]
    seconds: float
    """After this, the candidates that are left go untried."""
    pipeline: str | None = None


def run_batch(batch: Batch) -> list[float]:
    """For the first few candidates: the time over the reference's, or infinity if one failed."""
    if batch.cpu != host_cpu()[1]:
        raise CompileError(
            f"tuning for {batch.cpu} needs that CPU, and a worker has {host_cpu()[1]}"
        )
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        done = subprocess.run(
            command,
            input=pickle.dumps(batch),
            capture_output=True,
            env=environment,
            timeout=batch.seconds + 5,
        )
        output, failed = done.stdout, done.returncode != 0
    except subprocess.TimeoutExpired as expired:
        output, failed = expired.stdout or b"", True
    ratios = [json.loads(line) for line in output.split(b"\n")[:-1]]
    return [*ratios, *[math.inf] * failed][: len(batch.candidates)]


def serve() -> None:
    with collector_paused():
        for ratio in _ratios(pickle.load(sys.stdin.buffer)):
            print(json.dumps(ratio), flush=True)


def _ratios(batch: Batch) -> Iterator[float]:
    deadline, bench = time.monotonic() + batch.seconds, _Bench(batch)
    reference = bench.build(batch.reference)
    expected = bench.results(reference)
    for text in batch.candidates:
        try:
            candidate = bench.build(text)
            is_right = all(map(_agree, bench.results(candidate), expected))
            yield _time_ratio(*map(bench.caller, (candidate, reference))) if is_right else math.inf
        except LaminaError:
            yield math.inf
        if time.monotonic() > deadline:
            return


def _agree(actual: np.ndarray, expected: np.ndarray) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, 0, _TOLERANCE * largest, equal_nan=True)


def _time_ratio(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
    def seconds(call: Callable[[], object]) -> float:
        start, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < _TURN_SECONDS:
            call()
            count += 1
        return spent / max(count, 1)

    ratios = [seconds(ours) / seconds(theirs) for _ in range(2)]
    while len(ratios) < _TURNS and min(ratios) < _HOPELESS:
        ratios.append(seconds(ours) / seconds(theirs))
    return statistics.median(ratios)


class _Bench:
    """A program that calls the kernel on random memory."""

    def __init__(self, batch: Batch) -> None:
        self.context, self.arrays = Toolchain(pipeline=batch.pipeline).context, list[np.ndarray]()
        self.module: ModuleOp = parse_module(batch.module, "kernel", Path(), self.context)
        ((name, kernel),) = functions(self.module).items()
        block, random = Block(), np.random.default_rng(0)
        point = {x: batch.sizes[str(x)] for x in kernel.symbols.data}
        operands = [
            self._operand(x.substitute(point), block, random)
            for x in kernel.parameter_types
            if isinstance(x, loop.BufferType)
        ]
        block.add_op(loop.CallOp.of(name, point.values(), operands))
        names = names_attr(f"x{n}" for n in range(len(self.arrays)))
        entry = loop.FuncOp.of(MAIN, (), block, inputs=names, outputs=names_attr(()), written=names)
        self.module.body.block.add_op(entry)

    def _operand(
        self, type: loop.BufferType, block: Block, random: np.random.Generator
    ) -> SSAValue:
        dtype, shape = type.spec.dtype, [*map(sizes.estimate, type.spec.shape)]
        reaches = [
            (n - 1) * sizes.estimate(x) for n, x in zip(shape, type.data.strides, strict=True)
        ]
        count = sum(map(abs, reaches)) + 1
        values = (
            random.standard_normal(count) if dtype.kind == "f" else random.integers(0, 2, count)
        )
        values = aligned(values.astype(dtype.numpy))
        if type.data.constant:
            block.add_op(constant := loop.ConstantOp.of(Constant.of(values.reshape(shape))))
            return constant.result
        self.arrays.append(values)
        memory = loop.BufferType(loop.Buffer.dense(TensorSpec(dtype, (count,))))
        start = -sum(min(reach, 0) for reach in reaches)
        block.add_op(view := loop.ViewOp.of(block.insert_arg(memory, len(block.args)), start, type))
        return view.result

    def build(self, schedule: str) -> Program:
        module = self.module.clone()
        for group in ops_in(module, loop.GroupOp):
            group.schedule = loop.ScheduleAttr(parse_variants(schedule))
        lower(self.context, module)
        return Program(MachineCode(module).image())

    def results(self, program: Program) -> list[np.ndarray]:
        copies = [array.copy() for array in self.arrays]
        program(*copies)
        return copies

    def caller(self, program: Program) -> Callable[[], object]:
        return partial(program, *(aligned(array.copy()) for array in self.arrays))
