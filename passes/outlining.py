"""Moving a piece of a function into a function of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import loop
from ..dialects.attributes import AxesAttr
from ..dialects.functions import Call, Function
from ..dialects.interfaces.sizes import free_variables, substitute_sizes
from ..dialects.scoping import captured_values
from ..support import sizes
from .rewriting import function_of

F = TypeVar("F", bound=Function)


def moved_to_block(ops: Iterable[Operation], captured: Sequence[SSAValue]) -> Block:
    """A block that takes the ops, with an argument in place of each value that they captured."""
    block = Block(arg_types=[value.type for value in captured])
    arguments = dict(zip(captured, block.args, strict=True))
    for op in list(ops):
        op.detach()
        block.add_op(op)
    for op in block.walk():
        if not arguments.keys().isdisjoint(op.operands):
            op.operands = [arguments.get(value, value) for value in op.operands]
    return block


def outline_nest(
    nest: loop.ForOp, name: str, kind: type[F], call: type[Call], **properties: Attribute
) -> tuple[F, Call]:
    """Makes a nest's body a kernel, whose `properties` bind its indices. A launch replaces it."""
    host, captured = function_of(nest), captured_values(nest)
    bound = {
        x.variable for each in properties.values() if isinstance(each, AxesAttr) for x in each.data
    }
    used = sorted(set(free_variables(nest)) - bound)
    symbols = [
        sizes.symbol(f"outer.{each.name}", signed=each.is_signed) if each.is_index else each
        for each in used
    ]
    block = moved_to_block(nest.body.ops, captured)
    kernel = kind.of(name, symbols, block, host.requirements_on(symbols), **properties)
    if symbols != used:
        substitute_sizes(kernel, dict(zip(used, map(sizes.variable, symbols), strict=True)))
    Rewriter.insert_op(kernel, InsertPoint.before(host))
    launch = call.of(name, map(sizes.variable, used), captured)
    kernel.location = launch.location = nest.location
    Rewriter.replace_op(nest, launch)
    return kernel, launch
