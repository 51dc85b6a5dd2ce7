"""Where the elements of an array lie."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from .algebra import (
    Call,
    Function,
    Shape,
    Size,
    as_call,
    calls,
    factors,
    floordiv,
    is_small_divisor,
    isolate,
    mod,
    terms,
)
from .unknowns import Variable


def linearize(indices: Iterable[Size], strides: Iterable[Size]) -> Size:
    """The offset of an element."""
    return rejoined(sum(index * stride for index, stride in zip(indices, strides, strict=True)))


def rejoined(offset: Size) -> Size:
    """Puts each `x // d * d + x % d` back together as `x`."""
    remainders = [f for f in factors(offset) if isinstance(f, Call) and f.function is Function.MOD]
    for remainder in sorted(remainders, key=lambda f: -len(f.key)):
        dividend, divisor = remainder.arguments
        scale, rest = isolate(offset, remainder)
        for quotient in _quotients(dividend, divisor):
            joined = rest + scale * (dividend - divisor * quotient)
            if len(set(calls(joined))) < len(set(calls(offset))):
                offset = joined
    return offset


def _quotients(dividend: Size, divisor: Size) -> Iterator[Size]:
    """The forms of a quotient: simplifying turns `x // a // b` into `x // (a * b)`."""
    yield floordiv(dividend, divisor)
    inner = as_call(dividend, Function.FLOORDIV)
    if inner and _is_count(divisor) and is_small_divisor(product := inner.arguments[1] * divisor):
        yield floordiv(inner.arguments[0], product)


def _is_count(size: Size) -> bool:
    """Whether its form shows that it is not negative."""
    is_plain = all(isinstance(x, Variable) and not x.is_signed for x in factors(size))
    return is_plain and all(scale > 0 for _, scale in terms(size))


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
