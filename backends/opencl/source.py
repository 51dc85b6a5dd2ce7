"""GPU kernels as OpenCL C 1.2: what the C emitter writes, with address spaces and barriers."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator, Pure

from ...dialects import device, loop
from ...dialects.interfaces.effects import SYNCHRONIZES, Allocation, has_effect
from ...passes.llvm.gpu import kernel_symbol
from ...passes.rewriting import functions_in
from ...runtime.gpu_code import MAX_GROUP
from ...support import c_text, sizes
from ...support.sizes import Variable
from ..c.emitter import ModuleEmitter
from ..c.functions import FunctionEmitter, parameter_type
from ..c.primitives import Primitives, bracketed

_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
_TYPES = {8: "char", 16: "short", 32: "int", 64: "long"}
_THREADS = f"""\
/* If the device's work-groups are smaller than a block, each work-item runs several of the
   block's threads, which take turns from one barrier to the next. */
#ifdef {MAX_GROUP}
#define GROUP(n) ((n) < {MAX_GROUP} ? (n) : {MAX_GROUP})
#define TURNS(n) (((n) + {MAX_GROUP} - 1) / {MAX_GROUP})
#define THREAD(item) ((item) + TURN * {MAX_GROUP})
#define EACH_THREAD(n) for (int TURN = 0; TURN < TURNS(n) && THREAD(get_local_id(0)) < (n); TURN++)
#define END_THREAD goto next_thread
#else
#define GROUP(n) n
#define TURNS(n) 1
#define TURN 0
#define THREAD(item) item
#define EACH_THREAD(n)
#define END_THREAD return
#endif
"""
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
        _THREADS,
        c_text.SIZE_FUNCTIONS,
    )
)


def _space(buffer: SSAValue) -> str:
    owner = loop.underlying(buffer).owner
    return {device.SharedOp: "__local", device.PrivateOp: "__private"}.get(type(owner), "__global")  # pyright: ignore[reportArgumentType, reportCallIssue]


def _holds_barrier(op: Operation) -> bool:
    return has_effect(op, SYNCHRONIZES)


def _outlives(value: SSAValue, ops: Collection[Operation]) -> bool:
    """Whether a value is used outside these ops, and so needs a variable that outlasts them."""
    if isinstance(op := value.owner, Operation) and not op.operands and op.has_trait(Pure):
        return False
    return any(use.operation not in ops for use in value.uses)


class _KernelEmitter(FunctionEmitter):
    """Writes one kernel. Its names end in `_`, so none clashes with an OpenCL keyword or macro."""

    def __init__(self, module: ModuleEmitter, kernel: device.GpuKernelOp) -> None:
        super().__init__(module, kernel)
        self.kernel, self.has_barriers = kernel, _holds_barrier(kernel)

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
            self._bind(
                axis.variable, axis.extent, rest if axis is grid[0] else f"{rest} % {extent}"
            )
            rest = f"{rest} / {extent}"
        self.variables[thread.variable] = self._fresh(thread.variable.name)
        self.facts = self.facts.within(thread.variable, thread.extent)
        self._block(kernel.block)
        head = f"__kernel __attribute__((reqd_work_group_size(GROUP({thread.extent}), 1, 1)))"
        declaration = f"void {kernel_symbol(kernel)}({', '.join(parameters)}) {{"
        return "\n".join((head, declaration, *self.lines, "}"))

    def _bind(self, index: Variable, extent: sizes.Size, value: str) -> None:
        self.variables[index] = self._fresh(index.name)
        self.facts = self.facts.within(index, extent)
        self._line(f"const int64_t {self.variables[index]} = {value};")

    def _spelled(self, stem: str) -> str:
        return f"{stem}_"

    def _point(self, op: Operation, address: str, hint: str) -> None:
        (view,) = op.results
        type, self.texts[view] = f"{_space(view)} {parameter_type(view.type)}", self._fresh(hint)
        self._line(f"{type}{self.texts[view]} = ({type}){bracketed(address)};")

    def _fail_if(self, test: str, message: str) -> None:
        """Writes a check, which sets the status word unless an earlier error has."""
        scope = device.left_on_failure(self.current)
        leave = f"goto {self.exits[scope][0]};" if scope else "END_THREAD;"
        record = f"if (!*status) *status = {self.module.status(message)};"
        self._line(f"if ({test}) {{ {record} {leave} }}")

    def _block(self, block: Block) -> None:
        if block is not self.kernel.block and not any(map(_holds_barrier, block.ops)):
            super()._block(block)
            return
        facts = self.facts
        for has_barriers, run in itertools.groupby(block.ops, _holds_barrier):
            if has_barriers:
                for op in run:
                    self._emit(op)
            else:
                self._each_thread(list(run))
        self.facts = facts
        # From a branch's last barrier to its end, PoCL 3 gives all threads the first's path.
        if isinstance(block.parent_op(), loop.IfOp):
            self._line(_BARRIER)

    def _each_thread(self, ops: list[Operation]) -> None:
        """Writes ops that hold no barrier. What outlives them gets a cell for each turn."""
        thread = self.kernel.thread
        inside = {x for op in ops if not op.has_trait(IsTerminator) for x in op.walk()}
        buffers = [op for op in ops if isinstance(op, Allocation)]
        for op in buffers:
            self._declare(op)
        if not (ops := [op for op in ops if op not in buffers]):
            return
        values = {x: self._cell(x) for op in ops for x in op.results if _outlives(x, inside)}
        variables = {
            op.variable.data[0]: self._cell(op.value)
            for op in ops
            if isinstance(op, loop.LetOp) and self.has_barriers
        }
        with self._braces(f"EACH_THREAD({thread.extent})"):
            self._line(
                f"const int64_t {self.variables[thread.variable]} = THREAD(get_local_id(0));"
            )
            for op in ops:
                self._emit(op)
            for value, cell in values.items():
                self._line(f"{cell} = {self._use(value)};")
            for name, cell in variables.items():
                self._line(f"{cell} = {self.variables[name]};")
            if not self.has_barriers:
                self._line("next_thread:;")
        self.texts.update(values.items())
        self.variables.update(variables)

    def _cell(self, value: SSAValue) -> str:
        space = f"{_space(value)} " if isinstance(value.type, loop.BufferType) else ""
        name, count = self._fresh("kept"), self.kernel.thread.extent
        self._line(f"{space}{parameter_type(value.type)} {name}[TURNS({count})];")
        return f"{name}[TURN]"

    def _declare(self, op: Operation) -> None:
        spec, threads = loop.buffer_of(op.results[0]).spec, self.kernel.thread.extent
        type, count = c_text.type_name(spec.dtype), max(sizes.evaluate(spec.count, {}), 1)
        if isinstance(op, device.SharedOp):
            self.texts[op.results[0]] = name = self._fresh("shared")
            self._line(f"__local {type} {name}[{count}];")
        else:
            self._line(f"{type} {(name := self._fresh('local'))}[TURNS({threads})][{count}];")
            self.texts[op.results[0]] = f"{name}[TURN]"

    def _emit(self, op: Operation) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.current = op
        match op:
            case device.BarrierOp():
                self._line(_BARRIER)
            case loop.ForOp(mode=loop.Mode.UNROLL):
                self._line("#pragma unroll")
                super()._emit(op)
            case loop.ContinueOp() if op.left is self.kernel:
                self._line("END_THREAD;")
            case _:
                super()._emit(op)


def opencl_source(kernels: ModuleOp, errors: Sequence[str]) -> str:
    """The kernels' OpenCL C. One that fails sets the status word to its number in `errors`."""
    module = ModuleEmitter(kernels, "lamina", Primitives(opencl=True), errors)
    texts = [_KernelEmitter(module, x).text() for x in functions_in(kernels, device.GpuKernelOp)]
    return "\n\n".join((_PRELUDE, *module.primitives.helpers.values(), *texts)) + "\n"
