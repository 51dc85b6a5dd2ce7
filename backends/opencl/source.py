"""GPU kernels as OpenCL C 1.2: what the C emitter writes, with address spaces and barriers."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import device, loop
from ...passes.llvm.gpu import kernel_symbol
from ...passes.rewriting import functions_in
from ...support import c_text, sizes
from ..c.emitter import ModuleEmitter
from ..c.functions import FunctionEmitter, parameter_type
from ..c.primitives import Primitives, bracketed

_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
_TYPES = {8: "char", 16: "short", 32: "int", 64: "long"}
_PRELUDE = "".join(
    (
        "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n",
        *(
            f"#define int{bits}_t {name}\n#define uint{bits}_t u{name}\n"
            f"#define INT{bits}_MAX {2 ** (bits - 1) - 1}\n"
            f"#define INT{bits}_MIN (-INT{bits}_MAX - 1)\n"
            f"#define UINT{bits}_MAX {2**bits - 1}u\n"
            for bits, name in _TYPES.items()
        ),
        c_text.SIZE_FUNCTIONS,
    )
)


def _space(buffer: SSAValue) -> str:
    owner = loop.underlying(buffer).owner
    return {device.SharedOp: "__local", device.PrivateOp: "__private"}.get(type(owner), "__global")  # pyright: ignore[reportArgumentType, reportCallIssue]


class _KernelEmitter(FunctionEmitter):
    """Each name ends in an underscore, which none of OpenCL's many keywords and macros does."""

    def __init__(self, module: ModuleEmitter, kernel: device.GpuKernelOp) -> None:
        super().__init__(module, kernel)
        self.kernel = kernel

    def text(self) -> str:
        kernel, grid, thread = self.kernel, self.kernel.grid.data, self.kernel.thread
        parameters = ["__global int *status", *(f"int64_t {x}" for x in self.variables.values())]
        for n, argument in enumerate(kernel.block.args):
            type = f"__global {parameter_type(argument.type)}"
            parameters += (f"__global char *memory{n}", f"int64_t offset{n}")
            self._line(f"{type}{self.texts[argument]} = ({type})(memory{n} + offset{n});")
        rest = "(uint)get_group_id(0)"
        for axis in reversed(grid):
            extent = f"(uint){bracketed(self._size(axis.extent))}"
            self._bind(axis.name, axis.extent, rest if axis is grid[0] else f"{rest} % {extent}")
            rest = f"{rest} / {extent}"
        self._bind(thread.name, thread.extent, "get_local_id(0)")
        self._block(kernel.block)
        head = f"__kernel __attribute__((reqd_work_group_size({thread.extent}, 1, 1)))"
        declaration = f"void {kernel_symbol(kernel)}({', '.join(parameters)}) {{"
        return "\n".join((head, declaration, *self.lines, "}"))

    def _bind(self, index: str, extent: sizes.Size, value: str) -> None:
        self.variables[index], self.facts = self._fresh(index), self.facts.within(index, extent)
        self._line(f"const int64_t {self.variables[index]} = {value};")

    def _spelled(self, stem: str) -> str:
        return f"{stem}_"

    def _point(self, op: Operation, address: str, hint: str) -> None:
        (view,) = op.results
        type, self.texts[view] = f"{_space(view)} {parameter_type(view.type)}", self._fresh(hint)
        self._line(f"{type}{self.texts[view]} = ({type}){bracketed(address)};")

    def _fail_if(self, test: str, message: str) -> None:
        """An earlier kernel's error stays."""
        scope = device.left_on_failure(self.current)
        leave = f"goto {self.exits[scope][0]};" if scope else "return;"
        record = f"if (!*status) *status = {self.module.status(message)};"
        self._line(f"if ({test}) {{ {record} {leave} }}")

    def _block(self, block: Block) -> None:
        """From a branch's last barrier to its end, PoCL 3 gives all threads the first's path."""
        super()._block(block)
        if isinstance(block.parent_op(), loop.IfOp):
            if any(isinstance(op, device.BarrierOp) for op in block.walk()):
                self._line(_BARRIER)

    def _emit(self, op: Operation) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.current = op
        match op:
            case device.BarrierOp():
                self._line(_BARRIER)
            case device.SharedOp():
                dtype, self.texts[op.result] = op.result.type.spec.dtype, self._fresh("shared")
                array = f"{self.texts[op.result]}[{max(op.bytes // dtype.itemsize, 1)}]"
                self._line(f"__local {c_text.type_name(dtype)} {array};")
            case loop.ForOp(mode=loop.Mode.UNROLL):
                self._line("#pragma unroll")
                super()._emit(op)
            case loop.ContinueOp() if loop.around_branches(op) is self.kernel:
                self._line("return;")
            case _:
                super()._emit(op)


def opencl_source(kernels: ModuleOp, errors: Sequence[str]) -> str:
    """A kernel that fails sets the status word to the number of one of the `errors`."""
    module = ModuleEmitter(kernels, "lamina", Primitives(overloaded=True), errors)
    texts = [_KernelEmitter(module, x).text() for x in functions_in(kernels, device.GpuKernelOp)]
    return "\n\n".join((_PRELUDE, *module.primitives.helpers.values(), *texts)) + "\n"
