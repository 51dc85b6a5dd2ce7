"""`loop-winograd`: computes 3 by 3 convolutions with a quarter of the multiplications.

This is F(4 x 4, 3 x 3), after Lavin and Gray. Each 6 by 6 patch of the input is transformed, the 36
positions are 36 matrix products over the channels, and each result is transformed to 4 by 4
outputs.

It rounds differently, so it is used only where that cannot show: `sensitivity` looks at what reads
the result, and `winograd_guard` at the weights and, as the program runs, at the image. An image
that fails takes the plain convolution.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Expr, Index, Literal, Load, Reduce, apply
from ...dialects.compute.stage import Stage
from ...dialects.constants import Constant
from ...dialects.device import target_of
from ...dialects.loop.steps import split_names
from ...dialects.primitives import ADDF, EQ, FMA, MULF, SELECT, SUBF
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size, Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition, less
from ...support.targets import Target
from ..access import distance, offset_of
from ..rewriting import function_of, ops_in
from .convolutions import TAPS, Convolution
from .sensitivity import Sensitivity
from .winograd_guard import OUTPUTS, PATCH, channel_shares, scan

_F32 = DType.f32
_WEIGHT_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_MIN_CHANNELS = 32
"""With fewer channels or filters, the transforms cost more than they save."""
_MIN_TILES = 12
"""With fewer tiles, most time goes into reading the weights, which are four times as large."""


def _scaled(factor: float, x: Expr, y: Expr) -> Expr:
    """`factor * x + y`."""
    if abs(factor) == 1:
        return apply(ADDF if factor > 0 else SUBF, y, x)
    return apply(FMA, Literal.of(factor, _F32), x, y)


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
            result = apply(SELECT, apply(EQ, Index(index), Index(number)), option, result)
        return result

    columns = (transform([patch(r, s) for r in range(PATCH)]) for s in range(PATCH))
    return chosen(transform([chosen(each, row) for each in columns]), column)


def _weight_transform(weights: np.ndarray) -> np.ndarray:
    both = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM).astype(np.float32)
    return (both @ weights.reshape(TAPS**2, -1)).reshape(PATCH, PATCH, *weights.shape[2:])


def _pays(found: Convolution, target: SSAValue) -> bool:
    """Whether a convolution is large enough, and has its channels last in both input and output."""
    store = Load(_F32, target, tuple(axis.index for axis in found.stage.axes))
    sides = ((found.image, found.channel), (store, found.filter))
    tiles = math.prod(sizes.estimate(sizes.ceildiv(x.extent, OUTPUTS)) for x in found.places)
    return tiles >= _MIN_TILES and all(
        isinstance(axis.extent, int)
        and axis.extent >= _MIN_CHANNELS
        and distance(offset_of(access), axis.variable) == 1
        for access, axis in sides
    )


class _Rewriter:
    def __init__(self, group: loop.GroupOp, convolution: Convolution, target: Target) -> None:
        self.group = group
        self.convolution = convolution
        self.lanes = max(target.vector_bytes // 4, 1)
        self.facts = function_of(group).facts

    def run(self, weights: np.ndarray, shares: np.ndarray) -> None:
        group, before = self.group, Block()

        is_uneven = scan(self.convolution, shares, before, partial(self._add, before))
        branch = loop.BranchOp.of(is_uneven, Block(), Block(), rare=True)
        branch.location = group.location
        before.add_op(branch)
        Rewriter.inline_block(before, InsertPoint.before(group))
        self._fast(branch.else_body.block, _weight_transform(weights))
        group.detach()
        branch.then_body.block.add_op(group)

    def _add(self, block: Block, stage: Stage, target: SSAValue | None = None) -> loop.GroupOp:
        if target is None:
            block.add_op(allocation := loop.AllocOp.of(loop.Buffer.dense(stage.spec)))
            target = allocation.result
        group = loop.GroupOp.of(Block([compute := loop.ComputeOp.of(stage, target)]))
        group.location = compute.location = self.group.location
        block.add_op(group)
        return group

    def _fast(self, block: Block, weights: np.ndarray) -> None:
        found = self.convolution
        tiles = tuple(
            Axis(sizes.index(f"t{n}"), sizes.ceildiv(x.extent, OUTPUTS))
            for n, x in enumerate(found.places)
        )
        points = (Axis(sizes.index("a"), PATCH), Axis(sizes.index("b"), PATCH))
        channel = found.channel
        filter = found.filter
        outer = (*found.batch, *tiles, *points)
        at = [axis.index for axis in outer]

        body = _transformed(_input_transform, partial(self._pixel, tiles), *at[-2:])
        patches = self._add(block, Stage(_F32, (*outer, channel), body))
        self._schedule(patches, outer[:-2], points, channel)

        block.add_op(constant := loop.ConstantOp.of(Constant.of(weights)))
        weight = Load(_F32, constant.result, (*at[-2:], channel.index, filter.index))
        term = apply(MULF, _read(patches, *at, channel.index), weight)
        products = self._add(
            block, Stage(_F32, (*outer, filter), Reduce(_F32, ADDF, (channel,), term))
        )

        (y, x), batch = (axis.index for axis in found.places), at[: len(found.batch)]

        def product(a: int, b: int) -> Expr:
            return _read(products, *batch, y // OUTPUTS, x // OUTPUTS, a, b, filter.index)

        total = _transformed(_output_transform, product, y % OUTPUTS, x % OUTPUTS)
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
        """The load of one pixel of a tile's patch, guarded so that it stops at the last window."""
        found, values, guard = self.convolution, dict[Variable, Size](), list[Condition]()
        for tile, place, tap, offset in zip(tiles, found.places, found.taps, offsets, strict=True):
            values |= {place.variable: OUTPUTS * tile.index + offset, tap.variable: 0}
            guard.append(less(values[place.variable], place.extent + TAPS - 1))
        pixel = expressions.substitute(found.image, values)
        assert isinstance(pixel, Load)
        facts = expressions.inside(self.facts, (*found.batch, *tiles, found.channel))
        needed = [x for x in guard if not facts.assume(*pixel.guard).proves(x)]
        return expressions.simplify(pixel.guarded((*pixel.guard, *needed)), facts)

    def _schedule(
        self, group: loop.GroupOp, outer: Sequence[Axis], points: Sequence[Axis], lane: Axis
    ) -> None:
        """Schedules a transform a whole tile at a time, so its elements share loads and sums."""
        tasks, cases, steps = (
            [axis.variable for axis in outer],
            [axis.variable for axis in points],
            [],
        )
        if points == self.convolution.places:
            steps = [_step("split", name, OUTPUTS) for name in cases]
            tiles, cases = zip(*map(split_names, cases), strict=True)
            tasks += tiles
        vectors, lanes = split_names(lane.variable)
        steps += (
            _step("split", lane.variable, self.lanes),
            _step("reorder", *tasks, vectors, *cases, lanes),
        )
        steps += (_step("parallel", name) for name in tasks)
        steps += (_step("unroll", name) for name in cases)
        _set_schedule(group, [*steps, _step("vectorize", lanes)])


def _step(name: str, *arguments: Variable | int) -> loop.Step:
    return loop.Step(name, arguments)


def _set_schedule(group: loop.GroupOp, steps: Iterable[loop.Step]) -> None:
    group.schedule = loop.ScheduleAttr((loop.Variant(tuple(steps)),))


def _read(group: loop.GroupOp, *indices: Size) -> Load:
    target = group.computes[0].target
    return Load(loop.buffer_of(target).spec.dtype, target, indices)


@dataclass(frozen=True)
class WinogradPass(ModulePass):
    """Rewrites 3 by 3 convolutions to use Winograd's method, with a quarter of the multiplications.

    It takes float32 convolutions with constant weights and at least 32 channels and filters. The
    method rounds differently, so the pass skips weights of uneven magnitude, and results whose
    readers would magnify an error. The program also scans each image, and runs the plain
    convolution on one whose magnitudes are uneven.
    """

    name = "loop-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chosen, sensitivity = [], cache(lambda: Sensitivity(op))
        for group in reversed(ops_in(op, loop.GroupOp)):  # what follows each is then known
            compute, *others = group.computes
            if others or group.schedule or not isinstance(group.parent_op(), loop.FuncOp):
                continue
            found = Convolution.match(compute.stage)
            if found and _pays(found, compute.target) and not sensitivity().of_reduction(compute):
                chosen.append((group, found))
        for group, found in chosen:
            if (shares := channel_shares(weights := found.weights())) is not None:
                _Rewriter(group, found, target_of(op)).run(weights, shares)
