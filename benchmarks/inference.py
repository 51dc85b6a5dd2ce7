"""Whole models beside ONNX Runtime: agreement at several sizes, and latency."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from models import Model
from turns import THREADS, median_seconds

TOLERANCE = 1e-4
"""Of the largest output."""

_BATCHES = (1, 3)
_LENGTHS = (1, 7, 128, 384)


def _lamina(model: Model) -> Callable[..., Any]:
    import lamina as lm

    return lm.compile(model.path(), threads=THREADS)


def _onnx_runtime(model: Model) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model.path(), options, ["CPUExecutionProvider"])
    return lambda **inputs: session.run(None, inputs)[0]


def agreement(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """The worst error over all sizes, from one compile."""
    yield "Model", "Sizes", "Largest error / largest output"
    for model in models:
        ours, theirs = _lamina(model), _onnx_runtime(model)
        lengths = _LENGTHS if model.has_length else (0,)
        errors = []
        for inputs in (model.inputs(batch, length) for batch in _BATCHES for length in lengths):
            actual, expected = ours(**inputs), theirs(**inputs)
            if actual.shape != expected.shape:
                raise SystemExit(f"{model.name} gives {actual.shape}, and not {expected.shape}")
            errors.append(np.abs(actual - expected).max() / np.abs(expected).max())
        if not np.max(errors) <= TOLERANCE:
            raise SystemExit(f"{model.name} disagrees with ONNX Runtime: {errors}")
        yield model.name, str(len(errors)), f"{max(errors):.1e}"


def _one_call(load: Callable[[Model], Callable[..., Any]], model: Model) -> Callable[[], object]:
    return partial(load(model), **model.inputs(1, 128))


def latency(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """At batch 1, and length 128 or 224 by 224."""
    yield "Model", "Lamina, ms", "ONNX Runtime, ms", "Ratio"
    for model in models:
        loaders = {"ours": _lamina, "theirs": _onnx_runtime}
        setups = {name: partial(_one_call, load, model) for name, load in loaders.items()}
        ours, theirs = median_seconds(setups).values()
        yield model.name, f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{ours / theirs:.2f}"
