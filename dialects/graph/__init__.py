"""The `graph` dialect: immutable tensors with symbolic sizes, and operators by name."""

from xdsl.ir import Dialect

from .apply import ApplyOp
from .control import IfOp, LoopOp, MeasureOp, body_call, entry_facts, finds_sizes, measured_names
from .ops import (
    CallOp,
    ComputeOp,
    ConstantOp,
    FuncOp,
    GroupOp,
    ReturnOp,
    constant_of,
    constant_value,
    returned,
)
from .options import Options, OptionsAttr, is_option
from .types import Layout, TensorType, is_tensor, layout_of
from .updates import ScatterOp, SpliceOp, Update
from .varying import extent_limits, final_extents

Graph = Dialect(
    "graph",
    [
        *(FuncOp, CallOp, ReturnOp, ConstantOp, ApplyOp, ComputeOp, GroupOp),
        *(IfOp, LoopOp, MeasureOp),
        *(SpliceOp, ScatterOp),
    ],
    [TensorType, OptionsAttr],
)
