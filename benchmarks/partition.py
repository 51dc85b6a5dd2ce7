"""How the time to partition grows, and whole models with operators given to the C back end."""

from __future__ import annotations

import gc
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any

from models import Model

import lamina as lm
from lamina import f32, ops
from lamina.backends.c import CBackend
from lamina.driver.sources import load_source
from lamina.driver.toolchain import Toolchain

_CLAIMS = {"minilm": "matmul", "resnet50": "conv"}


def _partition_seconds(count: int) -> float:
    @lm.graph
    def network(x: f32[4, 4]) -> Any:
        rng, values = random.Random(0), [x]
        for _ in range(count):
            far = rng.choice(values if rng.random() < 0.1 else values[-8:])
            values.append(rng.choice([ops.add, ops.matmul, ops.maximum])(values[-1], far))
        return values[-1]

    module, context = load_source(network), Toolchain([CBackend(["add", "matmul"])]).context
    gc.disable()  # as in a compile
    start = time.perf_counter()
    for each in lm.Pipeline.default():
        if each.name.startswith("partition-"):
            each.apply(context, module)
    seconds = time.perf_counter() - start
    gc.enable()
    return seconds


def partition_time(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Matching, merging and outlining a random graph, two thirds of it claimed.

    The best of three.
    """
    yield "1,000 nodes, s", "10,000 nodes, s", "Ratio"
    small, large = map(
        min,
        zip(
            *((_partition_seconds(1000), _partition_seconds(10_000)) for _ in range(3)), strict=True
        ),
    )
    yield f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"


def offload(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Agreement with the host, when the C back end claims one operator."""
    yield "Model", "Claimed", "Regions", "Left on the host", "Largest error / largest output"
    for model in (each for each in models if each.name in _CLAIMS):
        claimed, inputs = _CLAIMS[model.name], model.inputs(1, 128)
        program = lm.compile(model.path(), backends=[CBackend([claimed])])
        actual, expected = program(**inputs), lm.compile(model.path())(**inputs)
        left = sum(x.operator == claimed and not x.backend for x in program.placements)
        error = abs(actual - expected).max() / abs(expected).max()
        yield model.name, claimed, str(len(program.regions)), str(left), f"{error:.1e}"
