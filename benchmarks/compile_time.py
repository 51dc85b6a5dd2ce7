"""Cold compiles beside IREE's, as the wall time of whole commands."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from models import Model
from turns import THREADS

import lamina

_ROUNDS = 3
_TOOLS = Path(sys.executable).parent
_IREE_OPSET = 17
"""IREE's importer needs older models raised to this."""


def _seconds(tool: str, *arguments: object) -> float | None:
    """None if the tool is missing or fails."""
    if not (_TOOLS / tool).exists():
        return None
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        done = subprocess.run(
            [_TOOLS / tool, *map(str, arguments)],
            env=os.environ | {"LAMINA_CACHE_DIR": cache},
            capture_output=True,
        )
        return None if done.returncode else time.perf_counter() - start


def _write_fixed(model: Model, path: Path) -> list[object]:
    """Saves the model with fixed shapes, and returns the flags that IREE's importer needs."""
    import onnx

    proto, inputs = onnx.load(model.path()), model.inputs(1, 128)
    for value in proto.graph.input:
        for dim, size in zip(
            value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True
        ):
            dim.dim_value = size
    del proto.graph.value_info[:]
    onnx.save(proto, path)
    return ["--opset-version", _IREE_OPSET] if proto.opset_import[0].version < _IREE_OPSET else []


def _round(model: Model, folder: Path, flags: list[object]) -> list[float | None]:
    text = folder / "model.mlir"
    ours = _seconds("lamina", "compile", model.path(), "--threads", THREADS, "-o", folder / "a.lam")
    imported = _seconds("iree-import-onnx", folder / "fixed.onnx", *flags, "-o", text)
    compiled = imported and _seconds(
        "iree-compile",
        text,
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        *("-o", folder / "a.vmfb"),
    )
    return [ours, imported, compiled]


def cold_compiles(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """From the ONNX file to a saved program: Lamina's for all sizes, IREE's for fixed ones."""
    # A checkout may have no bytecode, which pip has written for IREE, and would for a user.
    for folder in Path(lamina.__file__).parent.glob("*/__init__.py"):
        compileall.compile_dir(folder.parent, quiet=1)
    yield "Model", "Lamina, s", "IREE import, s", "IREE compile, s", "Ratio to both"
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            flags = _write_fixed(model, Path(scratch, "fixed.onnx"))
            rounds = [_round(model, Path(scratch), flags) for _ in range(_ROUNDS)]
        ours, imported, compiled = (
            statistics.median(column) if all(column) else None
            for column in zip(*rounds, strict=True)
        )
        if ours is None:
            raise SystemExit(f"{model.name} does not compile")
        if imported is None or compiled is None:
            yield model.name, f"{ours:.1f}", "", "fails, or is not installed", ""
        else:
            figures = (f"{each:.1f}" for each in (ours, imported, compiled))
            yield model.name, *figures, f"{ours / (imported + compiled):.2f}"
