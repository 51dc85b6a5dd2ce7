"""Converts the ops that load and store one element."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ....dialects import primitives
from ....dialects.primitives.floats import MAXNUMF, MINNUMF
from ....dialects.upstream import memref
from ....lang.scalar import Scalar
from ....support.sizes import Size
from ..scalars import apply_primitive
from .arithmetic import map_results
from .memrefs import Memref, Value
from .translator import Converter, Translator

_COMBINERS = {
    "addf": primitives.ADDF,
    "addi": primitives.ADDI,
    "andi": primitives.ANDI,
    "maximumf": primitives.MAXIMUMF,
    "maxnumf": MAXNUMF,
    "maxs": primitives.MAXSI,
    "maxu": primitives.MAXUI,
    "minimumf": primitives.MINIMUMF,
    "minnumf": MINNUMF,
    "mins": primitives.MINSI,
    "minu": primitives.MINUI,
    "mulf": primitives.MULF,
    "muli": primitives.MULI,
    "ori": primitives.ORI,
    "xori": primitives.XORI,
}


def combiner(kind: int) -> primitives.Primitive | None:
    """The primitive for one of MLIR's numbered ways to combine. None is `assign`."""
    return _COMBINERS.get(memref.ATOMIC_KINDS[kind])


def _element(t: Translator, op: Any) -> tuple[Memref, list[Size | SSAValue]]:
    is_affine, source = op.dialect_name() == "affine", t.memref(op.memref)
    indices = map_results(t, op.map, op.indices) if is_affine else t.scalars(op.indices)
    return source, t.memory.positions(source, indices)


def _load(t: Translator, op: Any) -> Sequence[Value]:
    return [t.memory.load(*_element(t, op))]


def _extract(t: Translator, op: Operation) -> Sequence[Value]:
    source, indices = t.memref(op.operands[0]), t.scalars(op.operands[1:])
    return [t.memory.load(source, t.memory.positions(source, indices))]


def _store(t: Translator, op: Any) -> Sequence[Value]:
    t.memory.store(t.scalar(op.value), *_element(t, op))
    return ()


def _update(t: Translator, op: Any, function: Callable[[Scalar], Scalar]) -> tuple[Scalar, Scalar]:
    """Returns the old element and the new. A parallel loop that holds an atomic op runs in turn."""
    element = _element(t, op)
    new = function(old := t.memory.load(*element))
    t.memory.store(new, *element)
    return old, new


def _atomic_rmw(t: Translator, op: memref.AtomicRMWOp) -> Sequence[Value]:
    value, join = t.scalar(op.value), combiner(op.kind.value.data)
    return _update(t, op, lambda old: apply_primitive(join, old, value) if join else value)[:1]


def _generic_atomic_rmw(t: Translator, op: memref.GenericAtomicRMWOp) -> Sequence[Value]:
    def body(old: Scalar) -> Scalar:
        (new,) = t.run(op.body, [old])
        assert isinstance(new, Scalar)
        return new

    return _update(t, op, body)[1:]


CONVERTERS: Mapping[str, Converter] = {
    **dict.fromkeys(("memref.load", "affine.load"), _load),
    **dict.fromkeys(("memref.store", "affine.store"), _store),
    **dict.fromkeys(("memref.prefetch", "affine.prefetch"), lambda t, op: ()),
    "tensor.extract": _extract,
    "memref.atomic_rmw": _atomic_rmw,
    "memref.generic_atomic_rmw": _generic_atomic_rmw,
}
