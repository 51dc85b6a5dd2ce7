"""Converters for sequences of a known length, which are lists, and optionals, which may be None.

They exist only during the import.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ... import ops
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axis, require_equal
from ...support.errors import CompileError
from .node import Node, Table

table = Table(
    SequenceConstruct=lambda node: [node.inputs],
    SequenceLength=lambda node: ops.asarray(len(node.sequence(0))),
    SequenceAt=lambda node: node.sequence(0)[node.scalar(1)],
    OptionalHasElement=lambda node: ops.asarray(any(x is not None for x in node.operands)),
)


@table.converts("SequenceEmpty", "Optional")
def empty(node: Node) -> Sequence[object]:
    node.ignore("dtype", "type")
    return [[]] if node.kind == "SequenceEmpty" else [*node.operands, None][:1]


@table.converts("OptionalGetElement")
def optional_get_element(node: Node) -> Sequence[object]:
    if node.operands[0] is None:
        raise CompileError("the optional is empty")
    return node.operands


@table.converts("SequenceInsert", "SequenceErase")
def edit(node: Node) -> Sequence[list[Tensor]]:
    items = list(node.sequence(0))
    if node.kind == "SequenceErase":
        del items[-1 if node.optional(1) is None else node.scalar(1)]
    elif abs(position := len(items) if node.optional(2) is None else node.scalar(2)) <= len(items):
        items.insert(position, node[1])
    else:
        raise CompileError(f"a sequence of {len(items)} has no position {position}")
    return [items]


@table.converts("ConcatFromSequence")
def concat_from_sequence(node: Node) -> Tensor:
    join = ops.stack if node.attribute("new_axis", 0) else ops.concatenate
    return join(node.sequence(0), node.attribute("axis"))


@table.converts("SplitToSequence")
def split_to_sequence(node: Node) -> Sequence[list[Tensor]]:
    x, given, keeps = node[0], node.optional(1), node.attribute("keepdims", 1)
    axis = normalize_axis(node.attribute("axis", 0), x.ndim)
    if given is not None and given.ndim:
        lengths = node.extents(1)
        require_equal(sum(lengths), x.shape[axis], f"the lengths must add up to axis {axis} of {x}")
    else:
        step = 1 if given is None else node.scalar(1)
        if (extent := node.scope.model.questions.fix(x.shape[axis])) is None:
            raise CompileError(f"a sequence's length must be known, so fix axis {axis} of {x}")
        lengths = [min(step, extent - start) for start in range(0, extent, step)]
    starts = itertools.accumulate(lengths, initial=0)
    parts = [
        ops.narrow(x, axis, start, length) for length, start in zip(lengths, starts, strict=False)
    ]
    return [parts if keeps or given is not None else [ops.squeeze(part, axis) for part in parts]]
