"""`Program`: a compiled function of arrays."""

from __future__ import annotations

import ctypes
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..support.caching import cached_property
from ..support.dtypes import DType
from ..support.errors import InputError, LaminaError
from ..support.files import FilesRead
from ..support.llvm.options import LLVMOptions, Remark
from ..support.process.stacks import stack, with_stack
from ..support.sizes import evaluate
from .arguments import (
    as_array,
    check_aliasing,
    check_requirements,
    dense,
    match_arguments,
    solve_sizes,
)
from .dlpack import BFloat16Array
from .image import Entry, Image
from .memory import LARGE_BYTES, PERIOD, LendingWorkspaces, Results, Workspaces
from .regions import Placement, Region
from .signature import Signature

_REMEMBERED_SHAPES = 256
_MAX_DOUBLED = 1 << 14
_MIN_CAPACITY = 1024
_SPARE_STACK_BYTES = 384 << 10
"""The stack kept for Python, the linker, and what the code spills or calls."""


@dataclass(frozen=True)
class Stats:
    """What one call of a program costs."""

    kernels: int
    """The kernels that one call runs."""
    copies: int
    """How many of those kernels only move data."""
    workspace_bytes: int
    """The memory that one call needs besides its inputs, outputs and weights."""


@dataclass(frozen=True)
class CallPlan:
    """All that follows from the shapes of a call's arguments."""

    symbols: tuple[ctypes.c_int64, ...]
    shapes: tuple[tuple[int, ...], ...]
    outputs: tuple[Callable[[], Any], ...]
    """For each result, a function that allocates it."""
    workspace_bytes: int


class Origin(Protocol):
    """The source of a program that was compiled in this process."""

    @property
    def read(self) -> FilesRead: ...

    def listing(self, phase: str, *, weights: bool) -> str: ...

    def schedules(self) -> Mapping[str, Any]: ...

    def export(self, folder: Path, name: str, *, source: bool, **options: Any) -> list[Path]: ...


class Program:
    """A compiled function of arrays, as `lm.compile` and `lm.load` return it.

    Call it with its inputs, by position or by name. It returns one result, a tuple of several, or
    None if it has none.
    """

    def __init__(self, image: Image, origin: Origin | None = None) -> None:
        self._image = image
        self._origin = origin
        self._sizings: dict[tuple[Any, ...], CallPlan] = {}
        self._stack_bytes = image.signature.stack_bytes + _SPARE_STACK_BYTES
        self._calls_left_in_period = PERIOD
        lent = image.signature.lent_blocks
        self._workspaces = LendingWorkspaces(lent) if lent else Workspaces()
        self._results = [Results() for _ in image.signature.outputs]
        self._originals = {n: Results() for n in image.signature.written}
        """Room to keep the arguments that a call writes, in case it must run again."""
        self._capacities = dict.fromkeys(image.signature.capacities, _MIN_CAPACITY)
        self._gives_scalars = any(output.scalar for output in image.signature.outputs)
        dtypes = (result.spec.dtype for result in image.signature.results)
        self._bfloats = [n for n, dtype in enumerate(dtypes) if dtype is DType.bf16]

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if stack.bytes < self._stack_bytes:
            return with_stack(self._stack_bytes, partial(self, *positional, **named))
        signature = self._image.signature
        given = inputs = match_arguments(signature, positional, named)
        # Arrays of a form that an earlier call has checked need no more looking at.
        sizing = self._sizings.get(_forms(given))
        if sizing is None:
            given = [*map(as_array, given, signature.inputs)]
            inputs = [*map(dense, given)]
            sizing = self._sizing(inputs, _forms(inputs))
        if signature.written:
            check_aliasing(signature, given)
        return self._finish(given, inputs, sizing)

    def _finish(
        self, given: Sequence[np.ndarray], inputs: Sequence[np.ndarray], sizing: CallPlan
    ) -> Any:
        """Runs on `inputs`, which are the `given` arrays or dense copies of them."""
        signature = self._image.signature
        results = (self._trimmed if signature.trimmed else self._run)(inputs, sizing)
        for n in signature.written:
            if inputs[n] is not given[n]:
                given[n][...] = inputs[n]
        for n in self._bfloats:
            results[n] = results[n].view(BFloat16Array)
        if self._gives_scalars:
            results = [
                x[()] if p.scalar else x for p, x in zip(signature.results, results, strict=True)
            ]
        return results[0] if len(results) == 1 else tuple(results) or None

    def _run(self, inputs: Sequence[np.ndarray], sizing: CallPlan) -> list[np.ndarray]:
        try:
            results = [make() for make in sizing.outputs]
            workspace = self._workspaces.take(sizing.workspace_bytes)
        except (MemoryError, ValueError) as error:
            raise InputError(f"the results and workspace do not fit in memory: {error}") from None
        if file := self._image.file:
            file.check()
        status = self._entry.call(sizing.symbols, (*inputs, *results, workspace))
        if file:
            file.check()
        self._workspaces.give_back(workspace)
        self._calls_left_in_period -= 1
        if self._calls_left_in_period <= 0:
            self._free_unused()
        if status:
            raise InputError(
                self._image.signature.errors[status - 1] + self._entry.messages.details(status)
            )
        return results

    def _free_unused(self) -> None:
        """Frees the memory that recent calls have not needed."""
        self._calls_left_in_period = PERIOD
        for memory in (self._workspaces, *self._results, *self._originals.values()):
            memory.free_unused()

    def _trimmed(self, inputs: Sequence[np.ndarray], sizing: CallPlan) -> list[np.ndarray]:
        """Runs, and gives each flat result its shape. If one has too little room, it runs again."""
        signature = self._image.signature
        originals = {n: pool.copy_of(inputs[n]) for n, pool in self._originals.items()}
        results = self._run(inputs, sizing)
        shapes = {n: results[n + 1].tolist() for n in signature.trimmed}
        counts = {n: math.prod(shape) for n, shape in shapes.items()}
        if any(
            not count <= results[n].size <= 8 * count + _MIN_CAPACITY for n, count in counts.items()
        ):
            # The program clears the spare room, so a large result gets only a quarter more.
            spare = ((x, max(min(x, _MAX_DOUBLED), x // 4)) for x in counts.values())
            enough = (max(count + more, _MIN_CAPACITY) for count, more in spare)
            self._capacities = capacities = dict(zip(signature.capacities, enough, strict=True))
            self._sizings.clear()
            if any(count > results[n].size for n, count in counts.items()):
                for n, original in originals.items():
                    inputs[n][...] = original
                results = self._run(inputs, self._new_sizing(inputs, capacities))
        return [
            _fitted(result, shapes[n]) if n in shapes else result
            for n, result in enumerate(results)
            if n - 1 not in shapes
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets what a saved program holds."""
        return type(self), (self._image,)

    @property
    def device(self) -> str:
        """The name of the device that it runs on. For a GPU target, this opens the device."""
        return "the host"

    @property
    def regions(self) -> tuple[Region, ...]:
        """The regions that back ends run, in order."""
        return self._image.offload.regions

    @property
    def placements(self) -> tuple[Placement, ...]:
        """With back ends or a GPU: where each node runs, and why it stayed on the host."""
        return self._image.offload.placements

    @property
    def llvm_options(self) -> LLVMOptions:
        """The `LLVMOptions` that it was compiled with, with the CPU and its features filled in."""
        return self._image.llvm_options

    @property
    def remarks(self) -> tuple[Remark, ...]:
        """What LLVM vectorized and unrolled, if `LLVMOptions.remarks` asked for that."""
        return self._image.remarks

    @property
    def schedules(self) -> Mapping[str, Any]:
        """Each kernel's `lm.Schedule`, by the kernel's name."""
        return self._source().schedules()

    def ir(self, stage: str, *, weights: bool = True) -> str:
        """The program as text, after the phase "graph", "loop", "device" or "llvm", or from LLVM.

        "ll" gives LLVM's optimized IR, and "asm" the assembly.

        For a GPU, "asm" is the kernels: PTX, or OpenCL C. IR ends with its large constants, so
        that it compiles wherever it is kept; `weights=False` leaves them out, for reading.
        """
        return self._source().listing(stage, weights=weights)

    def export(
        self,
        folder: str | os.PathLike[str],
        name: str = "model",
        *,
        shared: bool = False,
        source: bool = False,
        max_bytes: int | None = None,
    ) -> list[Path]:
        """Writes a header, an object, assembly and LLVM text for C callers. Returns their paths.

        `shared` adds a shared library, and `source` portable C. `max_bytes` is the room for each
        buffer whose size depends on data and has no other bound.
        """
        return self._source().export(
            Path(folder), name, shared=shared, source=source, max_bytes=max_bytes
        )

    def _source(self) -> Origin:
        if self._origin is None:
            raise LaminaError(
                "a saved program holds machine code only; compile its source for this"
            )
        return self._origin

    def stats(self, /, **sizes: int) -> Stats:
        """Counts one call's kernels, copies and workspace bytes, given each symbolic size."""
        signature = self._image.signature
        if set(sizes) != set(signature.symbols).difference(signature.capacities):
            wanted = ", ".join(x for x in signature.symbols if x not in signature.capacities)
            raise InputError(f"stats takes the sizes ({wanted}), but got ({', '.join(sizes)})")
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes.values()):
            raise InputError(f"sizes must be integers of at least 0, but got {sizes}")
        values = self._capacities | {name: operator.index(size) for name, size in sizes.items()}
        check_requirements(signature, values)
        workspace_bytes = evaluate(signature.workspace_bytes, values)
        return Stats(signature.kernels, signature.copies, workspace_bytes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the machine code and weights to one file, for `lamina.load`."""
        if self._origin:
            self._origin.read.check_output(Path(path))
        self._image.save(Path(path))

    def __repr__(self) -> str:
        signature = self._signature
        inputs, outputs = (
            ", ".join(f"{parameter.name}: {parameter.spec}" for parameter in group)
            for group in (signature.inputs, signature.results)
        )
        return f"Program({inputs}) -> ({outputs})"

    def _variant(self, /, **named: Any) -> tuple[Program, dict[str, Any]]:
        """The program that really runs on these arguments, and those that it takes."""
        return self, named

    @property
    def _signature(self) -> Signature:
        return self._image.signature

    @cached_property
    def _entry(self) -> Entry:
        """The code, linked at the first call, so a program for another machine can be saved."""
        return Entry(self._image)

    def _sizing(self, inputs: Sequence[np.ndarray], forms: tuple[Any, ...]) -> CallPlan:
        sizing = self._sizings.get(forms)
        if sizing is None:
            if len(self._sizings) >= _REMEMBERED_SHAPES:
                self._sizings.clear()
            self._sizings[forms] = sizing = self._new_sizing(inputs, self._capacities)
        return sizing

    def _new_sizing(self, inputs: Sequence[np.ndarray], capacities: Mapping[str, int]) -> CallPlan:
        signature, outputs = self._image.signature, []
        values = {**solve_sizes(signature, [array.shape for array in inputs]), **capacities}
        shapes = tuple(tuple(evaluate(n, values) for n in x.spec.shape) for x in signature.outputs)
        for output, shape, results in zip(signature.outputs, shapes, self._results, strict=True):
            dtype = output.spec.dtype.numpy
            is_large = math.prod(shape) * dtype.itemsize >= LARGE_BYTES
            outputs.append(partial(results.empty if is_large else np.empty, shape, dtype))
        return CallPlan(
            tuple(ctypes.c_int64(values[symbol]) for symbol in signature.symbols),
            shapes,
            tuple(outputs),
            evaluate(signature.workspace_bytes, values),
        )


def _forms(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([type(x) is np.ndarray and (x.shape, x.dtype, x.flags.num) for x in values])


def signature_of(program: Program) -> Signature:
    return program._signature


def variant_for(program: Program, inputs: dict[str, Any]) -> tuple[Program, dict[str, Any]]:
    return program._variant(**inputs)


def _fitted(flat: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The start of a flat result, in its shape. It is a copy if most of the room would be idle."""
    used = flat[: math.prod(shape)].reshape(shape)
    return used if 2 * used.size >= flat.size else used.copy()
