"""ONNX's protobuf messages, without the rest of the `onnx` package.

That package imports `ml_dtypes`, which can take longer than all of Lamina's other imports. Most
models need only the messages, so their generated module is run alone. Protobuf gives the same
classes each time that it runs, so these are `onnx`'s own, whichever is imported first.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "AttributeProto", "FunctionProto", "GraphProto", "ModelProto", "NodeProto", "SparseTensorProto",
    "StringStringEntryProto", "TensorProto", "TensorShapeProto", "ValueInfoProto",
]  # fmt: skip

_GENERATED = "onnx.onnx_ml_pb2"


def _generated_module() -> ModuleType:
    package = None if "onnx" in sys.modules else find_spec("onnx")
    spec = package and PathFinder.find_spec(_GENERATED, package.submodule_search_locations)
    if not spec or not spec.loader:
        return import_module("onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        SparseTensorProto,
        StringStringEntryProto,
        TensorProto,
        TensorShapeProto,
        ValueInfoProto,
    )
else:
    _module = _generated_module()
    globals().update({name: getattr(_module, name) for name in __all__})
