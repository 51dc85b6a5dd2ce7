"""`resample`: gives axes a new length, by nearest, linear or cubic interpolation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from ..lang.compute import compute, reduce
from ..lang.measure import measure
from ..lang.scalar import Scalar, as_scalar
from ..lang.tensor import Tensor, as_tensor
from ..lang.tracer import known_facts, require
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from ..support.sizes.facts import at_most
from . import reductions
from .arguments import check_choice, check_floats, for_each_axis, library_function, require_shape
from .elementwise import bitcast, clip, floor, greater, less, maximum, minimum, rint, where
from .interpolation import MODES, RADII, filter_weight, unrolled_sum
from .precision import as_dtype, in_single
from .shapes import Axes, element, normalize_axes, replaced

_I64 = DType.i64
_MAX_DENOMINATOR = 2**61
_COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric"),
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "floor_unless_shrinking")
_FITS = ("stretch", "not_larger", "not_smaller")


def _integer(x: Any) -> Scalar:
    return as_scalar(x[()] if isinstance(x, Tensor) else x).astype(_I64)


@dataclass(frozen=True)
class _Place:
    """The position `whole + rest / unit`. Integers keep a tie between two inputs exact."""

    whole: Scalar
    rest: Scalar
    unit: Scalar

    @staticmethod
    def of_ratio(numerator: Any, denominator: Any) -> _Place:
        numerator, denominator = _integer(numerator), maximum(_integer(denominator), 1)
        return _Place(numerator // denominator, numerator % denominator, denominator)

    @staticmethod
    def of_real(x: Scalar) -> _Place:
        return _Place(floor(x).astype(_I64), x - floor(x), as_scalar(1).astype(x.dtype))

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


@dataclass(frozen=True)
class _Scaling:
    """How one axis goes from `old` elements to `new`."""

    old: Size
    new: Size
    numerator: Size | Tensor
    denominator: Size | Tensor
    """The scale is a ratio of integers, since many GPUs have no float64 to hold it."""
    region: tuple[Tensor, Tensor] | None = None
    """The start and the end of the part that the outputs span, from 0 to 1."""

    def _integers(self) -> list[Scalar]:
        return [*map(_integer, (self.old, self.new, self.numerator, self.denominator))]

    @property
    def shrinks(self) -> Scalar:
        _, _, numerator, denominator = self._integers()
        return numerator < denominator

    def scale(self, dtype: DType) -> Scalar:
        _, _, numerator, denominator = self._integers()
        return numerator.astype(dtype) / denominator.astype(dtype)

    @property
    def whole_scale(self) -> int | None:
        """The scale, if it is surely a whole number and applies to the whole axis."""
        numerator, denominator = self.numerator, self.denominator
        if isinstance(numerator, Tensor) or isinstance(denominator, Tensor) or self.region:
            return None
        times, rest = sizes.divide_terms(numerator, denominator) if denominator != 0 else (0, 1)
        return times if rest == 0 and isinstance(times, int) and times > 0 else None

    def antialiased_radius(self, radius: Size) -> Size:
        """A filter's radius in inputs, once it is stretched by the factor that the axis shrinks."""
        numerator, denominator = self.numerator, self.denominator
        if isinstance(numerator, Tensor) or isinstance(denominator, Tensor):
            width = -(-radius * denominator // maximum(numerator, 1))
            return measure(maximum(width, radius))[0]
        width = sizes.ceildiv(radius * denominator, sizes.maximum(numerator, 1))
        return sizes.maximum(width, radius)

    def source(self, index: Scalar, coordinates: str) -> _Place:
        """Where the output `index` lies among the inputs."""
        old, new, numerator, denominator = self._integers()
        if self.region:
            return _Place.of_real(self.source_in_region(index))
        centre, unit = (2 * index + 1) * denominator, 2 * numerator
        ratio = {
            "half_pixel": (centre - numerator, unit),
            "half_pixel_symmetric": (centre + (old - 1) * numerator - new * denominator, unit),
            "pytorch_half_pixel": (where(new > 1, centre - numerator, 0), unit),
            "tf_half_pixel_for_nn": (centre, unit),
            "align_corners": (index * (old - 1), new - 1),
            "asymmetric": (index * denominator, numerator),
        }[coordinates]
        return _Place.of_ratio(*ratio)

    def source_in_region(self, index: Scalar) -> Scalar:
        """Like `source`, with the first and the last output on the region's ends."""
        assert self.region
        start, end = (x[()] for x in self.region)
        last, steps = (as_scalar(n - 1).astype(start.dtype) for n in (self.old, self.new))
        inner = start * last + index.astype(start.dtype) * (end - start) * last / steps
        place = where(index == self.new - 1, end * last, inner)
        return where(steps > 0, place, (start + end) / 2 * last)


@dataclass(frozen=True)
class _Picks:
    """A new axis, each of whose `count` elements is one of an old axis."""

    count: Size
    source: Callable[[Scalar], Scalar]

    @staticmethod
    def from_table(count: Size, source: Callable[[Scalar], Scalar]) -> _Picks:
        """Computes each position once, and not again for every row."""
        return _Picks(count, compute(count, source).__getitem__)


def _picked_shape(x: Tensor, picks: Mapping[int, _Picks]) -> list[Size]:
    return [picks[n].count if n in picks else size for n, size in enumerate(x.shape)]


def _sources(at: Sequence[Scalar], picks: Mapping[int, _Picks]) -> list[Scalar]:
    return [picks[n].source(index) if n in picks else index for n, index in enumerate(at)]


def _picked(x: Tensor, picks: Mapping[int, _Picks]) -> Tensor:
    return compute(_picked_shape(x, picks), lambda *at: element(x, _sources(at, picks)))


@dataclass(frozen=True)
class _Taps:
    """The inputs that each output along one axis blends. Both tables are `[taps, outputs]`."""

    places: Tensor
    weights: Tensor

    def skipping_unread(self, old: Size) -> tuple[_Picks, _Taps]:
        """Picks the inputs that are read, and gives the taps into those.

        With more inputs than taps, each tap gets an input of its own. Otherwise all inputs stay.
        """
        places, (taps, _) = self.places, self.places.shape
        skips = as_scalar(places.size) < old

        def source(row: Scalar) -> Scalar:
            return where(skips, element(places, (row % taps, row // taps)), row)

        moved = compute(places.shape, lambda tap, i: where(skips, i * taps + tap, places[tap, i]))
        return _Picks.from_table(sizes.minimum(old, places.size), source), _Taps(
            moved, self.weights
        )

    def blended(
        self, x: Tensor, axis: int, picks: Mapping[int, _Picks], *, is_wide: bool
    ) -> Tensor:
        """Blends along `axis`, and picks along others. The taps of a wide filter are a loop."""
        taps, count = self.places.shape

        def body(*at: Scalar) -> Scalar:
            def term(tap: Any) -> Scalar:
                source = replaced(_sources(at, picks), axis, self.places[tap, at[axis]])
                return self.weights[tap, at[axis]] * element(x, source)

            return reduce("sum", taps, term) if is_wide else unrolled_sum(map(term, range(taps)))

        return compute(replaced(_picked_shape(x, picks), axis, count), body)


@dataclass(frozen=True)
class _Filter:
    """The arguments of `resample` that say how an output is made from the inputs around it."""

    mode: str
    coordinates: str
    rounding: str
    cubic_coefficient: float
    antialias: bool
    exclude_outside: bool

    def __post_init__(self) -> None:
        check_choice("resample's mode", self.mode, MODES)
        check_choice("resample's coordinates", self.coordinates, _COORDINATES)
        check_choice("resample's rounding", self.rounding, _ROUNDINGS)

    def resized(self, x: Tensor, scalings: Mapping[int, _Scaling]) -> Tensor:
        shifts = self.coordinates == "tf_half_pixel_for_nn"
        scalings = {n: each for n, each in scalings.items() if shifts or each.whole_scale != 1}
        for axis, scaling in scalings.items():
            reason = f"axis {axis} of {x} has nothing to resize"
            require(at_most(sizes.minimum(scaling.new, 1), scaling.old), reason)
        if not scalings:
            return x
        if self.mode == "nearest":
            return _picked(x, {axis: self._nearest(each) for axis, each in scalings.items()})
        # Along the last axis each read is a gather, so that axis goes when the rows are fewest.
        axes = sorted(scalings, reverse=not self.antialias)
        taps = {axis: self._taps(scalings[axis], x.dtype) for axis in axes}
        picks = dict[int, _Picks]()
        for axis in () if self.antialias else axes[1:]:
            if not known_facts().proves(at_most(x.shape[axis], taps[axis].places.size)):
                picks[axis], taps[axis] = taps[axis].skipping_unread(x.shape[axis])
        for axis in axes:
            x, picks = taps[axis].blended(x, axis, picks, is_wide=self.antialias), {}
        return x

    @property
    def _repeats_evenly(self) -> bool:
        """Whether, at a whole scale, the nearest input is simply `index // scale`."""
        if self.coordinates in ("half_pixel", "half_pixel_symmetric"):
            return self.rounding in ("round_prefer_floor", "round_prefer_ceil")
        rounds_down = self.rounding in ("floor", "floor_unless_shrinking")
        return self.coordinates == "asymmetric" and rounds_down

    def _nearest(self, scaling: _Scaling) -> _Picks:
        if (times := scaling.whole_scale) and self._repeats_evenly:
            return _Picks(scaling.new, lambda index: index // times)

        def nearest(index: Scalar) -> Scalar:
            place = scaling.source(index, self.coordinates)
            if self.rounding == "floor_unless_shrinking":
                whole = where(scaling.shrinks, place.rounded("ceil"), place.rounded("floor"))
            else:
                whole = place.rounded(self.rounding)
            return clip(whole, 0, scaling.old - 1)

        return _Picks.from_table(scaling.new, nearest)

    def _taps(self, scaling: _Scaling, dtype: DType) -> _Taps:
        radius: Size = RADII[self.mode]
        if self.antialias:
            radius = scaling.antialiased_radius(radius)
        wholes = compute(scaling.new, lambda i: scaling.source(i, self.coordinates).whole)
        fractions = compute(
            scaling.new, lambda i: scaling.source(i, self.coordinates).fraction(dtype)
        )

        def place(tap: Scalar, index: Scalar) -> Scalar:
            return wholes[index] + (tap + 1 - radius)

        def weight(tap: Scalar, index: Scalar) -> Scalar:
            distance = (tap + 1 - radius).astype(dtype) - fractions[index]
            distance *= minimum(scaling.scale(dtype), 1) if self.antialias else 1
            value = filter_weight(distance, self.mode, self.cubic_coefficient)
            is_inside = (place(tap, index) >= 0) & (place(tap, index) < scaling.old)
            return where(is_inside, value, 0) if self.exclude_outside else value

        shape = (2 * radius, scaling.new)
        weights = compute(shape, weight)
        if self.antialias or self.exclude_outside:
            weights = weights / reductions.sum(weights, 0, keepdims=True)
        return _Taps(compute(shape, lambda *at: clip(place(*at), 0, scaling.old - 1)), weights)


def _by_tensor_of_scales(old: Sequence[Size], scales: Tensor) -> list[_Scaling]:
    """Each scale, a positive float32, is exactly its significand over a power of two."""
    scales = as_dtype(scales, DType.f32)
    new = measure((as_tensor(np.array(old, object), DType.f32) * scales).astype(_I64))
    bits = bitcast(scales, DType.i32).astype(_I64)
    significand, shift = bits & 0x7FFFFF | 0x800000, 150 - (bits >> 23)
    numerators, denominators = significand << clip(-shift, 0, 32), 1 << clip(shift, 0, 61)
    return [_Scaling(old[n], new[n], numerators[n], denominators[n]) for n in range(len(old))]


def _by_scale(old: Size, scale: float) -> _Scaling:
    if not 0 < scale < math.inf:
        raise CompileError(f"a scale must be positive, and not {scale}")
    ratio = Fraction(scale).limit_denominator(1000)  # 0.7 means 7 / 10, and not a hair less
    ratio = ratio if np.float32(ratio) == np.float32(scale) else Fraction(scale)
    numerator, denominator = ratio.limit_denominator(_MAX_DENOMINATOR).as_integer_ratio()
    return _Scaling(old, old * numerator // denominator, numerator, denominator)


def _keeping_aspect_ratio(old: Sequence[Size], wanted: Tensor, fit: str) -> list[_Scaling]:
    """One scale for all the axes: the least or the greatest of those that `wanted` asks for."""
    extents, is_better = as_tensor(np.array(old, object)), less if fit == "not_larger" else greater
    numerator, denominator = wanted[0], extents[0]
    for n in range(1, len(old)):
        better = is_better(wanted[n] * denominator, numerator * extents[n])
        numerator = where(better, wanted[n], numerator)
        denominator = where(better, extents[n], denominator)
    new = measure((2 * numerator * extents + denominator) // (2 * denominator))
    return [_Scaling(*pair, numerator, denominator) for pair in zip(old, new, strict=True)]


def _scalings(old: Sequence[Size], size: Any, scale: Any, fit: str) -> list[_Scaling]:
    if (size is None) == (scale is None):
        raise CompileError("resample needs either a size or a scale")
    check_choice("resample's fit", fit, _FITS)
    what, given = ("resample's scale", scale) if size is None else ("resample's size", size)
    if isinstance(given, Tensor):
        require_shape(what, given, len(old))
        if size is None:
            return _by_tensor_of_scales(old, given)
        if fit != "stretch":
            return _keeping_aspect_ratio(old, given, fit)
        given = measure(given)
    values = for_each_axis(what, given, len(old))
    if size is None:
        return [*map(_by_scale, old, values)]
    new = [*map(sizes.as_size, values)]
    if fit != "stretch":
        return _keeping_aspect_ratio(old, as_tensor(np.array(new, object)), fit)
    return [_Scaling(a, b, b, a) for a, b in zip(old, new, strict=True)]


def _filled_outside(x: Tensor, axis: int, scaling: _Scaling, fill: float) -> Tensor:
    def body(*at: Scalar) -> Scalar:
        place = scaling.source_in_region(at[axis])
        value = as_scalar(np.float64(fill) if x.dtype is DType.f64 else np.float32(fill))
        return where((place < 0) | (place > scaling.old - 1), value.astype(x.dtype), x[at])

    return compute(x.shape, body)


def _rounded_to(x: Tensor, dtype: DType) -> Tensor:
    """Saturates, since a cubic filter overshoots and a narrow integer must not wrap around."""
    if dtype.kind == "f" or x.dtype is dtype:
        return as_dtype(x, dtype)
    if dtype is DType.bool:
        return rint(x) > 0
    return clip(rint(x), *map(float, dtype.limits)).astype(dtype)


@library_function
def resample(
    x: Tensor,
    size: Size | Sequence[Size] | Tensor | None = None,
    scale: float | Sequence[float] | Tensor | None = None,
    mode: str = "nearest",
    *,
    axes: Axes | None = None,
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_coefficient: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    fit: str = "stretch",
    region: Tensor | None = None,
    fill: float = 0.0,
) -> Tensor:
    """Resizes `axes`, by default those after the batch and the channels, to `size` or by `scale`.

    - `mode` is "nearest", "linear" or "cubic". Blended integers are rounded, and saturate.
    - `coordinates` says where an output lies among the inputs. With "half_pixel" the outer edges
      line up, with "align_corners" the first and last centres, and with "asymmetric" the first.
    - `rounding` chooses the nearest input. "floor_unless_shrinking" is "ceil" for a scale below 1.
    - `antialias` widens the filter along an axis that shrinks.
    - `exclude_outside` gives no weight to places past the ends, which otherwise repeat the end.
    - `fit` of "not_larger" or "not_smaller" takes `size` as a bound, and keeps the aspect ratio.
    - `region` crops first, and takes the place of `coordinates`. It holds each axis's start and
      then each one's end, from 0 to 1. An output that lies outside `x` is `fill`.
    """
    filter = _Filter(mode, coordinates, rounding, cubic_coefficient, antialias, exclude_outside)
    if axes is None and x.ndim < 3:
        raise CompileError(f"resample needs axes, since {x} has none after a batch and a channel")
    axes = normalize_axes(tuple(range(2, x.ndim)) if axes is None else axes, x.ndim)
    scalings = dict(zip(axes, _scalings([x.shape[n] for n in axes], size, scale, fit), strict=True))
    if region is not None:
        check_floats("resample's region", region := in_single(region))
        require_shape("resample's region", region, 2 * len(axes))
        for n, axis in enumerate(axes):
            scalings[axis] = replace(scalings[axis], region=(region[n], region[len(axes) + n]))
    result = x
    if mode != "nearest" and x.dtype not in (DType.f32, DType.f64):
        result = x.astype(DType.f32 if x.dtype.bits <= 16 else DType.f64)
    result = filter.resized(result, scalings)
    for axis in () if region is None else axes:
        result = _filled_outside(result, axis, scalings[axis], fill)
    return _rounded_to(result, x.dtype)
