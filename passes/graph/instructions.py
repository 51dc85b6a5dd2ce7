"""`graph-select-instructions`: rewrites contractions of narrow integers for a dot instruction.

Each operand gets a stage that packs neighbours along the summed axis into words. The contraction
then sums the instruction's primitive over the words, and is scheduled like any other.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import device, graph, primitives
from ...dialects.attributes import spec_of
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Apply, Expr, Literal, Load, Reduce, apply, find
from ...dialects.compute.stage import Stage
from ...dialects.primitives import ANDI, ORI, SHLI
from ...dialects.primitives.dot import DotProduct
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import blaming
from ...support.sizes.axes import Axis
from ...support.sizes.facts import less
from ..instructions import DotInstruction
from ..plugins import plugins_of
from ..rewriting import apply_patterns

_EXTENSIONS = {primitives.EXTSI: "i", primitives.EXTUI: "u"}


def _maker(load: Load) -> Stage | None:
    owner = load.source.owner
    return owner.stage if isinstance(owner, graph.ComputeOp) else None


def _fits(node: Expr, dtype: DType) -> bool:
    """Whether each value of an `i32` expression is one of this dtype's."""
    limits = np.iinfo(dtype.numpy)
    match node:
        case Literal():
            return limits.min <= node.value <= limits.max
        case Apply(primitive=primitive, arguments=(source,)) if primitive in _EXTENSIONS:
            kind, bits = _EXTENSIONS[primitive], source.dtype.bits
            return bits > 1 and np.can_cast(f"{kind}{bits // 8}", dtype.numpy)
        case Load() if node.fill is None or _fits(node.fill, dtype):
            if (values := graph.constant_value(node.source)) is not None:
                values = values.view(np.int32)
                return bool(
                    limits.min <= values.min(initial=0) and values.max(initial=0) <= limits.max
                )
            return (stage := _maker(node)) is not None and _fits(stage.body, dtype)
        case _:
            return False


def _dimension(side: Expr, summed: Axis) -> int | None:
    """The dimension along which a side reads its tensor, one element for each step of the sum."""
    load = side.arguments[0] if isinstance(side, Apply) else side  # under its extension
    if not isinstance(load, Load) or load.operands or (load.fill and any(load.fill.raw)):
        return None
    uses = [size for size in load.own_sizes() if summed.variable in sizes.variables(size)]
    return (
        load.indices.index(summed.index)
        if uses == [summed.index] and summed.index in load.indices
        else None
    )


def _packed(
    side: Expr, summed: Axis, position: int, product: DotProduct
) -> tuple[graph.ComputeOp, Load]:
    """A stage of words, and the load of it that takes the side's place."""
    (load,), count = find(side, Load), len(product.starts)
    shape = list(spec_of(load.source).shape)
    shape[position] = sizes.ceildiv(summed.extent, count)
    axes = tuple(Axis(sizes.index(f"i{n}"), extent) for n, extent in enumerate(shape))

    def part(number: int, start: int) -> Expr:
        at = [axis.index for axis in axes]
        at[position] = count * at[position] + number
        element = Load(load.dtype, load.source, tuple(at)).guarded(
            [less(at[position], summed.extent)]
        )
        mask, shift = (Literal.of(x, DType.i32) for x in (2**product.left.bits - 1, start))
        return apply(SHLI, apply(ANDI, expressions.replace_node(side, load, element), mask), shift)

    word = reduce(partial(apply, ORI), itertools.starmap(part, enumerate(product.starts)))
    stage = Stage(DType.i32, axes, word)
    words = graph.ComputeOp.of(stage, graph.TensorType.of(stage.spec))
    read = replace(load, dtype=DType.i32, source=words.result, fill=None)
    return words, read.guarded(load.guard)


@dataclass
class SelectDot(RewritePattern):
    """Rewrites a sum of products whose factors fit the instruction's operands."""

    instruction: DotInstruction

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ComputeOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op.parent_op(), graph.FuncOp):
            return
        stage = op.stage
        match total := stage.reduction:
            case Reduce(DType.i32, primitives.ADDI, body=Apply(primitive=primitives.MULI) as term):
                found = self._sides(term.arguments, total) if stage.reuses_elements else None
            case _:
                return
        if found is None:
            return
        summed, sides = found
        product = DotProduct(self.instruction.left, self.instruction.right)
        stages, words = zip(*(_packed(x, summed, n, product) for x, n in sides), strict=True)
        shorter = Axis(summed.variable, sizes.ceildiv(summed.extent, len(product.starts)))
        total_of_words = replace(
            total,
            axes=tuple(shorter if axis is summed else axis for axis in total.axes),
            body=apply(self.instruction.primitive, *words, total.identity),
        )
        stage = replace(stage, body=expressions.replace_node(stage.body, total, total_of_words))
        rewriter.replace(op, [*stages, graph.ComputeOp.of(stage, op.result.type)])

    def _sides(
        self, factors: Sequence[Expr], total: Reduce
    ) -> tuple[Axis, list[tuple[Expr, int]]] | None:
        """The axis to pack, and the factors in the instruction's order, each with its dimension."""
        for left, right in (factors, factors[::-1]):
            if _fits(left, self.instruction.left) and _fits(right, self.instruction.right):
                for summed in sorted(total.axes, key=lambda axis: -sizes.estimate(axis.extent)):
                    first, second = _dimension(left, summed), _dimension(right, summed)
                    if first is not None and second is not None:
                        return summed, [(left, first), (right, second)]
        return None


@dataclass(frozen=True)
class SelectInstructionsPass(ModulePass):
    """Rewrites contractions of narrow integers to use an extension's `DotInstruction`.

    If the target has the instruction and both operands fit it, each operand gets a stage that packs
    neighbours along the summed axis into 32-bit words. The contraction then sums the instruction's
    primitive over the words.
    """

    name = "graph-select-instructions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for instruction in plugins_of(ctx).instructions:
            with blaming(f"the instruction {instruction.name}"):
                is_there = instruction.lanes(device.target_of(op))
            if is_there:
                apply_patterns(op, SelectDot(instruction), repeat=False)
