"""The memory of one session: its state with the spare room, and the arguments that point to it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .image import address_of
from .memory import corner, untouched
from .state import JOURNAL_ENTRY, JOURNAL_HEADER, generous_room
from .steps import Slot, StepSizes


class _Side(NamedTuple):
    """One of the two ways round in which a session passes the states that swap buffers."""

    arrays: list[np.ndarray]
    """What holds each state before the step. One that swaps is flat."""
    words: Any
    """The entry's arguments."""


class Position(NamedTuple):
    """All that a step changes, so that one assignment commits it."""

    extents: tuple[int, ...]
    side: _Side
    other: _Side


class Rooms:
    """Holds a state. Its work at each step does not grow with the number of tensors."""

    def __init__(
        self, steps: StepSizes, extents: Sequence[int], values: Callable[[int], np.ndarray | None]
    ) -> None:
        """`values` gives the start of each slot by its number, or None for zeros. It is copied."""
        self._steps, signature, arrays = steps, steps.signature, list[np.ndarray]()
        for number, slot in enumerate(steps.slots):
            array = untouched(steps.shape_of(slot, extents), slot.before.dtype.numpy)
            if (value := values(number)) is not None:
                array[...] = value
            arrays.append(array if slot.pair.in_place else array.reshape(-1))
        count = len(signature.symbols) + len(signature.inputs) + len(signature.outputs) + 1
        sides = (_Side(list(arrays), (ctypes.c_int64 * count)()) for _ in range(2))
        self.position = Position(tuple(extents), *sides)
        self.limits: tuple[int, ...] | None = None
        """How much of each of the step's `needs` there is. None until the words are ready."""
        self.capacities: tuple[int, ...] = (0,) * len(signature.rooms)
        self._rooms = [0] * len(steps.needs)
        self._journals: list[tuple[np.ndarray, np.ndarray]] = []

    def value(self, number: int) -> np.ndarray:
        """A view of one slot's state."""
        slot, (extents, side, _) = self._steps.slots[number], self.position
        return _held(slot, side.arrays[number], self._steps.shape_of(slot, extents))

    def truncate(self, extents: Sequence[int]) -> None:
        """Keeps the start of each state. Only one that is not updated in place must move."""
        _, side, other = self.position
        arrays = list(side.arrays)
        for number, slot in enumerate(self._steps.slots):
            old, shape = self.value(number), self._steps.shape_of(slot, extents)
            if shape != old.shape and slot.pair.capacity is None:
                kept = corner(old, shape).copy()
                arrays[number], self.limits = kept if slot.pair.in_place else kept.reshape(-1), None
        self.position = Position(tuple(extents), side._replace(arrays=arrays), other)

    def make_room(self, needs: Sequence[int]) -> None:
        """Raises a `MemoryError`, with the state as it was, if there cannot be that much room."""
        pairs = list(zip(needs, self._rooms, strict=True))
        try:
            self._resize([room if need <= room else generous_room(need) for need, room in pairs])
        except MemoryError:
            self._resize([*map(max, pairs)])

    def _resize(self, rooms: list[int]) -> None:
        steps, (extents, side, other) = self._steps, self.position
        signature, room_for = steps.signature, dict(zip(steps.needs, rooms, strict=True))
        capacities = {name: room_for[least] for name, least in signature.rooms.items()}
        self.limits = None

        def flat(output: int) -> np.ndarray:
            spec = signature.outputs[output].spec
            return untouched((room_for[spec.count],), spec.dtype.numpy)

        def new_home(slot: Slot, old: np.ndarray) -> np.ndarray:
            if not slot.pair.in_place:
                return old if old.size >= room_for[slot.after.count] else flat(slot.output)
            shape = slot.pair.room(old.shape, capacities.get(slot.pair.capacity or "", 0))
            return old if shape == old.shape else untouched(shape, old.dtype)

        # New pages cost nothing yet, and each old array is freed as soon as it has been copied.
        homes = [*map(new_home, steps.slots, side.arrays)]
        spares = [None if slot.pair.in_place else flat(slot.output) for slot in steps.slots]
        self._journals = [(flat(n), flat(n + 1)) for n in signature.journals]
        for number, (slot, home, spare) in enumerate(zip(steps.slots, homes, spares, strict=True)):
            if home is not side.arrays[number]:
                _held(slot, home, steps.shape_of(slot, extents))[...] = self.value(number)
            side.arrays[number], other.arrays[number] = home, home if spare is None else spare
        self._point(side, other)
        self._point(other, side)
        self.capacities, self._rooms = tuple(capacities.values()), rooms
        self.limits = tuple(rooms)

    def _point(self, side: _Side, other: _Side) -> None:
        signature = self._steps.signature
        inputs = len(signature.symbols)
        outputs = inputs + len(signature.inputs)
        for slot, old, new in zip(self._steps.slots, side.arrays, other.arrays, strict=True):
            side.words[inputs + slot.input] = address_of(old)
            side.words[outputs + slot.output] = address_of(new)
        for n, journal in zip(signature.journals, self._journals, strict=True):
            side.words[outputs + n : outputs + n + 2] = [*map(address_of, journal)]

    def clear_journals(self) -> None:
        for words, _ in self._journals:
            words[0] = words[1] = 0

    def undo(self) -> None:
        """Puts back what the last step has overwritten."""
        arrays = self.position.side.arrays
        for words, saved in self._journals:
            count, end = words[:JOURNAL_HEADER].tolist()
            entries = words[JOURNAL_HEADER:][: count * JOURNAL_ENTRY].reshape(-1, JOURNAL_ENTRY)
            for number, offset, length in reversed(entries.tolist()):
                arrays[number].reshape(-1)[offset : offset + length] = saved[end - length : end]
                end -= length


def _held(slot: Slot, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return corner(array, shape) if slot.pair.in_place else array[: math.prod(shape)].reshape(shape)
