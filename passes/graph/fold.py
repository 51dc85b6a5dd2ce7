"""`graph-fold`: computes at compile time what depends only on constants."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import graph
from ...dialects.attributes import spec_of
from ...dialects.compute.evaluate import can_evaluate, evaluate
from ...dialects.compute.stage import Stage
from ...dialects.constants import Constant
from ...lang.unit import Library
from ...support import sizes
from ..plugins import plugins_of
from ..rewriting import erase_unused, host_graphs
from .expand import expand_operators

_MAX_GROWTH = 4096
"""Elements that a result may have beyond its sources': a large broadcast is better left a view."""
_MAX_EXTRA_WORK = 1 << 24
"""Points that a reduction may visit beyond its sources' elements, since all are held at once."""


def _values(value: SSAValue) -> np.ndarray:
    array = graph.constant_value(value)
    assert array is not None
    return array


def _is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, graph.ConstantOp)


def _pays(stage: Stage) -> bool:
    read = sum(_values(source).size for source in stage.sources)
    written, work = (sizes.evaluate(size, {}) for size in (stage.spec.count, stage.work))
    return written <= read + _MAX_GROWTH and work <= read + _MAX_EXTRA_WORK


def _expand_constant_operators(function: graph.FuncOp, library: Library) -> None:
    foldable: set[SSAValue] = set()
    for op in function.block.ops:
        fixed = all(isinstance(spec_of(result).count, int) for result in op.results)
        if isinstance(op, graph.ConstantOp | graph.ApplyOp) and fixed:
            if foldable.issuperset(op.operands):
                foldable.update(op.results)
    expand_operators(function, library, lambda op: op.results[0] in foldable)


@dataclass(frozen=True)
class FoldPass(ModulePass):
    """Computes at compile time the operators and stages that read only constants.

    It leaves alone a stage whose result would be much larger than its sources, such as a broadcast,
    and a reduction with much more work than its sources have elements.
    """

    name = "graph-fold"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_graphs(op):
            _expand_constant_operators(function, plugins_of(ctx).library)
            for compute in list(function.block.ops):
                if not isinstance(compute, graph.ComputeOp):
                    continue
                stage = compute.stage
                if all(map(_is_constant, stage.sources)) and can_evaluate(stage) and _pays(stage):
                    folded = graph.ConstantOp.of(Constant.of(evaluate(stage, _values)))
                    folded.location = compute.location
                    Rewriter.replace_op(compute, folded)
            erase_unused(function.block)
