"""Writes a stage as `linalg.generic`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import IntegerAttr, UnrealizedConversionCastOp, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from ...dialects.compute.expressions import Expr, Load, Reduce, postorder, replace_node
from ...dialects.compute.stage import Stage
from ...dialects.primitives import Primitive
from ...dialects.upstream import linalg
from ...dialects.upstream.linalg.structured import element_block, projection
from ...support import sizes
from ...support.dtypes import DType, TensorSpec
from ...support.sizes import Shape, Size
from ...support.sizes.axes import Axis
from ...support.sizes.facts import equal
from .scalars import enter, write_expression, write_primitive
from .writer import INDEX, Writer


def write_stage(writer: Writer, stage: Stage, shapes: dict[SSAValue, Shape]) -> SSAValue:
    """A reduction is a fill, a generic that accumulates, and a generic for its epilogue.

    The stage's loads read upstream tensors, whose symbolic `shapes` are given, and are added to.
    """
    if (reduction := stage.reduction) is None:
        result = _generic(writer, stage.axes, stage.body, writer.empty(stage.spec), shapes)
        shapes[result] = stage.spec.shape
        return result
    start = write_stage(writer, Stage(reduction.dtype, stage.axes, reduction.identity), shapes)
    axes = (*stage.axes, *reduction.axes)
    total = _generic(writer, axes, reduction.body, start, shapes, reduction.combiner)
    shapes[total] = stage.spec.shape
    if stage.body is reduction:
        return total
    element = Load(reduction.dtype, total, tuple(axis.index for axis in stage.axes))
    return write_stage(
        writer, replace(stage, body=replace_node(stage.body, reduction, element)), shapes
    )


def _affine(
    index: Size | Expr, extent: Size, axes: Sequence[Axis], writer: Writer
) -> AffineExpr | None:
    """An index as the result of a map, if it can be one. A plain index must span its whole axis."""
    if isinstance(index, Expr):
        return None
    result: AffineExpr = AffineExpr.constant(0)
    for loop, axis in enumerate(axes):
        if index == axis.index:
            return (
                AffineExpr.dimension(loop)
                if writer.facts.proves(equal(extent, axis.extent))
                else None
            )
    for loop, axis in enumerate(axes):
        if not isinstance(slope := sizes.slope(index, axis.variable), int) or slope < 0:
            return None
        if slope:
            result, index = result + AffineExpr.dimension(loop) * slope, index - axis.index * slope
    return result + index if isinstance(index, int) and index >= 0 else None


def _operands(
    writer: Writer, axes: Sequence[Axis], body: Expr, shapes: dict[SSAValue, Shape]
) -> dict[Load, AffineMap]:
    """The loads that can be inputs, with their maps. The body does the others itself."""
    found: dict[Load, AffineMap] = {}
    for load in postorder(body, lambda node: isinstance(node, Reduce)):
        if isinstance(load, Load) and not load.guard and all(x.extent != 0 for x in axes):
            pairs = zip(load.indices, shapes[load.source], strict=True)
            results = tuple(filter(None, (_affine(*pair, axes, writer) for pair in pairs)))
            if len(results) == len(load.indices):
                found[load] = AffineMap(len(axes), 0, results)
    return found


def _generic(
    writer: Writer,
    axes: Sequence[Axis],
    body: Expr,
    output: SSAValue,
    shapes: dict[SSAValue, Shape],
    combiner: Primitive | None = None,
) -> SSAValue:
    """The first of the axes are the output's."""
    loads, loops = _operands(writer, axes, body, shapes), range(len(axes))
    inputs, maps = [load.source for load in loads], list(loads.values())
    rank = linalg.rank_of(output)
    spanned = {expr for map in maps for expr in map.results}
    if window := [n for n in loops[rank:] if AffineExpr.dimension(n) not in spanned]:
        # As in a pooling, only an operand can give a loop its extent.
        inputs.append(writer.empty(TensorSpec(DType.i8, tuple(axes[n].extent for n in window))))
        maps.append(projection(len(axes), window))
    inner = writer.inside(element_block((*inputs, output)))
    inner.known |= zip(loads, inner.block.args, strict=False)
    computed = postorder(body, lambda node: node in loads)
    used = sizes.variables(*(x for node in computed if node not in loads for x in node.own_sizes()))
    for loop, axis in enumerate(axes):
        index = linalg.IndexOp.create(
            properties={"dim": IntegerAttr(loop, i64)}, result_types=[INDEX]
        )
        enter(inner, axis, (inner.add(index) if axis.variable in used else index).result)
    value = write_expression(inner, body)
    if combiner is not None:
        value = write_primitive(inner, combiner, (inner.block.args[-1], value), body.dtype)
    inner.add(linalg.YieldOp(value))
    maps.append(projection(len(axes), loops[:rank]))
    op = linalg.GenericOp.over(inputs, [output], maps, (n >= rank for n in loops), inner.block)
    return writer.add(op).results[0]


def write_retyped(
    writer: Writer, value: SSAValue, spec: TensorSpec, element: Attribute
) -> SSAValue:
    """The same bits as another element type: an integer with a sign, or with none."""
    output, rank = writer.empty(spec, element), len(spec.shape)
    inner = writer.inside(element_block((value, output)))
    cast = inner.add(UnrealizedConversionCastOp.get(inner.block.args[:1], [element]))
    inner.add(linalg.YieldOp(*cast.outputs))
    maps = [AffineMap.identity(rank)] * 2
    return writer.add(
        linalg.GenericOp.over([value], [output], maps, [False] * rank, inner.block)
    ).results[0]
