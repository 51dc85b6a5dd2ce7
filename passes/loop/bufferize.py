"""`loop-bufferize`: gives each tensor a buffer. Results are written straight into the caller's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import graph, loop
from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import Axis, Load
from ...dialects.compute.stage import Stage
from ...dialects.functions import names_attr
from ...dialects.locations import place_of
from ...support.errors import CompileError
from ..rewriting import ops_in


def _buffer(tensor: SSAValue) -> loop.Buffer:
    layout = graph.layout_of(tensor)
    return loop.Buffer(layout.spec, layout.strides)


def _copy(source: SSAValue, target: SSAValue) -> loop.GroupOp:
    spec = spec_of(target)
    axes = tuple(Axis(f"#i{n}", extent) for n, extent in enumerate(spec.shape))
    element = Load(spec.dtype.signless, source, tuple(axis.index for axis in axes))
    return loop.GroupOp.of(Block([loop.ComputeOp.of(Stage(spec.dtype, axes, element), target)]))


class _Bufferizer:
    def __init__(self, function: graph.FuncOp) -> None:
        self.function = function
        self.results = graph.returned(function.block)
        inputs = function.block.args
        self.block = Block(
            arg_types=[loop.BufferType(_buffer(x)) for x in (*inputs, *self.results)]
        )
        self.outputs = self.block.args[len(inputs) :]
        self.buffers: dict[SSAValue, SSAValue] = dict(zip(inputs, self.block.args, strict=False))
        for tensor in inputs:
            self.buffers[tensor].name_hint = tensor.name_hint

    def run(self) -> loop.FuncOp:
        function = self.function
        for op in function.block.ops:
            self._convert(op)
        # A result shares memory with nothing else: not an input, a constant or another result.
        for result, output in zip(self.results, self.outputs, strict=True):
            if self.buffers[result] is not output:
                self.block.add_op(_copy(self.buffers[result], output))
        inputs = function.names("inputs") or (f"input{n}" for n in range(len(function.block.args)))
        outputs = function.names("outputs") or (f"output{n}" for n in range(len(self.results)))
        attributes = {"inputs": names_attr(inputs), "outputs": names_attr(outputs)}
        symbols, requirements = function.symbols.data, function.requirements.data
        return loop.FuncOp.of(function.sym_name.data, symbols, self.block, requirements, attributes)

    def _convert(self, op: Operation) -> None:
        if isinstance(op, graph.ConstantOp):
            constant = loop.ConstantOp.of(op.value.data)
            self.block.add_op(constant)
            self.buffers[op.result] = constant.result
        elif isinstance(op, graph.GroupOp):
            self._add_group(op, op.computes, graph.returned(op.body.block))
        elif isinstance(op, graph.ComputeOp):
            self._add_group(op, [op], op.results)
        elif not isinstance(op, graph.ReturnOp):
            raise CompileError(
                f"{op.name} has no buffer form; run graph-expand first", place_of(op)
            )

    def _add_group(
        self, op: Operation, computes: list[graph.ComputeOp], escaping: Sequence[SSAValue]
    ) -> None:
        for result, inner in zip(op.results, escaping, strict=True):
            if result in self.results:
                buffer = self.outputs[list(self.results).index(result)]
            else:
                buffer = self._allocate(result, self.block)
            self.buffers[result] = self.buffers[inner] = buffer
        body = Block()
        for compute in computes:
            if compute.result not in self.buffers:
                self.buffers[compute.result] = self._allocate(compute.result, body)
            converted = loop.ComputeOp.create(
                operands=[self.buffers[compute.result]],
                properties=compute.properties,
                regions=[compute.detach_region(compute.body)],
                location=compute.location,
            )
            for load in ops_in(converted, loop.LoadOp):
                load.operands[0] = self.buffers[load.accessed]
            body.add_op(converted)
        group = loop.GroupOp.of(body)
        group.location = computes[0].location
        self.block.add_op(group)

    @staticmethod
    def _allocate(tensor: SSAValue, block: Block) -> SSAValue:
        allocation = loop.AllocOp.of(_buffer(tensor))
        block.add_op(allocation)
        return allocation.result


@dataclass(frozen=True)
class BufferizePass(ModulePass):
    """Turns functions of tensors into functions of buffers."""

    name = "loop-bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in ops_in(op, graph.FuncOp):
            Rewriter.replace_op(function, _Bufferizer(function).run())
