"""Moving a piece of a function into a function of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import ConstantLike

from ...dialects import graph, loop
from ...dialects.attributes import AxesAttr, NamesAttr, RequirementsAttr, SizesAttr
from ...dialects.functions import Call, Function
from ...dialects.interfaces.sizes import free_variables, substitute_sizes, variables_in
from ...dialects.locations import fused
from ...dialects.scalars import dtype_of, is_scalar
from ...dialects.scoping import captured_values
from ...dialects.shortcuts import walk
from ...lang.unit import unused_variable
from ...support import sizes
from ..rewriting import function_of

F = TypeVar("F", bound=Function)


def moved_to_block(ops: Iterable[Operation], captured: Sequence[SSAValue]) -> Block:
    """A block that takes the ops, with an argument in place of each value that they captured."""
    block = Block(arg_types=[value.type for value in captured])
    arguments = dict(zip(captured, block.args, strict=True))
    for op in list(ops):
        op.detach()
        block.add_op(op)
    for op in walk(block):
        if not arguments.keys().isdisjoint(op.operands):
            op.operands = [arguments.get(value, value) for value in op.operands]
    return block


def pass_in_buffers(op: Operation) -> None:
    """Frees an op of scalars from outside: copies each constant, and passes others in buffers."""
    for value in (x for x in captured_values(op) if is_scalar(x.type)):
        source = value.owner
        if isinstance(source, Block) or not source.has_trait(ConstantLike):
            cell = loop.AllocOp.of(loop.Buffer.dense(dtype_of(value.type)[()]))
            store = loop.StoreOp.of(value, cell.result, ())
            source = loop.LoadOp.of(cell.result, (), value.type)
            Rewriter.insert_op([cell, store, source], InsertPoint.before(op))
        for user in [use.operation for use in value.uses if op.is_ancestor(use.operation)]:
            Rewriter.insert_op(again := source.clone(), InsertPoint.before(user))
            user.operands = [again.results[0] if x is value else x for x in user.operands]


def outline_tensors(
    ops: Sequence[Operation],
    inputs: Sequence[SSAValue],
    outputs: Sequence[SSAValue],
    name: str,
    rewriter: PatternRewriter,
    **properties: Attribute,
) -> None:
    """Makes a graph of ops that are in order. A call takes the place of the last."""
    caller, inside = function_of(ops[-1]), set(ops)
    call = graph.CallOp.of(name, (), inputs, [value.type for value in outputs])
    call.location = fused(op.location for op in ops)
    rewriter.insert(call, InsertPoint.after(ops[-1]))
    for old, new in zip(outputs, call.results, strict=True):
        old.replace_uses_with_if(new, lambda use: use.operation not in inside)
    block = moved_to_block(ops, inputs)
    block.add_op(graph.ReturnOp.create(operands=outputs))
    function = graph.FuncOp.of(
        name, variables_in(block.arg_types), block, (), private=UnitAttr(), **properties
    )
    symbols = (*function.symbols.data, *free_variables(function))
    function.symbols = NamesAttr(symbols)
    function.requirements = RequirementsAttr(tuple(caller.requirements_on(symbols)))
    call.sizes = SizesAttr(tuple(map(sizes.variable, symbols)))
    rewriter.insert(function, InsertPoint.before(caller))


def outline_nest(
    nest: loop.ForOp | loop.ScopeOp,
    name: str,
    kind: type[F],
    call: type[Call],
    rewriter: PatternRewriter,
    **properties: Attribute,
) -> tuple[F, Call]:
    """Makes a nest's body a kernel, whose `properties` bind its indices. A launch replaces it."""
    host, captured = function_of(nest), captured_values(nest)
    bound = {
        x.variable for each in properties.values() if isinstance(each, AxesAttr) for x in each.data
    }
    used = sorted(set(free_variables(nest)) - bound)
    symbols = [
        unused_variable(sizes.symbol(f"outer.{x.name}", signed=x.is_signed), used)
        if x.is_index
        else x
        for x in used
    ]
    block = moved_to_block(nest.body.ops, captured)
    kernel = kind.of(name, symbols, block, host.requirements_on(symbols), **properties)
    if symbols != used:
        substitute_sizes(kernel, dict(zip(used, map(sizes.variable, symbols), strict=True)))
    rewriter.insert(kernel, InsertPoint.before(host))
    launch = call.of(name, map(sizes.variable, used), captured)
    kernel.location = launch.location = nest.location
    rewriter.replace(nest, launch)
    return kernel, launch
