"""Where the elements of an array lie."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from .algebra import (
    Call,
    Factor,
    Function,
    Shape,
    Size,
    as_call,
    calls,
    divide_terms,
    factors,
    floordiv,
    is_small_divisor,
    isolate,
    mod,
    terms,
)
from .facts import Facts
from .substitution import map_factors
from .unknowns import Variable


def linearize(indices: Iterable[Size], strides: Iterable[Size]) -> Size:
    """The offset of an element, with `x // d * d + x % d` put back together as `x`."""
    offset: Size = sum(index * stride for index, stride in zip(indices, strides, strict=True))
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


def recombined(offset: Size, facts: Facts) -> Size:
    """An offset with the divisions that cancel taken out, however each index was simplified.

    It writes each remainder with a quotient, and each quotient in one form.
    """

    def image(factor: Factor) -> Size | None:
        if isinstance(factor, Variable) or not factor.function.divides:
            return None
        dividend, divisor = (map_factors(each, image) for each in factor.arguments)
        if not _is_count(divisor):
            return None
        quotient = facts.simplify(_one_division(dividend, divisor))
        return quotient if factor.function is Function.FLOORDIV else dividend - divisor * quotient

    joined = map_factors(offset, image)
    return joined if len(set(calls(joined))) < len(set(calls(offset))) else offset


def _one_division(dividend: Size, divisor: Size) -> Size:
    """`(x // a + y) // b` as `(x + a * y) // (a * b)`, where that is far from wrapping."""
    whole, rest = divide_terms(dividend, divisor)
    for call in factors(rest):
        if isinstance(call, Call) and call.function is Function.FLOORDIV:
            (scale, others), (inner, step) = isolate(rest, call), call.arguments
            is_small = others == 0 or (isinstance(step, int) and step < 2**15)
            if scale == 1 and is_small and _is_count(step) and is_small_divisor(step * divisor):
                return whole + _one_division(inner + step * others, step * divisor)
    return floordiv(dividend, divisor)
