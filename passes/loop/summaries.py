"""What a hand-written nest of loops writes, as one expression for each element.

The nest is run on expressions in place of numbers. A loop whose index picks the element is an axis
of the result, and one that accumulates into an element is a reduction.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import ConstantLike

from ...dialects import loop
from ...dialects.compute import expressions
from ...dialects.compute.expressions import (
    Apply,
    Expr,
    Given,
    Index,
    Load,
    Reduce,
    apply,
    attr_literal,
    find,
)
from ...dialects.functions import Call
from ...dialects.interfaces.control import BranchLike
from ...dialects.interfaces.effects import BINDS_SIZE, Allocation, footprint, own_effects
from ...dialects.interfaces.views import ViewLike
from ...dialects.primitives import ADDF, NEGF, SUBF, Primitive, primitives_of
from ...dialects.scalars import dtype_of
from ...support import sizes
from ...support.sizes.axes import Axis

_STILL = "a loop neither moves through the result, nor accumulates into it"
_CARRIED = "an iteration reads what another writes"


class NotAStage(Exception):  # noqa: N818
    """Raised for a nest that no stage can express. Its text says why."""


@dataclass(frozen=True)
class Write:
    """`cell = value`, at each point of the axes. A `Given` is a scalar from outside the nest."""

    cell: Load
    value: Expr
    axes: tuple[Axis, ...] = ()


_Pending = dict[SSAValue, Write]
"""What this iteration has written so far, by the buffer that owns the memory."""


class _Runner:
    def __init__(self) -> None:
        self.values: dict[SSAValue, Expr] = {}
        self.writers: dict[SSAValue, loop.ForOp] = {}
        """For a buffer, the innermost open loop that writes it."""

    def value(self, value: SSAValue) -> Expr:
        if value in self.values:
            return self.values[value]
        if isinstance(value.owner, arith.ConstantOp):
            return attr_literal(value.owner.value)
        return Given(dtype_of(value.type), value)

    def read(self, cell: Load, pending: _Pending) -> Expr:
        buffer = loop.underlying(cell.source)
        if write := pending.get(buffer):
            if write.cell != cell or write.axes:
                raise NotAStage(_CARRIED)
            return write.value
        # It stands for the element as the open loop's iteration finds it.
        return Given(cell.dtype, (self.writers[buffer], cell)) if buffer in self.writers else cell

    def write(self, write: Write, pending: _Pending) -> None:
        earlier = pending.setdefault(buffer := loop.underlying(write.cell.source), write)
        if (earlier.cell, earlier.axes) != (write.cell, write.axes):
            raise NotAStage("an iteration writes several elements")
        pending[buffer] = write

    def run(self, block: Block, pending: _Pending) -> None:
        for op in block.ops:
            if isinstance(op, loop.ForOp):
                self.write(self.run_loop(op, pending), pending)
            elif isinstance(op, loop.LoadOp):
                self.values[op.result] = self.read(_cell(op), pending)
            elif isinstance(op, loop.StoreOp):
                self.write(Write(_cell(op), self.value(op.value)), pending)
            elif isinstance(op, loop.IndexOp):
                self.values[op.result] = Index(op.size.data)
            elif primitives := primitives_of(op):
                operands = tuple(map(self.value, op.operands))
                for primitive, result in zip(primitives, op.results, strict=True):
                    self.values[result] = Apply(dtype_of(result.type), primitive, operands)
            elif not (op.has_trait(ConstantLike) or isinstance(op, Allocation)):
                raise NotAStage(f"it holds {_describe(op)}")

    def run_loop(self, op: loop.ForOp, outer: _Pending) -> Write:
        targets = [buffer for buffer in footprint(op).written if not op.is_ancestor(buffer.owner)]
        writers, pending = self.writers, {k: v for k, v in outer.items() if k not in targets}
        self.writers = {**writers, **dict.fromkeys(targets, op)}
        self.run(op.body.block, pending)
        self.writers = writers
        if len(targets) != 1:
            raise NotAStage("a loop writes several buffers or variables, or none")
        write = pending[targets[0]]
        start = Given(write.cell.dtype, (op, write.cell))
        reads = (x for x in find(write.value, Given) if isinstance(x.value, tuple))
        if any(x.value[0] is op and x is not start for x in reads):
            raise NotAStage(_CARRIED)
        for axis in reversed(op.axes.data):
            write = _over(axis, write, start)
        if start not in find(write.value, Given):
            return write
        before = self.read(write.cell, outer)
        return replace(write, value=expressions.replace_node(write.value, start, before))


def _describe(op: Operation) -> str:
    """An op that no stage can hold, in the words of a kernel's author."""
    if BINDS_SIZE in own_effects(op):
        return "an index that comes from data"
    match op:
        case loop.RequireOp():
            return "an index that is not proved to be in range"
        case Call():
            return "a call, or an operation on whole arrays"
        case ViewLike():
            return "a view"
        case BranchLike():
            return "a branch"
        case _:
            return op.name


def _cell(op: loop.Access) -> Load:
    indices = tuple(index for index in op.indices.data if index is not None)
    if op.guard.data or len(indices) != len(op.indices.data):
        raise NotAStage("it holds a guarded access, or an index that comes from data")
    return Load(loop.buffer_of(op.accessed).spec.dtype.signless, op.accessed, indices)


def _over(axis: Axis, write: Write, start: Expr) -> Write:
    if axis.variable in sizes.variables(*(each.extent for each in write.axes)):
        raise NotAStage("the length of a loop depends on another's index")
    if axis.variable in write.cell.variables:
        return replace(write, axes=(axis, *write.axes))
    value = write.value
    if isinstance(value, Apply) and value.primitive is SUBF:
        value = apply(ADDF, value.arguments[0], apply(NEGF, value.arguments[1]))
    if not isinstance(value, Apply) or (combiner := value.primitive).identity is None:
        raise NotAStage(_STILL)
    terms = _terms(value, combiner)
    rest = [term for term in terms if start not in find(term, Given)]
    if start not in terms or len(rest) != len(terms) - 1:
        raise NotAStage(_STILL)
    term, axes = reduce(partial(apply, combiner), rest), (axis,)
    if isinstance(term, Reduce) and term.combiner is combiner:
        term, axes = term.body, (axis, *term.axes)
    return replace(write, value=apply(combiner, start, Reduce(term.dtype, combiner, axes, term)))


def _terms(value: Expr, combiner: Primitive) -> list[Expr]:
    """The terms that a combiner joins. It takes apart only an expression that holds a total."""
    if isinstance(value, Apply) and value.primitive is combiner and _holds_total(value):
        return [term for argument in value.arguments for term in _terms(argument, combiner)]
    return [value]


def _holds_total(value: Expr) -> bool:
    return any(isinstance(node.value, tuple) for node in find(value, Given))


def summarize(nest: loop.ForOp) -> Write:
    write = _Runner().run_loop(nest, {})
    names = {axis.variable for axis in write.axes}
    used = [sizes.variables(index) & names for index in write.cell.direct_indices]
    steps = (
        sizes.slope(x, name)
        for x, own in zip(write.cell.direct_indices, used, strict=True)
        for name in own
    )
    if sorted(map(len, filter(None, used))) != [1] * len(names) or not all(
        isinstance(x, int) for x in steps
    ):
        raise NotAStage("each index of the result must follow one loop, in even steps")
    if any(nest.is_ancestor(load.source.owner) for load in find(write.value, Load)):
        raise NotAStage("it reads a local buffer that it has not written")
    order = [name for own in used for name in own]
    return replace(
        write, axes=tuple(sorted(write.axes, key=lambda axis: order.index(axis.variable)))
    )
