"""Builds nests of loops that respect a plan's limits.

Unrolled and vector loops that fill a padded buffer always run in full. Past a tail, an unrolled
loop repeats its last valid iteration, and a vector loop guards its accesses; the surplus results
are never stored. Every other loop stops at its limit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import loop
from ....dialects.attributes import AxesAttr
from ....dialects.compute import expressions
from ....dialects.compute.expressions import Check, Expr, Load, Reduce, apply, find, holds
from ....dialects.interfaces.sizes import substitute_sizes
from ....dialects.loop import Mode, bodies
from ....dialects.primitives import SELECT
from ....support import sizes
from ....support.dtypes import DType, TensorSpec
from ....support.sizes import Size, Variable
from ....support.sizes.axes import Axis, inside
from ....support.sizes.facts import Condition, Facts
from ...rewriting import ops_in
from ..planning.plan import Loop


@dataclass(frozen=True)
class Scope:
    """A point in the loops that are being built."""

    block: Block
    facts: Facts
    limits: tuple[Condition, ...] = ()
    own: frozenset[Variable] = frozenset()
    """The plan's loops, as opposed to sizes and the indices of loops around the group."""
    spread: frozenset[Variable] = frozenset()
    """Those of the plan's loops that are unrolled, or that have lanes."""
    opened: frozenset[Variable] = frozenset()
    clamps: Mapping[Variable, Size] = field(default_factory=dict)
    """For an unrolled index that may be past a tail, the index to read with."""
    masks: tuple[Condition, ...] = ()
    """The limits that some lanes may fail."""
    lane: Variable | None = None
    """The vector loop that the masks are for."""
    cached: Mapping[Expr, Load] = field(default_factory=dict)
    compact: bool = False
    """Whether an unrolled loop that may stop early is one plain loop, with no copy for the rest."""
    guards_unrolled: bool = False
    """Whether an unrolled loop that does not reduce tests each of its iterations against the
    limits. Its index is then always a constant."""

    def add(self, op: Operation) -> Operation:
        self.block.add_op(op)
        return op

    def allocate(self, dtype: DType, loops: Sequence[Loop]) -> Load:
        """A new buffer with a dimension for each loop, as the load of its current element."""
        spec = TensorSpec(dtype, tuple(each.extent for each in loops))
        buffer = self.add(loop.AllocOp.of(loop.Buffer.dense(spec))).results[0]
        return Load(dtype, buffer, tuple(each.index for each in loops))

    def store(self, place: Load, value: Expr, guard: Iterable[Condition] = ()) -> None:
        result = bodies.emit(value, self.block)
        self.add(loop.StoreOp.of(result, place.source, place.direct_indices, guard))

    def reading(self, root: Expr, padded: Iterable[Load] = ()) -> Expr:
        """An expression of the plan, made safe to evaluate past the tails.

        Caches, and the `padded` buffers, have room for every lane and need no guard.
        """
        for factor in (each for each in self.cached if not isinstance(each, Load)):
            root = expressions.replace_node(root, factor, self.cached[factor])
        root = expressions.map_loads(root, lambda load: self.cached.get(load, load))
        padded_buffers = {load.source for load in (*padded, *self.cached.values())}
        if self.masks:
            masked = (
                frozenset[Variable]().union(*(mask.variables for mask in self.masks)) & self.spread
            )
            ragged = not all(node.is_rectangular for node in find(root, Reduce))

            def guard(load: Load) -> Load:
                exposed = load.source not in padded_buffers and (ragged or load.variables & masked)
                return load.guarded(load.guard + self.masks) if exposed else load

            root = expressions.map_loads(root, guard)
            root = expressions.rewrite(root, self._masked_check)
        return expressions.substitute(root, self.clamps) if self.clamps else root

    def _masked_check(self, node: Expr) -> Expr:
        """Lets a check fail only in lanes within the limits. One that all share stays scalar."""
        if not isinstance(node, Check):
            return node
        first = {self.lane: 0} if self.lane and self.lane not in node.variables else {}
        applies = holds(mask.substitute(first) for mask in self.masks)
        return replace(node, passed=apply(SELECT, applies, node.passed, holds(())))

    def branch(self, conditions: Sequence[Condition]) -> tuple[Scope, Scope]:
        op = loop.IfOp.of(conditions)
        self.add(op)
        taken = replace(self, block=op.then_body.block, facts=self.facts.assume(*conditions))
        return taken, replace(self, block=op.else_body.block)

    def limits_on(self, names: set[Variable]) -> list[Condition]:
        """What must hold of these loops for any iteration inside them to be within the limits."""
        found = (limit for limit in self.limits if limit.variables & names)
        return [
            limit.substitute({x: 0 for x in limit.variables - self.opened - names if x in self.own})
            for limit in found
        ]


EmitBody = Callable[[Scope], None]


def run_loops(
    scope: Scope, loops: Sequence[Loop], body: EmitBody, *, in_full: bool = False
) -> None:
    """Builds a nest of loops around `body`. `in_full` is for those that fill padded buffers."""
    lane = next((each for each in loops if each.mode is Mode.VECTORIZE), None)
    masks = tuple(limit for limit in scope.limits if lane and lane.variable in limit.variables)
    pending = {x.variable: x for x in loops if any(x.variable in mask.variables for mask in masks)}
    if masks and not scope.masks and all(each.is_spread for each in pending.values()):
        # From here it is known whether the tile is whole, and a whole one needs no masks.
        scope = replace(scope, lane=lane and lane.variable)
        last = {name: each.extent - 1 for name, each in pending.items()}
        whole = [mask.substitute(last) for mask in masks]
        others = tuple(limit for limit in scope.limits if limit not in masks)
        if not (doubtful := scope.facts.simplify_all(whole)):
            scope = replace(scope, limits=others)
        elif any(map(scope.facts.refutes, doubtful)):
            scope = replace(scope, masks=masks)
        else:
            taken, scope = scope.branch(doubtful)
            run_loops(replace(taken, limits=others), loops, body, in_full=in_full)
            scope = replace(scope, masks=masks)
    if not loops:
        body(scope)
    elif (mode := loops[0].mode).is_concurrent:
        grid = [each for each in loops if each.mode is mode]
        run_loops(_open(scope, grid, mode), loops[len(grid) :], body, in_full=in_full)
    elif scope.guards_unrolled and mode is Mode.UNROLL and not loops[0].reduces:
        run_loops(_open(scope, loops[:1], mode), loops[1:], body, in_full=in_full)
    else:
        first = loops[0]
        if first.mode is Mode.UNROLL and (first.reduces or not in_full) and not scope.compact:
            last = {first.variable: first.extent - 1}
            whole = (limit.substitute(last) for limit in scope.limits_on({first.variable}))
            if doubtful := scope.facts.simplify_all(whole):
                taken, scope = scope.branch(doubtful)
                inner = _open(taken, [first], first.mode, checked=False)
                run_loops(inner, loops[1:], body, in_full=in_full)
                scope = replace(scope, compact=True)
        run_loops(_open_one(scope, first, in_full), loops[1:], body, in_full=in_full)


@contextmanager
def starting_at(scope: Scope, name: Variable, first: Size) -> Iterator[Scope]:
    """Gives a scope in which each new loop of this name skips its first iterations."""
    yield replace(scope, block=(built := Block()))
    for op in [op for top in built.ops for op in ops_in(top, loop.ForOp)]:
        if (axis := op.axes.data[0]).variable == name:
            op.axes = AxesAttr((Axis(name, sizes.maximum(axis.extent - first, 0)),))
            for inner in op.body.ops:
                substitute_sizes(inner, {name: axis.index + first})
    Rewriter.inline_block(built, InsertPoint.at_end(scope.block))


def _open_one(scope: Scope, each: Loop, in_full: bool) -> Scope:
    padded = in_full and each.mode is Mode.UNROLL and not each.reduces
    if each.mode is Mode.VECTORIZE or (
        padded and any(each.variable in m.variables for m in scope.masks)
    ):
        return _open(scope, [each], each.mode, checked=False)
    facts, bound = scope.facts.within(each.variable, each.extent), each.extent
    for limit in facts.simplify_all(scope.limits_on({each.variable})):
        step = sizes.slope(limit.size, each.variable)
        if isinstance(step, int) and step < 0:
            bound = sizes.minimum(
                bound, sizes.substitute(limit.size, {each.variable: 0}) // -step + 1
            )
        else:
            return _open(scope, [each], each.mode)
    bound = scope.facts.simplify(bound)
    if bound == each.extent:
        return _open(scope, [each], each.mode, checked=False)
    if padded:
        clamp = sizes.minimum(each.index, sizes.maximum(bound - 1, 0))
        inner = _open(scope, [each], each.mode, checked=False)
        return replace(inner, clamps={**scope.clamps, each.variable: clamp})
    return _open(scope, [replace(each, extent=bound)], Mode.SERIAL, checked=False)


def _open(scope: Scope, loops: Sequence[Loop], mode: Mode, *, checked: bool = True) -> Scope:
    names = {each.variable for each in loops}
    op = loop.ForOp.of((each.axis for each in loops), mode)
    scope.add(op)
    facts = inside(scope.facts, loops)
    inner = replace(scope, block=op.body.block, facts=facts, opened=scope.opened | names)
    if checked and (conditions := facts.simplify_all(scope.limits_on(names))):
        inner, _ = inner.branch(conditions)
    return inner
