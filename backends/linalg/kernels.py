"""Writes a kernel that a graph calls, such as a sort, as `scf` on tensors.

A buffer becomes a variable that holds a tensor, and a store gives it a new one. A jump sets a
flag, which the ops after it and the loops around it test.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects import graph, loop
from ...dialects.functions import Function
from ...dialects.interfaces.control import Jump
from ...dialects.locations import located_at
from ...dialects.primitives import SLT, primitives_of
from ...dialects.scalars import attr_array, dtype_of
from ...dialects.upstream import tensor
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.errors import CompileError
from ...support.sizes.axes import Axis
from ...support.sizes.layouts import row_major
from .scalars import enter, guarded, number, position, write_primitive
from .writer import Values, Writer

State = dict[Hashable, SSAValue]
"""Each variable's present value: a buffer's tensor, a jump's flag, or a result to be returned."""


@dataclass(frozen=True)
class _Memory:
    """A variable, as a row-major array."""

    variable: Hashable
    shape: Values
    offset: SSAValue | None = None
    """Where a view starts, in elements. None for the whole array in its own shape."""


class _KernelWriter:
    """Writes one call of a `loop.func`."""

    def __init__(self, functions: Mapping[str, Function], callers: Sequence[Function]) -> None:
        self._functions, self._callers = functions, callers
        self.values: dict[SSAValue, SSAValue] = {}
        self.memories: dict[SSAValue, _Memory] = {}

    def scope(
        self, writer: Writer, op: Operation, types: Sequence[Attribute], state: State
    ) -> Values:
        """Runs a function's or a scope's body, and gives what it returns."""
        keys = [(op, n) for n in range(len(types))]
        state |= {key: number(writer, 0, dtype_of(x)) for key, x in zip(keys, types, strict=True)}
        state[op, loop.ReturnOp] = _truth(writer, False)
        self._run(writer, list(op.regions[0].block.ops), state)
        del state[op, loop.ReturnOp]
        return [state.pop(key) for key in keys]

    def _run(self, writer: Writer, ops: Sequence[Operation], state: State) -> None:
        for n, op in enumerate(ops):
            with located_at(op):
                self.values |= zip(op.results, self._results(writer, op, state), strict=False)
            if (flags := _escapes(op)) and (rest := ops[n + 1 :]):
                has_left = _any(writer, [state[flag] for flag in flags])
                return self._branch(writer, has_left, [(), rest], state)

    def _branch(
        self, writer: Writer, truth: SSAValue, arms: Sequence[Sequence[Operation]], state: State
    ) -> None:
        def arm(ops: Sequence[Operation], inner: Writer) -> Values:
            self._run(inner, ops, after := dict(state))
            return [after[key] for key in state]

        state.update(
            zip(list(state), writer.branch(truth, *(partial(arm, x) for x in arms)), strict=True)
        )

    def _results(self, writer: Writer, op: Operation, state: State) -> Values:
        values = [self.values[x] for x in op.operands if x not in self.memories]
        if records := primitives_of(op):
            pairs = zip(records, op.result_types, strict=True)
            return [write_primitive(writer, each, values, dtype_of(type)) for each, type in pairs]
        match op:
            case arith.ConstantOp():
                return [writer.constant(attr_array(op.value))]
            case loop.IndexOp():
                return [writer.op("arith.index_cast", writer.size(op.size.data), type=builtin.i64)]
            case loop.CheckOp():
                writer.require(values[0], op.message.data)
                return values[1:]
            case loop.LoadOp():
                fill = None if op.fill is None else attr_array(op.fill)
                return [guarded(writer, op.guard.data, partial(self._load, op, state), fill)]
            case loop.ScopeOp():
                return self.scope(writer, op, op.result_types, state)
            case loop.CallOp():
                return self._call(writer, op, state)
            case loop.LetOp():
                writer.bind(op.variable.data[0], position(writer, values[0]))
            case loop.RequireOp():
                writer.require(writer.holds(op.conditions.data), op.message.data)
            case loop.StoreOp():
                self._store(writer, op, state)
            case loop.AllocOp():
                self._allocate(writer, op, state)
            case loop.ViewOp():
                memory = self.memories[op.viewed]
                offset = writer.op(
                    "arith.addi", memory.offset or writer.size(0), writer.size(op.start)
                )
                self.memories[op.result] = replace(memory, offset=offset)
            case loop.IfOp() | loop.BranchOp():
                truth = writer.holds(op.conditions.data) if isinstance(op, loop.IfOp) else values[0]
                self._branch(writer, truth, [list(x.block.ops) for x in op.regions], state)
            case loop.ForOp() | loop.RepeatOp():
                state[op, loop.BreakOp] = _truth(writer, False)
                self._loop(
                    writer, op, op.axes.data if isinstance(op, loop.ForOp) else [None], state
                )
                del state[op, loop.BreakOp]
            case Jump():
                state[op.left, type(op)] = _truth(writer, True)
                state |= {(op.left, n): value for n, value in enumerate(values)}
            case _:
                raise CompileError(f"{op.name}, in a kernel, has no form in linalg")
        return ()

    def _loop(
        self, writer: Writer, op: Operation, axes: Sequence[Axis | None], state: State
    ) -> None:
        """An axis of None repeats until a jump ends it."""
        if not axes:
            state[op, loop.ContinueOp] = _truth(writer, False)
            self._run(writer, list(op.regions[0].block.ops), state)
            del state[op, loop.ContinueOp]
            return
        axis, keys = axes[0], list(state)
        has_break = any(isinstance(x, loop.BreakOp) and x.left is op for x in op.walk())
        flags = [*_escapes(op), *[(op, loop.BreakOp)] * has_break]

        def step(inner: Writer, index: SSAValue, now: Values) -> Values:
            if axis is not None:
                enter(inner, axis, index)
            self._loop(inner, op, axes[1:], after := dict(zip(keys, now, strict=True)))
            return [after[key] for key in keys]

        def tested(inner: Writer, index: SSAValue, now: Values) -> Values:
            ends = [now[keys.index(flag)] for flag in flags]
            goes_on = inner.op("arith.xori", _any(inner, ends), _truth(inner, True))
            if axis is not None:
                goes_on = inner.op(
                    "arith.andi", goes_on, inner.compare(SLT, index, inner.size(axis.extent))
                )
            return [goes_on, index, *now]

        def counted_step(inner: Writer, now: Values) -> Values:
            new = step(inner, now[1], now[2:])
            return tested(inner, inner.op("arith.addi", now[1], inner.size(1)), new)

        if axis is None or flags:
            last = writer.loop_while(
                tested(writer, writer.size(0), [*state.values()]), counted_step
            )[2:]
        else:
            last = writer.loop(writer.size(axis.extent), [*state.values()], step)
        state.update(zip(keys, last, strict=True))

    def _call(self, writer: Writer, op: loop.CallOp, state: State) -> Values:
        callee = self._functions[op.callee_name]
        if not isinstance(callee, loop.FuncOp) or callee in self._callers:
            raise CompileError(f"a kernel's call of @{op.callee_name} has no form in linalg")
        inner = _KernelWriter(self._functions, [*self._callers, callee])
        for parameter, argument in zip(callee.block.args, op.arguments, strict=True):
            if argument in self.memories:
                memory = self.memories[argument]
                inner.memories[parameter] = replace(memory, offset=memory.offset or writer.size(0))
            else:
                inner.values[parameter] = self.values[argument]
        sized = writer.for_call(zip(callee.symbols.data, op.sizes.data, strict=True))
        return inner.scope(sized, callee, callee.return_types, state)

    # Memory. A buffer of rank 0 is a variable that holds a scalar.

    def _allocate(self, writer: Writer, op: loop.AllocOp, state: State) -> None:
        buffer = op.result.type.data
        spec = (
            buffer.spec if buffer.is_dense else TensorSpec(buffer.spec.dtype, (buffer.spec.count,))
        )
        state[op] = writer.empty(spec) if spec.shape else number(writer, 0, spec.dtype)
        offset = None if buffer.is_dense else writer.size(0)
        self.memories[op.result] = _Memory(op, [*map(writer.size, spec.shape)], offset)

    def _position(self, writer: Writer, op: loop.LoadOp | loop.StoreOp) -> Values:
        """Within the variable's tensor."""
        memory = self.memories[op.accessed]
        given = (self.values[x] if isinstance(x, SSAValue) else x for x in op.positions)
        indices = [position(writer, x) for x in given]
        if (flat := memory.offset) is None:
            return indices
        assert isinstance(op.accessed.type, loop.BufferType)
        for index, stride in zip(indices, op.accessed.type.data.strides, strict=True):
            flat = writer.op(
                "arith.addi", flat, writer.op("arith.muli", index, writer.size(stride))
            )
        inner = list[SSAValue]()
        for extent in reversed(memory.shape[1:]):
            inner.insert(0, writer.op("arith.remsi", flat, extent))
            flat = writer.op("arith.divsi", flat, extent)
        return [flat, *inner][: len(memory.shape)]

    def _load(self, op: loop.LoadOp, state: State, writer: Writer) -> Values:
        memory = self.memories[op.accessed]
        value = state[memory.variable]
        return [writer.extract(value, self._position(writer, op)) if memory.shape else value]

    def _store(self, writer: Writer, op: loop.StoreOp, state: State) -> None:
        memory, value = self.memories[op.accessed], self.values[op.value]
        old = state[memory.variable]

        def stored(inner: Writer) -> Values:
            if not memory.shape:
                return [value]
            operands = [value, old, *self._position(inner, op)]
            return inner.add(
                tensor.InsertOp.create(operands=operands, result_types=[old.type])
            ).results

        guard = op.guard.data
        (state[memory.variable],) = (
            writer.branch(writer.holds(guard), stored, lambda _: [old]) if guard else stored(writer)
        )


def _truth(writer: Writer, value: bool) -> SSAValue:
    return writer.constant(np.asarray(value))


def _any(writer: Writer, truths: Values) -> SSAValue:
    return reduce(partial(writer.op, "arith.ori"), truths) if truths else _truth(writer, False)


def _escapes(op: Operation) -> list[Hashable]:
    """The flags of the jumps that leave it for an op around it."""
    jumps = (x for x in op.walk() if isinstance(x, Jump) and x.left and not op.is_ancestor(x.left))
    return list(dict.fromkeys((jump.left, type(jump)) for jump in jumps))


def write_kernel_call(
    writer: Writer, functions: Mapping[str, Function], op: graph.CallOp, arguments: Values
) -> Values:
    """The results are what the kernel leaves in its last parameters."""
    callee = functions[op.callee_name]
    assert isinstance(callee, loop.FuncOp)
    strides = loop.stride_symbols(callee)
    names = [name for name in callee.symbols.data if name not in strides]
    inner = writer.for_call(zip(names, op.sizes.data, strict=True))
    kernel, state = _KernelWriter(functions, [callee]), State()
    for parameter, argument in itertools.zip_longest(callee.block.args, arguments):
        if not isinstance(parameter.type, loop.BufferType):
            kernel.values[parameter] = inner.extract(argument, ())
            continue
        spec = parameter.type.spec
        for stride, size in zip(parameter.type.data.strides, row_major(spec.shape), strict=True):
            if (name := sizes.as_variable(stride)) and name in strides:
                inner.bind(name, inner.size(size))
        whole = argument or inner.empty(spec)
        state[parameter] = whole if spec.shape else inner.extract(whole, ())
        kernel.memories[parameter] = _Memory(parameter, [*map(inner.size, spec.shape)])
    kernel.scope(inner, callee, (), state)
    results = list[SSAValue]()
    for parameter in callee.block.args[len(callee.block.args) - len(op.results) :]:
        value = state.get(parameter) or kernel.values[parameter]
        if not isinstance(value.type, builtin.TensorType):
            types = [builtin.TensorType(value.type, [])]
            value = inner.add(
                tensor.FromElementsOp.create(operands=[value], result_types=types)
            ).result
        results.append(value)
    return results
