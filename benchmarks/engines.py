"""The runtimes that are compared. Each opens a file, and gives a function of named arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from turns import THREADS

Engine = Callable[[Path], Callable[..., Any]]


def lamina(path: Path, sizes: Mapping[str, int] | None = None) -> Callable[..., Any]:
    import lamina as lm

    return (
        lm.load(path) if path.suffix == ".lam" else lm.compile(path, threads=THREADS, sizes=sizes)
    )


def onnx_runtime(path: Path, *, optimize: bool = True) -> Callable[..., Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda **inputs: session.run(None, inputs)[0]


def openvino(path: Path, precision: str = "f32") -> Callable[..., Any]:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda **inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


ENGINES: Mapping[str, Engine] = {
    "Lamina": lamina,
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": openvino,
}
