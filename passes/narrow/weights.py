"""`graph-narrow-weights`: stores the large constant operands of products in fewer bits."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.attributes import spec_of
from ...dialects.compute.evaluate import can_evaluate, fold
from ...dialects.compute.expressions import Apply, Expr, Load, apply, find, replace_node
from ...dialects.compute.stage import Stage
from ...dialects.locations import place_of
from ...dialects.primitives import EXTF, EXTSI, MULF, SITOFP
from ...support import sizes
from ...support.constants import Constant, derive
from ...support.dtypes import DType
from ...support.sizes import Size
from ..access import is_constant
from ..rewriting import apply_patterns, erase_unused, host_graphs
from . import rounding
from .choices import weight_format
from .factors import sides_of

_F32 = DType.f32
MIN_ELEMENTS = 4096
_MIN_DEPTH = 16
"""A product with no summed axis this long, such as a depthwise convolution, has few weights."""
_DTYPES = {"f16": DType.f16, "bf16": DType.bf16, "int8": DType.i8, "int4": DType.i4}


@dataclass(frozen=True)
class Weight:
    """A factor of a product that reads only constants."""

    factor: Expr
    stage: Stage
    """All its values. The axes that the product sums are last, and the longest of those is last."""

    @staticmethod
    def of(product: Stage) -> Weight | None:
        total = product.reduction
        if total is None or total.dtype is not _F32 or (sides := sides_of(total)) is None:
            return None
        for factor in sides:
            loads = find(factor, Load)
            if loads and all(is_constant(x.source) and not x.guard for x in loads):
                kept, summed = (
                    [x for x in axes if x.variable in factor.variables]
                    for axes in (product.axes, total.axes)
                )
                summed.sort(key=lambda axis: sizes.estimate(axis.extent))
                stage = Stage(_F32, (*kept, *summed), factor)
                if (
                    can_evaluate(stage)
                    and summed
                    and sizes.estimate(summed[-1].extent) >= _MIN_DEPTH
                ):
                    count = max(sizes.estimate(spec_of(x.source).count) for x in loads)
                    is_plain = sizes.estimate(stage.spec.count) <= count
                    return Weight(factor, stage) if is_plain else None
        return None

    @property
    def bits(self) -> int:
        """Those of an element, as it is stored now."""
        return max(
            self.stage.loads, key=lambda x: sizes.estimate(spec_of(x.source).count)
        ).dtype.bits

    @property
    def is_large(self) -> bool:
        return math.prod(map(sizes.estimate, self.stage.spec.shape)) >= MIN_ELEMENTS


def _derived(function: Callable[..., object], *sources: Constant) -> Constant:
    constant = derive(function, *sources)  # pyright: ignore[reportArgumentType]
    assert constant is not None
    return constant


def _rounded(values: Constant, dtype: DType) -> tuple[Constant, ...]:
    """The narrow values, and their scales if they are integers."""
    if dtype.is_half:
        return (_derived(partial(rounding.as_halves, dtype), values),)
    scales = _derived(partial(rounding.block_scales, dtype), values)
    return _derived(partial(rounding.as_integers, dtype), values, scales), scales


@dataclass
class Narrower:
    """Rounds weights to one format. A weight that several products read alike is stored once."""

    format: str
    _done: dict[Hashable, tuple[Constant, ...]] = field(default_factory=dict)

    def narrowed(self, weight: Weight, op: Operation) -> tuple[list[Operation], Expr] | None:
        """The new constants, and the factor that reads them. None if the weight does not fit."""
        sources = [graph.constant_of(source) for source in weight.stage.sources]
        numbered = weight.stage.map_sources(weight.stage.sources.index)
        if (key := (numbered, *sources)) not in self._done:
            try:
                values = fold(numbered, sources.__getitem__)  # pyright: ignore[reportArgumentType]
                self._done[key] = _rounded(values, _DTYPES[self.format])
            except rounding.DoesNotFitError as error:
                self._done[key] = ()
                warnings.warn(
                    f"{place_of(op) or 'a product'}: the weight {weight.stage.spec} is not stored "
                    f"as {self.format}, since it holds {error.message}",
                    stacklevel=1,
                )
        ops = [*map(graph.ConstantOp.of, self._done[key])]
        return (list[Operation](ops), self._factor(weight, ops)) if ops else None

    def _factor(self, weight: Weight, ops: list[graph.ConstantOp]) -> Expr:
        def element(op: graph.ConstantOp, indices: list[Size]) -> Expr:
            load = Load(op.value.data.spec.dtype, op.result, tuple(indices))
            if load.dtype.kind == "i":
                return Apply(_F32, SITOFP, (Apply(DType.i32, EXTSI, (load,)),))
            return Apply(_F32, EXTF, (load,))

        at = [axis.index for axis in weight.stage.axes]
        values, place = element(ops[0], at), [*at[:-1], at[-1] // rounding.BLOCK]
        return apply(MULF, values, element(ops[1], place)) if ops[1:] else values


@dataclass
class NarrowWeight(RewritePattern):
    """Replaces a product's large constant factor by narrow constants, which it then widens."""

    narrower: Narrower

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ComputeOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op.parent_op(), graph.FuncOp):
            return
        weight = Weight.of(stage := op.stage)
        if weight and weight.is_large and weight.bits > _DTYPES[self.narrower.format].bits:
            if found := self.narrower.narrowed(weight, op):
                stage = replace(stage, body=replace_node(stage.body, weight.factor, found[1]))
                rewriter.replace(op, [*found[0], graph.ComputeOp.of(stage, op.result.type)])


@dataclass(frozen=True)
class NarrowWeightsPass(ModulePass):
    """Stores the large constant operands of products in the module's `lamina.weight_format`.

    That is "f16", "bf16", or else "int8" or "int4", which have a scale for each 32 values.
    A weight that the format cannot hold stays as it is, with a warning.
    """

    name = "graph-narrow-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if format := weight_format(op):
            pattern = NarrowWeight(Narrower(format))
            for function in host_graphs(op):
                apply_patterns(function, pattern, repeat=False)
                erase_unused(function.block)
