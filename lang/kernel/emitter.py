"""Appends a kernel's ops, and tracks what is known at each point of it.

A kernel's own variables have no `#` until `finish`, so that operators take them for plain sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import loop
from ...dialects.compute.expressions import Apply, Axis, Expr, Given, Index, Literal, find
from ...dialects.functions import Function, substitute_sizes
from ...dialects.locations import describe
from ...dialects.loop import bodies
from ...dialects.scalars import ir_type
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.extremes import greatest
from ...support.facts import Condition, Facts, at_most, equal, less
from ...support.sizes import LIMIT, Size
from ..scalar import Scalar, as_scalar, maximum, minimum
from ..unit import unused_name

_TESTS = {"slt": less, "sle": at_most, "eq": equal}
_SHIFTS: dict[str, Callable[..., Size]] = {"addi": operator.add, "subi": operator.sub}
_CLAMPS = {"minsi": sizes.minimum, "maxsi": sizes.maximum}


@dataclass(eq=False)
class Scope:
    """A block that is being filled. The op that holds it joins its parent only once it is full."""

    block: Block
    facts: Facts
    parent: Scope | None = None
    is_loop: bool = False
    conditions: tuple[Condition, ...] = ()
    """All that `facts` were told, loops' ranges included."""
    certain: dict[str, Size] = field(default_factory=dict)
    """The innermost loops, if each of their iterations gets here."""
    ranges: dict[str, Size | None] = field(default_factory=dict)
    """The variables that it binds: a loop's, with its extent, and integers from data."""
    values: dict[Expr, SSAValue] = field(default_factory=dict)
    named: dict[Expr, Size] = field(default_factory=dict)
    is_left: bool = False
    """Whether a break, a continue or a return has ended it."""

    def chain(self) -> Iterator[Scope]:
        yield self
        if self.parent:
            yield from self.parent.chain()

    def nested(self) -> Scope:
        return Scope(
            Block(), self.facts, self, conditions=self.conditions, values=dict(self.values)
        )

    def assume(self, *conditions: Condition) -> Scope:
        self.facts, self.conditions = self.facts.assume(*conditions), self.conditions + conditions
        return self


def as_conditions(test: Expr) -> tuple[Condition, ...] | None:
    """A test on sizes and indices alone, in the form that facts understand."""
    if not isinstance(test, Apply):
        return None
    first, last = test.arguments[0], test.arguments[-1]
    if test.primitive in _TESTS and isinstance(first, Index) and isinstance(last, Index):
        return (_TESTS[test.primitive](first.size, last.size),)
    if test.primitive == "andi" and (a := as_conditions(first)) and (b := as_conditions(last)):
        return a + b
    if test.primitive == "xori" and last is Literal.of(True, DType.bool):
        return negated(as_conditions(first)) or None
    return None


def negated(conditions: Sequence[Condition] | None) -> tuple[Condition, ...]:
    return conditions[0].negated if conditions and len(conditions) == 1 else ()


class Emitter:
    def __init__(
        self, block: Block, symbols: Iterable[str], conditions: Iterable[Condition]
    ) -> None:
        self.scope = Scope(block, Facts()).assume(*conditions)
        self.location: LocationAttr = UnknownLoc()
        self.source_line = ""
        self.symbols = frozenset(symbols)
        self.bound_names = set(self.symbols)

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def add(self, op: Operation) -> Operation:
        op.location = self.location
        self.scope.block.add_op(op)
        return op

    def leave(self, op: Operation) -> None:
        self.add(op)
        self.scope.is_left = True

    def finish(self, function: Function) -> None:
        own = self.bound_names - self.symbols
        substitute_sizes(function, {name: sizes.variable(f"#{name}") for name in own})

    def fresh_name(self, stem: str, *, signed: bool = False) -> str:
        name = unused_name(stem, self.bound_names, "$" if signed else "")
        self.bound_names.add(name)
        return name

    # Scalars

    def value(self, scalar: Scalar) -> SSAValue:
        return bodies.emit(scalar.expr, self.scope.block, self.scope.values)

    def load(self, buffer: SSAValue, positions: Sequence[Size | SSAValue] = ()) -> Scalar:
        dtype = loop.buffer_of(buffer).spec.dtype
        return given(self.add(loop.LoadOp.of(buffer, positions, ir_type(dtype))).results[0], dtype)

    def store(
        self, value: Any, buffer: SSAValue, positions: Sequence[Size | SSAValue] = ()
    ) -> None:
        scalar = as_scalar(value).astype(loop.buffer_of(buffer).spec.dtype)
        self.add(loop.StoreOp.of(self.value(scalar), buffer, positions))

    def cell(self, dtype: DType) -> SSAValue:
        """Room for a variable. LLVM keeps it in a register."""
        return self.add(loop.AllocOp.of(loop.Buffer.dense(dtype[()]))).results[0]

    # Sizes

    def size(self, value: Any, *, exact: bool = True) -> Size:
        """An integer as a size. Unless it must be `exact`, a huge one is cut off with no error."""
        scalar = as_scalar(value)
        if scalar.dtype.kind not in "iu":
            raise CompileError(f"expected an integer, but got {scalar.dtype}")
        if isinstance(constant := scalar.constant, int):
            return constant
        if scalar.size is not None:
            return scalar.size
        expr, name = scalar.expr, getattr(scalar.expr, "primitive", None)
        shifts = name in _SHIFTS and any(isinstance(x, Index) for x in expr.operands)
        if scalar.dtype is DType.i64 and (shifts or name in _CLAMPS):
            # `min(n, 100) + 1` stays in that form, and so bounds the memory that it sizes.
            parts = (self.size(Scalar(x, DType.i64), exact=exact and shifts) for x in expr.operands)
            size = (_SHIFTS | _CLAMPS)[name or ""](*parts)
        else:
            bounded = minimum(scalar, LIMIT) if scalar.dtype is DType.u64 else scalar
            size = self._named(bounded.astype(DType.i64))
        if exact and scalar.dtype.bits == 64:
            self.require(
                (less(size, LIMIT), less(-LIMIT, size)), "an integer is too large for a size"
            )
        return size

    def _named(self, scalar: Scalar) -> Size:
        """Binds it as far out as it can be computed, so that checks on it can leave the loops."""
        home = self.home_of(scalar.expr)
        if scalar.expr not in home.named:
            with self.inside(home):
                name = self.fresh_name("n", signed=True)
                bounded = self.value(minimum(maximum(scalar, -LIMIT), LIMIT))
                self.add(loop.LetOp.of(f"#{name}", bounded))
                home.ranges[name], home.named[scalar.expr] = None, sizes.variable(name)
        return home.named[scalar.expr]

    def home_of(self, expr: Expr) -> Scope:
        """The outermost scope that has all that it uses."""
        blocks = {node.value.owner for node in find(expr, Given)}
        blocks = {x if isinstance(x, Block) else x.parent for x in blocks}
        scopes = list(self.scope.chain())
        needed = (x for x in scopes if x.block in blocks or x.ranges.keys() & expr.variables)
        return next(needed, scopes[-1])

    # Checks

    def message(self, reason: str) -> str:
        return f"{describe(self.location)}: {reason}\n    {self.source_line}"

    def require(self, conditions: Iterable[Condition], reason: str) -> None:
        """Each is proved, or refused if it is sure to fail, or else checked at run time."""
        if doubtful := self.scope.facts.simplify_all(conditions):
            if any(map(self._must_fail, doubtful)):
                raise CompileError(reason)
            self.add(loop.RequireOp.of(doubtful, self.message(reason)))
            self.scope.assume(*doubtful)

    def _must_fail(self, condition: Condition) -> bool:
        """Wherever it is reached, or at an end of the loops that surely get here."""
        facts, certain = self.scope.facts, self.scope.certain
        if facts.refutes(condition):
            return True
        inner = sizes.variables(*certain.values())  # an inner loop may be empty at either end
        ranges = {name: extent for name, extent in certain.items() if name not in inner}
        linear = all(isinstance(sizes.slope(condition.size, name), int) for name in ranges)
        worst = greatest(-condition.size, ranges, facts) if linear else None
        return worst is not None and facts.refutes(Condition(-worst))

    # Control

    def decide(self, test: Any) -> bool | Scalar:
        """The truth of a scalar: a `bool` if it is known here."""
        test = as_scalar(test).astype(DType.bool)
        if test.constant is not None:
            return bool(test.constant)
        if conditions := as_conditions(test.expr):
            if all(map(self.scope.facts.proves, conditions)):
                return True
            if any(map(self.scope.facts.refutes, conditions)):
                return False
        return test

    def arms(self, test: Scalar) -> tuple[Scope, Scope]:
        conditions = as_conditions(test.expr)
        taken, other = self.scope.nested(), self.scope.nested()
        return taken.assume(*conditions or ()), other.assume(*negated(conditions))

    def add_branch(self, test: Scalar, arms: Sequence[Scope]) -> None:
        conditions, blocks = as_conditions(test.expr), [arm.block for arm in arms]
        self.add(
            loop.IfOp.of(conditions, *blocks)
            if conditions
            else loop.BranchOp.of(self.value(test), *blocks)
        )

    def loop_body(self, axes: Sequence[Axis] = (), *, has_exits: bool = True) -> Scope:
        body = self.scope.nested()
        body.is_loop, body.ranges = True, {axis.name: axis.extent for axis in axes}
        for axis in axes:
            body.facts = body.facts.within(axis.name, axis.extent).assume(less(0, axis.extent))
            body.conditions += (less(axis.index, axis.extent),)
        if not has_exits:
            body.certain = self.scope.certain | {axis.name: axis.extent for axis in axes}
        return body


def given(value: SSAValue, dtype: DType, *, weak: bool = False) -> Scalar:
    return Scalar(Given(dtype.signless, value), dtype, weak)
