"""Stages that widen a large constant, such as a cast or a dequantization.

Folding one would store the weight wide. Its readers compute it instead, each time that they read.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from xdsl.ir import SSAValue

from ...dialects.attributes import spec_of
from ...dialects.compute.expressions import Apply, Expr, Literal, Load, map_loads, postorder
from ...dialects.compute.stage import Stage
from ...support import sizes
from ...support.constants import is_weight
from ...support.dtypes import DType, TensorSpec
from .weights import MIN_ELEMENTS

_MAX_NODES = 24
_MAX_GROWTH_BITS = 8 << 16
"""A weight that widening would enlarge by less is stored wide, which is faster to read."""


def _bits(spec: TensorSpec) -> int:
    return sizes.estimate(spec.count) * spec.dtype.bits


def is_widening(stage: Stage, *, however_small: bool) -> bool:
    """Whether a stage of constants is cheap to compute, and much larger than they are."""
    nodes, sources = list(postorder(stage.body)), [*map(spec_of, stage.sources)]
    if not sources or len(nodes) > _MAX_NODES or not all(map(_is_cheap, nodes)):
        return False
    main = max(sources, key=lambda spec: sizes.estimate(spec.count))
    count = sizes.estimate(main.count)
    if main.dtype.bits not in (4, 8, 16) or sizes.estimate(stage.spec.count) > count:
        return False
    if stage.dtype is DType.i32 and main.dtype.kind != "f":  # a dot instruction reads it narrow
        return is_weight(main.dtype, count)
    spare = 0 if however_small and count >= MIN_ELEMENTS else _MAX_GROWTH_BITS
    return _bits(stage.spec) > sum(map(_bits, sources)) + spare


def _is_cheap(node: Expr) -> bool:
    if isinstance(node, Apply):
        return (
            node.primitive.vectorizes
            and node.primitive.cost == 1
            and not node.primitive.approximation
        )
    return isinstance(node, Literal) or (
        isinstance(node, Load) and not node.operands and not node.guard
    )


def with_widenings(reader: Stage, widenings: Mapping[SSAValue, Stage]) -> Stage:
    """The reader, with these stages in place of its loads of them, but for those that pad."""

    def image(load: Load) -> Expr:
        widening = widenings.get(load.source)
        return load if widening is None or load.guard else _element(widening, load) or load

    return reader.map_loads(image)


def _element(widening: Stage, load: Load) -> Expr | None:
    """The expression for what a load reads.

    An index from data must become one of the sources' own, which also keeps its check.
    """
    names = (sizes.index(f"gathered{n}") for n in range(len(load.indices)))
    data = {name: x for name, x in zip(names, load.indices, strict=True) if isinstance(x, Expr)}
    open_names = iter(data)
    places = [sizes.variable(next(open_names)) if isinstance(x, Expr) else x for x in load.indices]

    def gathered(inner: Load) -> Load:
        indices = (data.get(sizes.as_variable(x), x) for x in inner.direct_indices)  # pyright: ignore
        return replace(inner, indices=tuple(indices))

    element = map_loads(opened := widening.at(places, ()), gathered)
    is_moved = opened.variables.issuperset(data) and element.variables.isdisjoint(data)
    return element if is_moved else None
