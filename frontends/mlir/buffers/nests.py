"""Converts `linalg` on memrefs, and copies. Each becomes a nest of loops, and if it can a stage.

The nest does exactly what the op's own loops would, whatever overlaps. `raise_nests` makes it a
stage only where no iteration can see what another writes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr

from ....dialects import loop
from ....dialects.primitives import EXP, MAXIMUMF
from ....dialects.upstream import linalg
from ....lang.scalar import Scalar, as_scalar, known_magnitudes
from ....passes.loop.raising import raise_nest
from ....passes.loop.summaries import NotAStage, summarize
from ....support import sizes
from ....support.dtypes import DType, TensorSpec
from ....support.errors import CompileError
from ....support.sizes import Shape, Size
from ....support.sizes.axes import Axis
from ....support.sizes.extremes import greatest, least
from ....support.sizes.facts import Condition, equal, less
from ..scalars import affine_values, apply_primitive, index
from .arithmetic import both
from .memrefs import Memref, Value
from .merging import branch, for_each_root
from .translator import Converter, Translator

_MAX_VERSIONS = 16
"""A nest has a version for each way that its memrefs may lie. Past this, each access chooses."""


def add_nest(
    t: Translator, shape: Shape, memrefs: Sequence[Memref], body: Callable[..., None]
) -> None:
    """Emits loops over a shape. `body` takes their indices and the memrefs, its target last."""
    emitter = t.emitter

    def emit(*known: Memref) -> Sequence[Value]:
        if not shape:
            body([], *known)
            return ()
        axes = [Axis(emitter.fresh_symbol("i"), extent) for extent in shape]
        with emitter.inside(scope := emitter.loop_body(axes)):
            body([axis.index for axis in axes], *known)
        t.nests.append(emitter.add_loop(axes, loop.Mode.SERIAL, scope))
        return ()

    def versions() -> Sequence[Value]:
        if math.prod({x.address: len(x.roots) for x in memrefs}.values()) > _MAX_VERSIONS:
            return emit(*memrefs)
        return for_each_root(emitter, memrefs, emit)

    if 0 not in shape:  # the first arm knows that the elements that it writes are apart
        branch(emitter, index(memrefs[-1].crowding if memrefs else 0) <= 0, versions, versions)


def raise_nests(nests: Sequence[loop.ForOp]) -> None:
    for nest in nests:
        with suppress(NotAStage):
            raise_nest(nest, summarize(nest))


def copy(t: Translator, source: Memref, target: Memref) -> None:
    """As if the source were read in full first."""

    def body(at: Sequence[Size], source: Memref, target: Memref) -> None:
        t.memory.store(t.memory.load(source, at), target, at)

    def emit(source: Memref, target: Memref) -> Sequence[Value]:
        if source.may_overlap(target):
            if (source.offset, source.strides) == (target.offset, target.strides):
                return ()
            add_nest(t, shape, [source, spare := t.memory.allocate(source.spec)], body)
            source = spare
        add_nest(t, shape, [source, target], body)
        return ()

    if (source.dtype, len(source.shape)) != (target.dtype, len(target.shape)):
        raise CompileError(f"{source.spec} cannot be copied to {target.spec}")
    reason = "a copy's source and target must have the same shape"
    t.emitter.require(map(equal, source.shape, shape := target.shape), reason)
    for_each_root(t.emitter, [source, target], emit)


def _loop_extents(t: Translator, op: linalg.StructuredOp, shapes: Sequence[Shape]) -> Shape:
    """Each is that of an axis that its index alone addresses. The output's are tried first."""
    found: dict[int, Size] = {}
    for position in reversed(range(len(shapes))):
        for axis, result in enumerate(op.maps[position].results):
            if isinstance(result, AffineDimExpr):
                extent = shapes[position][axis]
                reason = (
                    f"{op.name}: axis {axis} of operand {position} has another size than its loop"
                )
                t.emitter.require(
                    [equal(extent, found.setdefault(result.position, extent))], reason
                )
    if missing := [n for n in range(len(op.reduces)) if n not in found]:
        raise CompileError(f"no operand gives the size of the loop d{missing[0]}")
    return tuple(_scheduled_extent(t, found[n]) for n in range(len(op.reduces)))


def _scheduled_extent(t: Translator, extent: Size) -> Size:
    """A schedule can guess at a plain size, but not at a tile's `min(32, N - 32 * i)`."""
    if sizes.variables(extent) <= t.emitter.symbols or sizes.as_variable(extent):
        return extent
    named, most = sizes.maximum(t.emitter.named(index(extent).expr), 0), t.memory.bound(extent)
    if most is None or not known_magnitudes().fits(most):
        return named
    return sizes.minimum(named, sizes.maximum(most, 0))  # the bound lets memory be planned


def _window_conditions(
    t: Translator, op: linalg.StructuredOp, extents: Shape, shapes: Sequence[Shape]
) -> list[Condition] | None:
    """That sums of indices, as in a convolution, stay in range. None if a map is not linear."""
    names = [sizes.index(f"d{n}") for n in range(len(extents))]
    point, ranges = (
        [index(sizes.variable(x)) for x in names],
        dict(zip(names, extents, strict=True)),
    )
    facts, conditions = t.emitter.scope.facts, list[Condition]()
    for map, shape in zip(op.maps, shapes, strict=True):
        for result, position, limit in zip(
            map.results, affine_values(map, point), shape, strict=True
        ):
            if isinstance(result, AffineDimExpr):
                continue
            if (size := position.size) is None or any(sizes.calls(size)):
                return None
            low, high = least(size, ranges, facts), greatest(size, ranges, facts)
            if low is None or high is None:
                return None
            conditions += (Condition(low), less(high, limit))
    return conditions


def _structured(t: Translator, op: linalg.StructuredOp) -> Sequence[Value]:
    emitter, operands = t.emitter, [t.values[x] for x in op.operands]
    shapes = [x.shape if isinstance(x, Memref) else () for x in operands]
    extents = _loop_extents(t, op, shapes)
    conditions = _window_conditions(t, op, extents, shapes)

    def body(at: Sequence[Size], *memrefs: Memref) -> None:
        known, elements, places = iter(memrefs), list[Value](), []
        for operand, map, argument in zip(operands, op.maps, op.body.block.args, strict=True):
            if isinstance(operand, Scalar):
                elements.append(operand)
                continue
            memref, indices = next(known), affine_values(map, [*(index(x) for x in at)])
            trusted = [x.size for x in indices if x.size is not None]
            is_checked = conditions is not None and len(trusted) == len(indices)
            places.append((memref, trusted if is_checked else t.memory.positions(memref, indices)))
            elements.append(t.memory.load(*places[-1]) if argument.first_use else index(0))
        outer, t.iteration = t.iteration, at
        for value, place in zip(t.run(op.body, elements), places[-len(op.outputs) :], strict=True):
            assert isinstance(value, Scalar)
            t.memory.store(value, *place)
        t.iteration = outer

    def emit() -> Sequence[Value]:
        emitter.require(conditions or (), f"{op.name}: its loops reach outside an operand")
        add_nest(t, extents, [x for x in operands if isinstance(x, Memref)], body)
        return ()

    has_work = as_scalar(True)
    for extent in extents if emitter.scope.facts.simplify_all(conditions or ()) else ():
        has_work = both(has_work, as_scalar(emitter.decide(index(extent) > 0)))
    return branch(emitter, has_work, emit, tuple)


def _softmax(t: Translator, op: linalg.SoftmaxOp) -> Sequence[Value]:
    source, target = map(t.memref, op.operands)
    axis, memory = op.dimension.value.data, t.memory
    if len(source.shape) != len(target.shape) or source.dtype.kind != "f":
        raise CompileError(f"softmax does not take {source.spec} to {target.spec}")
    t.emitter.require(map(equal, source.shape, target.shape), "softmax keeps its input's shape")
    wide = DType.f32 if source.dtype.is_half else source.dtype
    rows = TensorSpec(wide, source.shape[:axis] + source.shape[axis + 1 :])
    peaks, totals = memory.allocate(rows), memory.allocate(rows)

    def row(at: Sequence[Size]) -> list[Size]:
        return [*at[:axis], *at[axis + 1 :]]

    def weight(at: Sequence[Size], x: Memref) -> Scalar:
        return apply_primitive(EXP, memory.load(x, at).astype(wide) - memory.load(peaks, row(at)))

    def find_peak(at: Sequence[Size], x: Memref) -> None:
        pair = memory.load(peaks, row(at)), memory.load(x, at).astype(wide)
        memory.store(apply_primitive(MAXIMUMF, *pair), peaks, row(at))

    def add_up(at: Sequence[Size], x: Memref) -> None:
        memory.store(memory.load(totals, row(at)) + weight(at, x), totals, row(at))

    def divide(at: Sequence[Size], x: Memref, y: Memref) -> None:
        memory.store(weight(at, x) / memory.load(totals, row(at)), y, at)

    add_nest(t, rows.shape, [], lambda at: memory.store(as_scalar(-math.inf), peaks, at))
    add_nest(t, rows.shape, [], lambda at: memory.store(as_scalar(0.0), totals, at))
    add_nest(t, source.shape, [source], find_peak)
    add_nest(t, source.shape, [source], add_up)
    add_nest(t, source.shape, [source, target], divide)
    return ()


def _copy(t: Translator, op: Operation) -> Sequence[Value]:
    copy(t, *map(t.memref, op.operands))
    return ()


_STRUCTURED = (x.name for x in linalg.Linalg.operations if issubclass(x, linalg.StructuredOp))

CONVERTERS: Mapping[str, Converter] = {
    **dict.fromkeys(_STRUCTURED, _structured),
    "linalg.index": lambda t, op: [index(t.iteration[op.dim.value.data])],
    "linalg.softmax": _softmax,
    **dict.fromkeys(("memref.copy", "bufferization.materialize_in_destination"), _copy),
}
