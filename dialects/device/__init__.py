"""The `device` dialect: where code runs and buffers live. A device is the thread pool, a GPU or
a back end's.
"""

from xdsl.ir import Dialect

from .gpu import GPU, BarrierOp, EnqueueOp, GpuKernelOp, SharedOp, WaitOp, left_on_failure
from .offload import (
    CallOp,
    CopyOp,
    FunctionOp,
    OffloadAttr,
    ResidentOp,
    offload_of,
    update_offload,
)
from .ops import THREAD, HeapOp, KernelOp, LaunchOp, PlaceOp, PrivateOp, WorkspaceOp
from .target import TargetAttr, declared_target, gpu_of, set_target, target_of

Device = Dialect(
    "device",
    [
        *(KernelOp, LaunchOp, FunctionOp, CallOp),
        *(PrivateOp, HeapOp, WorkspaceOp, PlaceOp, CopyOp, ResidentOp),
        *(GpuKernelOp, EnqueueOp, SharedOp, BarrierOp, WaitOp),
    ],
    [TargetAttr, OffloadAttr],
)
