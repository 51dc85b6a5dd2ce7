"""The GPU targets: agreement with the host, registers in PTX, and speed beside PyTorch.

With `--seeded` the models have their real shapes and random weights, and nothing is downloaded.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from models import MODELS, Model, calibrated, export
from tables import print_table
from turns import contest

import lamina as lm

TOLERANCE = 1e-4
"""Of the largest output."""
_SIDE = 4096

Rows = Iterator[tuple[str, ...]]


def _network(name: str) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    if name == "resnet50":
        config = transformers.ResNetConfig(num_labels=1000)
        return calibrated(transformers.ResNetForImageClassification(config))
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return transformers.BertModel(config, add_pooling_layer=False).eval()


def _seeded(name: str) -> Model:
    real = MODELS[name]
    axes = {0: "batch", 1: "length"} if real.has_length else {0: "batch"}

    def write(path: Path) -> None:
        export(_network(name), real.inputs(2, 16), axes, path)

    return Model(f"{name}-seeded", write, real.inputs, real.has_length)


def agreement(models: Sequence[Model], target: str) -> Rows:
    """The worst error at two sizes, and what is not on the device."""
    yield "Model", "Largest error / largest output", "Kernels", "On the host", "Other transfers"
    for model in models:
        host, program = lm.compile(model.path()), lm.compile(model.path(), target=target)
        errors = []
        for inputs in (model.inputs(1, 128), model.inputs(2, 17)):
            expected = host(**inputs)
            errors.append(np.abs(program(**inputs) - expected).max() / np.abs(expected).max())
        if not np.max(errors) <= TOLERANCE:
            raise SystemExit(f"{model.name} disagrees with the host: {errors}")
        text, left = program.ir("device"), sum(not x.backend for x in program.placements)
        counts = text.count("device.gpu_kernel"), left, text.count("device.copy")
        yield model.name, f"{max(errors):.1e}", *map(str, counts)


def registers(models: Sequence[Model], target: str) -> Rows:
    """What `ptxas -arch=sm_90` says of each model's kernels. It needs no GPU."""
    from cuda.pathfinder import find_nvidia_binary_utility

    yield "Model", "Kernels", "Most registers", "Kernels that spill"
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "kernels.ptx")
            source.write_text(lm.compile(model.path(), target="cuda:sm_90").ir("asm"))
            command = [find_nvidia_binary_utility("ptxas"), "-arch=sm_90", "-v", source]
            report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        used = [*map(int, re.findall(r"Used (\d+) registers", report.stderr))]
        spills = len(re.findall(r" [1-9]\d* bytes spill stores", report.stderr))
        yield model.name, str(len(used)), str(max(used)), str(spills)


def _contender(work: str, target: str, *, is_lamina: bool) -> Callable[[], object]:
    """With CUDA, the arguments and the result are on the GPU. Otherwise PyTorch has the CPU."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    device = "cuda" if target.startswith("cuda") else "cpu"
    if work == "matmul":
        rows, depth, columns = map(lm.dim, "MKN")

        def product(a: Any, b: Any) -> Any:
            return a @ b

        product.__annotations__ = {"a": lm.f32[rows, depth], "b": lm.f32[depth, columns]}
        inputs = {name: torch.randn(_SIDE, _SIDE, device=device) for name in "ab"}
        function = lm.compile(lm.graph(product), target=target) if is_lamina else product
    else:
        model = _seeded(work)
        inputs = {name: torch.from_numpy(x).to(device) for name, x in model.inputs(1, 128).items()}
        function = (
            lm.compile(model.path(), target=target) if is_lamina else _network(work).to(device)
        )

    def call() -> None:
        function(**inputs)
        if device == "cuda":
            torch.cuda.synchronize()

    for _ in range(3):  # a CUDA graph is made at the second
        call()
    return call


def speed(models: Sequence[Model], target: str) -> Rows:
    """Median milliseconds (and spread) beside eager PyTorch, in float32 with TF32 off."""
    yield "Work", "Lamina", "PyTorch", "Ratio"
    for work in ("matmul", *(model.name.removesuffix("-seeded") for model in models)):
        setups = {str(x): partial(_contender, work, target, is_lamina=x) for x in (True, False)}
        ((ours, theirs),) = (timings.values() for timings in contest(setups, [dict]))
        size = f"{_SIDE} square" if work == "matmul" else "batch 1"
        yield f"{work}, {size}", str(ours), str(theirs), f"{ours.median / theirs.median:.2f}"


SECTIONS = {"agreement": agreement, "registers": registers, "speed": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--only", choices=SECTIONS, action="append", help="default: all")
    parser.add_argument("--seeded", action="store_true")
    arguments = parser.parse_args()
    models = [_seeded(x) if arguments.seeded else MODELS[x] for x in ("minilm", "resnet50")]
    for name in arguments.only or SECTIONS:
        print_table(name, SECTIONS[name], models, arguments.target)


if __name__ == "__main__":
    main()
