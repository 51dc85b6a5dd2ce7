"""The host's side of a GPU: its requests to the runtime, and what that must know of the kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import f64, i32, i64
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...dialects import device, loop
from ...dialects.attributes import spec_of
from ...dialects.functions import Function
from ...dialects.locations import place_of
from ...runtime.gpu_code import REQUEST, GpuCode, GpuKernel, RequestKind
from ...runtime.regions import device_function
from ...support import c_text, sizes
from ...support.dtypes import DType
from ..rewriting import ops_in
from .devices import call_c
from .globals import Globals
from .instructions import POINTER, CodeBuilder

_TABLE: dict[RequestKind, tuple[Sequence[Attribute], Attribute | None]] = {
    RequestKind.ALLOCATE: ([i64], POINTER),
    RequestKind.RELEASE: ([POINTER], None),
    RequestKind.UPLOAD: ([POINTER, POINTER, i64], i32),
    RequestKind.DOWNLOAD: ([POINTER, POINTER, i64], i32),
    RequestKind.RESIDENT: ([i64, POINTER, i64], POINTER),
}
"""The functions that any device with memory has, by their parameters and results."""


def _request(
    code: CodeBuilder, shared: Globals, verb: RequestKind, arguments: Sequence[SSAValue]
) -> SSAValue:
    """Builds a request to the GPU's runtime, and returns its answer."""
    words = [code.number(0), code.number(int(verb)), *arguments]
    first = code.alloca(i64, len(words), 8)
    for n, word in enumerate(words):
        code.store(word, code.advance(first, code.number(n), i64), 8)
    call_c(code, shared, REQUEST, [first, code.number(len(words))], None)
    return code.load(first, i64, 8)


def require(
    code: CodeBuilder, shared: Globals, verb: RequestKind, arguments: Sequence[SSAValue] = ()
) -> None:
    """Builds a request, and ends the program if it fails.

    The runtime reports its own cause. The message here is for a request that a signal cut short.
    """
    failed = code.compare("eq", _request(code, shared, verb, arguments), 0)
    code.leave_if(failed, code.number(shared.status("a request to the GPU was interrupted"), i32))


def table_functions(shared: Globals) -> Iterator[llvm.FuncOp]:
    """Defines those of the GPU's table that the program calls."""
    for verb, (parameters, result) in _TABLE.items():
        if not shared.undeclare(name := device_function(device.GPU, verb.name.lower())):
            continue
        block = Block(arg_types=parameters)
        code = CodeBuilder(Region(block), block, {})
        answer, results = _request(code, shared, verb, block.args), []
        if result == POINTER:
            results.append(code.op(llvm.IntToPtrOp, [answer], POINTER))
        elif result:
            results.append(code.op(llvm.ZExtOp, [code.compare("eq", answer, 0)], result))
        block.add_op(llvm.ReturnOp.create(operands=results))
        type = llvm.LLVMFunctionType(parameters, result)
        yield llvm.FuncOp(name, type, llvm.LinkageAttr("internal"), body=code.region)


def kernel_symbol(kernel: Function) -> str:
    return f"lamina_{c_text.identifier(kernel.sym_name.data)}"


def _uses_f64(kernel: Function) -> bool:
    types = (x for op in kernel.walk() for x in op.result_types)
    return f64 in types or any(spec_of(x).dtype is DType.f64 for x in kernel.block.args)


def describe_kernels(kernels: Sequence[device.GpuKernelOp], entry: Function) -> GpuCode:
    heaps = (loop.buffer_of(op.result) for op in ops_in(entry, device.HeapOp))
    arenas = [each.bytes for each in heaps if each.space == device.GPU]
    return GpuCode(
        tuple(
            GpuKernel(
                kernel_symbol(kernel),
                sizes.evaluate(kernel.thread.extent, {}),
                len(kernel.symbols.data),
                place_of(kernel) or "",
                _uses_f64(kernel),
            )
            for kernel in kernels
        ),
        any(kernel.can_fail for kernel in kernels),
        tuple(x.index for x in entry.block.args if loop.buffer_of(x).space == device.GPU),
        sum(size for size in arenas if sizes.variables(size) <= set(entry.symbols.data)),
    )
