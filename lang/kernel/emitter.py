"""Appends a kernel's ops, and tracks what is known at each point of it.

A kernel's own variables have no `#` until `finish`, so that operators take them for plain sizes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import loop
from ...dialects.compute.expressions import (
    Apply,
    Check,
    Expr,
    Given,
    Index,
    Literal,
    apply,
    find,
    postorder,
)
from ...dialects.functions import Function
from ...dialects.interfaces.sizes import substitute_sizes
from ...dialects.locations import describe
from ...dialects.loop import bodies
from ...dialects.primitives import ANDI, MAXSI, MINSI, NE, XORI
from ...dialects.scalars import ir_type
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import LIMIT, Size, Variable
from ...support.sizes.axes import Axis
from ...support.sizes.extremes import greatest
from ...support.sizes.facts import Condition, Facts, at_most, less
from ...support.sizes.magnitudes import CUTOFF
from ..scalar import MAX_WEIGHT, Scalar, as_scalar, known_magnitudes, minimum
from ..unit import unused_variable
from .sums import is_index_like, split_sum

_CLAMPS = {MINSI: sizes.minimum, MAXSI: sizes.maximum}
_TOO_LARGE = "an integer is too large for a size"
_MAX_NODES = 64
_MAX_ITERATIONS = 2**63 - 1
MAX_DEPTH = 110
"""How deep branches and loops may nest. Python itself allows 99 levels of indentation."""


@dataclass(eq=False)
class BlockScope:
    """A block that is being filled. The op that holds it joins its parent only once it is full."""

    block: Block
    facts: Facts
    parent: BlockScope | None = None
    is_loop: bool = False
    conditions: tuple[Condition, ...] = ()
    """Every condition that `facts` assumes, including the ranges of the loops."""
    certain: dict[Variable, Size] = field(default_factory=dict)
    """The innermost loops whose every iteration reaches this block, with their extents."""
    ranges: dict[Variable, Size | None] = field(default_factory=dict)
    """The variables that it binds: a loop's, with its extent, and integers from data."""
    values: dict[Expr, SSAValue] = field(default_factory=dict)
    named: dict[Expr, Size] = field(default_factory=dict)
    is_left: bool = False
    """Whether a break, a continue or a return has ended it."""

    def chain(self) -> Iterator[BlockScope]:
        scope: BlockScope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def nested(self) -> BlockScope:
        if sum(1 for _ in self.chain()) > MAX_DEPTH:
            raise CompileError(f"branches and loops nest more than {MAX_DEPTH} deep")
        return BlockScope(
            Block(), self.facts, self, conditions=self.conditions, values=dict(self.values)
        )

    def assume(self, *conditions: Condition) -> BlockScope:
        self.facts, self.conditions = self.facts.assume(*conditions), self.conditions + conditions
        return self


def as_conditions(test: Expr) -> tuple[Condition, ...] | None:
    """A test on sizes and indices that cannot wrap, in the form that facts understand."""
    if not isinstance(test, Apply):
        return None
    first, last = test.arguments[0], test.arguments[-1]
    # `unequal` is a condition too, but one from which facts learn nothing.
    relation = None if test.primitive is NE else test.primitive.relation
    if relation and isinstance(first, Index) and isinstance(last, Index):
        fit = all(map(known_magnitudes().fits, (first.size, last.size)))
        return (relation(first.size, last.size),) if fit else None
    if test.primitive is ANDI and (a := as_conditions(first)) and (b := as_conditions(last)):
        return a + b
    if test.primitive is XORI and last is Literal.of(True, DType.bool):
        return negated(as_conditions(first)) or None
    return None


def negated(conditions: Sequence[Condition] | None) -> tuple[Condition, ...]:
    return conditions[0].negated if conditions and len(conditions) == 1 else ()


def as_index(symbol: Variable) -> Variable:
    return sizes.index(symbol.name, signed=symbol.is_signed)


class Emitter:
    def __init__(
        self, block: Block, symbols: Iterable[Variable], conditions: Iterable[Condition]
    ) -> None:
        self.scope = BlockScope(block, Facts()).assume(*conditions)
        self.location: LocationAttr = UnknownLoc()
        self.source_line = ""
        self.symbols = frozenset(symbols)
        self.bound_names = set(self.symbols)
        self._data_numbers = itertools.count()

    @contextmanager
    def inside(self, scope: BlockScope) -> Iterator[None]:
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
        substitute_sizes(function, {x: sizes.variable(as_index(x)) for x in own})

    def fresh_symbol(self, stem: str, *, signed: bool = False) -> Variable:
        """A new variable: a symbol, which shapes may use, until `finish` makes it an index."""
        name = unused_variable(sizes.symbol(stem, signed=signed), self.bound_names)
        self.bound_names.add(name)
        return name

    def add_symbol(self, stem: str) -> Variable:
        """A new symbol of the function itself."""
        self.symbols |= {name := self.fresh_symbol(stem)}
        return name

    def can_name(self, variables: frozenset[Variable]) -> bool:
        """Whether all these variables are bound in the current scope."""
        return not variables.difference(self.symbols, *(x.ranges for x in self.scope.chain()))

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
        """Allocates a buffer of rank 0 for a variable. LLVM keeps it in a register."""
        return self.add(loop.AllocOp.of(loop.Buffer.dense(dtype[()]))).results[0]

    def shortened(self, scalar: Scalar) -> Scalar:
        """Computes a long expression now, so that later work does not walk all of it again."""
        if next(itertools.islice(postorder(scalar.expr), _MAX_NODES, None), None) is None:
            return scalar
        return given(self.value(scalar), scalar.dtype, weak=scalar.weak)

    # Integers as sizes

    def size(self, value: Any, *, signs: Sequence[int] = (1, -1)) -> Size:
        """An integer as an extent, or as a range's bound or step.

        A huge one is an error if it has one of the `signs`, and is otherwise cut off.
        """
        scalar, magnitudes = _integer(value), known_magnitudes()
        if isinstance(constant := scalar.constant, int):
            return constant
        if scalar.size is not None and magnitudes.fits(scalar.size):
            return scalar.size
        own, data = split_sum(scalar)
        if data is None and is_index_like(own):
            size = own
        elif data is not None and magnitudes.of(own) <= 2 * LIMIT:
            size = own + self.saturated(data)  # so `min(n, 100) + 1` bounds the memory it sizes
        else:
            size = self.saturated(scalar)
        if scalar.dtype.bits == 64:
            self.require([less(sign * size, LIMIT) for sign in signs], _TOO_LARGE)
        return size

    def saturated(self, value: Any) -> Size:
        """An integer as a slice's bound or step. Cutting off a huge one gives the same slice."""
        scalar = _integer(value)
        if isinstance(constant := scalar.constant, int):
            return max(-CUTOFF, min(constant, CUTOFF))
        if (size := scalar.size) is not None and sizes.weight(size) <= MAX_WEIGHT:
            if known_magnitudes().fits(4 * size):  # a slice's length adds several such
                return size
        clamp = _CLAMPS.get(scalar.expr.primitive) if isinstance(scalar.expr, Apply) else None
        if clamp and scalar.dtype is DType.i64 and not _nests_clamps(scalar.expr):
            return clamp(*(self.saturated(Scalar(x, DType.i64)) for x in scalar.expr.operands))
        return self.named(_as_i64(scalar))

    def position(self, value: Any) -> Size:
        """An integer as an index. A huge one is cut off, but stays out of every array's range."""
        scalar = _integer(value)
        if isinstance(constant := scalar.constant, int):
            return constant
        own, data = split_sum(scalar)
        if data is None and (is_index_like(own) or known_magnitudes().fits(own)):
            return own  # a check on it is exact, and so fails if it wraps
        if data is None or not is_index_like(own):
            return self.saturated(scalar)
        if known_magnitudes().of(own) > 2 * LIMIT:  # or it could cancel what is cut off the data
            self.require((at_most(own, 2 * LIMIT), at_most(-2 * LIMIT, own)), _TOO_LARGE)
        return own + self.saturated(data)

    def index_size(self, index: Scalar) -> Size | None:
        """An access's index as a size, or None if it is better checked as data.

        It takes `start + i` too, where `start` is data that the loop over `i` does not change.
        """
        own, data = split_sum(index)
        if index.constant is not None:
            return self.position(index)
        if data is None:
            return own if is_index_like(own) or known_magnitudes().fits(own) else None
        if isinstance(own, int) or not is_index_like(own):
            return None
        home = self.home_of(data.expr)
        innermost = next((x for x in self.scope.chain() if x.is_loop or x is home), home)
        return None if innermost is home else self.position(index)

    def named(self, expr: Expr) -> Size:
        """A variable for an i64, cut off at `CUTOFF`.

        It is bound as far out as it can be computed, so that checks on it can leave the loops.
        """
        home = self.home_of(expr)
        if expr not in home.named:
            with self.inside(home):
                home.named[expr] = self.let(cut_off(Scalar(expr, DType.i64)))
        return home.named[expr]

    def let(self, expr: Expr) -> Size:
        """A variable for an i64, bound here."""
        name = self.fresh_symbol(f"n{next(self._data_numbers) or ''}", signed=True)
        self.add(loop.LetOp.of(as_index(name), self.value(Scalar(expr, DType.i64))))
        self.scope.ranges[name] = None
        return sizes.variable(name)

    def home_of(self, expr: Expr) -> BlockScope:
        """The outermost scope in which all of an expression's values and variables exist."""
        blocks = {node.value.owner for node in find(expr, Given)}
        blocks = {x if isinstance(x, Block) else x.parent for x in blocks}
        scopes = list(self.scope.chain())
        needed = (x for x in scopes if x.block in blocks or x.ranges.keys() & expr.variables)
        return next(needed, scopes[-1])

    # Checks

    @property
    def quoted_line(self) -> str:
        return f"{describe(self.location)}: {self.source_line}"

    def message(self, reason: str) -> str:
        quoted = f"\n    {self.source_line}" if self.source_line else ""
        return f"{describe(self.location)}: {reason}{quoted}"

    def require(
        self, conditions: Iterable[Condition], reason: str, shown: Mapping[str, Size] | None = None
    ) -> None:
        """Drops the proved conditions, refuses any that is sure to fail, and checks the rest.

        If the check fails, its error gives the values of the `shown` sizes.
        """
        if doubtful := self.scope.facts.simplify_all(conditions):
            if any(map(self.must_fail, doubtful)):
                raise CompileError(reason)
            self.add(loop.RequireOp.of(doubtful, self.message(reason), shown))
            self.scope.assume(*doubtful)

    def check(self, test: Scalar, reason: str) -> None:
        """Like `require`, for any truth value."""
        if conditions := as_conditions(test.expr):
            self.require(conditions, reason)
        else:
            check = Check(DType.bool, test.expr, test.expr, self.message(reason))
            self.value(Scalar(check, DType.bool))

    def must_fail(self, condition: Condition) -> bool:
        """Whether a condition surely fails: always, or in a first or last iteration."""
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

    def arms(self, test: Scalar) -> tuple[BlockScope, BlockScope]:
        conditions = as_conditions(test.expr)
        taken, other = self.scope.nested(), self.scope.nested()
        return taken.assume(*conditions or ()), other.assume(*negated(conditions))

    def add_branch(self, test: Scalar, arms: Sequence[BlockScope]) -> None:
        conditions, blocks = as_conditions(test.expr), [arm.block for arm in arms]
        self.add(
            loop.IfOp.of(conditions, *blocks)
            if conditions
            else loop.BranchOp.of(self.value(test), *blocks)
        )

    def loop_body(self, axes: Sequence[Axis] = (), *, has_exits: bool = True) -> BlockScope:
        body = self.scope.nested()
        body.is_loop, body.ranges = True, {axis.variable: axis.extent for axis in axes}
        for axis in axes:
            body.facts = body.facts.within(axis.variable, axis.extent).assume(less(0, axis.extent))
            body.conditions += (less(axis.index, axis.extent),)
        if not has_exits:
            body.certain = self.scope.certain | {axis.variable: axis.extent for axis in axes}
        return body

    def require_countable(self, axes: Sequence[Axis], mode: loop.Mode) -> None:
        """A parallel loop counts all its iterations together, in one integer."""
        counts = [self.scope.facts.simplify(sizes.maximum(x.extent, 0)) for x in axes]
        totals = [math.prod(counts)] if mode is loop.Mode.PARALLEL else counts
        large = (x for x in totals if not known_magnitudes().fits(x))
        reason = "a loop must have fewer than 2^63 iterations"
        self.require((at_most(x, _MAX_ITERATIONS) for x in large), reason)

    def add_loop(self, axes: Sequence[Axis], mode: loop.Mode, body: BlockScope) -> loop.ForOp:
        """Adds the loop that holds a finished `loop_body`."""
        extents = [axis.extent for axis in axes]
        if mode is loop.Mode.PARALLEL:  # two negative extents would multiply to a count of tasks
            extents = [self.scope.facts.simplify(sizes.maximum(x, 0)) for x in extents]
        bound = map(Axis, (as_index(axis.variable) for axis in axes), extents)
        self.add(op := loop.ForOp.of(bound, mode, Region(body.block)))
        return op


def _as_i64(scalar: Scalar) -> Expr:
    bounded = minimum(scalar, CUTOFF) if scalar.dtype is DType.u64 else scalar
    return bounded.astype(DType.i64).expr


def cut_off(scalar: Scalar) -> Expr:
    """An integer as an i64 within `CUTOFF`, on which the algebra of sizes cannot wrap."""
    return apply(MINSI, apply(MAXSI, _as_i64(scalar), Index(-CUTOFF)), Index(CUTOFF))


def _integer(value: Any) -> Scalar:
    scalar = as_scalar(max(-(2**63), min(value, 2**64 - 1)) if type(value) is int else value)
    if scalar.dtype.kind not in "iu":
        raise CompileError(f"expected an integer, but got {scalar.dtype}")
    return scalar


def _nests_clamps(expr: Expr) -> bool:
    """Whether it has more minima and maxima than a size should."""
    nodes = postorder(
        expr, lambda node: not (isinstance(node, Apply) and node.primitive in _CLAMPS)
    )
    return sum(1 for _ in nodes) > 8


def given(value: SSAValue, dtype: DType, *, weak: bool = False) -> Scalar:
    return Scalar(Given(dtype.signless, value), dtype, weak)
