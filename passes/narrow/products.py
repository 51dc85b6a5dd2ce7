"""`graph-narrow-products`: gives products bfloat16 operands, under `precision="bf16"`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, graph, loop
from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import Apply, Expr, Literal, Load, postorder, replace_node
from ...dialects.compute.stage import Stage
from ...dialects.primitives import ADDF, EXTF, TRUNCF_FTZ
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes.axes import Axis
from ..instructions import usable_instructions
from ..plugins import plugins_of
from ..rewriting import enclosing, erase_unused, host_graphs
from ..tile_instructions import usable_tiles
from .choices import allows_bf16
from .factors import sides_of
from .weights import Narrower, Weight

_F32, _BF16 = DType.f32, DType.bf16
_MIN_SIDE = 32
"""A product of two tensors that is thinner than this gains less than rounding them costs."""


def _narrowed(value: Expr) -> Expr:
    if isinstance(value, Apply) and value.primitive is EXTF and value.arguments[0].dtype is _BF16:
        return value.arguments[0]
    return Apply(_BF16, TRUNCF_FTZ, (value,))


def _widened(load: Load, source: SSAValue) -> Expr:
    fill = load.fill and Literal.of(load.fill.value, _BF16)
    return Apply(_F32, EXTF, (Load(_BF16, source, load.indices, load.guard, fill),))


def _tensors_of(product: Stage, weight: Weight | None) -> list[Load]:
    """The loads to round in a product that would gain by it, besides its weight."""
    total = product.reduction
    if not (total and total.dtype is _F32 and product.reuses_elements):
        return []
    sides = [x for x in sides_of(total) or () if not (weight and x is weight.factor)]
    loads = [x for x in sides if isinstance(x, Load) and not x.operands]
    if loads != sides or (weight and weight.bits < _BF16.bits):
        return []
    if weight:
        # In a depthwise convolution, each element meets the weights of only one output.
        columns = {x.variable for x in product.axes if x.extent != 1} & weight.factor.variables
        if all(columns <= load.variables for load in loads):
            return []
    else:
        # Batches of products, as in attention, are small, and run as one kernel with a softmax.
        axes = [x for x in (*product.axes, *total.axes) if x.extent != 1]
        batches = (x for x in product.axes if all(x.variable in y.variables for y in loads))
        if (
            any(x in axes for x in batches)
            or min(sizes.estimate(x.extent) for x in axes) < _MIN_SIDE
        ):
            return []
    return loads


def _tolerates_rounding(reader: Stage, tensor: SSAValue, operands: Iterable[Load]) -> bool:
    """Whether it only adds the tensor to something, as a residual connection does."""
    loads = {load for load in reader.loads if load.source is tensor}.difference(operands)
    users = (node for node in postorder(reader.body) if not loads.isdisjoint(node.operands))
    return reader.body not in loads and all(
        isinstance(node, Apply) and node.primitive is ADDF for node in users
    )


class _Rounder:
    def __init__(self, function: graph.FuncOp, narrower: Narrower) -> None:
        self.stages = {x: x.stage for x in function.block.ops if isinstance(x, graph.ComputeOp)}
        self.operands: dict[graph.ComputeOp, list[Load]] = {}
        """For each product, the loads that are to be rounded."""
        for op, stage in self.stages.items():
            weight = Weight.of(stage)
            if not (loads := _tensors_of(stage, weight)):
                continue
            if weight:
                if not (found := narrower.narrowed(weight, op)):
                    continue
                Rewriter.insert_op(found[0], InsertPoint.before(op))
                self.stages[op] = replace(
                    stage, body=replace_node(stage.body, weight.factor, found[1])
                )
            self.operands[op] = loads

    def run(self) -> None:
        """Rebuilds the stages in order, so that each reads the new form of those before it."""
        tensors = {load.source for loads in self.operands.values() for load in loads}
        in_place = set(filter(self._can_store_narrow, tensors))
        images, narrow = dict[SSAValue, SSAValue](), dict[SSAValue, SSAValue]()
        for op, stage in self.stages.items():

            def image(load: Load, op: graph.ComputeOp = op) -> Expr:
                source: SSAValue = images.get(load.source) or load.source
                if load.source not in in_place and load not in self.operands.get(op, ()):
                    return replace(load, source=source)
                if load.source not in narrow:
                    narrow[load.source] = _rounded_copy(source, op)
                return _widened(load, narrow[load.source])

            stage = stage.map_loads(image)
            if op.result in in_place:
                stage = Stage(_BF16, stage.axes, _narrowed(stage.body))
                narrow[op.result] = _insert(stage, op)
            elif stage != op.stage:
                images[op.result] = _insert(stage, op)
                op.result.replace_all_uses_with(images[op.result])

    def _can_store_narrow(self, tensor: SSAValue) -> bool:
        if tensor.owner not in self.stages:
            return False
        users = [use.operation for use in tensor.uses]
        if not all(isinstance(user, loop.LoadOp) for user in users):
            return False
        return all(
            op in self.stages
            and _tolerates_rounding(self.stages[op], tensor, self.operands.get(op, ()))
            for op in {enclosing(user, graph.ComputeOp) for user in users}
        )


def _insert(stage: Stage, before: graph.ComputeOp) -> SSAValue:
    op = graph.ComputeOp.of(stage, graph.TensorType.of(stage.spec))
    op.location = before.location
    Rewriter.insert_op(op, InsertPoint.before(before))
    return op.result


def _rounded_copy(tensor: SSAValue, before: graph.ComputeOp) -> SSAValue:
    axes = tuple(Axis(sizes.index(f"i{n}"), x) for n, x in enumerate(spec_of(tensor).shape))
    element = Load(_F32, tensor, tuple(axis.index for axis in axes))
    return _insert(Stage(_BF16, axes, _narrowed(element)), before)


@dataclass(frozen=True)
class NarrowProductsPass(ModulePass):
    """Rounds the operands of float32 products to bfloat16, if the module's precision allows it.

    It does nothing unless `lamina.precision` is "bf16", and the target has a dot instruction that
    is faster than float32. A tensor is stored in bfloat16 if products read it, and all else only
    adds it to something. Otherwise the products get a rounded copy.
    """

    name = "graph-narrow-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if allows_bf16(op):
            plugins, target = plugins_of(ctx), device.target_of(op)
            dots = usable_instructions(plugins.instructions, target)
            if any(each.left is _BF16 for each in (*dots, *usable_tiles(plugins.tiles, target))):
                narrower = Narrower("bf16")
                for function in host_graphs(op):
                    _Rounder(function, narrower).run()
                    erase_unused(function.block)
