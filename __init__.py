"""Lamina, a tensor compiler framework.

The names below are the public interface, with `lamina.backends.c.CBackend`; the rest is private.
Each name is imported on first use, so that `lamina.load` needs neither xDSL nor onnx.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .support.dtypes import DType as _DType
from .support.errors import CompileError, InputError, LaminaError, ScheduleError

if TYPE_CHECKING:
    from . import authoring, ops, pattern
    from .driver.compile import compile
    from .driver.extensions import Extension
    from .driver.schedules import Schedule
    from .driver.tune.session import tune
    from .lang.compute import compute, reduce
    from .lang.dim import dim
    from .lang.graph import graph
    from .lang.kernel.definitions import call, extern, kernel
    from .lang.kernel.statements import grid, parallel
    from .lang.operator import operator
    from .passes.partition.backend import Backend, Code
    from .passes.plugins import PipelineStep
    from .runtime.program import Program, load
    from .runtime.regions import Region
    from .support.llvm_options import LLVMOptions

bool_ = _DType.bool
i8, i16, i32, i64 = _DType.i8, _DType.i16, _DType.i32, _DType.i64
u8, u16, u32, u64 = _DType.u8, _DType.u16, _DType.u32, _DType.u64
f32, f64 = _DType.f32, _DType.f64

_HOMES = {
    "Backend": ".passes.partition.backend",
    "Code": ".passes.partition.backend",
    "Extension": ".driver.extensions",
    "LLVMOptions": ".support.llvm_options",
    "PipelineStep": ".passes.plugins",
    "Region": ".runtime.regions",
    "Program": ".runtime.program",
    "Schedule": ".driver.schedules",
    "tune": ".driver.tune.session",
    "call": ".lang.kernel.definitions",
    "extern": ".lang.kernel.definitions",
    "grid": ".lang.kernel.statements",
    "kernel": ".lang.kernel.definitions",
    "parallel": ".lang.kernel.statements",
    "compile": ".driver.compile",
    "compute": ".lang.compute",
    "dim": ".lang.dim",
    "graph": ".lang.graph",
    "load": ".runtime.program",
    "operator": ".lang.operator",
    "reduce": ".lang.compute",
}

__all__ = [
    "Backend", "Code", "CompileError", "Extension", "InputError", "LLVMOptions", "LaminaError",
    "PipelineStep", "Program", "Region", "Schedule", "ScheduleError", "authoring", "bool_", "call",
    "compile", "compute", "dim", "extern", "f32", "f64", "graph", "grid", "i8", "i16", "i32", "i64",
    "kernel", "load", "operator", "ops", "parallel", "pattern", "reduce", "tune", "u8", "u16",
    "u32", "u64",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("authoring", "ops", "pattern"):
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
