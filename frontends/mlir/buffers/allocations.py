"""Converts the ops that make and free memory. Lamina plans all memory, so freeing does nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseIntOrFPElementsAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from ....dialects import loop
from ....dialects.locations import located_at
from ....dialects.upstream import bufferization, memref
from ....dialects.upstream.elements import array_of
from ....lang.scalar import Scalar, as_scalar
from ....support import sizes
from ....support.constants import Constant
from ....support.errors import CompileError
from ....support.sizes import Shape
from ..scalars import constant, index
from .flows import is_memory
from .layouts import dense_layout, layout_for
from .memrefs import Memref, Value
from .nests import copy
from .translator import Converter, Translator, dtype_in


def _allocate(t: Translator, result: SSAValue, shape: Shape) -> Memref:
    holders = [t.memref(each) for each in t.flows.holders(result)]
    spec, layout = dtype_in(result.type)[shape], layout_for(result.type, shape)
    return t.memory.allocate(spec, layout, result, holders)


def _shape(t: Translator, type: Any, dynamic: Iterable[Scalar]) -> Shape:
    """The type's, with these in the places of its `?`. Any that are missing are 0."""
    given, declared = iter(dynamic), type.get_shape() if hasattr(type, "get_shape") else ()
    return t.memory.extents(
        [next(given, index(0)) if n == DYNAMIC_INDEX else index(n) for n in declared]
    )


def _alloc(t: Translator, op: Any) -> Sequence[Value]:
    return [_allocate(t, op.memref, _shape(t, op.memref.type, t.scalars(op.dynamic_sizes)))]


def _realloc(t: Translator, op: memref.ReallocOp) -> Sequence[Value]:
    old = t.memref(op.source)
    new = _allocate(t, op.result, _shape(t, op.result.type, t.scalars(op.operands[1:])))
    kept = (t.emitter.scope.facts.simplify(sizes.minimum(*old.shape, *new.shape)),)
    copy(t, replace(old, shape=kept), replace(new, shape=kept))
    return [new]


def _clone(t: Translator, op: Operation) -> Sequence[Value]:
    source = t.memref(op.operands[0])
    copy(t, source, new := _allocate(t, op.results[0], source.shape))
    return [new]


def _to_tensor(t: Translator, op: Operation) -> Sequence[Value]:
    """A tensor keeps the value that the memref has now, which takes a copy unless that is final."""
    later = op
    while later.name in (op.name, "memref.dealloc", "bufferization.dealloc") and later.next_op:
        later = later.next_op
    return [t.memref(op.operands[0])] if later.name == "func.return" else _clone(t, op)


def _poison(t: Translator, op: Operation) -> Sequence[Value]:
    """Any value will do."""
    (result,) = op.results
    if is_memory(result.type):
        return [_allocate(t, result, _shape(t, result.type, ()))]
    return [constant(np.zeros((), dtype_in(result.type).numpy))]


def _dealloc(t: Translator, op: bufferization.DeallocOp) -> Sequence[Value]:
    def is_owned(retained: SSAValue) -> Scalar:
        address, owned = index(t.memref(retained).address), as_scalar(False)
        for freed, condition in zip(op.memrefs, op.conditions, strict=True):
            owned |= t.scalar(condition) & (index(t.memref(freed).address) == address)
        return owned

    return [*map(is_owned, op.retained)]


def add_constants(t: Translator, function: FuncOp) -> None:
    """Gives each global and each constant tensor that a function uses a buffer, at its start."""
    made: dict[Attribute, Memref] = {}
    for op in function.walk():
        if op.name in ("memref.get_global", "arith.constant") and is_memory(op.results[0].type):
            (result,), key = op.results, op.properties.get("name") or op.properties["value"]
            with located_at(op):
                if key not in made:
                    is_global = op.name == "memref.get_global"
                    made[key] = _global(t, op) if is_global else _constant(t, array_of(key))
            t.values[result], t.memory.roots[result] = made[key], made[key].roots


def _constant(t: Translator, contents: np.ndarray) -> Memref:
    buffer = t.emitter.add(loop.ConstantOp.of(Constant.of(contents))).results[0]
    return Memref.whole(t.memory.add_root(buffer))


def _global(t: Translator, op: Any) -> Memref:
    name = op.name_.string_value()
    if not isinstance(found := t.program.symbols.get(name), memref.GlobalOp):
        raise CompileError(f"there is no memref.global @{name}")
    type, contents = found.type, found.initial_value
    if DYNAMIC_INDEX in (shape := type.get_shape()) or layout_for(type, shape) != dense_layout(
        shape
    ):
        raise CompileError(f"the global @{name} must have fixed sizes and row-major strides")
    if isinstance(contents, UnitAttr):
        made = _constant(t, np.broadcast_to(np.zeros((), dtype_in(type).numpy), shape))
    elif isinstance(contents, DenseIntOrFPElementsAttr):
        made = _constant(t, array_of(contents))
    else:
        raise CompileError(f"the file does not hold the contents of the global @{name}")
    made.roots[0].global_name = None if found.constant else name
    return made


CONVERTERS: Mapping[str, Converter] = {
    **dict.fromkeys(("memref.alloc", "memref.alloca"), _alloc),
    "memref.realloc": _realloc,
    "memref.get_global": lambda t, op: [t.values[op.memref]],
    "memref.dealloc": lambda t, op: (),
    "bufferization.dealloc": _dealloc,
    "bufferization.clone": _clone,
    "bufferization.to_tensor": _to_tensor,
    "ub.poison": _poison,
}
