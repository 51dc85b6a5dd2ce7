"""Offsets for buffers in one arena. Those whose lifetimes do not meet share a slot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ...support import sizes
from ...support.archive import ALIGNMENT
from ...support.facts import Facts
from ...support.sizes import Size

T = TypeVar("T")


@dataclass(frozen=True)
class Lifetime:
    first: int
    last: int
    bytes: Size


@dataclass
class _Slot(Generic[T]):
    size: Size = 0
    busy_until: int = -1
    tenants: list[T] = field(default_factory=list)


def assign_offsets(lifetimes: Mapping[T, Lifetime], facts: Facts) -> tuple[dict[T, Size], Size]:
    """Each buffer's offset, and the arena's size. A slot is as large as its largest buffer."""
    slots: list[_Slot[T]] = []
    for key, life in sorted(lifetimes.items(), key=lambda pair: (pair[1].first, pair[1].last)):
        aligned = facts.multiple(life.bytes) % ALIGNMENT == 0
        size = life.bytes if aligned else sizes.ceildiv(life.bytes, ALIGNMENT) * ALIGNMENT

        def cost(slot: _Slot[T], size: Size = size) -> tuple[int, int]:
            """Least growth, and then the most recently used, which is likeliest to be in cache."""
            return max(0, sizes.estimate(size - slot.size)), -slot.busy_until

        slot = min((slot for slot in slots if slot.busy_until < life.first), key=cost, default=None)
        if slot is None:
            slots.append(slot := _Slot(size))
        slot.size, slot.busy_until = facts.simplify(sizes.maximum(slot.size, size)), life.last
        slot.tenants.append(key)
    offsets: dict[T, Size] = {}
    total: Size = 0
    for slot in slots:
        offsets |= dict.fromkeys(slot.tenants, total)
        total += slot.size
    return offsets, total
