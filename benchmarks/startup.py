"""The costs around a model's arithmetic: opening it, its memory, and a call from Python."""

from __future__ import annotations

import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from engines import ENGINES, lamina
from models import Model
from turns import contest

_ROUNDS = 5
_MODULES = {
    "Lamina": "lamina.runtime.program",
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
}


def _open_and_run(name: str, path: Path, model: Model) -> tuple[float, float, float]:
    """Seconds to open, seconds to the first result, and this process's peak in MiB."""
    __import__(_MODULES[name])
    inputs, start = model.inputs(1, 128), time.perf_counter()
    function = ENGINES[name](path)
    opened = time.perf_counter()
    function(**inputs)
    done = time.perf_counter()
    for _ in range(3):
        function(**inputs)
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return opened - start, done - start, int(kib) / 1024


def startup(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Milliseconds to open, and to the first result; and peak MiB. Lamina opens a saved program."""
    yield "Model", *(f"{name}: open, first, peak" for name in ENGINES)
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            lamina(model.path()).save(saved := Path(folder, "model.lam"))
            runs = {name: list[tuple[float, ...]]() for name in ENGINES}
            for name in list(ENGINES) * _ROUNDS:
                path = saved if name == "Lamina" else model.path()
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    runs[name].append(pool.apply(_open_and_run, (name, path, model)))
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
