"""The ops for GPUs: kernels over blocks of threads, their shared memory, and the queue.

The host puts launches and transfers in one queue, which the GPU works through in order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    EffectInstance,
    NoTerminator,
)
from xdsl.utils.exceptions import VerifyException

from ...support import sizes
from ...support.sizes import Size
from ...support.sizes.axes import Axis
from ...support.targets.gpus import MAX_BLOCKS, MAX_THREADS, Gpu
from .. import loop
from ..attributes import AxesAttr
from ..diagnostics import refuse
from ..functions import Call, Function
from ..interfaces.calls import FunctionLike
from ..interfaces.control import Jump, LoopLike
from ..interfaces.effects import (
    FAILS,
    SYNCHRONIZES,
    Allocation,
    DeclaresCallEffects,
    HasEffects,
    has_effect,
    own_effects,
)
from ..interfaces.placement import HostOnly, Placed, RunsOnDevice
from ..interfaces.sizes import bound_by, used_by
from ..loop.memory import verify_owned
from .target import declared_target

GPU = "gpu"
"""The space of a buffer in the GPU's own memory."""


@irdl_op_definition
class GpuKernelOp(Function, LoopLike, DeclaresCallEffects):
    """Defines a function that runs on a GPU, in one block of threads for each point of a grid.

    `device.gpu_kernel @k[N](...) grid [#block < N] threads [#thread < 256] { ... }`

    The body is the work of one thread, and `device.enqueue` launches it. It takes only buffers, and
    holds no calls. A block has from 1 to 1024 threads, and the grid depends only on the kernel's
    symbols.

    A check that fails sets the program's status word. Its thread then leaves the outermost
    `loop.scope` around the check that has no results, or else the kernel.
    """

    name = "device.gpu_kernel"

    grid = prop_def(AxesAttr)
    threads = prop_def(AxesAttr)
    DECLARATIONS: ClassVar = ("symbols", "grid", "threads")

    ARGUMENT: ClassVar[type[Attribute]] = loop.BufferType
    TAKES_SCALARS: ClassVar[bool] = False
    IS_LAUNCHED: ClassVar[bool] = True
    traits = traits_def(NoTerminator(), Placed(), RunsOnDevice())

    @property
    def blocks(self) -> Size:
        return math.prod(axis.extent for axis in self.grid.data)

    @property
    def can_fail(self) -> bool:
        return has_effect(self.block, FAILS)

    @property
    def thread(self) -> Axis:
        return self.threads.data[0]

    @property
    def is_placed(self) -> bool:
        """Whether `gpu-place-transfers` has put its buffers in the GPU's memory."""
        return all(loop.buffer_of(argument).space for argument in self.block.args)

    @property
    def is_concurrent(self) -> bool:
        return True

    def call_effects(self, arguments: Sequence[SSAValue]) -> Sequence[EffectInstance]:
        return (FAILS,)  # the driver may refuse any launch

    def verify_(self) -> None:
        super().verify_()
        if any(x.is_index for x in sizes.variables(*(axis.extent for axis in self.grid.data))):
            raise VerifyException("the grid depends only on the kernel's symbols")
        if {loop.buffer_of(x).space for x in self.block.args} not in (set(), {None}, {GPU}):
            raise VerifyException(f'its buffers must all be in "{GPU}", or none be placed yet')
        self._verify_limits()
        for op in self.block.walk():
            if isinstance(op, Call) or op.has_trait(HostOnly):
                refuse(op, "it cannot be in a GPU kernel")
            if (left := _left_by(op, self)) and has_effect(left, SYNCHRONIZES):
                refuse(op, "a thread that leaves here would miss a barrier")

    def _verify_limits(self) -> None:
        if len(self.threads.data) != 1 or self.thread.extent not in range(1, MAX_THREADS + 1):
            raise VerifyException(f"a block has one axis of threads, and from 1 to {MAX_THREADS}")
        if isinstance(self.blocks, int) and self.blocks > MAX_BLOCKS:
            raise VerifyException(f"it has {self.blocks} blocks, and a grid at most {MAX_BLOCKS}")
        root = self.get_toplevel_object()
        target = declared_target(root) if isinstance(root, ModuleOp) else None
        gpu = Gpu.named((target and target.gpu) or "opencl")
        shared = sum(op.bytes for op in self.block.ops if isinstance(op, SharedOp))
        if shared > gpu.shared_bytes:
            raise VerifyException(
                f"it needs {shared} bytes of shared memory, and {gpu.api} has {gpu.shared_bytes}"
            )
        if not gpu.takes(len(self.symbols.data), len(self.block.args)):
            raise VerifyException(f"it has more arguments than {gpu.api} can pass")

    @classmethod
    def parse_extras(cls, parser: Parser) -> dict[str, Attribute]:
        return {
            parser.parse_keyword(keyword): AxesAttr(AxesAttr.read(parser))
            for keyword in ("grid", "threads")
        }

    def print_extras(self, printer: Printer) -> None:
        printer.print_string(f" grid {self.grid.text()} threads {self.threads.text()}")


def _inside_kernel(op: Operation) -> Iterator[Operation]:
    """The ops around this one, innermost first, up to its function."""
    while (parent := op.parent_op()) and not isinstance(parent, Function):
        yield (op := parent)


def left_on_failure(check: Operation) -> loop.ScopeOp | None:
    """The scope that a thread leaves when a check fails, or None if it leaves the kernel.

    That is the outermost scope around the check that gives no results.
    """
    scopes = [x for x in _inside_kernel(check) if isinstance(x, loop.ScopeOp) and not x.results]
    return scopes[-1] if scopes else None


def _left_by(op: Operation, kernel: GpuKernelOp) -> Operation | None:
    if isinstance(op, Jump):
        return op.left
    return (left_on_failure(op) or kernel) if FAILS in own_effects(op) else None


@irdl_op_definition
class SharedOp(IRDLOperation, Allocation):
    """Allocates a buffer in shared memory, which all the threads of one GPU block see.

    `%t = device.shared : !loop.buffer<f32[16, 64]>`

    Its size is fixed, and it stands directly in a `device.gpu_kernel`.
    """

    name = "device.shared"

    result = result_def(loop.BufferType)
    traits = traits_def(Placed())
    assembly_format = "attr-dict `:` type($result)"

    @property
    def bytes(self) -> int:
        return sizes.evaluate(loop.buffer_of(self.result).bytes, {})

    def verify_(self) -> None:
        buffer = loop.buffer_of(self.result)
        verify_owned(buffer)
        if not isinstance(buffer.bytes, int) or buffer.space:
            raise VerifyException("shared memory has a fixed size, and no other space")
        if not isinstance(self.parent_op(), GpuKernelOp):
            raise VerifyException("it must be directly in a device.gpu_kernel")


@irdl_op_definition
class BarrierOp(IRDLOperation, HasEffects):
    """Waits until all the threads of a GPU block get here, and makes their writes visible.

    `device.barrier`

    It must be in a `device.gpu_kernel`, and every loop and branch around it must go the same way
    for all the threads of a block.
    """

    name = "device.barrier"

    traits = traits_def(Placed())
    assembly_format = "attr-dict"

    def effects(self) -> Sequence[EffectInstance]:
        return (SYNCHRONIZES,)

    def verify_(self) -> None:
        around = list(_inside_kernel(self))
        kernel = (around[-1] if around else self).parent_op()
        if not isinstance(kernel, GpuKernelOp):
            raise VerifyException("it must be in a device.gpu_kernel")
        uniform = {*kernel.symbols.data, *(axis.variable for axis in kernel.grid.data)}
        for op in reversed(around):
            if isinstance(op, LoopLike) and not op.results:
                uniform.update(each.variable for each in bound_by(op))
            if op.operands or not uniform.issuperset(used_by(op)):
                raise VerifyException(f"the threads of a block may diverge at the {op.name}")


@irdl_op_definition
class EnqueueOp(Call):
    """Adds a launch of a `device.gpu_kernel` to the GPU's queue, and does not wait for it.

    `device.enqueue @k[sizes](%buffers)`

    The sizes are the values of the kernel's symbols.
    """

    name = "device.enqueue"

    traits = traits_def(Placed())

    def can_call(self, callee: FunctionLike) -> bool:
        return isinstance(callee, GpuKernelOp)

    def verify_against(self, callee: FunctionLike) -> None:
        super().verify_against(callee)
        assert isinstance(callee, GpuKernelOp)
        blocks = sizes.substitute(callee.blocks, self.bindings(callee))
        if isinstance(blocks, int) and blocks > MAX_BLOCKS:
            raise VerifyException(f"it has {blocks} blocks, and a grid at most {MAX_BLOCKS}")


@irdl_op_definition
class WaitOp(IRDLOperation, HasEffects):
    """Waits until the GPU has finished all the launches and transfers in its queue.

    `device.wait`

    If a check in a kernel has failed, the program ends here with that error.
    """

    name = "device.wait"

    traits = traits_def(Placed(), HostOnly())
    assembly_format = "attr-dict"

    def effects(self) -> Sequence[EffectInstance]:
        return SYNCHRONIZES, FAILS
