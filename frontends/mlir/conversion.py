"""What the conversions from upstream MLIR share: the checks before one, and their one error."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import FileLineColLoc, ModuleOp, NameLoc, NoneAttr, UnregisteredOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import NoTerminator

from ...dialects.locations import describe, place_of
from ...dialects.modules import verify
from ...dialects.upstream.elements import ELEMENT_TYPES, element_type
from ...dialects.upstream.parser import op_name, was_skipped
from ...support.errors import CompileError
from .entry import select_entry

_MAX_PLACES = 3
"""The error gives this many places for each op or type, and counts the rest."""


@dataclass(frozen=True)
class ConversionPass(ModulePass):
    """Takes a whole module of upstream MLIR to Lamina's IR, or lists all that it cannot take."""

    @abstractmethod
    def takes_op(self, op: Operation) -> bool:
        """Whether it can convert an op. It is asked about each op that a dialect defines."""

    @abstractmethod
    def takes_type(self, type: Attribute) -> bool:
        """Whether a value may have this type."""

    @abstractmethod
    def convert(self, context: Context, module: ModuleOp, entry: FuncOp) -> None:
        """Replaces the module's ops. It is verified, and holds only what `entry` uses."""

    def describe_op(self, op: Operation) -> str:
        """What the error calls an op that is not taken."""
        return op_name(op)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = select_entry(op)
        refuse_unsupported(op, self.takes_op, self.takes_type, self.describe_op)
        verify_order(op.body, set())
        for function in op.ops:  # which the verifier of a call would read before its own turn
            if isinstance(function, FuncOp) and "function_type" not in function.properties:
                raise CompileError("func.func needs a function_type", place_of(function))
        verify(op)
        op.properties.pop("sym_name", None)
        op.attributes = {key: x for key, x in op.attributes.items() if key.startswith("lamina.")}
        self.convert(ctx, op, entry)


def is_scalar_type(type: Attribute) -> bool:
    """Whether it is one of the element types that Lamina takes."""
    return type in ELEMENT_TYPES


def is_tensor_type(type: Attribute) -> bool:
    """Whether it is a ranked tensor of such elements, with no encoding."""
    return (
        isinstance(type, builtin.TensorType)
        and isinstance(type.encoding, NoneAttr)
        and is_scalar_type(element_type(type))
    )


def refuse_unsupported(
    module: ModuleOp,
    takes_op: Callable[[Operation], bool],
    takes_type: Callable[[Attribute], bool],
    describe_op: Callable[[Operation], str] = op_name,
) -> None:
    """Raises one error for all the ops and types that are not taken, with their places."""
    places = defaultdict[str, dict[str, None]](dict)
    for op in (each for top in module.ops for each in top.walk()):
        refused = [f"the type {x}" for x in dict.fromkeys(_types(op)) if not takes_type(x)]
        if isinstance(op, UnregisteredOp) or not takes_op(op):
            refused.insert(0, describe_op(op))
        for what in refused:
            places[what][_place(op)] = None
    if places:
        lines = (f"\n  {what}, at {_listed([*found])}" for what, found in places.items())
        raise CompileError(f"Lamina does not support:{''.join(lines)}")


def refuse_unread(module: ModuleOp, *, allow_unregistered: bool) -> None:
    """For a module that may be printed again: refuses the ops that no dialect defines."""
    if any(
        was_skipped(op) or (isinstance(op, UnregisteredOp) and not allow_unregistered)
        for op in module.walk()
    ):
        refuse_unsupported(module, lambda op: True, _has_known_elements)


def _has_known_elements(type: Attribute) -> bool:
    is_tensor = isinstance(type, builtin.TensorType)
    return is_tensor_type(type) if is_tensor else is_scalar_type(element_type(type))


def _types(op: Operation) -> Iterator[Attribute]:
    """Of the values that it defines."""
    if not was_skipped(op):
        yield from op.result_types
    yield from (x for region in op.regions for block in region.blocks for x in block.arg_types)


def _place(op: Operation) -> str:
    """A named location may also hold the line of the program that wrote the op."""
    place, location = place_of(op) or "an unknown place", op.location
    while isinstance(location, NameLoc):
        if isinstance(location := location.location, FileLineColLoc):
            return f"{place} ({describe(location)})"
    return place


def _listed(places: list[str]) -> str:
    more = f" and {len(places) - _MAX_PLACES} more" if places[_MAX_PLACES:] else ""
    return ", ".join(places[:_MAX_PLACES]) + more


def verify_order(region: Region, visible: set[SSAValue]) -> None:
    """xDSL's verifier lets a block be empty, and a value be used before it is defined.

    Within a region of several blocks, only a use in the value's own block is checked.
    """
    own = [x for block in region.blocks for x in _defined_in(block)]
    visible.update(own)
    for block in region.blocks:
        if (owner := region.parent) and not block.ops and not owner.has_trait(NoTerminator):
            raise CompileError(f"{owner.name} has a block with no terminator", place_of(owner))
        visible.difference_update(x for op in block.ops for x in op.results)
        for op in block.ops:
            if not visible.issuperset(op.operands):
                raise CompileError(f"{op.name} uses a value before it is defined", place_of(op))
            for inner in op.regions:
                verify_order(inner, visible)
            visible.update(op.results)
    visible.difference_update(own)


def _defined_in(block: Block) -> list[SSAValue]:
    return [*block.args, *(x for op in block.ops for x in op.results)]
