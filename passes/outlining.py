"""Moving a piece of a function into a function of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.ir import Block, Operation, SSAValue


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
