"""When Winograd's result is the plain convolution's, up to rounding.

The transforms mix a whole 6 by 6 patch and all nine taps, and then cancel what an output does not
need. So each output is rounded at the scale of the largest of those, and not at that of its own
window. The two scales are close only if the weights, and each patch, are of even magnitude.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import Block, SSAValue

from ...dialects import loop
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Apply, Expr, Literal, Load, Reduce, apply
from ...dialects.compute.stage import Stage
from ...dialects.constants import Constant
from ...dialects.loop import bodies
from ...dialects.primitives import (
    ABSF,
    ADDF,
    ANDI,
    BITCAST,
    MAXSI,
    MINIMUMF,
    MINSI,
    MULF,
    OLE,
    XORI,
    Primitive,
)
from ...support import sizes
from ...support.dtypes import DType
from ...support.sizes.axes import Axis
from .convolutions import TAPS, Convolution

OUTPUTS, PATCH = 4, 6
"""The sides of a tile of results, and of the patch of pixels that it reads."""

_F32 = DType.f32
_PIXEL_RANGE = 8
"""How much larger than any of its windows a patch may be."""
_TAP_RANGE, _CHANNEL_RANGE, _FILTER_RANGE = 32, 256, 256
_MAX_PIXEL, _MAX_WEIGHT, _MIN_SHARE = 1e12, 1e9, 1e-6
"""Together, these keep the transforms from overflowing."""
_WHOLE_BITS = 8


def channel_shares(weights: np.ndarray) -> np.ndarray | None:
    """How much each channel can matter to a filter, up to 1. None if the weights are uneven.

    `weights` has the axes (row, column, channel, filter).
    """
    magnitudes = np.abs(weights).reshape(TAPS**2, *weights.shape[2:])
    taps, channels = magnitudes.sum(axis=1), magnitudes.max(axis=0)
    largest = channels.max(axis=0)
    if not 0 < largest.max() < _MAX_WEIGHT or _are_whole_numbers(magnitudes):
        return None
    has_even_taps = taps.max(axis=0) <= _TAP_RANGE * taps.min(axis=0)
    uses_most_channels = (_CHANNEL_RANGE * channels >= largest).mean(axis=0) >= 0.5
    if not (has_even_taps & uses_most_channels).all():
        return None
    is_live = largest > _MIN_SHARE * largest.max()
    shares = np.maximum(channels[:, is_live] / largest[is_live], _MIN_SHARE)
    # A channel that some filters ignore could hide an outlier from them.
    is_shared = (shares.max(axis=1) <= _FILTER_RANGE * shares.min(axis=1)).all()
    return shares.max(axis=1) if is_shared else None


def _are_whole_numbers(magnitudes: np.ndarray) -> bool:
    """Whether the weights are small integers times a power of two, so a plain sum is exact."""
    scaled = np.ldexp(magnitudes, _WHOLE_BITS - np.frexp(magnitudes.max())[1])
    return bool((scaled == np.rint(scaled)).all())


def scan(
    found: Convolution, shares: np.ndarray, block: Block, add: Callable[[Stage], loop.GroupOp]
) -> SSAValue:
    """Appends a test of whether the image is uneven in magnitude, or has a NaN or an infinity.

    `add` appends a stage, with a buffer of its own.
    """
    block.add_op(constant := loop.ConstantOp.of(Constant.of(shares)))
    pixels = [Axis(x.variable, x.extent + TAPS - 1) for x in found.places]
    pixel = expressions.substitute(found.image, {tap.variable: 0 for tap in found.taps})
    share = Load(_F32, constant.result, (found.channel.index,))
    total = Reduce(_F32, ADDF, (found.channel,), apply(MULF, apply(ABSF, pixel), share))
    magnitude = _element(add(Stage(_F32, (*found.batch, *pixels), total)))

    tiles = [
        Axis(sizes.index(f"t{n}"), sizes.ceildiv(x.extent, OUTPUTS))
        for n, x in enumerate(found.places)
    ]
    outputs, patch = (
        tuple(Axis(sizes.index(f"o{n}"), side) for n in range(2)) for side in (OUTPUTS, PATCH)
    )

    def extreme(combiner: Primitive, axes: tuple[Axis, ...], term: Expr) -> Expr:
        """As integers, magnitudes compare faster, and a NaN is the largest."""
        bits = Apply(DType.i32, BITCAST, (apply(ABSF, term),))
        return Apply(_F32, BITCAST, (Reduce(DType.i32, combiner, axes, bits),))

    def within(term: Expr, ends: Sequence[Axis], offsets: Sequence[Axis]) -> Expr:
        """The term at these offsets in a tile. Past the image, it repeats the last."""
        starts = zip(ends, tiles, offsets, strict=True)
        at = {
            x.variable: sizes.minimum(OUTPUTS * t.index + n.index, x.extent - 1)
            for x, t, n in starts
        }
        return expressions.substitute(term, at)

    slid = {
        x.variable: x.index + tap.index for x, tap in zip(found.places, found.taps, strict=True)
    }
    window = extreme(MAXSI, found.taps, expressions.substitute(magnitude, slid))
    smallest = extreme(MINSI, outputs, within(window, found.places, outputs))
    largest = extreme(MAXSI, patch, within(magnitude, pixels, patch))
    limit = apply(MULF, smallest, Literal.of(_PIXEL_RANGE, _F32))
    is_even = apply(OLE, largest, apply(MINIMUMF, limit, Literal.of(_MAX_PIXEL, _F32)))
    rows = (*found.batch, tiles[0])
    tests = add(Stage(DType.bool, rows, _for_all((tiles[1],), is_even)))
    steps = tuple(loop.Step("parallel", (axis.variable,)) for axis in rows)
    tests.schedule = loop.ScheduleAttr((loop.Variant(steps),))  # vectors would only gather
    row = _element(tests)
    return bodies.emit(apply(XORI, _for_all(rows, row), Literal.of(True, DType.bool)), block)


def _element(group: loop.GroupOp) -> Load:
    (compute,) = group.computes
    return Load(compute.stage.dtype, compute.target, tuple(x.index for x in compute.stage.axes))


def _for_all(axes: tuple[Axis, ...], test: Expr) -> Expr:
    return Reduce(DType.bool, ANDI, axes, test)
