"""The three stages of Winograd's convolution, and a schedule that keeps them in cache together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from xdsl.ir import Block, SSAValue

from ...dialects import loop
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Expr, Index, Literal, Load, Reduce, apply
from ...dialects.compute.stage import Stage
from ...dialects.loop.steps import split_names
from ...dialects.primitives import ADDF, EQ, FMA, MULF, SELECT, SUBF
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes import Size, Variable
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Condition, Facts, at_most, less
from ...support.targets import Target
from ..access import distance, offset_of
from ..schedule.cpu.chains import stage_alone
from ..schedule.cpu.processor import CPU
from ..schedule.cpu.tasks import FEW_THREADS, TASKS_PER_THREAD
from ..schedule.cpu.tiles import tiles_within_a_task
from ..schedule.planning.knobs import Knobs
from ..schedule.planning.plan import Plan
from ..schedule.planning.recorder import Recorder
from .convolutions import TAPS, Convolution
from .winograd_guard import OUTPUTS, PATCH

_F32 = DType.f32
_BLOCK_TILES = 24
"""The tiles that go through all three stages together. Most register tiles' heights divide it."""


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


def winograd_stages(
    found: Convolution, weights: SSAValue, target: SSAValue, facts: Facts
) -> loop.GroupOp:
    """Transforms each tile's patch, multiplies it by the weights, and transforms that back.

    The first two stages number the tiles of all the images along one axis.
    """
    body, grid = Block(), (*found.batch, *_tile_axes(found))
    count = math.prod(axis.extent for axis in grid)
    strides = [math.prod(x.extent for x in grid[n + 1 :]) for n in range(len(grid))]

    def axes(stage: str, channels: Axis) -> tuple[Axis, ...]:
        extents = {"t": count, "a": PATCH, "b": PATCH, "c": channels.extent}
        return tuple(Axis(sizes.index(f"{stage}.{x}"), n) for x, n in extents.items())

    def stored(axes: tuple[Axis, ...], value: Expr) -> SSAValue:
        stage = Stage(_F32, axes, value)
        body.add_op(buffer := loop.AllocOp.of(loop.Buffer.dense(stage.spec)))
        body.add_op(loop.ComputeOp.of(stage, buffer.result))
        return buffer.result

    tile, a, b, channel = own = axes("s0", found.channel)
    at = {x.variable: tile.index // n % x.extent for x, n in zip(grid, strides, strict=True)}
    value = _transformed(_input_transform, cache(partial(_pixel, found, facts)), a.index, b.index)
    value = expressions.substitute(value, at | {found.channel.variable: channel.index})
    patches = stored(own, expressions.simplify(value, inside(facts, own)))

    tile, a, b, filter = own = axes("s1", found.filter)
    depth = Axis(sizes.index("s1.k"), found.channel.extent)
    patch = Load(_F32, patches, (tile.index, a.index, b.index, depth.index))
    weight = Load(_F32, weights, (a.index, b.index, depth.index, filter.index))
    products = stored(own, Reduce(_F32, ADDF, (depth,), apply(MULF, patch, weight)))

    y, x = (axis.index for axis in found.places)
    place = (*(axis.index for axis in found.batch), y // OUTPUTS, x // OUTPUTS)
    number = sum(index * n for index, n in zip(place, strides, strict=True))

    def product(a: int, b: int) -> Expr:
        return Load(_F32, products, (number, a, b, found.filter.index))

    stage, total = found.stage, _transformed(_output_transform, product, y % OUTPUTS, x % OUTPUTS)
    assert stage.reduction is not None
    stage = replace(stage, body=expressions.replace_node(stage.body, stage.reduction, total))
    body.add_op(loop.ComputeOp.of(stage, target))
    return loop.GroupOp.of(body)


def _tile_axes(found: Convolution) -> tuple[Axis, ...]:
    return tuple(
        Axis(sizes.index(f"t{n}"), sizes.ceildiv(x.extent, OUTPUTS))
        for n, x in enumerate(found.places)
    )


def _pixel(found: Convolution, facts: Facts, *offsets: int) -> Expr:
    """The load of one pixel of a tile's patch, guarded so that it stops at the last window."""
    tiles, values, guard = _tile_axes(found), dict[Variable, Size](), list[Condition]()
    for tile, place, tap, offset in zip(tiles, found.places, found.taps, offsets, strict=True):
        values |= {place.variable: OUTPUTS * tile.index + offset, tap.variable: 0}
        guard.append(less(values[place.variable], place.extent + TAPS - 1))
    pixel = expressions.substitute(found.image, values)
    assert isinstance(pixel, Load)
    facts = inside(facts, (*found.batch, *tiles, found.channel))
    needed = [x for x in guard if not facts.assume(*pixel.guard).proves(x)]
    return expressions.simplify(pixel.guarded((*pixel.guard, *needed)), facts)


def winograd_schedule(group: loop.GroupOp, found: Convolution, target: Target) -> loop.ScheduleAttr:
    """Takes blocks of tiles through all the stages, if a block fits in cache and there are enough.

    Otherwise each stage runs whole, and the weights are read only once.
    """
    schedule = Recorder(CPU.steps, Plan.of(group))
    first, products, _ = schedule.plan.nests
    blocks, cases = zip(*(schedule.split(x.variable, OUTPUTS) for x in found.places), strict=True)
    tiles = schedule.fuse([*(axis.variable for axis in found.batch), *blocks])
    column, lanes = products.names[3], max(target.vector_bytes // _F32.itemsize, 1)

    def transform(schedule: Recorder, tile: Variable, *points: Variable) -> None:
        """Does a whole tile at a time, so that its elements share their loads and sums."""
        *cases, channel = points
        vectors, lane = schedule.split(channel, lanes)
        schedule.reorder([tile, vectors, *cases, lane])
        schedule.each("unroll", cases)
        schedule.step("vectorize", lane)

    def in_blocks() -> Recorder:
        own = schedule.copy()
        block, tile = own.split(tiles, _BLOCK_TILES)
        own.reorder([block, tile, *cases, found.filter.variable])
        own.step("parallel", block)
        own.step("compute_at", block)
        transform(own, *first.names)
        # A patch is read in an order that the hardware cannot foresee. This asks for the next one.
        pixel = distance(offset_of(found.image), found.places[1].variable)
        if (ahead := OUTPUTS * pixel // lanes) < math.inf:
            own.step("prefetch", found.image.source, split_names(first.names[3])[0], int(ahead))
        transform(own, tile, *cases, found.filter.variable)
        steps = tiles_within_a_task(stage_alone(own, 1), column, target, Knobs()).steps
        own.replay(step for step in steps if step.name != "parallel")
        return own

    def whole() -> Recorder:
        own = schedule.copy()
        transform(own, *first.names)
        transform(own, tiles, *cases, found.filter.variable)
        own.each("parallel", [first.names[0], tiles])
        own.replay(tiles_within_a_task(stage_alone(own, 1), column, target, Knobs()).steps)
        return own

    channels = found.channel.extent + found.filter.extent
    conditions = [at_most(_BLOCK_TILES * PATCH**2 * channels * _F32.itemsize, target.l2_bytes)]
    if target.threads > FEW_THREADS:
        least = TASKS_PER_THREAD * target.threads * _BLOCK_TILES
        conditions.append(at_most(least, schedule.extent(tiles)))
    return loop.ScheduleAttr(schedule.variants([(conditions, in_blocks), ([], whole)]))
