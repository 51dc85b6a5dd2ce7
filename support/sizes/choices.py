"""Sizes that choose among others: a minimum, a maximum and a broadcast."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from .algebra import (
    Call,
    Function,
    Size,
    as_call,
    constant_term,
    floordiv,
    key_of,
    mod,
    of_factor,
    remembered,
)


def _flatten(function: Function, sizes: Iterable[Size]) -> Iterator[Size]:
    for size in sizes:
        inner = as_call(size, function)
        yield from inner.arguments if inner else (size,)


def _commutative(function: Function, sizes: Iterable[Size]) -> Size:
    arguments = tuple(sorted(set(sizes), key=key_of))
    return arguments[0] if len(arguments) == 1 else of_factor(Call(function, arguments))


@remembered
def _extreme(function: Function, *sizes: Size) -> Size:
    choose = min if function is Function.MIN else max
    best: dict[Size, int] = {}  # sizes that differ by a constant compete directly
    for size in _flatten(function, sizes):
        offset = constant_term(size)
        base = size - offset
        best[base] = choose(best.get(base, offset), offset)
    return _commutative(function, (base + offset for base, offset in best.items()))


def minimum(*sizes: Size) -> Size:
    return _extreme(Function.MIN, *sizes)


def maximum(*sizes: Size) -> Size:
    return _extreme(Function.MAX, *sizes)


def broadcast(*sizes: Size) -> Size:
    stretched = [size for size in _flatten(Function.BROADCAST, sizes) if size != 1]
    constants = [size for size in stretched if isinstance(size, int)]
    if len(constants) == len(stretched):
        return min(constants, default=1)
    return _commutative(Function.BROADCAST, stretched)


def call(function: Function, arguments: Iterable[Size]) -> Size:
    """Any of the functions, of these sizes, in its simplest form."""
    return _CONSTRUCTORS[function](*arguments)


_CONSTRUCTORS: Mapping[Function, Callable[..., Size]] = {
    Function.FLOORDIV: floordiv,
    Function.MOD: mod,
    Function.MIN: minimum,
    Function.MAX: maximum,
    Function.BROADCAST: broadcast,
}
