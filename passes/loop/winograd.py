"""`loop-winograd`: computes 3 by 3 convolutions with a quarter of the multiplications.

This is F(4 x 4, 3 x 3), after Lavin and Gray. Each 6 by 6 patch of the input is transformed, the 36
positions are 36 matrix products over the channels, and each result is transformed to 4 by 4
outputs.

The transforms would spread an infinity or a NaN to outputs that it does not belong in, and could
overflow. So the input is scanned first, and one that has such values takes the plain convolution.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.compute import expressions
from ...dialects.compute.evaluate import evaluate
from ...dialects.compute.expressions import Apply, Axis, Expr, Index, Literal, Load, Reduce, apply
from ...dialects.compute.stage import Stage
from ...dialects.constants import Constant
from ...dialects.device import target_of
from ...dialects.loop import bodies
from ...support import sizes
from ...support.dtypes import DType
from ...support.facts import Condition, less
from ...support.sizes import Size
from ...support.targets import Target
from ..access import distance, offset_of
from ..rewriting import function_of, ops_in
from ..schedule.plan import memory_order
from ..schedule.steps import split_names

_F32 = DType.f32
_OUTPUTS, _TAPS, _PATCH = 4, 3, 6
_WEIGHT_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_MIN_CHANNELS = 32
"""With fewer, the transforms cost more than they save."""
_MIN_TILES = 12
"""With fewer, the time goes into reading the weights, which are four times as large."""
_MAX_INPUT, _MAX_WEIGHT = 1e18, 1e9


def _scaled(factor: float, x: Expr, y: Expr) -> Expr:
    """`factor * x + y`."""
    if abs(factor) == 1:
        return apply("addf" if factor > 0 else "subf", y, x)
    return apply("fma", Literal.of(factor, _F32), x, y)


def _input_transform(d: Sequence[Expr]) -> list[Expr]:
    a, b = _scaled(-4, d[2], d[4]), _scaled(-4, d[1], d[3])
    c, e = _scaled(-1, d[2], d[4]), _scaled(-1, d[1], d[3])
    first, last = (_scaled(4, d[n], _scaled(-5, d[n + 2], d[n + 4])) for n in (0, 1))
    return [first, _scaled(1, b, a), _scaled(-1, b, a), _scaled(2, e, c), _scaled(-2, e, c), last]


def _output_transform(m: Sequence[Expr]) -> list[Expr]:
    a, b, c, d = (_scaled(sign, m[n + 1], m[n]) for n in (1, 3) for sign in (1, -1))
    first, last = _scaled(1, c, _scaled(1, a, m[0])), _scaled(1, m[5], _scaled(8, d, b))
    return [first, _scaled(2, d, b), _scaled(4, c, a), last]


def _transformed(
    transform: Callable[[Sequence[Expr]], list[Expr]],
    patch: Callable[[int, int], Expr],
    row: Size,
    column: Size,
) -> Expr:
    """One element of a patch, transformed along both its axes."""

    def chosen(options: Sequence[Expr], index: Size) -> Expr:
        *others, result = options
        for number, option in enumerate(others):
            result = apply("select", apply("eq", Index(index), Index(number)), option, result)
        return result

    columns = (transform([patch(r, s) for r in range(_PATCH)]) for s in range(_PATCH))
    return chosen(transform([chosen(each, row) for each in columns]), column)


@dataclass(frozen=True)
class _Convolution:
    """A stage with `sum(image[..., y + r + ?, x + s + ?, c] * weight[k, r, s, c])`."""

    stage: Stage
    image: Load
    weight: Load
    places: tuple[Axis, Axis]
    taps: tuple[Axis, Axis]
    channel: Axis
    filter: Axis

    @property
    def batch(self) -> tuple[Axis, ...]:
        return tuple(x for x in self.stage.axes if x not in (*self.places, self.filter))

    @staticmethod
    def match(stage: Stage) -> _Convolution | None:
        total = stage.reduction
        if not total or (total.combiner, total.dtype, len(total.axes)) != ("addf", _F32, 3):
            return None
        match total.body:
            case Apply(primitive="mulf", arguments=(Load() as image, Load() as weight)):
                if isinstance(image.source.owner, loop.ConstantOp):
                    image, weight = weight, image
            case _:
                return None
        if not isinstance(weight.source.owner, loop.ConstantOp) or weight.guard:
            return None
        if image.operands or weight.operands or (image.fill and image.fill.value != 0):
            return None
        # A tap slides with a place if the read depends only on their sum.
        windows = [
            (place, tap)
            for place in stage.axes
            for tap in total.axes
            if tap.extent == _TAPS
            and tap.name in image.variables
            and image
            == expressions.substitute(image, {place.name: place.index + 1, tap.name: tap.index - 1})
        ]
        filters = [x for x in stage.axes if x.name in weight.variables]
        if len(windows) != 2 or len(filters) != 1 or filters[0].name in image.variables:
            return None
        (y, r), (x, s) = windows
        if (
            y == x
            or r == s
            or not weight.variables <= {each.name for each in (*filters, *total.axes)}
        ):
            return None
        (channel,) = (axis for axis in total.axes if axis not in (r, s))
        return _Convolution(stage, image, weight, (y, x), (r, s), channel, filters[0])

    def pays(self, target: SSAValue) -> bool:
        """It also needs the channels to be neighbours in memory, on both sides."""
        store = Load(_F32, target, tuple(axis.index for axis in self.stage.axes))
        sides = ((self.image, self.channel), (store, self.filter))
        tiles = math.prod(sizes.estimate(sizes.ceildiv(x.extent, _OUTPUTS)) for x in self.places)
        return tiles >= _MIN_TILES and all(
            isinstance(axis.extent, int)
            and axis.extent >= _MIN_CHANNELS
            and distance(offset_of(access), axis.name) == 1
            for access, axis in sides
        )

    def transformed_weights(self) -> np.ndarray | None:
        stage = Stage(_F32, (*self.taps, self.channel, self.filter), self.weight)
        taps = evaluate(stage, lambda source: source.owner.value.data.values)
        if not np.abs(taps).max() < _MAX_WEIGHT:
            return None
        both = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM).astype(np.float32)
        return (both @ taps.reshape(_TAPS**2, -1)).reshape(_PATCH, _PATCH, *taps.shape[2:])


class _Rewriter:
    def __init__(self, group: loop.GroupOp, convolution: _Convolution, target: Target) -> None:
        self.group = group
        self.convolution = convolution
        self.lanes = max(target.vector_bytes // 4, 1)
        self.facts = function_of(group).facts

    def run(self, weights: np.ndarray) -> None:
        group, before = self.group, Block()
        is_tame = self._scan(before)
        branch = loop.BranchOp.of(is_tame, Block(), Block())
        branch.location = group.location
        before.add_op(branch)
        Rewriter.inline_block(before, InsertPoint.before(group))
        self._fast(branch.then_body.block, weights)
        group.detach()
        branch.else_body.block.add_op(group)
        _set_schedule(group, (_step("parallel", x.name) for x in self.convolution.stage.axes))

    def _add(self, block: Block, stage: Stage, target: SSAValue | None = None) -> loop.GroupOp:
        if target is None:
            block.add_op(allocation := loop.AllocOp.of(loop.Buffer.dense(stage.spec)))
            target = allocation.result
        group = loop.GroupOp.of(Block([compute := loop.ComputeOp.of(stage, target)]))
        group.location = compute.location = self.group.location
        block.add_op(group)
        return group

    def _scan(self, block: Block) -> SSAValue:
        """Whether every element of the image's buffer is moderate. As integers, sizes compare
        faster, and a NaN is the largest."""
        source = self.convolution.image.source
        buffer = loop.buffer_of(source)
        axes = [Axis(f"#scan{n}", extent) for n, extent in enumerate(buffer.spec.shape)]
        element = Load(_F32, source, tuple(axis.index for axis in axes))
        axes = [axes[n] for n in memory_order(source)]
        rows, within = tuple(axes[:-2]), tuple(axes[-2:])
        bits = Apply(DType.i32, "bitcast", (apply("absf", element),))
        stage = Stage(DType.i32, rows, Reduce(DType.i32, "maxsi", within, bits))
        largest = _read(self._add(block, stage), *(axis.index for axis in rows))
        limit = Literal(DType.i32, Literal.of(_MAX_INPUT, _F32).raw)
        largest = Reduce(DType.i32, "maxsi", rows, largest) if rows else largest
        return bodies.emit(apply("slt", largest, limit), block)

    def _fast(self, block: Block, weights: np.ndarray) -> None:
        found = self.convolution
        tiles = tuple(
            Axis(f"#t{n}", sizes.ceildiv(x.extent, _OUTPUTS)) for n, x in enumerate(found.places)
        )
        points = (Axis("#a", _PATCH), Axis("#b", _PATCH))
        channel = found.channel
        filter = found.filter
        outer = (*found.batch, *tiles, *points)
        at = [axis.index for axis in outer]

        body = _transformed(_input_transform, partial(self._pixel, tiles), *at[-2:])
        patches = self._add(block, Stage(_F32, (*outer, channel), body))
        self._schedule(patches, outer[:-2], points, channel)

        block.add_op(constant := loop.ConstantOp.of(Constant.of(weights)))
        weight = Load(_F32, constant.result, (*at[-2:], channel.index, filter.index))
        term = apply("mulf", _read(patches, *at, channel.index), weight)
        products = self._add(
            block, Stage(_F32, (*outer, filter), Reduce(_F32, "addf", (channel,), term))
        )

        (y, x), batch = (axis.index for axis in found.places), at[: len(found.batch)]

        def product(a: int, b: int) -> Expr:
            return _read(products, *batch, y // _OUTPUTS, x // _OUTPUTS, a, b, filter.index)

        total = _transformed(_output_transform, product, y % _OUTPUTS, x % _OUTPUTS)
        stage = found.stage
        assert stage.reduction is not None
        stage = replace(stage, body=expressions.replace_node(stage.body, stage.reduction, total))
        self._schedule(
            self._add(block, stage, self.group.computes[0].target),
            found.batch,
            found.places,
            filter,
        )

    def _pixel(self, tiles: Sequence[Axis], *offsets: int) -> Expr:
        """Past the last window there is nothing to read, even where no padding says so."""
        found, values, guard = self.convolution, dict[str, Size](), list[Condition]()
        for tile, place, tap, offset in zip(tiles, found.places, found.taps, offsets, strict=True):
            values |= {place.name: _OUTPUTS * tile.index + offset, tap.name: 0}
            guard.append(less(values[place.name], place.extent + _TAPS - 1))
        pixel = expressions.substitute(found.image, values)
        assert isinstance(pixel, Load)
        facts = expressions.inside(self.facts, (*found.batch, *tiles, found.channel))
        needed = [x for x in guard if not facts.assume(*pixel.guard).proves(x)]
        return expressions.simplify(pixel.guarded((*pixel.guard, *needed)), facts)

    def _schedule(
        self, group: loop.GroupOp, outer: Sequence[Axis], points: Sequence[Axis], lane: Axis
    ) -> None:
        """A whole tile at once, so that its elements share their loads and their sums."""
        tasks, cases, steps = [axis.name for axis in outer], [axis.name for axis in points], []
        if points == self.convolution.places:
            steps = [_step("split", name, _OUTPUTS) for name in cases]
            tiles, cases = zip(*map(split_names, cases), strict=True)
            tasks += tiles
        vectors, lanes = split_names(lane.name)
        steps += (
            _step("split", lane.name, self.lanes),
            _step("reorder", *tasks, vectors, *cases, lanes),
        )
        steps += (_step("parallel", name) for name in tasks)
        steps += (_step("unroll", name) for name in cases)
        _set_schedule(group, [*steps, _step("vectorize", lanes)])


def _step(name: str, *arguments: str | int) -> loop.Step:
    return loop.Step(name, tuple(sizes.variable(x) if isinstance(x, str) else x for x in arguments))


def _set_schedule(group: loop.GroupOp, steps: Iterable[loop.Step]) -> None:
    group.schedule = loop.ScheduleAttr((loop.Variant(tuple(steps)),))


def _read(group: loop.GroupOp, *indices: Size) -> Load:
    target = group.computes[0].target
    return Load(loop.buffer_of(target).spec.dtype, target, indices)


@dataclass(frozen=True)
class WinogradPass(ModulePass):
    """Rewrites wide 3 by 3 convolutions with constant weights to use fewer multiplications."""

    name = "loop-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for group in ops_in(op, loop.GroupOp):
            compute, *others = group.computes
            if others or group.schedule or not isinstance(group.parent_op(), loop.FuncOp):
                continue
            found = _Convolution.match(compute.stage)
            if found and found.pays(compute.target):
                if (weights := found.transformed_weights()) is not None:
                    _Rewriter(group, found, target_of(op)).run(weights)
