"""Faster forms of the calls of xDSL that a compile makes most: walking, making and verifying.

They use the private fields of xDSL's ops, and are the only code that does. A test compares each
with xDSL's own.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import (
    AnyAttr,
    BaseAttr,
    EqIntConstraint,
    IRDLOperation,
    RangeLengthConstraint,
    RangeOf,
)

OpT = TypeVar("OpT", bound=Operation)

_KNOWN = ("xdsl.dialects.", "lamina.")
"""The modules whose ops are known to do nothing unusual."""
_SMALL_ATTRIBUTES = ("arith", "math", "vector", "llvm")
"""The dialects whose attributes hold no weights, and so can be kept."""
_MAX_FORMS = 1024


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
    successors: Sequence[Block] = (),
) -> OpT:
    """As `kind.create`, for an op with at most one result, and no regions."""
    if (defaults := _default_properties(kind)) is None:
        types = [] if result_type is None else [result_type]
        return kind.create(
            operands=operands, result_types=types, properties=properties, successors=successors
        )
    op, uses = object.__new__(kind), list[Use]()
    for position, operand in enumerate(operands):
        uses.append(use := Use(op, position))
        operand.add_use(use)
    op._operands, op._operand_uses = SSAValues(operands), tuple(uses)
    op.results = SSAValues(() if result_type is None else (OpResult(result_type, op, 0),))
    op.properties, op.attributes, op.location = dict(properties), {}, UNKNOWN_LOC
    for name, value in defaults:
        op.properties.setdefault(name, value)
    if successors:
        op.successors = successors
    return op


def append(block: Block, op: Operation) -> None:
    """As `block.add_op`, for an op that has just been made."""
    op.parent, op._prev_op = block, block._last_op
    if block._last_op is None:
        block._first_op = op
    else:
        block._last_op._next_op = op
    block._last_op = op


@cache
def _default_properties(kind: Any) -> list[tuple[str, Attribute]] | None:
    """The properties that a new op of a class starts with. None if it needs more than those."""
    if not kind.__module__.startswith(_KNOWN):
        return None
    blank = kind.create()
    return None if blank.attributes else list(blank.properties.items())


@cache
def remember_checks(kind: type[Operation]) -> None:
    """Makes a class of op check its declared constraints once for each form that its ops take.

    Its traits and its own `verify_` still see every op.
    """
    definition = kind.get_irdl_definition() if issubclass(kind, IRDLOperation) else None
    if not definition or definition.attributes or not kind.__module__.startswith(_KNOWN):
        return
    constraints: list[Any] = [x.constr for _, x in (*definition.operands, *definition.results)]
    constraints += (x.constr for x in definition.properties.values())
    by_class = all(
        map(_is_by_class, (*constraints, *(x.entry_args for _, x in definition.regions)))
    )
    by_class &= not definition.options
    if not by_class and (definition.regions or kind.dialect_name() not in _SMALL_ATTRIBUTES):
        return
    in_full, traits, passed = definition.verify, definition.traits, set[Hashable]()

    def verify(op: Operation) -> None:
        parts = [*[x._type for x in (*op._operands, *op.results)], *op.properties.values()]
        blocks = (block.arg_types for region in op.regions for block in region.blocks)
        form = (
            *(map(type, parts) if by_class else parts),
            *(len(op._operands), len(op._successors), *op.properties),
            *[len(region.blocks) for region in op.regions],
            *[tuple(map(type, each)) for each in blocks],
        )
        if form in passed:
            for trait in traits:
                trait.verify(op)
        else:
            in_full(op)
            if len(passed) < _MAX_FORMS:
                passed.add(form)

    definition.verify = verify


def _is_by_class(constraint: Any) -> bool:
    """Whether the classes and the number of some attributes decide if they meet it."""
    if type(constraint) is RangeLengthConstraint and type(constraint.length) is EqIntConstraint:
        return _is_by_class(constraint.constraint)
    if type(constraint) is RangeOf:
        return _is_by_class(constraint.constr)
    return type(constraint) in (AnyAttr, BaseAttr)
