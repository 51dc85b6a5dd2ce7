"""Keeps the rounding error of a long sum of floats small, whatever the order of its loops.

Each addition to a float32 may be off by 2^-24 of the sum so far, and past 2^24 equal terms it adds
nothing at all. So a long sum runs in blocks. After each, the partial result is carried into a
total, and what that addition rounds off stays behind for the next block. The error is then that of
one block, however many there are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import loop
from ....dialects.attributes import AxesAttr
from ....dialects.compute import expressions
from ....dialects.compute.expressions import Expr, Literal, Load, Reduce, apply
from ....dialects.interfaces.sizes import substitute_sizes
from ....dialects.loop import Mode, bodies
from ....dialects.primitives import ABSF, ADDF, OLT, SELECT, SUBF
from ....support import sizes
from ....support.sizes import Size
from ....support.sizes.axes import Axis
from ....support.sizes.facts import Condition, Facts, less
from ...rewriting import ops_in
from ..planning.plan import Loop
from .loops import EmitBody, Scope, run_loops

_BLOCK = 256
"""The additions to one partial result between two carries."""
_TILE_BLOCK = 1536
"""The same for a register tile, whose carries go through memory. Its error is below 1e-4."""
_OUTER_BLOCK = 64
"""The same for a sum of other partial results, whose errors add to its own."""


@dataclass(frozen=True)
class SumBlocks:
    """How the loops of one partial result are cut into blocks."""

    cut: Loop
    """The loop that carries after each `length` of its iterations."""
    length: int
    is_long: Condition
    """The condition that the sum is longer than one block, and so needs carries."""

    @staticmethod
    def of(loops: Sequence[Loop], end: int, facts: Facts, *, is_call: bool) -> SumBlocks | None:
        """How to cut a sum, or None if it is short.

        The loops from `end` on are a call, or a sum of their own.
        """
        steps = [each for each in loops[:end] if not each.has_cells]
        if is_call:
            terms = math.prod(each.extent for each in loops[end:] if each.reduces)
            room = max(_TILE_BLOCK // max(sizes.estimate(terms), 1), 1)
        elif loops[end:]:
            room = _OUTER_BLOCK
        else:
            is_tile = any(each.has_cells and each.mode is Mode.UNROLL for each in loops)
            room = _TILE_BLOCK if is_tile else _BLOCK
        is_long = less(room, math.prod(each.extent for each in steps))
        if facts.refutes(is_long):
            return None
        *outer, cut = steps
        while outer and isinstance(cut.extent, int) and cut.extent <= room:
            room, cut = room // cut.extent, outer.pop()
        return SumBlocks(cut, 1 if cut.mode is Mode.UNROLL else room, is_long)


class Carries:
    """Builds the total of a blocked sum, and the carries into it.

    Plain loops index the total, so that it stays in memory. In registers, it would crowd the
    partial results out of them.
    """

    def __init__(
        self, scope: Scope, blocks: SumBlocks, partial: Load, cells: Sequence[Loop]
    ) -> None:
        """Allocates and clears the total. `partial` has a dimension for each of the `cells`."""
        in_memory = any(each.mode is Mode.SERIAL and each.extent != 1 for each in cells)
        self.blocks, self.partial = blocks, partial
        self.cells = _rolled(cells) if in_memory else cells
        self.total = scope.allocate(partial.dtype, cells)
        self.zero = Literal.of(0, partial.dtype)
        _copy(self._if_long(scope), _rolled(cells), self.zero, self.total)

    def add_blocks(self, scope: Scope, loops: Sequence[Loop], build: EmitBody) -> None:
        """Has `build` make the loops from the cut one on, and puts a carry after each block."""
        cut, length, names = self.blocks.cut, self.blocks.length, {each.variable for each in loops}
        build(replace(scope, block=(built := Block())))
        found = (op for top in built.ops for op in ops_in(top, loop.ForOp))
        for op in [op for op in found if op.axes.data[0].variable == cut.variable]:
            body = op.body.block if length == 1 else _in_blocks(op, length)
            inner = self._if_long(replace(scope, block=body))
            self._carry(inner, [each for each in self.cells if each.variable in names])
        Rewriter.inline_block(built, InsertPoint.at_end(scope.block))

    def finish(self, scope: Scope) -> None:
        """Leaves the whole sum in the partial results."""
        whole = apply(ADDF, self.total, self.partial)
        _copy(self._if_long(scope), self.cells, whole, self.partial)

    def _carry(self, scope: Scope, cells: Sequence[Loop]) -> None:
        is_tile = _rolled(cells) != cells
        recent = scope.allocate(self.partial.dtype, cells) if is_tile else self.partial
        joined = apply(ADDF, self.total, recent)
        lost = apply(SUBF, recent, apply(SUBF, joined, self.total))
        is_finite = apply(OLT, apply(ABSF, lost), Literal.of(math.inf, lost.dtype))
        lost = apply(SELECT, is_finite, lost, self.zero)

        def update(scope: Scope) -> None:
            bodies.emit(lost, scope.block, values := dict[Expr, SSAValue]())
            for place, value in ((recent, lost), (self.total, joined)):
                scope.add(loop.StoreOp.of(values[value], place.source, place.direct_indices))

        if is_tile:
            _copy(scope, cells, self.partial, recent)
        run_loops(scope, _rolled(cells), update)
        if is_tile:
            _copy(scope, cells, recent, self.partial)

    def _if_long(self, scope: Scope) -> Scope:
        if doubtful := scope.facts.simplify_all([self.blocks.is_long]):
            scope, _ = scope.branch(doubtful)
        return replace(scope, limits=(), masks=())


def _rolled(loops: Sequence[Loop]) -> list[Loop]:
    return [replace(x, mode=Mode.SERIAL) if x.mode is Mode.UNROLL else x for x in loops]


def _copy(scope: Scope, cells: Sequence[Loop], value: Expr, place: Load) -> None:
    run_loops(scope, cells, lambda scope: scope.store(place, value))


def _cut(axis: Axis, length: int) -> tuple[Axis, Axis, Size]:
    """An axis over blocks of an axis, one within a block, and the old index in terms of them."""
    blocks = Axis(axis.variable.suffixed("block"), sizes.ceildiv(axis.extent, length))
    start, is_exact = blocks.index * length, sizes.mod(axis.extent, length) == 0
    within = Axis(axis.variable, length if is_exact else sizes.minimum(length, axis.extent - start))
    return blocks, within, start + axis.index


def _in_blocks(op: loop.ForOp, length: int) -> Block:
    """Makes a loop run one block, in a new loop over the blocks. Returns the new loop's body."""
    blocks, within, index = _cut(op.axes.data[0], length)
    for inner in op.body.ops:
        substitute_sizes(inner, {within.variable: index})
    op.axes = AxesAttr((within,))
    Rewriter.insert_op(outer := loop.ForOp.of([blocks]), InsertPoint.before(op))
    op.detach()
    outer.body.block.add_op(op)
    return outer.body.block


def nested_in_blocks(root: Expr, facts: Facts) -> Expr:
    """Makes each long sum inside an expression a sum of sums of sums, each of which is short.

    These are the reductions that no schedule arranges, such as one inside another's term.
    """

    def image(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.combiner is not ADDF:
            return node
        if facts.refutes(less(_BLOCK, math.prod(axis.extent for axis in node.axes))):
            return node
        body = node.body
        for axis in reversed(node.axes):
            for _ in range(2):
                if not facts.refutes(less(_BLOCK, axis.extent)):
                    axis, within, index = _cut(axis, _BLOCK)
                    term = expressions.substitute(body, {within.variable: index})
                    body = replace(node, axes=(within,), body=term)
            body = replace(node, axes=(axis,), body=body)
        return body

    return expressions.rewrite(root, image)
