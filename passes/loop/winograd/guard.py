"""When Winograd's result is the plain convolution's, up to rounding.

The transforms mix a whole 6 by 6 patch and all nine taps, and then cancel what an output does not
need. So each output is rounded at the scale of the largest of those, and not at that of its own
window. The two scales are close only if the weights, and each patch, are of even magnitude.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial, reduce

from xdsl.ir import Block

from ....dialects import loop
from ....dialects.compute import expressions
from ....dialects.compute.expressions import (
    Apply,
    Expr,
    Index,
    Literal,
    Load,
    Reduce,
    apply,
    holds,
    identity,
)
from ....dialects.compute.stage import Stage
from ....dialects.primitives import (
    ABSF,
    ADDF,
    ANDI,
    BITCAST,
    MAXSI,
    MINIMUMF,
    MINSI,
    MULF,
    NE,
    OLE,
    ORI,
    SELECT,
    XORI,
    Primitive,
)
from ....support import sizes
from ....support.constants import Constant
from ....support.dtypes import DType
from ....support.sizes import Size
from ....support.sizes.axes import Axis
from ....support.sizes.facts import less
from .convolutions import TAPS, Convolution

OUTPUTS, PATCH = 4, 6
"""The sides of a tile of results, and of the patch of pixels that it reads."""

_F32 = DType.f32
_PIXEL_RANGE = 8
"""How much larger than any of its windows a patch may be."""
_MAX_PIXEL = 1e12
"""With the limits on weights, this keeps the transforms from overflowing."""


def scan(found: Convolution, shares: Constant, block: Block) -> Expr:
    """Whether the image is uneven in magnitude, or has a NaN or an infinity.

    It appends the stages that the test reads.
    """

    def stored(stage: Stage) -> Load:
        block.add_op(buffer := loop.AllocOp.of(loop.Buffer.dense(stage.spec)))
        block.add_op(loop.GroupOp.of(Block([loop.ComputeOp.of(stage, buffer.result)])))
        return Load(stage.dtype, buffer.result, tuple(axis.index for axis in stage.axes))

    block.add_op(constant := loop.ConstantOp.of(shares))
    counts = [sizes.ceildiv(x.extent, OUTPUTS) for x in found.places]
    pixels = [
        Axis(x.variable, OUTPUTS * n + TAPS - 1) for x, n in zip(found.places, counts, strict=True)
    ]
    pixel = found.pixel
    pixel = pixel.guarded(
        (*pixel.guard, *(less(x.index, x.extent + TAPS - 1) for x in found.places))
    )
    share = Load(_F32, constant.result, (found.channel.index,))
    total = Reduce(_F32, ADDF, (found.channel,), apply(MULF, apply(ABSF, pixel), share))
    # As integers, magnitudes compare faster, and a NaN is the largest.
    bits = Apply(DType.i32, BITCAST, (apply(ABSF, total),))
    magnitudes = stored(Stage(DType.i32, (*found.batch, *pixels), bits))

    # Each pixel of a row is tried as a tile's corner, so that vectors need not skip any.
    (y, x), row = found.places, Axis(sizes.index("t"), counts[0])
    corner = Axis(x.variable, sizes.maximum(OUTPUTS * counts[1] - OUTPUTS + 1, 0))

    def largest(top: int, left: int, side: int) -> Expr:
        def at(down: int, across: int) -> Expr:
            place = {y.variable: OUTPUTS * row.index + down, x.variable: x.index + across}
            return expressions.substitute(magnitudes, place)

        columns = ([at(top + i, left + j) for i in range(side)] for j in range(side))
        return _folded(MAXSI, (_folded(MAXSI, each) for each in columns))

    def unless_past(axis: Axis, start: Size, parts: Iterable[Expr]) -> Iterator[Expr]:
        """A tile's windows that lie past the image do not count. Its first never does."""
        for n, part in enumerate(parts):
            is_inside = holds([less(start + n, axis.extent)])
            yield apply(SELECT, is_inside, part, identity(MINSI, DType.i32)) if n else part

    def smallest_in(down: int) -> Expr:
        windows = (largest(down, across, TAPS) for across in range(OUTPUTS))
        return _folded(MINSI, unless_past(x, x.index, windows))

    smallest = _folded(MINSI, unless_past(y, OUTPUTS * row.index, map(smallest_in, range(OUTPUTS))))
    quarters = (largest(i, j, TAPS) for i in (0, TAPS) for j in (0, TAPS))
    low, high = (Apply(_F32, BITCAST, (each,)) for each in (smallest, _folded(MAXSI, quarters)))
    limit = apply(MULF, low, Literal.of(_PIXEL_RANGE, _F32))
    is_even = apply(OLE, high, apply(MINIMUMF, limit, Literal.of(_MAX_PIXEL, _F32)))
    is_fine = apply(ORI, is_even, apply(NE, Index(x.index % OUTPUTS), Index(0)))
    rows = (*found.batch, row)
    tests = stored(Stage(DType.bool, rows, _for_all((corner,), is_fine)))
    return apply(XORI, _for_all(rows, tests), Literal.of(True, DType.bool))


def _folded(combiner: Primitive, terms: Iterable[Expr]) -> Expr:
    return reduce(partial(apply, combiner), terms)


def _for_all(axes: tuple[Axis, ...], test: Expr) -> Expr:
    return Reduce(DType.bool, ANDI, axes, test)
