"""Offsets for buffers in one arena. Those whose lifetimes do not meet share a slot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ...support import sizes
from ...support.archive import ALIGNMENT
from ...support.facts import Facts, at_most
from ...support.sizes import Size

T = TypeVar("T")
_COMPARED = 8
"""So that planning takes linear time, however many sizes cannot be compared."""


@dataclass(frozen=True)
class Lifetime:
    first: int
    last: int
    bytes: Size


@dataclass
class _Slot(Generic[T]):
    largest: list[Size] = field(default_factory=list)
    """Its tenants' sizes, less those that are surely no more than another."""
    typical: int = 0
    busy_until: int = -1
    tenants: list[T] = field(default_factory=list)

    def admit(self, key: T, life: Lifetime, facts: Facts) -> None:
        self.tenants.append(key)
        self.typical, self.busy_until = max(self.typical, sizes.estimate(life.bytes)), life.last
        older, recent = self.largest[:-_COMPARED], self.largest[-_COMPARED:]
        if not any(facts.proves(at_most(life.bytes, size)) for size in recent):
            kept = (size for size in recent if not facts.proves(at_most(size, life.bytes)))
            self.largest = [*older, *kept, life.bytes]

    def size(self, facts: Facts) -> Size:
        size = sizes.maximum(*self.largest)
        is_whole = facts.multiple(size) % ALIGNMENT == 0
        return size if is_whole else sizes.ceildiv(size, ALIGNMENT) * ALIGNMENT


def assign_offsets(lifetimes: Mapping[T, Lifetime], facts: Facts) -> tuple[dict[T, Size], Size]:
    """Each buffer's offset, and the arena's size. A slot is as large as its largest buffer."""
    slots: list[_Slot[T]] = []
    for key, life in sorted(lifetimes.items(), key=lambda pair: (pair[1].first, pair[1].last)):
        typical = sizes.estimate(life.bytes)

        def cost(slot: _Slot[T], typical: int = typical) -> tuple[int, int]:
            """Least growth, and then the most recently used, which is likeliest to be in cache."""
            return max(0, typical - slot.typical), -slot.busy_until

        slot = min((slot for slot in slots if slot.busy_until < life.first), key=cost, default=None)
        if slot is None:
            slots.append(slot := _Slot())
        slot.admit(key, life, facts)
    offsets: dict[T, Size] = {}
    total: Size = 0
    for slot in slots:
        offsets |= dict.fromkeys(slot.tenants, total)
        total += slot.size(facts)
    return offsets, total
