"""The standard `onnx.backend` interface, as a module: `prepare`, `run_model` and `run_node`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from .driver.entry import compile
from .runtime.program import Program
from .support.errors import CompileError

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, program: Program, outputs: Sequence[str]) -> None:
        self._program, self._results = program, base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        if isinstance(inputs, Mapping):
            results = self._program(**inputs)
        else:
            results = self._program(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._results(*(results if isinstance(results, tuple) else [results]))


def supports_device(device: str) -> bool:
    """Whether models can run on a device of this name. Only "CPU" is supported."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
    """Whether the device is supported. It does not look at the model, as `prepare` does."""
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """Compiles a model, and returns an object whose `run(inputs)` gives its outputs.

    The options are those of `lm.compile`.
    """
    if not supports_device(device):
        raise CompileError(f"the device {device!r} is not supported; use 'CPU'")
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(compile(model, **options), [info.name for info in model.graph.output])


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    """Compiles a model, runs it once on the inputs, and returns its outputs."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[np.ndarray],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> Any:
    """Compiles one node as a model, runs it once on the inputs, and returns its outputs."""
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    types = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", types, outputs), opset_imports=[opset]
    )
    return run_model(model, arrays, device, **options)
