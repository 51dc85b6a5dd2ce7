"""Moving some of a graph's ops into a function of their own."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.attributes import NamesAttr, RequirementsAttr, SizesAttr
from ...dialects.interfaces.sizes import free_variables, variables_in
from ...dialects.locations import fused
from ...support import sizes


def extract(
    caller: graph.FuncOp,
    ops: Sequence[Operation],
    inputs: Sequence[SSAValue],
    outputs: Sequence[SSAValue],
    name: str,
    **properties: Attribute,
) -> None:
    """Replaces the ops, which are in order, by a call where the last of them is."""
    call = graph.CallOp.of(name, (), inputs, [value.type for value in outputs])
    call.location = fused(op.location for op in ops)
    Rewriter.insert_op(call, InsertPoint.after(ops[-1]))
    inside, block = set(ops), Block(arg_types=[value.type for value in inputs])
    for old, new in zip(outputs, call.results, strict=True):
        old.replace_uses_with_if(new, lambda use: use.operation not in inside)
    arguments = dict(zip(inputs, block.args, strict=True))
    for op in ops:
        op.detach()
        block.add_op(op)
        for inner in op.walk():
            inner.operands = [arguments.get(value, value) for value in inner.operands]
    block.add_op(graph.ReturnOp.create(operands=outputs))
    function = graph.FuncOp.of(
        name, variables_in(block.arg_types), block, (), private=UnitAttr(), **properties
    )
    symbols = (*function.symbols.data, *free_variables(function))
    function.symbols = NamesAttr(symbols)
    function.requirements = RequirementsAttr(tuple(caller.requirements_on(symbols)))
    call.sizes = SizesAttr(tuple(map(sizes.variable, symbols)))
    Rewriter.insert_op(function, InsertPoint.before(caller))
