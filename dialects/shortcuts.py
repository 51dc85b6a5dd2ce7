"""Faster forms of the calls of xDSL that a compile makes most: walking ops, and making one.

They use the private fields of xDSL's ops, and are the only code that does. A test compares each
with xDSL's own.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use

OpT = TypeVar("OpT", bound=Operation)


def walk(root: Operation | Region | Block, *, inner_first: bool = False) -> list[Operation]:
    """The ops of `root.walk()`, as a list. With `inner_first`, an op follows those inside it."""
    found: list[Operation] = []
    if isinstance(root, Block):
        _add_ops(root, found, inner_first)
    elif isinstance(root, Region):
        _add_regions((root,), found, inner_first)
    else:
        _add_regions(root.regions, found, inner_first)
        found.insert(len(found) if inner_first else 0, root)
    return found


def _add_regions(regions: Sequence[Region], found: list[Operation], inner_first: bool) -> None:
    for region in regions:
        block = region._first_block
        while block is not None:
            _add_ops(block, found, inner_first)
            block = block._next_block


def _add_ops(block: Block, found: list[Operation], inner_first: bool) -> None:
    op = block._first_op
    while op is not None:
        if not op.regions:
            found.append(op)
        elif inner_first:
            _add_regions(op.regions, found, inner_first)
            found.append(op)
        else:
            found.append(op)
            _add_regions(op.regions, found, inner_first)
        op = op._next_op


class Snapshot:
    """Tells whether the IR inside an op or a region has changed, apart from names and locations.

    Attributes, types and lists of operands are immutable, so a change replaces some object.
    """

    def __init__(self, root: Operation | Region) -> None:
        self._parts = parts = list[object]()
        for op in walk(root):
            parts += (op, op.parent, op._operands, op._successors)
            parts += (*op.properties, *op.properties.values(), None)
            if op.attributes:
                parts += (*op.attributes, *op.attributes.values())
            for result in op.results:
                parts += (result, result._type)
            for region in op.regions:
                parts.append(region)
                for block in region.blocks:
                    parts += (block, *block.args, *block.arg_types)

    def is_same(self, other: Snapshot) -> bool:
        mine, theirs = self._parts, other._parts
        return len(mine) == len(theirs) and all(map(operator.is_, mine, theirs))


def create(
    kind: type[OpT],
    operands: Sequence[SSAValue],
    result_type: Attribute | None,
    properties: Mapping[str, Attribute],
) -> OpT:
    """As `kind.create`, for an op with at most one result, and no regions or successors."""
    if (defaults := _default_properties(kind)) is None:
        types = [] if result_type is None else [result_type]
        return kind.create(operands=operands, result_types=types, properties=properties)
    op, uses = object.__new__(kind), list[Use]()
    for position, operand in enumerate(operands):
        uses.append(use := Use(op, position))
        operand.add_use(use)
    op._operands, op._operand_uses = SSAValues(operands), tuple(uses)
    op.results = SSAValues(() if result_type is None else (OpResult(result_type, op, 0),))
    op.properties, op.attributes, op.location = dict(properties), {}, UNKNOWN_LOC
    for name, value in defaults:
        op.properties.setdefault(name, value)
    return op


@cache
def _default_properties(kind: Any) -> list[tuple[str, Attribute]] | None:
    """The properties that a new op of a class starts with. None if it needs more than those."""
    if not kind.__module__.startswith(("xdsl.", "lamina.")):
        return None
    blank = kind.create()
    return None if blank.attributes else list(blank.properties.items())
