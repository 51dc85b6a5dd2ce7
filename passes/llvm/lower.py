"""`convert-to-llvm`: lowers the whole module, and records how to call it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, i32
from xdsl.ir import Attribute, Region
from xdsl.passes import ModulePass

from ...dialects import device, llvmx, loop
from ...dialects.attributes import spec_of
from ...dialects.functions import Call, Function, entry_function, functions
from ...dialects.locations import place_of
from ...runtime.signature import ENTRY, Parameter, Signature, find_sources
from ...support.archive import ALIGNMENT
from ...support.errors import CompileError
from ...support.targets import Target
from ..loop.outline import COPY
from ..rewriting import erase, ops_in
from .functions import FunctionLowering, symbol_of
from .globals import Globals


def _failing(module: Mapping[str, Function]) -> set[Function]:
    """The functions that hold a check, or call one that does."""
    failing = {function for function in module.values() if ops_in(function, loop.CheckOp)}
    callees = {f: {module[call.callee_name] for call in ops_in(f, Call)} for f in module.values()}
    while more := {f for f in module.values() if f not in failing and callees[f] & failing}:
        failing |= more
    return failing


def _signature(entry: Function, module: Mapping[str, Function], errors: list[str]) -> Signature:
    inputs, outputs = entry.names("inputs") or (), entry.names("outputs") or ()
    if len(inputs) + len(outputs) != len(entry.block.args) or len(set(inputs)) != len(inputs):
        raise CompileError("the entry needs distinct 'inputs', and 'outputs'", place_of(entry))
    for argument in entry.block.args:
        if loop.buffer_of(argument) != loop.Buffer.dense(spec_of(argument)):
            raise CompileError("the entry's buffers must be row-major", place_of(entry))
    parameters = tuple(map(Parameter, (*inputs, *outputs), map(spec_of, entry.block.args)))
    readable = find_sources(parameter.spec.shape for parameter in parameters[: len(inputs)])
    if unknown := set(entry.symbols.data) - {source.symbol for source in readable}:
        raise CompileError(f"no input's shape decides the size {min(unknown)}", place_of(entry))
    arenas = (loop.buffer_of(op.result).bytes for op in ops_in(entry, device.WorkspaceOp))
    callees = [module[call.callee_name] for call in ops_in(entry, Call)]
    return Signature(
        symbols=entry.symbols.data,
        inputs=parameters[: len(inputs)],
        outputs=parameters[len(inputs) :],
        requirements=entry.requirements.data,
        workspace_bytes=sum(size + ALIGNMENT for size in arenas),  # with room to align its start
        errors=tuple(errors),
        kernels=len(callees),
        copies=sum(COPY in callee.attributes for callee in callees),
    )


def _function(name: str, body: Region, target: Target) -> llvm.FuncOp:
    # A kernel stays one function however often it is called, which keeps compiles short.
    flags: list[Attribute] = [StringAttr("nounwind"), StringAttr("noinline")]
    if target.architecture == "x86_64":  # or LLVM would split AVX-512 vectors in two
        bits = StringAttr(str(8 * target.vector_bytes))
        keys = ("prefer-vector-width", "min-legal-vector-width")
        flags += (ArrayAttr([StringAttr(key), bits]) for key in keys)
    return llvm.FuncOp(
        name,
        llvm.LLVMFunctionType(body.blocks[0].arg_types, i32),
        llvm.LinkageAttr("external" if name == ENTRY else "internal"),
        body=body,
        other_props={"passthrough": ArrayAttr(flags)},
    )


@dataclass(frozen=True)
class ConvertToLLVMPass(ModulePass):
    """Lowers loops, vectors, arithmetic and launches to the LLVM dialect."""

    name = "convert-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        module, entry, target = functions(op), entry_function(op), device.target_of(op)
        shared, failing, lowered = Globals(), _failing(module), list[llvm.FuncOp]()
        if stray := next(
            (x for x in op.ops if not isinstance(x, loop.FuncOp | device.KernelOp)), None
        ):
            raise CompileError(
                f"{stray.name} has no lowering to LLVM at this stage", place_of(stray)
            )
        for function in module.values():
            lowering = FunctionLowering(module, failing, shared, target.threads)
            if isinstance(function, device.KernelOp):
                body = lowering.task(function)
            else:
                body = lowering.host(function, is_entry=function is entry)
            name = ENTRY if function is entry else symbol_of(function)
            lowered.append(_function(name, body, target))
        op.attributes[llvmx.SIGNATURE] = llvmx.SignatureAttr(
            _signature(entry, module, shared.errors)
        )
        for function in module.values():
            erase(function)
        op.body.block.add_ops([*shared.ops(), *lowered])
