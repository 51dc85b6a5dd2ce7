"""`gpu-transpose-weights`: stores each weight of a contraction so that its reads coalesce.

Neighbouring threads take neighbouring columns of the result, so the weight's dimension that
follows them goes last in memory. Unlike a packed layout, that suits every size of tile.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import device, graph, loop
from ...support import sizes
from ...support.constants import Constant, derive_later
from ..access import tile_axis
from ..rewriting import apply_patterns, erase_unused, functions_in, ops_in


def _moved_last(weight: Constant, axis: int) -> Constant:
    shape = weight.spec.shape
    spec = replace(weight.spec, shape=(*shape[:axis], *shape[axis + 1 :], shape[axis]))
    return derive_later(spec, partial(np.moveaxis, source=axis, destination=-1), weight)


class TransposeWeights(RewritePattern):
    """Stores a contraction's weight with the dimension that follows the result's columns last."""

    def __init__(self) -> None:
        self.moved: dict[tuple[Constant, int], Constant] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.GroupOp, rewriter: PatternRewriter) -> None:
        compute, *others = op.computes
        if others or op.schedule or (column := tile_axis(compute.stage)) is None:
            return
        for load in ops_in(compute, loop.LoadOp):
            weight, buffer = load.accessed.owner, loop.buffer_of(load.accessed)
            indices = enumerate(load.indices.data)
            along = [n for n, x in indices if x is not None and column in sizes.variables(x)]
            if not isinstance(weight, loop.ConstantOp) or len(along) != 1:
                continue
            if buffer.strides[along[0]] != 1:
                key = weight.value.data, along[0]
                if key not in self.moved:
                    self.moved[key] = _moved_last(*key)
                order = (*(n for n in range(len(buffer.strides)) if n != along[0]), along[0])
                type = replace(buffer, strides=graph.Layout(buffer.spec, order).strides)
                stored = loop.ConstantOp.of(self.moved[key])
                view = loop.ViewOp.of(stored.result, 0, loop.BufferType(type))
                rewriter.insert([stored, view], InsertPoint.before(op))
                load.operands[0] = view.result


@dataclass(frozen=True)
class TransposeWeightsPass(ModulePass):
    """Transposes the weights of a GPU's contractions at compile time, so that reads coalesce.

    Neighbouring threads take neighbouring columns of the result, so the weight's dimension that
    follows those columns goes last in memory. A group that has a schedule already is left alone.
    """

    name = "gpu-transpose-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if device.gpu_of(op):
            apply_patterns(op, TransposeWeights(), repeat=False)
            for function in functions_in(op, loop.FuncOp):
                erase_unused(function.block)
