"""What an op reads, writes and allocates, and what else running it does.

All are xDSL's memory effects, so its own passes respect them. An op states them with `HasEffects`
or with any of xDSL's traits: `Pure`, or `RecursiveMemoryEffect` for those of the ops inside it.
An op that says nothing is taken to read and write each of its buffers, and to fail.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import (
    DefaultResource,
    EffectInstance,
    MemoryEffect,
    MemoryEffectKind,
    NoMemoryEffect,
    RecursiveMemoryEffect,
    Resource,
)

from ..diagnostics import blame_if_foreign
from .types import HasElements
from .views import underlying

READ, WRITE, ALLOC = MemoryEffectKind.READ, MemoryEffectKind.WRITE, MemoryEffectKind.ALLOC


@dataclass(frozen=True)
class State(Resource):
    """Something other than a buffer's elements that an op can change."""

    label: str

    def name(self) -> str:
        return self.label


FAILS = EffectInstance(WRITE, resource=State("status"))
"""The effect of an op that may end the program with an error."""
MAY_NOT_END = EffectInstance(WRITE, resource=State("progress"))
"""The effect of an op that may run for ever, since no size bounds its work."""
LEAVES = EffectInstance(WRITE, resource=State("control"))
"""The effect of an op that skips the rest of its block. A `Jump` says how far."""
SYNCHRONIZES = EffectInstance(WRITE, resource=State("order"))
"""The effect of an op that waits for other threads or a device, and then sees their writes."""
BINDS_SIZE = EffectInstance(ALLOC, resource=State("sizes"))
"""The effect of an op that gives a variable its value, for the ops after it."""
WARMS_CACHE = EffectInstance(WRITE, resource=State("cache"))
"""The effect of an op that only makes later accesses faster."""
EXTERNAL = EffectInstance(WRITE, resource=State("outside"))
"""The effect of running code that the compiler cannot see, which may print or keep state."""

UNDECLARED = State("undeclared")
"""The resource of a write that is assumed, because nothing rules it out."""


def reads(buffer: SSAValue) -> EffectInstance:
    """The effect of reading a buffer's elements."""
    return EffectInstance(READ, buffer)


def writes(buffer: SSAValue) -> EffectInstance:
    """The effect of writing some or all of a buffer's elements."""
    return EffectInstance(WRITE, buffer)


def allocates(buffer: SSAValue) -> EffectInstance:
    """The effect of making a new buffer."""
    return EffectInstance(ALLOC, buffer)


def anything(values: Iterable[SSAValue]) -> list[EffectInstance]:
    """What unknown code may do with the buffers among these values."""
    buffers = _buffers(values)
    return [*map(reads, buffers), *(EffectInstance(WRITE, x, UNDECLARED) for x in buffers)]


def _buffers(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in values if isinstance(value.type, HasElements)]


class _StatedEffects(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> frozenset[EffectInstance]:
        assert isinstance(op, HasEffects)
        try:
            return frozenset(op.effects())
        except Exception:
            blame_if_foreign(op)
            raise


class HasEffects(Operation):
    """The interface of an op that lists its own effects, each on the buffer that it concerns."""

    traits = traits_def(_StatedEffects())

    @abstractmethod
    def effects(self) -> Sequence[EffectInstance]:
        """Everything that it may do, apart from what the ops inside it do.

        A write does not promise that every element of the buffer is written.
        """


class Allocation(HasEffects):
    """The interface of an op whose one result is a new buffer, with no contents yet."""

    def effects(self) -> Sequence[EffectInstance]:
        """The one effect of allocating its result."""
        return (allocates(self.results[0]),)


class Assertion(HasEffects):
    """The interface of a check: an op that may end the program with its `message` property.

    It touches no memory. `lm.compile(checks=False)` removes it.
    """

    def effects(self) -> Sequence[EffectInstance]:
        """The one effect `FAILS`."""
        return (FAILS,)

    @property
    def passed_values(self) -> Sequence[SSAValue]:
        """The values that its results equal when it does not fail."""
        return ()

    @property
    def error(self) -> str:
        """The message that the program ends with. It can be assigned."""
        message = self.properties["message"]
        assert isinstance(message, StringAttr)
        return message.data

    @error.setter
    def error(self, text: str) -> None:
        self.properties["message"] = StringAttr(text)


class ValueSemantics(NoMemoryEffect):
    """The trait of an op whose results depend only on its operands, but which may fail.

    The failure belongs to the results: a program that does not use them need not report it. So the
    op may be removed if unused, and merged with an equal one. Unlike a `Pure` op, it may not be
    moved to where it would not have run.
    """


class DeclaresCallEffects(Operation):
    """The interface of a function that does more than its body shows, such as one in C."""

    @abstractmethod
    def call_effects(self, arguments: Sequence[SSAValue]) -> Sequence[EffectInstance]:
        """The effects that its body does not show, for a call with these arguments."""


# Upstream forgot these two, alone of all `arith`.
for _kind in (arith.ExtSIOp, arith.RemUIOp):
    _kind.traits.add_trait(NoMemoryEffect())


@dataclass(frozen=True)
class _Declaration:
    """What the traits of a class of ops say about its effects."""

    is_missing: bool
    own: tuple[MemoryEffect, ...]
    covers_regions: bool
    """Whether `own` gives all its effects, so that the ops inside it add none."""


@cache
def _declaration(kind: type[Operation]) -> _Declaration:
    traits = kind.get_traits_of_type(MemoryEffect)
    own = tuple(x for x in traits if not isinstance(x, NoMemoryEffect | RecursiveMemoryEffect))
    return _Declaration(not traits, own, bool(traits) and not kind.has_trait(RecursiveMemoryEffect))


def own_effects(op: Operation) -> Sequence[EffectInstance]:
    """An op's effects, without those of the ops inside it. Each read or write names its buffer.

    A call counts as an op that may do anything. `EffectAnalysis` looks at its callee instead.
    """
    declaration = _declaration(type(op))
    if not declaration.own:
        return _unknown(op) if declaration.is_missing else ()
    found: list[EffectInstance] = []
    for trait in declaration.own:
        if (stated := trait.get_effects(op)) is None:
            return _unknown(op)
        for effect in stated:
            if effect.value is None and _is_access(effect):
                found += (replace(effect, value=each) for each in _buffers(op.operands))
            else:
                found.append(effect)
    return found


def _is_access(effect: EffectInstance) -> bool:
    return effect.kind in (READ, WRITE) and isinstance(effect.resource, DefaultResource)


def _unknown(op: Operation) -> list[EffectInstance]:
    return [*anything(op.operands), FAILS, MAY_NOT_END, EXTERNAL]


def ops_run_by(root: Operation | Block) -> Iterator[Operation]:
    """The root and the ops inside it, in order, but for those whose parent states all effects."""
    pending = [root] if isinstance(root, Operation) else list(reversed(root.ops))
    while pending:
        yield (op := pending.pop())
        if op.regions and not _declaration(type(op)).covers_regions:
            for region in reversed(op.regions):
                for block in reversed(region.blocks):
                    pending += reversed(block.ops)


@dataclass(frozen=True)
class Footprint:
    """All the effects of some code. A view counts as the buffer that owns its memory."""

    read: frozenset[SSAValue] = frozenset()
    written: frozenset[SSAValue] = frozenset()
    others: frozenset[EffectInstance] = frozenset()
    """The effects that concern no buffer, such as `FAILS`."""

    def __or__(self, other: Footprint) -> Footprint:
        read, written = self.read | other.read, self.written | other.written
        return Footprint(read, written, self.others | other.others)

    def conflicts_with(self, other: Footprint) -> bool:
        """Whether one of them writes a buffer that the other touches."""
        return bool(self.written & (other.read | other.written) or self.read & other.written)


def footprint(
    root: Operation | Block,
    effects_of: Callable[[Operation], Iterable[EffectInstance]] = own_effects,
) -> Footprint:
    """The buffers that an op or a block reads and writes, and its other effects.

    It includes the ops inside. A view counts as the buffer that owns its memory.
    """
    effects = {effect for op in ops_run_by(root) for effect in effects_of(op)}

    def buffers(kind: MemoryEffectKind) -> frozenset[SSAValue]:
        values = (effect.value for effect in effects if effect.kind is kind)
        return frozenset(underlying(value) for value in values if isinstance(value, SSAValue))

    others = frozenset(effect for effect in effects if not isinstance(effect.value, SSAValue))
    return Footprint(buffers(READ), buffers(WRITE), others)


def has_effect(root: Operation | Block, effect: EffectInstance) -> bool:
    """Whether an op, or one inside it, has an effect such as `FAILS`."""
    return any(effect in own_effects(op) for op in ops_run_by(root))


def may_write(effects: Iterable[EffectInstance], value: SSAValue) -> bool:
    return any(effect.kind is WRITE and effect.value is value for effect in effects)


def is_inert(op: Operation) -> bool:
    """Whether an op does nothing but give values or new buffers."""
    effects = (effect for inner in ops_run_by(op) for effect in own_effects(inner))
    return all(effect.kind is ALLOC and effect.value is not None for effect in effects)
