"""The costs around a model's arithmetic: opening it, its memory, and a call from Python."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from engines import ENGINES, lamina
from models import Model
from turns import contest

_ROUNDS = 5


def _measure(name: str, path: Path, inputs: Path) -> list[float]:
    """In a process that has imported nothing of the other runtimes."""
    script = Path(__file__).with_name("first_call.py")
    return json.loads(subprocess.check_output([sys.executable, script, name, path, inputs]))


def startup(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Milliseconds to open, and to the first result; and peak MiB. Lamina opens a saved program."""
    yield "Model", *(f"{name}: open, first, peak" for name in ENGINES)
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            lamina(model.path()).save(saved := Path(folder, "model.lam"))
            np.savez(inputs := Path(folder, "inputs.npz"), **model.inputs(1, 128))
            runs = {name: list[list[float]]() for name in ENGINES}
            for name in list(ENGINES) * _ROUNDS:
                runs[name].append(
                    _measure(name, saved if name == "Lamina" else model.path(), inputs)
                )
        medians = (map(statistics.median, zip(*each, strict=True)) for each in runs.values())
        yield model.name, *(f"{1e3 * a:.0f}, {1e3 * b:.0f}, {peak:.0f}" for a, b, peak in medians)


def _tiny_inputs() -> dict[str, np.ndarray]:
    return {"x": np.ones(4, np.float32), "y": np.ones(4, np.float32)}


def tiny_call(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Microseconds for a sum of two vectors of 4."""
    import onnx

    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(
        header + "f (float[n] x, float[n] y) => (float[n] z) { z = Add(x, y) }"
    )
    yield tuple(ENGINES)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "tiny.onnx"))
        setups = {name: partial(engine, path) for name, engine in ENGINES.items()}
        for timings in contest(setups, [_tiny_inputs]):
            yield tuple(f"{1e6 * timing.median:.1f}" for timing in timings.values())
