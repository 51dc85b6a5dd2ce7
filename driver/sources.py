"""Whatever `compile` is given, as a verified module of its own."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import graph
from ..dialects.attributes import NamesAttr
from ..dialects.device import declared_target
from ..dialects.functions import entry_function, names_attr, substitute_sizes
from ..dialects.modules import adopt, parse_module, verify
from ..dialects.syntax import name_of
from ..lang.signatures import Typed
from ..ops.library import LIBRARY
from ..support.errors import Answer, CompileError, check_size_names, located, unknown_name
from .extensions import Toolchain


def load_source(
    source: Any,
    sizes: Mapping[str, int] | None = None,
    toolchain: Toolchain | None = None,
    outputs: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
    answers: Sequence[Answer] | None = None,
) -> ModuleOp:
    toolchain = toolchain or Toolchain()
    fixed = _checked(sizes or {})
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    # Only a caller who has imported onnx can hold a ModelProto, and importing it takes a while.
    onnx = sys.modules.get("onnx")
    model: Any = path or source
    if (path and path.suffix.lower() != ".mlir") or (onnx and isinstance(source, onnx.ModelProto)):
        from ..frontends.onnx import import_model

        return import_model(model, fixed, toolchain.converters, outputs, values or {}, answers)
    if values:
        raise CompileError("values= is for an ONNX model's inputs; a graph takes an array as it is")
    if path:
        module = _read_module(path, toolchain.context)
    elif isinstance(source, Typed):
        module = source.module(LIBRARY)
    elif isinstance(source, ModuleOp):
        module = source.clone()
        adopt(module, Path())
    else:
        raise CompileError(
            f"cannot compile a {type(source).__name__}; give a path to a .onnx or .mlir file, "
            "an onnx.ModelProto, an xDSL module, or a function marked @lm.graph or @lm.kernel"
        )
    verify(module)
    if outputs:
        _select_outputs(module, outputs)
    if fixed:
        _fix_sizes(module, fixed)
    return module


def _read_module(path: Path, context: Context) -> ModuleOp:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read the file: {error.strerror}", str(path)) from None
    with located(str(path)):
        return parse_module(data, str(path), path.parent, context)


def _checked(sizes: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(sizes, Mapping):
        raise CompileError(f"sizes maps names to numbers, as in {{'batch': 1}}; got {sizes!r}")
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or not 0 <= size < 2**62:
            raise CompileError(f"the size {name} must be an integer of at least 0, not {size!r}")
    return {name: int(size) for name, size in sizes.items()}


def _select_outputs(module: ModuleOp, names: Sequence[str]) -> None:
    entry = entry_function(module)
    if not isinstance(entry, graph.FuncOp) or (end := entry.block.last_op) is None:
        raise CompileError("only a graph has values to ask for")
    values = defaultdict[str, list[SSAValue]](list)
    for value in (*entry.block.args, *(x for op in entry.block.ops for x in op.results)):
        values[name_of(value) or ""].append(value)
    for name in names:
        if len(values.get(name, ())) != 1:
            raise unknown_name("no single value", name, values)
    end.operands = [values[name][0] for name in names]
    entry.attributes["outputs"] = names_attr(names)


def _fix_sizes(module: ModuleOp, fixed: Mapping[str, int]) -> None:
    entry = entry_function(module)
    if declared_target(module) and not isinstance(entry, graph.FuncOp):
        raise CompileError("the IR is scheduled already; to fix its sizes, start from its source")
    check_size_names(fixed, entry.symbols.data)
    for requirement in entry.requirements.data:
        condition = requirement.condition
        if condition.variables <= fixed.keys() and not condition.holds(fixed):
            raise CompileError(f"{requirement.reason}, but the sizes are {dict(fixed)}")
    substitute_sizes(entry, fixed)
    entry.symbols = NamesAttr(tuple(name for name in entry.symbols.data if name not in fixed))
