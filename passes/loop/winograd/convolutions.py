"""Recognizes a 3 by 3 convolution with constant weights, from a stage's index maps alone."""

from __future__ import annotations

from dataclasses import dataclass

from ....dialects import loop, primitives
from ....dialects.compute import expressions
from ....dialects.compute.evaluate import can_evaluate, fold
from ....dialects.compute.expressions import Apply, Expr, Load
from ....dialects.compute.stage import Stage
from ....dialects.primitives import ADDF
from ....support import sizes
from ....support.caching import cached_property
from ....support.constants import Constant
from ....support.dtypes import DType
from ....support.sizes import Size, Variable
from ....support.sizes.axes import Axis
from ...access import offset_of

TAPS = 3


@dataclass(frozen=True)
class Span:
    """Along one side, the positions in the padded image that hold pixels."""

    place: Variable
    first: Size
    length: Size
    stride: Size


def _reads_only_constants(factor: Expr) -> bool:
    loads = expressions.find(factor, Load)
    return bool(loads) and all(
        isinstance(x.source.owner, loop.ConstantOp) and not (x.guard or x.operands) for x in loads
    )


@dataclass(frozen=True)
class Convolution:
    """A stage with `sum(image[..., y + r + ?, x + s + ?, c] * weight[k, r, s, c])`."""

    stage: Stage
    image: Load
    weight: Expr
    """It reads only constants."""
    places: tuple[Axis, Axis]
    taps: tuple[Axis, Axis]
    channel: Axis
    filter: Axis

    @property
    def batch(self) -> tuple[Axis, ...]:
        return tuple(x for x in self.stage.axes if x not in (*self.places, self.filter))

    @cached_property
    def pixel(self) -> Load:
        """The load of the padded image's pixel at the position that the places give."""
        pixel = expressions.substitute(self.image, {tap.variable: 0 for tap in self.taps})
        assert isinstance(pixel, Load)
        return pixel

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """One for each side. There are none unless the pixels are dense, in an even rectangle."""
        spans, tests = list[Span](), set(self.pixel.guard)
        if sizes.slope(offset_of(self.pixel), self.channel.variable) != 1:
            return ()
        for place in self.places:
            firsts, ends, name = list[Size]([0]), [place.extent + TAPS - 1], place.variable
            for test in [x for x in tests if not x.exact]:
                step, rest = sizes.slope(test.size, name), sizes.substitute(test.size, {name: 0})
                if step in (1, -1) and not any(x.is_index for x in sizes.variables(rest)):
                    (firsts if step == 1 else ends).append(-rest if step == 1 else rest + 1)
                    tests.remove(test)
            stride, first = sizes.slope(offset_of(self.pixel), name), sizes.maximum(*firsts)
            if stride is None or any(x.is_index for x in sizes.variables(stride)):
                return ()
            spans.append(Span(name, first, sizes.maximum(sizes.minimum(*ends) - first, 0), stride))
        return () if tests else tuple(spans)

    @staticmethod
    def match(stage: Stage) -> Convolution | None:
        total = stage.reduction
        if not total or (total.combiner, total.dtype, len(total.axes)) != (ADDF, DType.f32, 3):
            return None
        match total.body:
            case Apply(primitive=primitives.MULF, arguments=(image, weight)):
                if _reads_only_constants(image):
                    image, weight = weight, image
            case _:
                return None
        if not isinstance(image, Load) or not _reads_only_constants(weight):
            return None
        if image.operands or (image.fill and image.fill.value != 0):
            return None
        # A tap slides with a place if the read depends only on their sum.
        windows = [
            (place, tap)
            for place in stage.axes
            for tap in total.axes
            if tap.extent == TAPS
            and tap.variable in image.variables
            and image
            == expressions.substitute(
                image, {place.variable: place.index + 1, tap.variable: tap.index - 1}
            )
        ]
        filters = [x for x in stage.axes if x.variable in weight.variables]
        if len(windows) != 2 or len(filters) != 1 or filters[0].variable in image.variables:
            return None
        (y, r), (x, s) = windows
        if (
            y == x
            or r == s
            or not weight.variables <= {each.variable for each in (*filters, *total.axes)}
        ):
            return None
        (channel,) = (axis for axis in total.axes if axis not in (r, s))
        found = Convolution(stage, image, weight, (y, x), (r, s), channel, filters[0])
        return found if can_evaluate(found.weight_stage) else None

    @property
    def weight_stage(self) -> Stage:
        """The weights, with the axes (row, column, channel, filter)."""
        return Stage(DType.f32, (*self.taps, self.channel, self.filter), self.weight)

    @cached_property
    def weights(self) -> Constant:
        return fold(self.weight_stage, lambda source: source.owner.value.data)
