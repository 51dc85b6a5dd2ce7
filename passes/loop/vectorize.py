"""`loop-vectorize`: rewrites each loop marked `vectorize` to work on all its iterations at once."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.traits import ConstantLike, IsTerminator

from ...dialects import loop
from ...dialects.interfaces.effects import footprint
from ...dialects.interfaces.sizes import used_by
from ...dialects.interfaces.vectors import Vectorizable
from ...dialects.primitives import primitives_of
from ...dialects.scalars import dtype_of, ir_type
from ...dialects.shortcuts import walk
from ...support.sizes.axes import Axis
from ..rewriting import ancestors, apply_patterns


def can_widen(op: Operation, lane: Axis) -> bool:
    """Whether an op, leaving aside those inside it, has a form for all the lanes at once."""
    if isinstance(op, Vectorizable):
        return op.can_vectorize(lane.variable)
    if primitives := primitives_of(op):
        return all(each.vectorizes for each in primitives)
    return op.has_trait(ConstantLike)


class _Widener:
    """Copies ops, as vectors where they vary with the lane and as scalars where they do not."""

    def __init__(self, lane: Axis) -> None:
        assert isinstance(lane.extent, int)
        self.name, self.lanes = lane.variable, lane.extent
        self.images: dict[SSAValue, SSAValue] = {}
        self.varying: set[SSAValue] = set()

    def _varies(self, op: Operation) -> bool:
        return any(
            self.name in used_by(inner) or self.varying.intersection(inner.operands)
            for inner in walk(op)
        )

    def copy(self, source: Block, block: Block) -> None:
        splats: dict[SSAValue, SSAValue] = {}

        def scalar_or_vector(value: SSAValue) -> SSAValue:
            return self.images.get(value, value)

        def as_vector(value: SSAValue) -> SSAValue:
            if value in self.varying:
                return self.images[value]
            if value not in splats:
                type = ir_type(dtype_of(value.type), self.lanes)
                splat = vector.BroadcastOp.create(
                    operands=[scalar_or_vector(value)], result_types=[type]
                )
                block.add_op(splat)
                splats[value] = splat.results[0]
            return splats[value]

        for op in source.ops:
            if not (self._varies(op) or (op is source.last_op and op.has_trait(IsTerminator))):
                block.add_op(op.clone(self.images))
                continue
            widened = len(op.lane_operands if isinstance(op, Vectorizable) else op.operands)
            regions = [Region(Block()) for _ in op.regions]
            for old, new in zip(op.regions, regions, strict=True):
                self.copy(old.block, new.block)
            image = type(op).create(
                operands=[
                    *map(as_vector, op.operands[:widened]),
                    *map(scalar_or_vector, op.operands[widened:]),
                ],
                result_types=[ir_type(dtype_of(type), self.lanes) for type in op.result_types],
                properties=op.properties,
                regions=regions,
            )
            block.add_op(image)
            self.images.update(zip(op.results, image.results, strict=True))
            self.varying.update(op.results)


class VectorizeLoop(RewritePattern):
    """Rewrites a loop marked `vectorize` as vector code, or makes it serial if it cannot."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.ForOp, rewriter: PatternRewriter) -> None:
        if op.mode is not loop.Mode.VECTORIZE:
            return
        (lane,) = op.axes.data
        if body := _widened(op.body, lane):
            rewriter.replace(op, loop.LanesOp.of([lane], body))
        else:
            op.kind = loop.ModeAttr(loop.Mode.SERIAL)


class VectorizeShortReduction(RewritePattern):
    """Computes a short reduction's terms as one vector, as at the end of a vectorized sum."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.ReduceOp, rewriter: PatternRewriter) -> None:
        axes = op.axes.data
        short = len(axes) == 1 and axes[0].extent in (4, 8, 16, 32, 64)
        if (
            short
            and not footprint(op).written  # its terms come in any order, but not at once
            and not any(map(_stays_scalar, ancestors(op)))
            and (body := _widened(op.body, axes[0]))
        ):
            rewriter.replace(op, loop.LanesOp.of(axes, body, op.combiner.data, op.result.type))


def _stays_scalar(around: Operation) -> bool:
    """Whether an op keeps those inside it scalar: vectors do not nest, and a stage has none."""
    return isinstance(around, loop.LanesOp | loop.Compute)


def _widened(body: Region, lane: Axis) -> Region | None:
    if lane.extent == 1 or not all(can_widen(op, lane) for op in walk(body)):
        return None
    block = Block()
    _Widener(lane).copy(body.block, block)
    return Region(block)


@dataclass(frozen=True)
class VectorizePass(ModulePass):
    """Turns each loop marked `vectorize` into a `loop.lanes` of vector ops.

    A loop that holds an op with no vector form, such as a call of the math library, becomes serial.
    A reduction over 4, 8, 16, 32 or 64 terms is vectorized too.
    """

    name = "loop-vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, VectorizeLoop(), VectorizeShortReduction(), repeat=False)
