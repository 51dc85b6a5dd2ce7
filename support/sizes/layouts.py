"""Where the elements of an array lie."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from .algebra import Call, Function, Shape, Size, calls, factors, floordiv, isolate, mod


def linearize(indices: Iterable[Size], strides: Iterable[Size]) -> Size:
    """The offset of an element, with `x // d * d + x % d` put back together as `x`."""
    offset: Size = sum(index * stride for index, stride in zip(indices, strides, strict=True))
    remainders = [f for f in factors(offset) if isinstance(f, Call) and f.function is Function.MOD]
    for remainder in sorted(remainders, key=lambda f: -len(f.key)):
        dividend, divisor = remainder.arguments
        scale, rest = isolate(offset, remainder)
        joined = rest + scale * (dividend - divisor * floordiv(dividend, divisor))
        if len(set(calls(joined))) < len(set(calls(offset))):
            offset = joined
    return offset


def row_major(shape: Shape) -> Shape:
    """The strides, in elements, of a dense array in C's order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def delinearize(position: Size, shape: Sequence[Size]) -> list[Size]:
    """The indices of a position in row-major order. The first is not wrapped around."""
    indices = list[Size]()
    for extent in reversed(shape[1:]):
        indices.insert(0, mod(position, extent))
        position = floordiv(position, extent)
    return [position, *indices][: len(shape)]
