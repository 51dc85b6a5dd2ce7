"""Reads upstream MLIR, and runs the conversion that it needs.

Dialects and conversions are imported only when a module uses them.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType
from xdsl.printer import Printer

from ...dialects.modules import parse_module
from ...support.errors import CompileError
from ...support.process.forks import importing

if TYPE_CHECKING:
    from .conversion import ConversionPass

_FUNCTION = "func.func"
_BYTECODE_MAGIC = b"ML\xefR"


def _lazily(path: str) -> Callable[[], Any]:
    def load() -> Any:
        with importing():
            return pkgutil.resolve_name(path)

    return load


DIALECTS = {
    "func": _lazily("xdsl.dialects.func:Func"),
    "arith": _lazily("lamina.dialects.upstream.elementwise:Arith"),
    "math": _lazily("lamina.dialects.upstream.elementwise:Math"),
    "tensor": _lazily("lamina.dialects.upstream.tensor:Tensor"),
    "linalg": _lazily("lamina.dialects.upstream.linalg:Linalg"),
    # Buffers and control flow
    "memref": _lazily("lamina.dialects.upstream.memref:MemRef"),
    "scf": _lazily("lamina.dialects.upstream.scf:Scf"),
    "affine": _lazily("lamina.dialects.upstream.affine:Affine"),
    "cf": _lazily("lamina.dialects.upstream.cf:Cf"),
    "bufferization": _lazily("lamina.dialects.upstream.bufferization:Bufferization"),
    "ub": _lazily("xdsl.dialects.ub:UB"),
    # StableHLO
    "stablehlo": _lazily("lamina.dialects.stablehlo:StableHLO"),
    "chlo": _lazily("lamina.dialects.stablehlo:CHLO"),
    "sdy": _lazily("lamina.dialects.stablehlo:Shardy"),
}

CONVERSIONS: Mapping[str, Callable[[], type[ConversionPass]]] = {
    # From StableHLO
    "convert-stablehlo-to-graph": _lazily("lamina.frontends.stablehlo:ConvertStableHLOPass"),
    # From tensors
    "convert-tensors-to-graph": _lazily("lamina.frontends.mlir.tensors.convert:ConvertTensorsPass"),
    # From buffers
    "convert-buffers-to-loop": _lazily("lamina.frontends.mlir.buffers.convert:ConvertBuffersPass"),
}
"""By the name of its pass."""


def refuse_bytecode(data: bytes, name: str) -> None:
    """Raises the error for a file of MLIR's bytecode, if this is one."""
    if data.startswith(_BYTECODE_MAGIC):
        raise CompileError(
            "the file is MLIR bytecode, and Lamina reads text; convert it with "
            f"`mlir-opt {name} -o text.mlir`, or for StableHLO `stablehlo-translate --deserialize`",
            name,
        )


def is_upstream_text(text: str) -> bool:
    """Whether it has a `func.func` outside its comments."""
    position = -1
    while (position := text.find(_FUNCTION, position + 1)) >= 0:
        if "//" not in text[text.rfind("\n", 0, position) + 1 : position]:
            return True
    return False


def is_upstream(module: ModuleOp) -> bool:
    """Whether it has a `func.func`, and so needs a conversion."""
    return any(
        op.name == _FUNCTION or (isinstance(op, ModuleOp) and is_upstream(op)) for op in module.ops
    )


def upstream_context(context: Context) -> Context:
    """One that also has `DIALECTS`, and in which any other op is unregistered."""
    upstream = Context(allow_unregistered=True)
    others = {x: partial(context.get_dialect, x) for x in context.registered_dialect_names}
    for dialect, load in (others | DIALECTS).items():
        upstream.register_dialect(dialect, load)
    return upstream


def read_text(text: str, name: str, context: Context, first_line: int = 1) -> ModuleOp:
    """Parses upstream's text. Ops that neither `DIALECTS` nor the context has are unregistered."""
    with importing():
        from ...dialects.upstream.parser import UpstreamParser

    return parse_module(text, name, Path(), upstream_context(context), first_line, UpstreamParser)


def read_module(module: ModuleOp, context: Context) -> ModuleOp:
    """A copy of a module that was built with xDSL's own classes, in those of `DIALECTS`."""
    printer = Printer(stream := StringIO(), print_generic_format=True, print_debuginfo=True)
    printer.print_op(module)
    printer.print_metadata([context.get_dialect("builtin")])
    return read_text(stream.getvalue(), "module", context)


def convert(context: Context, module: ModuleOp, entry: str | None = None) -> None:
    """Turns an upstream module into one of Lamina's, whose program is the function `entry`."""
    with importing():
        from .entry import select_entry

    select_entry(module, entry)
    CONVERSIONS[_conversion_for(module)]()().apply(context, module)


def convert_if_upstream(context: Context, module: ModuleOp) -> None:
    """Like `convert`, but it leaves alone a module of Lamina's."""
    if is_upstream(module):
        convert(context, module)


def _conversion_for(module: ModuleOp) -> str:
    """Scalars alone are best served by loops."""
    ops = list(module.walk())
    is_from_jax = "mhlo.num_replicas" in module.attributes  # even if it only returns its arguments
    if is_from_jax or any(op.dialect_name() in ("stablehlo", "chlo") for op in ops):
        return "convert-stablehlo-to-graph"
    arguments = (x for op in ops for region in op.regions for x in region.blocks)
    types = {
        *(type(each) for op in ops for each in op.result_types),
        *(type(each) for block in arguments for each in block.arg_types),
    }
    on_tensors = TensorType in types and MemRefType not in types
    return "convert-tensors-to-graph" if on_tensors else "convert-buffers-to-loop"
