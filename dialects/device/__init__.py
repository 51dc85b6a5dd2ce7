"""The `device` dialect: where code runs and buffers live. A device is the pool or a back end's."""

from xdsl.ir import Dialect

from .offload import (
    BACKEND,
    CallOp,
    CopyOp,
    FunctionOp,
    OffloadAttr,
    ResidentOp,
    offload_of,
    update_offload,
)
from .ops import THREAD, HeapOp, KernelOp, LaunchOp, PlaceOp, PrivateOp, WorkspaceOp
from .target import TargetAttr, declared_target, set_target, target_of

Device = Dialect(
    "device",
    [
        *(KernelOp, LaunchOp, FunctionOp, CallOp),
        *(PrivateOp, HeapOp, WorkspaceOp, PlaceOp, CopyOp, ResidentOp),
    ],
    [TargetAttr, OffloadAttr],
)
