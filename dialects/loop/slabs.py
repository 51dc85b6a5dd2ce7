"""Proves that two views share no element, where they are slabs of one buffer.

A slab has its buffer's strides, and all of its extents but one. A concatenation's parts are slabs.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, product

from xdsl.ir import SSAValue

from ...support.sizes.facts import Facts, at_most
from .memory import ViewOp
from .types import buffer_of


def _cuts(buffer: SSAValue) -> Iterator[ViewOp]:
    """The views that keep their source's strides, among those that lead to a buffer."""
    while isinstance(view := buffer.owner, ViewOp) and view.keeps_dtype:
        if buffer_of(buffer).strides == buffer_of(buffer := view.source).strides:
            yield view


def lie_apart(first: SSAValue, second: SSAValue, facts: Facts) -> bool:
    """Whether they lie in slabs of one buffer, of which one ends before the other starts."""
    siblings = ((a, b) for a, b in product(_cuts(first), _cuts(second)) if a.source is b.source)
    return any(_precedes(a, b, facts) or _precedes(b, a, facts) for a, b in siblings)


def _precedes(first: ViewOp, second: ViewOp, facts: Facts) -> bool:
    whole, low, high = (buffer_of(x) for x in (first.source, first.result, second.result))
    shapes = zip(whole.spec.shape, low.spec.shape, high.spec.shape, whole.strides, strict=True)
    cut = [(room, a, b, step) for room, a, b, step in shapes if not room == a == b]
    if len(cut) != 1:
        return False
    ((room, a, b, step),), start, later = cut, first.start, second.start
    marks = 0, start, start + a * step, later, later + b * step, room * step
    return all(facts.proves(at_most(*pair)) for pair in pairwise(marks))
