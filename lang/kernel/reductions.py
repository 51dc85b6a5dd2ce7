"""Totals in a parallel loop: names that the loop only updates, as in `total += x[i]`.

The loop is cut into chunks, each with totals of its own, which are then combined in order. The
sizes alone decide the chunks, so the bits are the same on every run and for any number of threads.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.axes import Axis
from ..operator import Operator
from ..scalar import Scalar, as_scalar
from ..tensor import Tensor
from . import prelude
from .functions import Builtin
from .numbers import as_number, is_weak

if TYPE_CHECKING:
    from .expressions import Evaluator

_SCALAR_CHUNKS, _ARRAY_CHUNKS = 64, 8
_MAX_COPIED = 1 << 22
"""The most elements that all the chunks' copies of an array have, unless there are just two."""
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "add",
    ast.Mult: "multiply",
    ast.BitXor: "bitwise_xor",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
}
_EXTREMES = {min: "minimum", max: "maximum", np.minimum: "minimum", np.maximum: "maximum"}
_COMPARISONS: dict[type[ast.AST], tuple[str, str]] = {
    **dict.fromkeys((ast.Lt, ast.LtE), ("less", "greater")),
    **dict.fromkeys((ast.Gt, ast.GtE), ("greater", "less")),
}
_IDENTITIES = {"add": 0, "multiply": 1, "bitwise_xor": 0}
"""The other combiners do not mind a term twice, so each chunk starts with the total so far."""


@dataclass(frozen=True)
class _Update:
    combiner: str
    """An operator's name. With a comparison, a term that passes it replaces the total."""
    target: ast.expr
    reads: tuple[ast.expr, ...] = ()
    """Where the statement reads the total."""


def find_totals(evaluate: Evaluator, loop: ast.For) -> dict[str, str]:
    """The names that the loop does nothing with but update, each with its one combiner."""
    combiners, explained = defaultdict[str, set[str]](set), set[ast.AST]()
    for node in (inner for statement in loop.body for inner in _walk(evaluate, statement)):
        if isinstance(node, _Update):
            owners = [*map(_owner, (node.target, *node.reads))]
            if isinstance(owner := owners[0], ast.Name):
                combiners[owner.id].add(node.combiner)
                explained.update(owners)
        elif isinstance(node, ast.Attribute) and node.attr in ("shape", "size", "ndim", "dtype"):
            explained.add(node.value)
        elif isinstance(node, ast.Call) and _function(evaluate, node) is len:
            explained.update(node.args)
    nodes = (inner for node in (loop.target, *loop.body) for inner in ast.walk(node))
    used = {x.id for x in nodes if isinstance(x, ast.Name) and x not in explained}
    return {name: min(x) for name, x in combiners.items() if len(x) == 1 and name not in used}


def _walk(evaluate: Evaluator, root: ast.AST) -> Iterator[ast.AST | _Update]:
    """The nodes, and the updates that they make."""
    for node in ast.walk(root):
        yield node
        if update := _update(evaluate, node):
            yield update


def _owner(node: ast.expr) -> ast.expr:
    return _owner(node.value) if isinstance(node, ast.Subscript) else node


def _is_same(a: ast.expr, b: ast.expr) -> bool:
    return ast.unparse(a) == ast.unparse(b)


def _function(evaluate: Evaluator, call: ast.Call) -> Any:
    """The function that is called, if it is from outside the kernel."""
    root = call.func.value if isinstance(call.func, ast.Attribute) else call.func
    if not isinstance(root, ast.Name) or evaluate.source.is_local(root.id):
        return None
    try:
        found = evaluate.source.captured(root.id)
    except CompileError:
        return None
    return getattr(found, call.func.attr, None) if isinstance(call.func, ast.Attribute) else found


def _update(evaluate: Evaluator, node: ast.AST) -> _Update | None:
    match node:
        case ast.AugAssign(target, op) if type(op) in _OPERATORS:
            return _Update(_OPERATORS[type(op)], target)
        case ast.Assign([target], ast.BinOp(op=op) as value) if type(op) in _OPERATORS:
            combiner = _OPERATORS[type(op)]
            found = (x for x in _terms(value, combiner) if _is_same(x, target))
            return next((_Update(combiner, target, (x,)) for x in found), None)
        case ast.Assign([target], ast.Call(args=[_, _, *_], keywords=[]) as call):
            function = _function(evaluate, call)
            known = (name for each, name in _EXTREMES.items() if each is function)
            name = function.name if isinstance(function, Operator) else next(known, None)
            found = (x for x in call.args if name in _EXTREMES.values() and _is_same(x, target))
            return next((_Update(str(name), target, (x,)) for x in found), None)
        case ast.If(ast.Compare(left, [op], [right]), [ast.Assign([target], value)], []):
            sides = (left, right), (right, left)
            for (term, total), name in zip(sides, _COMPARISONS.get(type(op), ()), strict=False):
                if _is_same(term, value) and _is_same(total, target):
                    return _Update(name, target, (total,))
    return None


def _terms(node: ast.expr, combiner: str) -> Iterator[ast.expr]:
    """The operands of a chain of one operator, but for those that are subtracted."""
    while isinstance(node, ast.BinOp) and _OPERATORS.get(type(node.op)) == combiner:
        if not isinstance(node.op, ast.Sub):
            yield node.right
        node = node.left
    yield node


class Total:
    """One total of one loop, and the buffer that has a part of it for each chunk."""

    def __init__(self, evaluate: Evaluator, name: str, combiner: str) -> None:
        self.evaluate, self.tracer = evaluate, evaluate.tracer
        self.name, self.combiner, self.before = name, combiner, evaluate.variables.read(name)
        self._outer, self._is_weak = self.tracer.emitter.scope, False
        self._parts: Tensor | None = None

    @property
    def most_chunks(self) -> Size:
        if not isinstance(self.before, Tensor):
            return _SCALAR_CHUNKS
        affordable = _MAX_COPIED // sizes.maximum(self.before.size, 1)
        return sizes.minimum(sizes.maximum(affordable, 2), _ARRAY_CHUNKS)

    def _allocate(self, count: Size, spec: TensorSpec) -> Tensor:
        with self.tracer.emitter.inside(self._outer):
            array = self.tracer.arrays.allocate(spec.dtype[(count, *spec.shape)])
        self._parts = self.tracer.tensor(array)
        return self._parts

    def start(self, chunk: Axis) -> Any:
        """The value that the name has as a chunk starts."""
        before, identity = self.before, _IDENTITIES.get(self.combiner)
        if not isinstance(before, Tensor):
            if identity is None:
                return before
            kind = {"f": float, "b": bool}.get(as_scalar(before).dtype.kind, int)
            return kind(identity) if is_weak(before) else as_scalar(before).dtype(identity)
        parts = self._allocate(chunk.extent, TensorSpec(before.dtype, before.shape))
        own = parts.subscript((chunk.index,))
        self.tracer.assign(own, before if identity is None else as_scalar(before.dtype(identity)))
        return self.tracer.tensor(self.tracer.arrays.private(self.tracer.array(own)))

    def end(self, chunk: Axis, value: Any) -> None:
        if not isinstance(value, Tensor):
            part = as_number(value)
            self._is_weak, parts = part.weak, self._allocate(chunk.extent, part.dtype[()])
            self.tracer.arrays.store(self.tracer.array(parts), [chunk.index], part)

    def finish(self) -> Any:
        """The value that the name has after the loop."""
        fold = prelude.fold_in_place if isinstance(self.before, Tensor) else prelude.fold
        total = self.evaluate.call(
            fold, self.before, self._parts, Builtin((self.combiner, self._is_weak), self._combine)
        )
        return self.before if total is None else total

    def _combine(self, total: Any, part: Any) -> Any:
        part = replace(part, weak=self._is_weak) if isinstance(part, Scalar) else part
        library = self.tracer.library
        if self.combiner not in ("less", "greater"):
            return self.evaluate.apply(library[self.combiner], total, part)
        wins = self.evaluate.apply(library[self.combiner], part, total)
        return self.evaluate.apply(library["where"], wins, part, total)
