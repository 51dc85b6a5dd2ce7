"""Sequences whose length is found as the program runs, and how sequences cross control flow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from ... import ops
from ...lang.bodies import Body
from ...lang.indexing import from_start
from ...lang.measure import measure
from ...lang.tensor import Tensor
from ...lang.tracer import Tracer, known_facts, require
from ...ops.shapes import normalize_axis
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.facts import at_most, equal, less
from .precision import declared_as, widened

T = TypeVar("T")


@dataclass(frozen=True)
class Items:
    """What all the tensors of a sequence have in common."""

    dtype: DType
    shape: tuple[Size | None, ...]
    """None where they may differ."""

    def joined(self, other: Items) -> Items:
        if self.dtype is not other.dtype or len(self.shape) != len(other.shape):
            raise CompileError(
                "the tensors of a sequence whose length is not fixed must agree in dtype and rank"
            )
        pairs = zip(self.shape, other.shape, strict=True)
        shape = (a if None not in (a, b) and _are_equal(a, b) else None for a, b in pairs)
        return Items(self.dtype, tuple(shape))


def _are_equal(a: Any, b: Any) -> bool:
    return known_facts().proves(equal(a, b))


def _numbers(values: Any) -> Tensor:
    return ops.asarray(np.array(values, object))


@dataclass(frozen=True)
class Packed:
    """A sequence as two tensors, to both of which a loop can append in place."""

    items: Items
    flat: Tensor
    """The elements of each tensor in turn. 16-bit floats are float32 here."""
    shapes: Tensor
    """For each tensor, a row with its number of elements and then its extents."""

    @staticmethod
    def of(tensors: Sequence[Tensor], items: Items | None = None) -> Packed:
        """An empty sequence needs the `items`."""
        for x in tensors:
            items = Items(x.dtype, x.shape).joined(items or Items(x.dtype, x.shape))
        if items is None:
            raise CompileError("the sequence is empty")
        if not tensors:
            shapes = ops.zeros((0, 1 + len(items.shape)), DType.i64)
            return Packed(items, widened(ops.zeros((0,), items.dtype)), shapes)
        flat = [ops.ravel(widened(x)) for x in tensors]
        shapes = _numbers([[x.size, *x.shape] for x in tensors])
        return Packed(items, ops.concatenate(flat) if flat[1:] else flat[0], shapes)

    @property
    def length(self) -> Size:
        return self.shapes.shape[0]

    def at(self, position: Size) -> Tensor:
        position = self._position(position, 0)
        shape = [
            measure(self.shapes[position, 1 + axis])[0] if size is None else size
            for axis, size in enumerate(self.items.shape)
        ]
        elements = ops.narrow(self.flat, 0, self._start(position), math.prod(shape))
        return declared_as(elements.reshape(shape), self.items.dtype)

    def inserted(self, x: Tensor, position: Size | None) -> Packed:
        """None is the end."""
        new = Packed.of([x], self.items)
        if position is None:
            return self._joined(new.items, self, new)
        position = self._position(position, 1)
        return self._joined(new.items, self._before(position), new, self._from(position))

    def erased(self, position: Size) -> Packed:
        position = self._position(position, 0)
        return self._joined(self.items, self._before(position), self._from(position + 1))

    def stacked(self, axis: int) -> Tensor:
        shape = [*map(self._common_extent, range(len(self.items.shape)))]
        rows = self.flat.reshape(self.length, *shape)
        return declared_as(ops.moveaxis(rows, 0, axis), self.items.dtype)

    def concatenated(self, axis: int) -> Tensor:
        axis = normalize_axis(axis, len(self.items.shape))
        if (extent := self.items.shape[axis]) is not None:
            rows = widened(self.stacked(axis))
            shape = (*rows.shape[:axis], self.length * extent, *rows.shape[axis + 2 :])
            return declared_as(rows.reshape(shape), self.items.dtype)
        extents = self.shapes[:, 1 + axis]
        (total,) = measure(ops.sum(extents))
        shape = [
            total if n == axis else self._common_extent(n) for n in range(len(self.items.shape))
        ]
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        if outer == 1:
            return declared_as(self.flat.reshape(shape), self.items.dtype)
        ends = ops.cumsum(extents)
        owners = ops.searchsorted(ends, ops.arange(total), "right")
        lengths, firsts = extents[owners], (ends - extents)[owners]
        # Each tensor holds its own part of every row, one after another.
        places = outer * firsts + ops.arange(outer)[:, None] * lengths + ops.arange(total) - firsts
        joined = self.flat.reshape(outer * total, inner)[places]
        return declared_as(joined.reshape(shape), self.items.dtype)

    def _common_extent(self, axis: int) -> Size:
        if (size := self.items.shape[axis]) is None:
            extents = self.shapes[:, 1 + axis]
            size, total = measure(ops.stack([ops.max(extents), ops.sum(extents)]))
            reason = f"the tensors of a sequence must agree on axis {axis} to be joined"
            require(equal(size * self.length, total), reason)
        return size

    def _position(self, position: Size, past_the_end: int) -> Size:
        """From the start. A negative one counts from the end."""
        for condition in (
            at_most(-self.length, position),
            less(position, self.length + past_the_end),
        ):
            require(condition, "a position is outside its sequence")
        return from_start(position, self.length)

    def _start(self, position: Size) -> Size:
        if None in self.items.shape:
            return measure(ops.sum(self.shapes[:position, 0]))[0]
        return position * math.prod(size for size in self.items.shape if size is not None)

    def _before(self, position: Size) -> Packed:
        return Packed(self.items, self.flat[: self._start(position)], self.shapes[:position])

    def _from(self, position: Size) -> Packed:
        return Packed(self.items, self.flat[self._start(position) :], self.shapes[position:])

    @staticmethod
    def _joined(items: Items, *parts: Packed) -> Packed:
        flat, shapes = [x.flat for x in parts], [x.shapes for x in parts]
        return Packed(items, ops.concatenate(flat), ops.concatenate(shapes))


_Form = int | Items | None
"""How a value crosses: a tensor as itself, a list of this length as its tensors, or packed."""


class _WidenedError(Exception):
    """A value did not fit the form that earlier ones had, so the trace must start again."""


class Crossing:
    """Turns the values that cross a branch or a loop into tensors, and back.

    Each place has the simplest form that fits all the values that have come to it.
    """

    def __init__(self, kind: str) -> None:
        self._kind, self._forms = kind, list[_Form]()
        self._seen: dict[int, list[Items]] = {}
        """For each place, the tensors in all the sequences that have come to it."""

    def settle(self, trace: Callable[[], T]) -> T:
        """Repeats a trace until the forms stay as they are."""
        while True:
            with suppress(_WidenedError):
                return trace()

    def flattened(self, values: Sequence[Any]) -> list[Tensor]:
        if any(value is None for value in values):
            raise CompileError(f"an empty optional cannot pass through {self._kind}")
        for place, value in enumerate(values):
            for items in map(_seen_outside, _kinds_in(value)):
                self._seen.setdefault(place, []).append(items)
        if not self._forms:
            self._forms = [*map(_first_form, values)]
        if len(values) != len(self._forms):
            raise CompileError(
                f"{self._kind} has {len(self._forms)} values, and then {len(values)}"
            )
        forms = [*map(self._form, range(len(values)), values, self._forms)]
        if forms != self._forms:
            self._forms = forms
            raise _WidenedError
        return [x for pair in zip(values, forms, strict=True) for x in _parts(*pair)]

    def restored(self, tensors: Sequence[Tensor]) -> list[Any]:
        """The values, and then any more tensors as they are."""
        rest, values = iter(tensors), list[Any]()
        for form in self._forms:
            if isinstance(form, Items):
                values.append(Packed(form, widened(next(rest)), next(rest)))
            else:
                values.append(next(rest) if form is None else [next(rest) for _ in range(form)])
        return [*values, *rest]

    def _form(self, place: int, value: Any, earlier: _Form) -> _Form:
        if (earlier is None) != isinstance(value, Tensor):
            raise CompileError(f"a value of {self._kind} is both a tensor and a sequence")
        if earlier is None or (isinstance(value, list) and earlier == len(value)):
            return earlier
        seen = self._seen[place]
        return reduce(Items.joined, seen, earlier if isinstance(earlier, Items) else seen[0])


def _first_form(value: Any) -> _Form:
    if isinstance(value, Packed):
        return _seen_outside(value.items)
    return len(value) if isinstance(value, list) else None


def _kinds_in(value: Any) -> list[Items]:
    if isinstance(value, Packed):
        return [value.items]
    return [Items(x.dtype, x.shape) for x in value] if isinstance(value, list) else []


def _seen_outside(items: Items) -> Items:
    """Without the sizes that exist only in the body that is being traced."""
    body = Tracer.current()
    own = (x is not None and isinstance(body, Body) and body.is_own(x) for x in items.shape)
    pairs = zip(items.shape, own, strict=True)
    return replace(items, shape=tuple(None if is_own else x for x, is_own in pairs))


def _parts(value: Any, form: _Form) -> Sequence[Tensor]:
    if not isinstance(form, Items):
        return [value] if form is None else value
    packed = value if isinstance(value, Packed) else Packed.of(value, form)
    return packed.flat, packed.shapes
