"""`loop-hoist-checks`: removes the checks that sizes settle, and takes the rest out of loops.

A loop is copied: one test before it shows that no check inside can fail and that no index counts
from the end, and picks a copy without them. Otherwise the original runs. So an error comes exactly
where it would have, whatever branches and exits the loop has.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.attributes import ConditionsAttr
from ...dialects.interfaces.control import axes_of
from ...dialects.interfaces.effects import Assertion
from ...dialects.interfaces.sizes import bound_by
from ...support import sizes
from ...support.sizes import Factor, Function, Shape, Size
from ...support.sizes.axes import inside
from ...support.sizes.extremes import Ranges, least
from ...support.sizes.facts import Condition, Facts
from ...support.sizes.magnitudes import Magnitudes
from ..rewriting import blocks_in, erase, functions_in, ops_in

UNCHECKED = "lamina.unchecked"
"""On a module: drop every check."""


def _settle(block: Block, facts: Facts) -> None:
    """Removes the checks and branches that the facts decide, and simplifies indices."""
    for op in list(block.ops):
        if isinstance(op, loop.RequireOp):
            op.conditions = ConditionsAttr(facts.simplify_all(op.conditions.data))
            facts = facts.assume(*op.conditions.data)
            if not op.conditions.data:
                erase(op)
        elif isinstance(op, loop.Access):
            op.indices = loop.IndicesAttr(op.indices.map_sizes(facts.simplify))
        elif isinstance(op, loop.IfOp):
            conditions, (taken, other) = op.conditions.data, op.regions
            if not facts.simplify_all(conditions) or any(map(facts.refutes, conditions)):
                arm = other if facts.simplify_all(conditions) else taken
                _settle(arm.block, facts)
                Rewriter.inline_block(arm.block, InsertPoint.before(op))
                erase(op)
            else:
                _settle(taken.block, facts.assume(*conditions))
                _settle(other.block, facts)
        elif not isinstance(op, loop.GroupOp):
            for inner in blocks_in(op):
                _settle(inner, inside(facts, axes_of(op)))


def _contents(op: Operation, ranges: Ranges) -> Iterator[tuple[Operation, Ranges]]:
    """Each op inside `op`, with the variables that are bound between the two."""
    ranges = {**ranges, **dict(bound_by(op))}
    for block in () if isinstance(op, loop.GroupOp) else blocks_in(op):
        visible = ranges
        for inner in block.ops:
            yield inner, visible
            if inner.regions:
                yield from _contents(inner, visible)
            elif bound := bound_by(inner):
                visible = {**visible, **dict(bound)}


class _LoopVersioner:
    """Rewrites a copy of a loop, and collects the conditions under which it equals the original."""

    def __init__(self, facts: Facts, shapes: Sequence[Shape]) -> None:
        self.facts, self.magnitudes = facts, Magnitudes(facts, shapes)
        self.needed: dict[Condition, None] = {}

    def run(self, nest: loop.ForOp) -> None:
        for op, ranges in list(_contents(nest, {})):
            if isinstance(op, loop.RequireOp):
                kept = tuple(each for each in op.conditions.data if not self._hoist(each, ranges))
                op.conditions = ConditionsAttr(kept)
                if not kept:
                    erase(op)
            elif isinstance(op, loop.Access):
                indices = op.indices.map_sizes(lambda x, ranges=ranges: self._unwrapped(x, ranges))
                op.indices = loop.IndicesAttr(indices)

    def _hoist(self, condition: Condition, ranges: Ranges) -> bool:
        worst = least(condition.size, ranges, self.facts)
        if worst is None or (condition.exact and worst != condition.size):
            return False
        outside = Condition(self.facts.simplify(worst), condition.exact)
        # What kept a dividend from wrapping inside the loop may not hold at the loop's end.
        if self.facts.refutes(outside) or not self.magnitudes.calls_fit(outside.size):
            return False
        self.needed[outside] = None
        return True

    def _unwrapped(self, index: Size, ranges: Ranges) -> Size:
        """Removes an index's handling of negative values, if a test before the loop rules them out.

        An index `x` that may be negative is written `x + extent * min(1, max(0, -x))`.
        """

        def image(factor: Factor) -> Size | None:
            flag = sizes.as_call(sizes.of_factor(factor), Function.MIN)
            if flag and len(flag.arguments) == 2 and 1 in flag.arguments:
                part = sizes.as_call(sum(flag.arguments) - 1, Function.MAX)
                if part and len(part.arguments) == 2 and 0 in part.arguments:
                    return 0 if self._hoist(Condition(-sum(part.arguments)), ranges) else None
            return None

        return sizes.map_factors(index, image)


def _hoist(block: Block, facts: Facts, shapes: Sequence[Shape]) -> None:
    for op in list(block.ops):
        if isinstance(op, loop.RequireOp):
            facts = facts.assume(*op.conditions.data)
        elif isinstance(op, loop.ForOp):
            strengthener, fast = _LoopVersioner(facts, shapes), op.clone()
            strengthener.run(fast)
            needed = facts.simplify_all(strengthener.needed)
            arms = Block(), Block()
            Rewriter.insert_op(
                loop.IfOp.of(needed, *arms) if needed else fast, InsertPoint.before(op)
            )
            op.detach()
            if needed:
                arms[0].add_op(fast)
                arms[1].add_op(op)
            else:
                op.erase()
            _hoist(fast.body.block, inside(facts.assume(*needed), fast.axes.data), shapes)
        elif not isinstance(op, loop.GroupOp):
            for inner in blocks_in(op):
                _hoist(inner, facts, shapes)


@dataclass(frozen=True)
class HoistChecksPass(ModulePass):
    """Removes the checks that the sizes prove, and moves the others out of their loops.

    A loop with checks is copied without them. One test before the loop picks that copy if no check
    can fail, and otherwise the original runs, so an error comes exactly where it would have. In a
    module marked `lamina.unchecked`, every check is dropped.
    """

    name = "loop-hoist-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if UNCHECKED in op.attributes:
            for check in ops_in(op, Assertion):
                Rewriter.replace_op(check, [], check.passed_values)
        for function in functions_in(op, loop.FuncOp):
            if not loop.is_kernel(function):
                _settle(function.block, function.facts)
                types = function.block.arg_types
                shapes = [x.spec.shape for x in types if isinstance(x, loop.BufferType)]
                _hoist(function.block, function.facts, shapes)
