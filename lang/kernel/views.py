"""The sizes of a view: finding strides for it, and keeping their expressions short."""

from __future__ import annotations

from dataclasses import replace

from ...dialects.compute.expressions import Index
from ...dialects.compute.stage import Stage
from ...support import sizes
from ...support.sizes import Function, Shape, Size
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Facts, at_most
from ...support.sizes.layouts import delinearize, linearize, row_major
from .emitter import Emitter
from .overlap import Part

_MAX_WEIGHT = 40
"""A view names any size that is longer than this, since each slice multiplies their length."""
MAX_DIVISOR_WEIGHT = 8
"""The same limit for the sizes that a reshape divides by, since proofs on quotients are costly."""


def assuming_nonempty(reshape: Stage, source: Shape, facts: Facts) -> Stage:
    """The same reshape, taking each size that is at most 1 to be 1: if it is 0, nothing is read."""
    thin = {
        factor: 1
        for size in source
        for factor in sizes.factors(size)
        if size == sizes.of_factor(factor) and facts.proves(at_most(size, 1))
    }
    if not thin:
        return reshape
    old, new = (
        tuple(sizes.map_factors(size, thin.get) for size in shape)
        for shape in (source, reshape.spec.shape)
    )
    axes = [Axis(axis.variable, extent) for axis, extent in zip(reshape.axes, new, strict=True)]
    position = linearize((0 if x.extent == 1 else x.index for x in axes), row_major(new))
    indices = tuple(map(inside(facts, axes).simplify, delinearize(position, old)))
    return reshape.map_loads(lambda load: replace(load, indices=indices))


def shortened(emitter: Emitter, size: Size, max_weight: int = _MAX_WEIGHT) -> Size:
    return emitter.named(Index(size)) if sizes.weight(size) > max_weight else size


def shortened_axes(
    emitter: Emitter, part: Part, max_weight: int = _MAX_WEIGHT, *, repeats: bool
) -> Part:
    """Names each long extent of a part, and keeps the bounds on it that let memory be planned."""

    def extent(axis: Axis) -> Size:
        if (named := shortened(emitter, axis.extent, max_weight)) == axis.extent:
            return named
        least = sizes.as_call(axis.extent, Function.MIN)
        bounds: list[Size] = [x for x in least.arguments if isinstance(x, int)] if least else []
        for index, limit in zip(part.indices, part.root.shape, strict=True):
            if not repeats and sizes.slope(index, axis.variable) not in (0, None):
                bounds.append(limit)
        return sizes.minimum(sizes.maximum(named, 0), *bounds)

    return replace(part, axes=tuple(Axis(axis.variable, extent(axis)) for axis in part.axes))


def shortened_indices(emitter: Emitter, part: Part, flat: Size | None) -> Part:
    """Names the long parts of a view's indices.

    `flat` is the position of an element in its root, if that is dense.
    """
    names = {axis.variable for axis in part.axes}

    def affine(index: Size) -> Size | None:
        if sizes.weight(index) <= _MAX_WEIGHT:
            return index
        total = shortened(emitter, sizes.substitute(index, dict.fromkeys(names, 0)))
        for axis in part.axes:
            step = sizes.slope(index, axis.variable)
            if step is None or sizes.variables(step) & names:
                return None
            total += shortened(emitter, step) * axis.index
        return total

    indices = tuple(x for x in map(affine, part.indices) if x is not None)
    if len(indices) != len(part.indices):
        indices = part.indices if flat is None else tuple(delinearize(flat, part.root.shape))
    return replace(part, indices=indices)
