"""How a compile's time and memory grow with the graph."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from models import Model

_NODES = (300, 3000)
_COMMAND = """
from lamina.tools.cli import main
assert main() == 0
print(open("/proc/self/status").read())
"""


def _residual_layers(count: int) -> Any:
    """Each has widths of its own, so that no two share a kernel."""
    from onnx import helper, numpy_helper

    nodes, weights, x = [], [], "x0"
    for n in range(count // 10):
        width = 8 + n
        arrays = {
            f"up{n}": (32, width),
            f"bias{n}": (width,),
            f"down{n}": (width, 32),
            f"gain{n}": (32,),
        }
        weights += (
            numpy_helper.from_array(np.ones(shape, np.float32), k) for k, shape in arrays.items()
        )
        steps = (
            ("MatMul", f"up{n}"),
            ("Add", f"bias{n}"),
            ("Relu",),
            ("MatMul", f"down{n}"),
            ("Add", x),
        )
        steps += ("Mul", f"gain{n}"), ("Transpose",), ("Transpose",), ("Tanh",), ("Softmax",)
        for kind, *others in steps:
            nodes.append(helper.make_node(kind, [x, *others], [x := f"x{len(nodes) + 1}"]))
    ends = ([helper.make_tensor_value_info(name, 1, ["batch", 32])] for name in ("x0", x))
    return helper.make_model(helper.make_graph(nodes, "layers", *ends, weights))


def _cost(count: int) -> tuple[float, float]:
    """The seconds and the peak MiB of a whole command."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.onnx")).write_bytes(_residual_layers(count).SerializeToString())
        command = [sys.executable, "-c", _COMMAND, "compile", path, "-o", Path(folder, "a.lam")]
        start, environment = time.perf_counter(), os.environ | {"LAMINA_CACHE_DIR": folder}
        printed = subprocess.check_output(command, env=environment, text=True)
        (kib,) = re.findall(r"VmHWM:\s*(\d+)", printed)
        return time.perf_counter() - start, int(kib) / 1024


def scaling(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """A stack of layers, of which no two are alike."""
    yield "", *(f"{count:,} nodes" for count in _NODES), "Ratio"
    for name, (small, large) in zip(
        ("Seconds", "Peak MiB"), zip(*map(_cost, _NODES), strict=True), strict=True
    ):
        yield name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}"
