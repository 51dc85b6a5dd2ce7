"""Calls into a back end's C: its regions, and its device's table."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, SSAValue

from ...dialects import device, loop
from ...dialects.functions import names_in
from ...runtime.regions import device_function
from .globals import Globals
from .instructions import POINTER, CodeBuilder
from .scopes import CodeScope


def call_c(
    code: CodeBuilder,
    shared: Globals,
    symbol: str,
    operands: Sequence[SSAValue],
    type: Attribute | None,
) -> Sequence[SSAValue]:
    return code.call(shared.declare(symbol, [x.type for x in operands], type), operands, type)


def fail_if_null(code: CodeBuilder, shared: Globals, pointer: SSAValue, message: str) -> None:
    is_null = code.compare("eq", code.op(llvm.PtrToIntOp, [pointer], i64), 0)
    code.leave_if(is_null, code.number(shared.status(message), i32))


def lower_call(
    function: device.FunctionOp, arguments: Sequence[SSAValue], code: CodeBuilder, shared: Globals
) -> None:
    name, errors = function.sym_name.data, names_in(function.errors)
    (result,) = call_c(code, shared, function.symbol, arguments, i32)
    status = code.number(shared.status(f"the back end {function.backend} failed in {name}"), i32)
    for number, message in enumerate(errors, 1):
        status = code.select(code.compare("eq", result, number), shared.status(message), status)
    code.leave_if(code.compare("ne", result, 0), status)


def lower_copy(
    op: device.CopyOp, pointers: Sequence[SSAValue], scope: CodeScope, shared: Globals
) -> None:
    code, source, target = scope.code, loop.buffer_of(op.source), loop.buffer_of(op.target)
    space, verb = (target.space, "upload") if target.space else (source.space or "", "download")
    operands = [*reversed(pointers), shared.size_t(code, scope.value(source.bytes))]
    (result,) = call_c(code, shared, device_function(space, verb), operands, i32)
    status = shared.status(f"the back end {space} failed to {verb} {source.spec}")
    code.leave_if(code.compare("ne", result, 0), code.number(status, i32))


def lower_resident(
    op: device.ResidentOp, host: SSAValue, scope: CodeScope, shared: Globals
) -> SSAValue:
    code, buffer = scope.code, loop.buffer_of(op.result)
    operands = [
        code.number(op.slot.value.data),
        host,
        shared.size_t(code, scope.value(buffer.bytes)),
    ]
    (pointer,) = call_c(
        code, shared, device_function(buffer.space or "", "resident"), operands, POINTER
    )
    fail_if_null(code, shared, pointer, f"the back end {buffer.space} cannot hold its constants")
    return pointer
