"""Lists the built-in primitives, and finds the primitive that an op applies."""

from __future__ import annotations

import copyreg
import pickle
from collections.abc import Mapping
from functools import cache
from typing import Any

from xdsl.dialects import arith, math
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException

from ..scalars import unpack_type
from . import (
    bits,
    comparisons,
    conversions,
    divisions,
    dot,
    exponentials,
    floats,
    integers,
    library,
    trigonometry,
)
from .ops import PrimitiveOp
from .record import Primitive, Spelling

_FAMILIES = (
    *(integers, divisions, bits, floats, library, exponentials, trigonometry),
    *(comparisons, conversions),
)

_NAMED = (x for each in _FAMILIES for x in vars(each).values() if isinstance(x, Primitive))

BUILTIN = (*dict.fromkeys(_NAMED), *dot.DOTS.values())
COMBINERS: Mapping[str, Primitive] = {each.name: each for each in BUILTIN if each.identity}
"""The primitives that can reduce, by the name that `loop.reduce` gives them in text."""
APPROXIMATED: Mapping[str, Primitive] = {each.name: each for each in BUILTIN if each.approximation}
"""The primitives that have an approximation, by name."""
OPS = tuple(dict.fromkeys(x.spelling.op for x in BUILTIN if issubclass(x.spelling.op, PrimitiveOp)))
"""The ops that the primitives add to the `loop` dialect."""

_UPSTREAM_OPS = frozenset((*arith.Arith.operations, *math.Math.operations))


def _numbered(number: int) -> Primitive:
    return BUILTIN[number]


def _pickled(primitive: Primitive) -> Any:
    """A record is known by its identity, so a pickle holds only its place in the list."""
    if primitive not in BUILTIN:
        raise pickle.PicklingError(f"the primitive {primitive} is an author's")
    return _numbered, (BUILTIN.index(primitive),)


copyreg.pickle(Primitive, _pickled)


@cache
def _spelled_by(kind: type[Operation]) -> list[tuple[Spelling, Primitive]]:
    """The primitives that a class of op may stand for, in the order of the op's results."""
    spellings = ((x, each) for each in BUILTIN for x in (each.spelling, *each.also_spelled))
    return sorted((x for x in spellings if x[0].op is kind), key=lambda x: x[0].result)


def primitives_of(op: Operation) -> tuple[Primitive, ...]:
    """The primitive that gives each of an op's results, or nothing if it is another kind of op."""
    if type(op) in _UPSTREAM_OPS:
        return tuple(each for spelling, each in _spelled_by(type(op)) if spelling.matches(op))
    return (op.primitive,) if isinstance(op, PrimitiveOp) else ()


def verify_upstream(op: Operation) -> None:
    """Refuses an op of `arith` or `math` that is valid upstream, but that Lamina cannot compile."""
    if type(op) not in _UPSTREAM_OPS:
        return
    if isinstance(op, arith.ConstantOp):
        if unpack_type(op.result.type)[1]:
            raise VerifyException("a constant is a scalar, which vector.broadcast can spread")
    elif primitives := primitives_of(op):
        for primitive, result in zip(primitives, op.results, strict=True):
            _verify_types(primitive, op.operand_types, result.type)
    else:
        raise VerifyException("Lamina has no primitive for it")


@cache
def _verify_types(primitive: Primitive, operands: tuple[Attribute, ...], result: Attribute) -> None:
    primitive.verify(operands, result)
