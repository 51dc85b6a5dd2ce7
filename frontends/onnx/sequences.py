"""Converters for sequences and optionals, which exist only during the import.

A sequence of a known length is a list, and any other is `Packed`. An empty optional is None.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axis, require_equal
from ...support.errors import CompileError
from ...support.sizes import Size
from .node import Node, Table
from .packed import Packed

table = Table(
    SequenceConstruct=lambda node: [node.inputs],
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


@table.converts("SequenceLength")
def length(node: Node) -> Tensor:
    items = node.sequence(0)
    return ops.asarray(np.array(len(items) if isinstance(items, list) else items.length, object))


def _located(node: Node, input: int) -> tuple[list[Tensor], int] | tuple[Packed, Size]:
    """The sequence, and the position in it that an input gives.

    In a subgraph, a position may change from step to step, and a list is then packed.
    """
    items, known = node.sequence(0), node.known(input)
    if isinstance(items, list):
        if node.scope.outer is None or (known and isinstance(known[0], int)):
            return items, node.scalar(input)
        items = Packed.of(items)
    return items, node.extent(input, signed=True)


@table.converts("SequenceAt")
def at(node: Node) -> Tensor:
    items, position = _located(node, 1)
    return items.at(position) if isinstance(items, Packed) else items[operator.index(position)]


@table.converts("SequenceInsert")
def insert(node: Node) -> Sequence[list[Tensor] | Packed]:
    items, position = (node.sequence(0), None) if node.optional(2) is None else _located(node, 2)
    if isinstance(items, Packed):
        return [items.inserted(node[1], position)]
    if abs(place := len(items) if position is None else operator.index(position)) > len(items):
        raise CompileError(f"a sequence of {len(items)} has no position {place}")
    return [[*items[:place], node[1], *items[place:]]]


@table.converts("SequenceErase")
def erase(node: Node) -> Sequence[list[Tensor] | Packed]:
    items, position = (node.sequence(0), -1) if node.optional(1) is None else _located(node, 1)
    if isinstance(items, Packed):
        return [items.erased(position)]
    kept = list(items)
    del kept[operator.index(position)]
    return [kept]


@table.converts("ConcatFromSequence")
def concat_from_sequence(node: Node) -> Tensor:
    items, axis, is_new = node.sequence(0), node.attribute("axis"), node.attribute("new_axis", 0)
    if isinstance(items, Packed):
        return items.stacked(axis) if is_new else items.concatenated(axis)
    return (ops.stack if is_new else ops.concatenate)(items, axis)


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
