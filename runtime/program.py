"""`Program`: a compiled function of arrays."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..support.errors import InputError, LaminaError
from ..support.sizes import evaluate
from .arguments import check_aliasing, check_requirements, dense, match_arguments, solve_sizes
from .image import Entry, Image
from .signature import Signature

_REMEMBERED_SHAPES = 256


@dataclass(frozen=True)
class Stats:
    kernels: int
    """The kernels that one call runs."""
    copies: int
    """Those among them that only move data."""
    workspace_bytes: int
    """The memory that one call needs besides its inputs, outputs and weights."""


@dataclass(frozen=True)
class _Sizing:
    """All that follows from the shapes of a call's arguments."""

    symbols: tuple[int, ...]
    output_shapes: tuple[tuple[int, ...], ...]
    workspace_bytes: int


class Program:
    """Call it with arrays, by position or by name. `lamina.compile` and `lamina.load` make one."""

    def __init__(self, image: Image, listing: Callable[[str], str] | None = None) -> None:
        self._image = image
        self._listing = listing
        self._sizings: dict[tuple[tuple[int, ...], ...], _Sizing] = {}
        self._idle_workspaces: list[np.ndarray] = []

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        signature = self._image.signature
        given = match_arguments(signature, positional, named)
        check_aliasing(signature, given)
        inputs = [dense(array) for array in given]
        sizing = self._sizing(tuple(array.shape for array in inputs))
        try:
            outputs = [
                np.empty(shape, output.spec.dtype.numpy)
                for shape, output in zip(sizing.output_shapes, signature.outputs, strict=True)
            ]
            workspace = self._take_workspace(sizing.workspace_bytes)
        except (MemoryError, ValueError) as error:
            raise InputError(f"the results and workspace do not fit in memory: {error}") from None
        addresses = [array.ctypes.data for array in (*inputs, *outputs, workspace)]
        status = self._entry.call(*sizing.symbols, *addresses)
        self._idle_workspaces.append(workspace)
        if status:
            raise InputError(signature.errors[status - 1])
        for parameter, array, used in zip(signature.inputs, given, inputs, strict=True):
            if parameter.written and used is not array:
                array[...] = used
        results = [
            x[()] if p.scalar else x for p, x in zip(signature.outputs, outputs, strict=True)
        ]
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    def ir(self, stage: str) -> str:
        """The program's text at "graph", "loop", "device", "llvm", "ll" or "asm"."""
        if self._listing is None:
            raise LaminaError("a saved program holds machine code only; compile its source for IR")
        return self._listing(stage)

    def stats(self, /, **sizes: int) -> Stats:
        """What one call costs, given a value for each symbolic size."""
        signature = self._image.signature
        if set(sizes) != set(signature.symbols):
            wanted = ", ".join(signature.symbols)
            raise InputError(f"stats takes the sizes ({wanted}), but got ({', '.join(sizes)})")
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes.values()):
            raise InputError(f"sizes must be integers of at least 0, but got {sizes}")
        values = {name: operator.index(size) for name, size in sizes.items()}
        check_requirements(signature, values)
        workspace_bytes = evaluate(signature.workspace_bytes, values)
        return Stats(signature.kernels, signature.copies, workspace_bytes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the machine code and weights to one file, for `lamina.load`."""
        self._image.save(Path(path))

    def __repr__(self) -> str:
        signature = self._image.signature
        inputs, outputs = (
            ", ".join(f"{parameter.name}: {parameter.spec}" for parameter in group)
            for group in (signature.inputs, signature.outputs)
        )
        return f"Program({inputs}) -> ({outputs})"

    @cached_property
    def _entry(self) -> Entry:
        """Linked at the first call, so that a program for another machine can still be saved."""
        return Entry(self._image)

    def _sizing(self, shapes: tuple[tuple[int, ...], ...]) -> _Sizing:
        sizing = self._sizings.get(shapes)
        if sizing is None:
            signature = self._image.signature
            values = solve_sizes(signature, shapes)
            sizing = _Sizing(
                tuple(values[symbol] for symbol in signature.symbols),
                tuple(tuple(evaluate(s, values) for s in p.spec.shape) for p in signature.outputs),
                evaluate(signature.workspace_bytes, values),
            )
            if len(self._sizings) >= _REMEMBERED_SHAPES:
                self._sizings.clear()
            self._sizings[shapes] = sizing
        return sizing

    def _take_workspace(self, size: int) -> np.ndarray:
        """Reuses an earlier call's pages. Calls in progress at once each hold their own."""
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            return np.empty(size, np.uint8)
        return workspace if workspace.size >= size else np.empty(size, np.uint8)


def signature_of(program: Program) -> Signature:
    return program._image.signature


def load(path: str | os.PathLike[str]) -> Program:
    """Opens a file that `Program.save` wrote. It is machine code: trust it like a library."""
    return Program(Image.read(Path(path)))
