"""Writes a graph's ops. Each function that it calls is written in the place of the call."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, i64
from xdsl.ir import Operation, Region, SSAValue

from ...dialects import graph, loop
from ...dialects.attributes import spec_of
from ...dialects.functions import Function
from ...dialects.graph.control import body_call
from ...dialects.locations import located_at
from ...dialects.primitives import SLT
from ...dialects.upstream import tensor
from ...dialects.upstream.elements import dense_attr
from ...dialects.upstream.elementwise import ConstantOp
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError
from ...support.sizes import Shape, Variable
from .kernels import write_kernel_call
from .scalars import enter, position
from .stages import write_stage
from .writer import Values, Writer, tensor_type


def write_constant(writer: Writer, values: np.ndarray) -> SSAValue:
    dtype = DType.of(values.dtype)
    type = tensor_type(TensorSpec(dtype, values.shape))
    return writer.add(ConstantOp(dense_attr(type, values))).result


class GraphWriter:
    """Writes one call of a `graph.func`, whose symbols the writer knows."""

    def __init__(self, functions: Mapping[str, Function], function: graph.FuncOp) -> None:
        self._functions, self._function = functions, function
        self._values: dict[SSAValue, SSAValue] = {}
        self._shapes: dict[SSAValue, Shape] = {}
        self._unmeasured: set[Variable] = set(graph.measured_names(function))
        self._unchecked = list(function.requirements.data)

    def write(self, writer: Writer, arguments: Values) -> list[SSAValue]:
        """Returns the function's results."""
        block = self._function.block
        self._bind(writer, block.args, arguments)
        self._check_requirements(writer)
        for op in list(block.ops)[:-1]:
            writer.location = op.location
            with located_at(op):
                self._bind(writer, op.results, self._results(writer, op))
        return [self._values[value] for value in graph.returned(block)]

    def _bind(self, writer: Writer, old: Values, new: Values) -> None:
        for value, each in zip(old, new, strict=True):
            self._values[value] = writer.cast(each, tensor_type(spec_of(value)))
            self._shapes[self._values[value]] = spec_of(value).shape

    def _check_requirements(self, writer: Writer) -> None:
        """Each one, as soon as its sizes have values."""
        for each in list(self._unchecked):
            if each.condition.variables.isdisjoint(self._unmeasured):
                self._unchecked.remove(each)
                writer.require(writer.holds([each.condition]), each.reason)
                writer.facts = writer.facts.assume(each.condition)

    def _results(self, writer: Writer, op: Operation) -> Values:
        operands = [self._values[value] for value in op.operands]
        match op:
            case graph.ConstantOp():
                return [write_constant(writer, op.value.data.values)]
            case graph.ComputeOp():
                return [write_stage(writer, op.stage.map_sources(self._values.get), self._shapes)]
            case graph.CallOp():
                return self._call(writer, op, operands)
            case graph.IfOp():
                arms = (
                    partial(self._body, region=x, arguments=operands[1:], like=op.results)
                    for x in op.regions
                )
                return writer.branch(writer.extract(operands[0], ()), *arms)
            case graph.LoopOp() if op.varying:
                raise CompileError("a loop whose state changes its shape has no form in linalg")
            case graph.LoopOp():
                return self._loop(writer, op, operands)
            case graph.MeasureOp():
                for n, name in enumerate(op.names):
                    writer.bind(
                        name, position(writer, writer.extract(operands[0], [writer.size(n)]))
                    )
                self._unmeasured.difference_update(op.names)
                self._check_requirements(writer)
                return ()
        raise CompileError(
            f"{op.name} has no form in linalg; convert the graph before it is grouped"
        )

    def _call(self, writer: Writer, op: graph.CallOp, arguments: Values) -> Values:
        callee = self._functions[op.callee_name]
        if isinstance(callee, loop.FuncOp):
            return write_kernel_call(writer, self._functions, op, arguments)
        if not isinstance(callee, graph.FuncOp):
            raise CompileError(f"@{op.callee_name} is a C function, which has no form in linalg")
        inner = writer.for_call(zip(callee.symbols.data, op.sizes.data, strict=True))
        return GraphWriter(self._functions, callee).write(inner, arguments)

    def _body(self, writer: Writer, region: Region, arguments: Values, like: Values = ()) -> Values:
        """The results of a branch's or a loop's body. The first get the types of those `like`."""
        call, given = body_call(region), dict(zip(region.block.args, arguments, strict=True))
        results = list(self._call(writer, call, [given[x] for x in call.operands]))  # pyright: ignore[reportArgumentType]
        for n, value in enumerate(like):
            results[n] = writer.cast(results[n], tensor_type(spec_of(value)))
        return results

    def _loop(self, writer: Writer, op: graph.LoopOp, operands: Values) -> Values:
        (axis,), carried = op.axes.data, op.carried.value.data
        stacks = [spec_of(result) for result in op.results[carried:]]

        def step(inner: Writer, index: SSAValue, now: Values) -> list[SSAValue]:
            enter(inner, axis, index)
            new = self._body(inner, op.body, [*now[:carried], *operands[carried:]])
            rows = zip(new[carried:], now[carried:], stacks, strict=True)
            return [*new[:carried], *(_with_row(inner, index, *each) for each in rows)]

        count, state = writer.size(axis.extent), [*operands[:carried], *map(writer.empty, stacks)]
        if not op.conditional:
            return writer.loop(count, state, step)

        def tested(inner: Writer, index: SSAValue, now: Values) -> Values:
            goes_on = inner.extract(now[0], ())
            return [inner.op("arith.andi", goes_on, inner.compare(SLT, index, count)), index, *now]

        def counted_step(inner: Writer, now: Values) -> Values:
            new = step(inner, now[1], now[2:])
            return tested(inner, inner.op("arith.addi", now[1], inner.size(1)), new)

        return writer.loop_while(tested(writer, writer.size(0), state), counted_step)[2:]


def _with_row(
    writer: Writer, index: SSAValue, row: SSAValue, stack: SSAValue, spec: TensorSpec
) -> SSAValue:
    shape = spec.shape[1:]
    type = tensor_type(TensorSpec(spec.dtype, shape))
    lists = {
        "static_offsets": [DYNAMIC_INDEX, *[0] * len(shape)],
        "static_sizes": [1, *type.get_shape()],
        "static_strides": [1] * len(spec.shape),
    }
    dynamic = [writer.size(size) for size in shape if not isinstance(size, int)]
    op = tensor.InsertSliceOp.build(
        operands=[writer.cast(row, type), stack, [index], dynamic, []],
        properties={key: DenseArrayBase.from_list(i64, each) for key, each in lists.items()},
        result_types=[stack.type],
    )
    return writer.add(op).result
