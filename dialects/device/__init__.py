"""The `device` dialect: where code runs and where buffers live. The device is a CPU thread pool."""

from xdsl.ir import Dialect

from .ops import THREAD, HeapOp, KernelOp, LaunchOp, PlaceOp, PrivateOp, WorkspaceOp
from .target import TargetAttr, declared_target, set_target, target_of

Device = Dialect(
    "device", [KernelOp, LaunchOp, PrivateOp, HeapOp, WorkspaceOp, PlaceOp], [TargetAttr]
)
