"""Whole models beside their peers: agreement, latency, and what symbolic sizes cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from engines import ENGINES, lamina, onnx_runtime
from models import Inputs, Model
from peak import peak_flops
from turns import contest, steady_seconds

from lamina.dialects import graph
from lamina.driver.sources import load_source
from lamina.driver.toolchain import Toolchain
from lamina.passes.graph.expand import ExpandPass
from lamina.passes.rewriting import ops_in
from lamina.runtime.arguments import solve_sizes
from lamina.runtime.program import signature_of
from lamina.support import sizes

TOLERANCE = 1e-4
"""Of the largest output."""

_BATCHES = (1, 3)
_LENGTHS = (1, 7, 128, 384)


def agreement(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """The worst error over all sizes, from one compile."""
    yield "Model", "Sizes", "Largest error / largest output"
    for model in models:
        ours, theirs = lamina(model.path()), onnx_runtime(model.path())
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


def sizes_of(model: Model, inputs: Inputs) -> dict[str, int]:
    signature = signature_of(lamina(model.path()))
    return solve_sizes(signature, [inputs[name].shape for name in signature.input_names])


def _flops(model: Model) -> Callable[[Inputs], int]:
    """Those of its products and convolutions as the model states them, before any rewrite."""
    module = load_source(model.path())
    ExpandPass().apply(Toolchain().context, module)
    stages = (op.stage for op in ops_in(module, graph.ComputeOp))
    total = sum(2 * stage.work for stage in stages if stage.factors)
    return lambda inputs: sizes.evaluate(total, sizes_of(model, inputs))


def latency(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Median milliseconds (and spread), Lamina's ratio to each peer, and each share of the peak."""
    yield "Model", "Size", *ENGINES, *(f"To {name}" for name in list(ENGINES)[1:]), "Of the peak"
    peak = peak_flops()
    for model in models:
        lengths = (16, 128, 512) if model.has_length else (224,)
        shapes = [(batch, length) for batch in (1, 8) for length in lengths]
        cases, flops = [partial(model.inputs, *shape) for shape in shapes], _flops(model)
        setups = {name: partial(engine, model.path()) for name, engine in ENGINES.items()}
        for timings, case, shape in zip(contest(setups, cases), cases, shapes, strict=True):
            ours, *peers = medians = [timing.median for timing in timings.values()]
            peak = max(peak, peak_flops())  # a busy moment would flatter everyone
            least = flops(case()) / peak
            yield (
                model.name,
                "{} x {}".format(*shape),
                *map(str, timings.values()),
                *(f"{ours / peer:.2f}" for peer in peers),
                ", ".join(f"{least / median:.0%}" for median in medians),
            )


def symbolic(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """One compile for all sizes, beside one for batch 1 and length 128."""
    yield "Model", "Symbolic, ms", "Fixed, ms", "Ratio"
    for model in models:
        case = partial(model.inputs, 1, 128)
        choices = None, sizes_of(model, case())
        free, fixed = steady_seconds(case, *(partial(lamina, model.path(), x) for x in choices))
        yield model.name, f"{1e3 * free:.2f}", f"{1e3 * fixed:.2f}", f"{free / fixed:.2f}"
