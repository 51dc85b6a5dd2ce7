"""Converters for the nodes that read between a tensor's elements: Resize and GridSample."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ... import ops
from ...lang import scalar
from ...lang.compute import compute, reduce
from ...lang.measure import measure
from ...lang.scalar import Scalar, as_scalar
from ...lang.tensor import Tensor
from ...lang.tracer import require
from ...ops.shapes import element, normalize_axes, replaced, require_equal
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.facts import at_most
from .node import Node, Table

table = Table()

_I64 = DType.i64
_RADII = {"linear": 1, "cubic": 2}
_MAX_DENOMINATOR = 2**61


def _weight(distance: Scalar, mode: str, a: float = -0.75) -> Scalar:
    d = abs(distance)
    if mode == "linear":
        return ops.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return ops.where(d <= 1, near, ops.where(d < 2, far, 0))


def _total(terms: Any) -> Scalar:
    return functools.reduce(scalar.add, terms)


@dataclass(frozen=True)
class _Place:
    """`whole + rest / unit`. In integers, it puts a tie exactly where it belongs."""

    whole: Scalar
    rest: Scalar
    unit: Scalar

    @staticmethod
    def of_ratio(above: Any, below: Any) -> _Place:
        above, below = _integer(above), ops.maximum(_integer(below), 1)
        return _Place(above // below, above % below, below)

    @staticmethod
    def of_real(x: Scalar) -> _Place:
        return _Place(ops.floor(x).astype(_I64), x - ops.floor(x), as_scalar(1).astype(x.dtype))

    def fraction(self, dtype: DType) -> Scalar:
        return self.rest.astype(dtype) / self.unit.astype(dtype)

    def rounded(self, how: str) -> Scalar:
        goes_up = {
            "round_prefer_floor": 2 * self.rest > self.unit,
            "round_prefer_ceil": 2 * self.rest >= self.unit,
            "floor": as_scalar(False),
            "ceil": self.rest > 0,
        }[how]
        return self.whole + goes_up.astype(_I64)


def _integer(x: Any) -> Scalar:
    return as_scalar(x[()] if isinstance(x, Tensor) else x).astype(_I64)


@dataclass(frozen=True)
class _Axis:
    old: Size
    new: Size
    above: Size | Tensor
    below: Size | Tensor
    """The scale is `above / below`, both integers. Many GPUs have no float64 to hold it."""
    region: tuple[Tensor, Tensor] | None = None

    def _parts(self) -> list[Scalar]:
        return [*map(_integer, (self.old, self.new, self.above, self.below))]

    @property
    def shrinks(self) -> Scalar:
        _, _, above, below = self._parts()
        return above < below

    def scale(self, dtype: DType) -> Scalar:
        _, _, above, below = self._parts()
        return above.astype(dtype) / below.astype(dtype)

    @property
    def repeats(self) -> int | None:
        """The scale, if it is surely a whole number."""
        if isinstance(self.above, Tensor) or isinstance(self.below, Tensor):
            return None
        times, rest = sizes.divide_terms(self.above, self.below) if self.below != 0 else (0, 1)
        return times if rest == 0 and isinstance(times, int) and times > 0 else None

    def widened(self, radius: Size) -> Size:
        """In inputs, for a filter that is as wide as this in outputs, when those are fewer."""
        if isinstance(self.above, Tensor) or isinstance(self.below, Tensor):
            width = -(-radius * self.below // ops.maximum(self.above, 1))
            return measure(ops.maximum(width, radius))[0]
        return sizes.maximum(
            sizes.ceildiv(radius * self.below, sizes.maximum(self.above, 1)), radius
        )

    def source(self, index: Scalar, transform: str) -> _Place:
        """Where an output lies among the inputs."""
        old, new, above, below = self._parts()
        if self.region:
            return _Place.of_real(self.in_region(index))
        centre = (2 * index + 1) * below
        ratio = {
            "half_pixel": (centre - above, 2 * above),
            "half_pixel_symmetric": (centre + (old - 1) * above - new * below, 2 * above),
            "pytorch_half_pixel": (ops.where(new > 1, centre - above, 0), 2 * above),
            "align_corners": (index * (old - 1), new - 1),
            "asymmetric": (index * below, above),
            "tf_half_pixel_for_nn": (centre, 2 * above),
        }[transform]
        return _Place.of_ratio(*ratio)

    def in_region(self, index: Scalar) -> Scalar:
        """The place of an output, where the outputs span a region from end to end."""
        assert self.region
        start, end = (x[()] for x in self.region)
        last, steps = (as_scalar(n - 1).astype(start.dtype) for n in (self.old, self.new))
        inner = start * last + index.astype(start.dtype) * (end - start) * last / steps
        place = ops.where(index == self.new - 1, end * last, inner)
        return ops.where(steps > 0, place, (start + end) / 2 * last)


class _Resizer:
    def __init__(self, node: Node) -> None:
        is_old = node.opset < 11
        self.mode = node.attribute("mode", "nearest").replace("bilinear", "linear")
        self.transform = node.attribute(
            "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
        )
        self.rounding = node.attribute("nearest_mode", "floor" if is_old else "round_prefer_floor")
        self.is_old, self.cubic = is_old, node.attribute("cubic_coeff_a", -0.75)
        self.excludes = node.attribute("exclude_outside", 0)
        self.smooths = node.attribute("antialias", 0)
        self.outside = node.attribute("extrapolation_value", 0.0)

    @property
    def _repeats_evenly(self) -> bool:
        """Whether, at a whole scale, the nearest input is simply the quotient."""
        if self.transform in ("half_pixel", "half_pixel_symmetric"):
            return self.rounding.startswith("round")
        return (self.transform, self.rounding) == ("asymmetric", "floor")

    def along(self, x: Tensor, n: int, axis: _Axis) -> Tensor:
        if axis.repeats == 1 and not axis.region and self.transform != "tf_half_pixel_for_nn":
            return x
        require(
            at_most(sizes.minimum(axis.new, 1), axis.old), f"axis {n} of {x} has nothing to resize"
        )
        shape = replaced(x.shape, n, axis.new)
        if self.mode != "nearest":
            return self._blended(x, n, axis)
        if (times := axis.repeats) and self._repeats_evenly:
            return compute(shape, lambda *at: element(x, replaced(at, n, at[n] // times)))

        def nearest(index: Scalar) -> Scalar:
            place = axis.source(index, self.transform)
            whole = place.rounded(self.rounding)
            whole = ops.where(axis.shrinks, place.rounded("ceil"), whole) if self.is_old else whole
            return ops.clip(whole, 0, axis.old - 1)

        places = compute(axis.new, nearest)
        return compute(shape, lambda *at: element(x, replaced(at, n, places[at[n]])))

    def _blended(self, x: Tensor, n: int, axis: _Axis) -> Tensor:
        radius: Size = _RADII[self.mode]
        if self.smooths:
            radius = axis.widened(radius)

        def place(index: Scalar, tap: Scalar) -> Scalar:
            return axis.source(index, self.transform).whole + (tap + 1 - radius)

        def weight(index: Scalar, tap: Scalar) -> Scalar:
            fraction = axis.source(index, self.transform).fraction(x.dtype)
            distance = (tap + 1 - radius).astype(x.dtype) - fraction
            distance *= ops.minimum(axis.scale(x.dtype), 1) if self.smooths else 1
            value = _weight(distance, self.mode, self.cubic)
            is_inside = (place(index, tap) >= 0) & (place(index, tap) < axis.old)
            return ops.where(is_inside, value, 0) if self.excludes else value

        grid = (axis.new, 2 * radius)
        places = compute(grid, lambda *at: ops.clip(place(*at), 0, axis.old - 1))
        weights = compute(grid, weight)
        if self.smooths or self.excludes:
            weights = weights / ops.sum(weights, 1, keepdims=True)

        def body(*at: Scalar) -> Scalar:
            def term(tap: Any) -> Scalar:
                return weights[at[n], tap] * element(x, replaced(at, n, places[at[n], tap]))

            if self.smooths:
                return reduce("sum", 2 * radius, term)
            return _total(map(term, range(2 * radius)))

        return compute(replaced(x.shape, n, axis.new), body)

    def cropped(self, x: Tensor, n: int, axis: _Axis) -> Tensor:
        def body(*at: Scalar) -> Scalar:
            place = axis.in_region(at[n])
            fill = as_scalar(np.float32(self.outside)).astype(x.dtype)
            return ops.where((place < 0) | (place > axis.old - 1), fill, x[at])

        return compute(x.shape, body)


def _given(node: Node, position: int) -> bool:
    return node.optional(position) is not None and node[position].size != 0


def _as_ratios(scales: Tensor) -> tuple[Tensor, Tensor]:
    """Each positive float32 as its significand over a power of two."""
    bits = ops.bitcast(scales, DType.i32).astype(_I64)
    significand, shift = bits & 0x7FFFFF | 0x800000, 150 - (bits >> 23)
    return significand << ops.clip(-shift, 0, 32), 1 << ops.clip(shift, 0, 61)


def _by_scales(node: Node, old: Sequence[Size]) -> list[tuple[Any, ...]]:
    position = 1 if node.opset < 11 else 2
    if node.opset >= 9 and node.known(position) is None:
        node.scope.model.ask_for(node[position], f"the scales of {node.kind}")
        scales = node[position]
        new = measure((ops.asarray(np.array(old, object), DType.f32) * scales).astype(_I64))
        above, below = _as_ratios(scales)
        return [(size, above[n], below[n]) for n, size in enumerate(new)]
    found = []
    for size, scale in zip(old, node.listed("scales", position, since=9), strict=True):
        if not 0 < scale < math.inf:
            raise CompileError(f"a scale must be positive, and not {scale}")
        ratio = Fraction(scale).limit_denominator(1000)  # 0.7 means 7 / 10, and not a hair less
        ratio = ratio if np.float32(ratio) == np.float32(scale) else Fraction(scale)
        ratio = ratio.limit_denominator(_MAX_DENOMINATOR)
        found.append((size * ratio.numerator // ratio.denominator, *ratio.as_integer_ratio()))
    return found


def _by_sizes(node: Node, old: Sequence[Size], policy: str) -> list[tuple[Any, ...]]:
    if policy == "stretch":
        return [(new, new, size) for new, size in zip(node.extents(3), old, strict=True)]
    wanted, extents = node[3], ops.asarray(np.array(old, object))
    is_better = {"not_larger": ops.less, "not_smaller": ops.greater}[policy]
    above, below = wanted[0], extents[0]
    for n in range(1, len(old)):
        better = is_better(wanted[n] * below, above * extents[n])
        above, below = ops.where(better, wanted[n], above), ops.where(better, extents[n], below)
    return [(new, above, below) for new in measure((2 * above * extents + below) // (2 * below))]


@table.converts("Resize", "Upsample")
def resize(node: Node) -> Tensor:
    x, resizer = node[0], _Resizer(node)
    numbers = normalize_axes(node.attribute("axes", None), x.ndim)
    old = [x.shape[n] for n in numbers]
    policy = node.attribute("keep_aspect_ratio_policy", "stretch")
    changes = _by_sizes(node, old, policy) if _given(node, 3) else _by_scales(node, old)
    crops, axes = resizer.transform == "tf_crop_and_resize", {}
    for k, (n, change) in enumerate(zip(numbers, changes, strict=True)):
        region = (node[1][k], node[1][len(numbers) + k]) if crops else None
        axes[n] = _Axis(x.shape[n], *change, region=region)
    rounds = x.dtype.kind != "f" and resizer.mode != "nearest"
    result = x.astype(DType.f32 if x.dtype.bits <= 16 else DType.f64) if rounds else x
    # The costly gather along the rows goes first, while they are few.
    for n in sorted(axes, reverse=True):
        result = resizer.along(result, n, axes[n])
    for n in axes if crops else ():
        result = resizer.cropped(result, n, axes[n])
    return _saturated(ops.rint(result), x.dtype) if rounds else result


def _saturated(x: Tensor, dtype: DType) -> Tensor:
    """A cubic filter overshoots, and a narrow integer must not wrap around."""
    if dtype is DType.bool:
        return x > 0
    limits = np.iinfo(dtype.numpy)
    return ops.clip(x, float(limits.min), float(limits.max)).astype(dtype)


def _reflected(place: Scalar, low: Any, high: Any) -> Scalar:
    span = high - low
    offset = abs(place - low)
    offset -= 2 * span * ops.floor(offset / (2 * span))
    return ops.where(span > 0, low + ops.minimum(offset, 2 * span - offset), low)


def interpolated(
    x: Tensor,
    outer: Sequence[Any],
    places: Sequence[Scalar],
    mode: str = "linear",
    fold: Callable[[Scalar, Size], Scalar] | None = None,
) -> Scalar:
    """`x[*outer, *places]`. A neighbour outside is zero, or where `fold` brings it back to."""
    choices = []
    for place, extent in zip(places, x.shape[len(outer) :], strict=True):
        if mode == "nearest":
            taps = [(ops.rint(place), None)]
        else:
            wholes = (ops.floor(place) + n for n in range(1 - _RADII[mode], 1 + _RADII[mode]))
            taps = [(whole, _weight(whole - place, mode)) for whole in wholes]
        choices.append(
            [((fold(y, extent) if fold else y).astype(_I64), w, extent) for y, w in taps]
        )

    def term(corner: Sequence[tuple[Scalar, Scalar | None, Size]]) -> Scalar:
        value = element(x, (*outer, *(ops.clip(index, 0, size - 1) for index, _, size in corner)))
        for index, weight, size in corner:
            if not fold:
                value = ops.where((index >= 0) & (index < size), value, value.dtype(0))
            value = value if weight is None else value * weight
        return value

    return _total(map(term, itertools.product(*choices)))


def require_pixels(x: Tensor) -> None:
    for size in x.shape[2:]:
        require(at_most(1, size), f"{x} has nothing to sample")


@table.converts("AffineGrid")
def affine_grid(node: Node) -> Tensor:
    theta, (_, _, *extents) = node[0], node.extents(1)
    rank, inset = len(extents), 0 if node.attribute("align_corners", 0) else 1
    if theta.ndim != 3:
        raise CompileError(f"AffineGrid takes a batch of matrices, and not {theta}")
    for size, wanted in zip(theta.shape[1:], (rank, rank + 1), strict=True):
        require_equal(size, wanted, f"{theta} must hold affine maps of {rank} dimensions")

    def coordinate(index: Scalar, extent: Size) -> Scalar:
        """From -1 to 1, which lie on the corners' centres or on their outer edges."""
        span = as_scalar(sizes.maximum(extent - 1 + inset, 1)).astype(theta.dtype)
        return (2 * index + inset).astype(theta.dtype) / span - 1

    def body(n: Scalar, *at: Scalar) -> Scalar:
        *place, row = at
        point = [*map(coordinate, place, extents)][::-1]
        return _total(theta[n, row, k] * x for k, x in enumerate(point)) + theta[n, row, rank]

    return compute((theta.shape[0], *extents, rank), body)


@table.converts("GridSample")
def grid_sample(node: Node) -> Tensor:
    x, grid, rank = node[0], node[1], node[0].ndim - 2
    mode = node.attribute("mode", "linear").removeprefix("bi")
    padding = node.attribute("padding_mode", "zeros")
    inset = 0 if node.attribute("align_corners", 0) else 0.5
    reason = f"{grid} is no grid of points in {x}"
    require_equal(grid.shape[-1] if grid.ndim == x.ndim else -1, rank, reason)
    require_pixels(x)

    def real(size: Size) -> Scalar:
        return as_scalar(size).astype(grid.dtype)

    fold = {
        "zeros": None,
        "border": lambda place, size: ops.clip(place, 0, real(size - 1)),
        "reflection": lambda place, size: _reflected(place, -inset, real(size - 1) + inset),
    }[padding]

    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        places = []
        for axis, size in enumerate(x.shape[2:]):
            place = (grid[(n, *at, rank - 1 - axis)] + 1) / 2 * (real(size - 1) + 2 * inset) - inset
            places.append(fold(place, size) if fold and mode != "cubic" else place)
        return interpolated(x, (n, channel), places, mode, fold).astype(x.dtype)

    return compute((*x.shape[:2], *grid.shape[1:-1]), body)
