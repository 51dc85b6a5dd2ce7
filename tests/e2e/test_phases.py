"""The text of each phase parses again, and continues to the same result."""

from pathlib import Path

import numpy as np
import pytest
from graphs import K, M, N, as_graph, random_array
from onnx_models import dense_layer

import lamina as lm
from lamina import f32, ops


@lm.operator
def distance(a, b, scale):
    def body(i, j):
        return lm.reduce("sum", a.shape[1], lambda k: abs(a[i, k] - b[k, j])) * scale

    return lm.compute((a.shape[0], b.shape[1]), body)


X, W = random_array((11, 16)), random_array((16, 4), seed=1)
SOURCES = {
    "text": (Path(__file__).parents[2] / "examples" / "layer.mlir", (X, W)),
    "operator": (
        as_graph(lambda a, b: ops.tanh(distance(a, b, 0.1)), f32[M, K], f32[K, N]),
        (X, W),
    ),
    "onnx": (dense_layer().model(), (X,)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_phase_continues(name, tmp_path):
    source, inputs = SOURCES[name]
    program = lm.compile(source, threads=2)
    for phase in ("graph", "loop", "device", "llvm"):
        (tmp_path / "phase.mlir").write_text(program.ir(phase))
        np.testing.assert_array_equal(
            lm.compile(tmp_path / "phase.mlir")(*inputs), program(*inputs)
        )
    assert "define" in program.ir("ll")
    assert "lamina_main" in program.ir("asm")


def test_an_unknown_phase_is_refused():
    with pytest.raises(lm.CompileError, match="unknown phase 'tea'; use graph, loop"):
        lm.compile(SOURCES["text"][0]).ir("tea")
