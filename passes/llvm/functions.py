"""Lowers one function. It takes sizes and then buffers, and returns a status: 0 or an error."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import singledispatchmethod

from xdsl.dialects import arith, llvm, vector
from xdsl.dialects.builtin import i8, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import device, loop
from ...dialects.compute.expressions import Axis, identity, inside
from ...dialects.functions import Call, Function
from ...dialects.locations import place_of
from ...dialects.loop.bodies import primitive_of
from ...dialects.loop.control import yielded
from ...dialects.scalars import attr_literal, ir_type, lanes_of, unpack_type
from ...runtime.pool import PARALLEL_FOR
from ...support import sizes
from ...support.archive import ALIGNMENT
from ...support.dtypes import DType
from ...support.errors import CompileError
from .accesses import lower_load, lower_store, stored_dtype
from .arithmetic import lower_primitive, reduce_lanes
from .globals import Globals
from .instructions import POINTER, Code
from .scopes import Scope

_SLOT_BYTES = 8
_TASK = "#task number"  # the space keeps it apart from any index that text can name


def symbol_of(function: Function) -> str:
    """Prefixed, so that a function cannot stand in for one of the C library's."""
    return f"lamina.{function.sym_name.data}"


class FunctionLowering:
    def __init__(
        self,
        functions: Mapping[str, Function],
        failing: Collection[Function],
        shared: Globals,
        threads: int,
    ) -> None:
        self.failing = failing
        """The functions that may return an error."""
        self.functions, self.shared, self.threads = functions, shared, threads
        self.values: dict[SSAValue, SSAValue] = {}
        self.workspace: SSAValue | None = None

    def host(self, function: Function, *, is_entry: bool) -> Region:
        """`(sizes..., buffers...)`, and for the entry, the workspace."""
        symbols, buffers = function.symbols.data, function.block.args
        scope, parameters = self._begin(
            function, [i64] * len(symbols) + [POINTER] * (len(buffers) + is_entry)
        )
        self._bind(function, scope, parameters)
        self.workspace = parameters[-1] if is_entry else None
        self._block(function.block, scope)
        return self._end(scope)

    def task(self, kernel: device.KernelOp) -> Region:
        """`(context, begin, end, thread)`: runs some of the grid. `context` holds arguments."""
        scope, (context, begin, end, thread) = self._begin(kernel, [POINTER, i64, i64, i64])
        code, grid = scope.code, kernel.grid.data
        types = [i64] * len(kernel.symbols.data) + [POINTER] * len(kernel.block.args)
        slots = (code.advance(context, code.number(n), i64) for n in range(len(types)))
        self._bind(kernel, scope, [*map(code.load, slots, types, [_SLOT_BYTES] * len(types))])
        scope.bind(kernel.thread.data[0], thread)

        def body(scope: Scope, _: Sequence[SSAValue]) -> Sequence[SSAValue]:
            rest = scope.value(sizes.variable(_TASK))
            for axis in reversed(grid):
                index = rest
                if axis is not grid[0]:
                    extent = scope.value(axis.extent)
                    index, rest = (scope.code.binary(x, rest, extent) for x in ("urem", "udiv"))
                scope.bind(axis.name, index)
            scope.facts = inside(scope.facts, grid)
            self._block(kernel.block, scope)
            return ()

        scope.loop(Axis(_TASK, _task_count(kernel)), body, bounds=(begin, end))
        return self._end(scope)

    def _begin(
        self, function: Function, types: Sequence[Attribute]
    ) -> tuple[Scope, Sequence[SSAValue]]:
        entry = Block(arg_types=types)
        return Scope(Code(Region(entry), entry, {}), function.facts), entry.args

    def _bind(self, function: Function, scope: Scope, arguments: Sequence[SSAValue]) -> None:
        symbols = function.symbols.data
        for name, value in zip(symbols, arguments, strict=False):
            scope.bind(name, value)
        self.values.update(zip(function.block.args, arguments[len(symbols) :], strict=False))

    @staticmethod
    def _end(scope: Scope) -> Region:
        scope.code.leave(scope.code.number(0, i32))
        return scope.code.region

    def _block(self, block: Block, scope: Scope) -> None:
        for op in block.ops:
            if (result := self._lower(op, scope)) is not None:
                self.values[op.results[0]] = result

    def _operands(self, op: Operation) -> list[SSAValue]:
        return [self.values[operand] for operand in op.operands]

    @singledispatchmethod
    def _lower(self, op: Operation, scope: Scope) -> SSAValue | None:
        primitive = primitive_of(op)
        if primitive is None:
            raise CompileError(f"{op.name} has no lowering to LLVM at this stage", place_of(op))
        operands, type = self._operands(op), op.results[0].type
        return lower_primitive(scope.code, primitive, operands, type, self.shared.declare)

    # Values

    @_lower.register
    def _(self, op: arith.ConstantOp, scope: Scope) -> SSAValue:
        return scope.code.literal(attr_literal(op.value))

    @_lower.register
    def _(self, op: loop.IndexOp, scope: Scope) -> SSAValue:
        return scope.code.splat(scope.value(op.size.data), lanes_of(op.result.type))

    @_lower.register
    def _(self, op: vector.BroadcastOp, scope: Scope) -> SSAValue:
        return scope.code.splat(self.values[op.source], lanes_of(op.vector.type))

    @_lower.register
    def _(self, op: loop.LoadOp, scope: Scope) -> SSAValue:
        return lower_load(op, scope, self.values, self.shared.table)

    @_lower.register
    def _(self, op: loop.StoreOp, scope: Scope) -> None:
        lower_store(op, scope, self.values)

    @_lower.register
    def _(self, op: loop.CheckOp, scope: Scope) -> SSAValue:
        code, (passed, value) = scope.code, self._operands(op)
        if lanes_of(passed.type):
            passed = reduce_lanes(code, "andi", passed, ir_type(DType.bool))
        status = code.number(self.shared.status(op.message.data), i32)
        code.leave_if(code.binary("xor", passed, 1), status)
        return value

    # Buffers

    @_lower.register
    def _(self, op: loop.ConstantOp, scope: Scope) -> SSAValue:
        return scope.code.address_of(self.shared.weight(op.value.data))

    @_lower.register
    def _(self, op: loop.ViewOp, scope: Scope) -> SSAValue:
        element = ir_type(stored_dtype(loop.buffer_of(op.result).spec.dtype))
        return scope.code.advance(self.values[op.source], scope.value(op.offset.data), element)

    @_lower.register
    def _(self, op: device.PlaceOp, scope: Scope) -> SSAValue:
        return scope.code.advance(self.values[op.arena], scope.value(op.offset.data), i8)

    @_lower.register
    def _(self, op: device.PrivateOp, scope: Scope) -> SSAValue:
        spec = loop.buffer_of(op.result).spec
        count = max(sizes.evaluate(spec.count, {}), 1)
        return scope.code.alloca(ir_type(stored_dtype(spec.dtype)), count, ALIGNMENT)

    @_lower.register
    def _(self, op: device.WorkspaceOp, scope: Scope) -> SSAValue:
        if self.workspace is None:
            raise CompileError("only the entry function has a workspace", place_of(op))
        code = scope.code  # the caller may pass any address
        address = code.op(llvm.PtrToIntOp, [self.workspace], i64)
        padding = code.binary("and", code.binary("sub", 0, address), ALIGNMENT - 1)
        return code.advance(self.workspace, padding, i8)

    # Control

    @_lower.register
    def _(self, op: loop.ForOp, scope: Scope) -> None:
        def body(scope: Scope, _: Sequence[SSAValue]) -> Sequence[SSAValue]:
            self._block(op.body.block, scope)
            return ()

        _nest(scope, op.axes.data, body, (), unroll=op.mode is loop.Mode.UNROLL)

    @_lower.register
    def _(self, op: loop.LanesOp, scope: Scope) -> SSAValue | None:
        (lane,) = op.axes.data
        assert isinstance(lane.extent, int)
        inner = Scope(scope.code, scope.facts.within(lane.name, lane.extent), scope)
        inner.lane = lane
        inner.bind(lane.name, scope.code.lane_numbers(DType.i64, lane.extent))
        self._block(op.body.block, inner)
        if op.combiner is None:
            return None
        terms = self.values[yielded(op.body)]
        return reduce_lanes(scope.code, op.combiner.data, terms, op.results[0].type)

    @_lower.register
    def _(self, op: loop.ReduceOp, scope: Scope) -> SSAValue:
        combiner, type = op.combiner.data, op.result.type
        dtype, lanes = unpack_type(type)

        def body(scope: Scope, totals: Sequence[SSAValue]) -> Sequence[SSAValue]:
            self._block(op.body.block, scope)
            operands = [*totals, self.values[yielded(op.body)]]
            return [lower_primitive(scope.code, combiner, operands, type, self.shared.declare)]

        return _nest(
            scope, op.axes.data, body, [scope.code.literal(identity(combiner, dtype), lanes)]
        )[0]

    @_lower.register
    def _(self, op: loop.YieldOp, scope: Scope) -> None:
        """The op around it takes the value."""

    @_lower.register
    def _(self, op: loop.IfOp, scope: Scope) -> None:
        conditions = op.conditions.data
        scope.code.choose(
            scope.test(conditions),
            lambda code: self._block(op.then_body.block, scope.inside(code, conditions)),
            lambda code: self._block(op.else_body.block, scope.inside(code)),
        )

    @_lower.register
    def _(self, op: loop.CallOp, scope: Scope) -> None:
        callee = self.functions[op.callee_name]
        self._propagate(
            scope.code.call(symbol_of(callee), self._arguments(op, scope), i32), callee, scope
        )

    @_lower.register
    def _(self, op: device.LaunchOp, scope: Scope) -> None:
        code, kernel, arguments = (
            scope.code,
            self.functions[op.callee_name],
            self._arguments(op, scope),
        )
        assert isinstance(kernel, device.KernelOp)
        context = code.alloca(i64, max(len(arguments), 1), _SLOT_BYTES)
        for slot, argument in enumerate(arguments):
            code.store(argument, code.advance(context, code.number(slot), i64), _SLOT_BYTES)
        count, grain = (
            scope.value(sizes.substitute(size, op.bindings(kernel)))
            for size in (_task_count(kernel), sizes.maximum(kernel.grain.data, 1))
        )
        if self.threads == 1:
            status = code.call(
                symbol_of(kernel), [context, code.number(0), count, code.number(0)], i32
            )
        else:
            pool = self.shared.declare(PARALLEL_FOR, [POINTER, POINTER, i64, i64, i64], i32)
            task, threads = code.address_of(symbol_of(kernel)), code.number(self.threads)
            status = code.call(pool, [task, context, count, grain, threads], i32)
        self._propagate(status, kernel, scope)

    def _arguments(self, op: Call, scope: Scope) -> list[SSAValue]:
        return [*map(scope.value, op.sizes.data), *self._operands(op)]

    def _propagate(self, status: SSAValue, callee: Function, scope: Scope) -> None:
        if callee in self.failing:
            scope.code.leave_if(scope.code.compare("ne", status, 0), status)


def _task_count(kernel: device.KernelOp) -> sizes.Size:
    return math.prod(axis.extent for axis in kernel.grid.data)


def _nest(
    scope: Scope,
    axes: Sequence[Axis],
    body: Callable[[Scope, Sequence[SSAValue]], Sequence[SSAValue]],
    carried: Sequence[SSAValue],
    *,
    unroll: bool = False,
) -> Sequence[SSAValue]:
    if not axes:
        return body(scope, carried)
    return scope.loop(
        axes[0], lambda inner, values: _nest(inner, axes[1:], body, values), carried, unroll=unroll
    )
