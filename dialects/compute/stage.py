"""A stage: one tensor, each element given by an expression of its indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...support import sizes
from ...support.caching import cached_property
from ...support.dtypes import DType, TensorSpec
from ...support.sizes import Shape, Size, Variable
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Facts
from ...support.sizes.layouts import linearize
from ..primitives import ADDI, SELECT
from . import expressions
from .expressions import Apply, Expr, Load, Reduce, find, outer_reductions

_LONG_ROW = 64
_MAX_BLOCK = 256


def block_sum_in(term: Expr) -> Reduce | None:
    """The only reduction in a term of floats, if it is a short sum of integers."""
    match find(term, Reduce):
        case [Reduce(DType.i32, combiner, axes) as inner] if combiner is ADDI:
            length = math.prod(axis.extent for axis in axes)
            is_short = isinstance(length, int) and 0 < length <= _MAX_BLOCK
            return inner if is_short and term.dtype.kind == "f" else None
        case _:
            return None


@dataclass(frozen=True)
class Stage:
    """One tensor, each element of which is an expression of its indices."""

    dtype: DType
    """The dtype of the elements."""
    axes: tuple[Axis, ...]
    """An index and an extent for each dimension."""
    body: Expr
    """The expression that gives the element at those indices."""

    @cached_property
    def spec(self) -> TensorSpec:
        """The tensor's dtype and shape."""
        return TensorSpec(self.dtype, tuple(axis.extent for axis in self.axes))

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        """The distinct loads in its body."""
        return tuple(find(self.body, Load))

    @property
    def sources(self) -> list[Any]:
        """The distinct tensors or buffers that it reads, in order of first use."""
        return list(dict.fromkeys(load.source for load in self.loads))

    @cached_property
    def reduction(self) -> Reduce | None:
        """The reduction whose loops a schedule may arrange, or None.

        That is the body's only outermost reduction, if its extents depend on no index. The rest of
        the body is its epilogue.
        """
        found = outer_reductions(self.body)
        return found[0] if len(found) == 1 and found[0].is_rectangular else None

    @cached_property
    def block_sum(self) -> Reduce | None:
        """The short sum of integers in each term of its reduction, if it sums scaled blocks."""
        return block_sum_in(self.reduction.body) if self.reduction else None

    @property
    def bound_names(self) -> list[Variable]:
        """The indices of its axes, and then those of its reductions."""
        inner = (axis for node in find(self.body, Reduce) for axis in node.axes)
        return list(dict.fromkeys(axis.variable for axis in (*self.axes, *inner)))

    @property
    def is_view(self) -> bool:
        """Whether it is one load, at positions that do not depend on data."""
        return isinstance(self.body, Load) and not self.body.operands

    @property
    def is_copy(self) -> bool:
        """Whether it only moves elements, as a view, a padding or a concatenation does."""
        node = self.body
        while isinstance(node, Apply) and node.primitive is SELECT:
            if find(node.arguments[0], Load) or not isinstance(node.arguments[2], Load):
                return False
            node = node.arguments[1]
        return isinstance(node, Load) and not node.operands

    @cached_property
    def factors(self) -> tuple[Expr, Expr] | None:
        """The two sides of a contraction: a reduction over a function of two tensors' elements.

        The function is a product in `matmul` and `conv`, but may be any that joins the two.
        """
        reduction = self.block_sum or self.reduction
        if reduction is None:
            return None
        node = reduction.body
        while isinstance(node, Apply):
            sides = list(dict.fromkeys(x for x in node.arguments if find(x, Load)))
            if len(sides) == 2:
                reduced = {axis.variable for axis in reduction.axes}
                return (sides[0], sides[1]) if all(x.variables & reduced for x in sides) else None
            if len(sides) != 1:
                break
            node = sides[0]
        return None

    @property
    def reuses_elements(self) -> bool:
        """Whether its reduction reads an element for several results, as a product does."""
        reduction = self.reduction
        if reduction is None:
            return False
        own = {axis.variable for axis in self.axes if axis.extent != 1}
        if (factors := self.factors) and any(own - side.variables for side in factors):
            return True
        return bool(self.window_axes)

    @property
    def window_axes(self) -> set[Variable]:
        """The axes along which its reduction slides: `i` in `x[2 * i + k]`.

        Long windows that do not overlap are just the rows of a reshaped tensor, and do not count.
        """
        reduction = self.reduction
        if reduction is None:
            return set()
        reduced = {axis.variable for axis in reduction.axes}
        length = math.prod(axis.extent for axis in reduction.axes)

        def is_row(step: Size | None) -> bool:
            return isinstance(step, int) and isinstance(length, int) and step >= length >= _LONG_ROW

        return {
            axis.variable
            for load in find(reduction.body, Load)
            for index in load.direct_indices
            if sizes.variables(index) & reduced
            for axis in self.axes
            if axis.variable in sizes.factors(index)
            and not is_row(sizes.slope(index, axis.variable))
        }

    @property
    def work(self) -> Size:
        """About how many times the innermost part of its body is evaluated."""
        extents = [axis.extent for node in find(self.body, Reduce) for axis in node.axes]
        return math.prod(extents) * self.spec.count

    def window(self, strides: Shape) -> tuple[Size, Shape] | None:
        """The offset and the strides that express the stage as a view of its source, or None.

        `strides` are those of the source.
        """
        load, names = self.body, [axis.variable for axis in self.axes]
        if not isinstance(load, Load) or load.operands or load.guard:
            return None
        offset = linearize(load.direct_indices, strides)
        slopes = (sizes.slope(offset, name) for name in names)
        steps = tuple(x for x in slopes if x is not None and sizes.variables(x).isdisjoint(names))
        if len(steps) != len(names):
            return None
        return sizes.substitute(offset, dict.fromkeys(names, 0)), steps

    def at(self, indices: Sequence[Size], taken: Collection[Variable]) -> Expr:
        """The expression for the element at these indices.

        The axes of its reductions get new names, which are not among those `taken`.
        """
        fresh = (name for n in itertools.count() if (name := sizes.index(f"k{n}")) not in taken)
        inner = self.bound_names[len(self.axes) :]
        values: dict[Variable, Size] = {name: sizes.variable(next(fresh)) for name in inner}
        values |= {axis.variable: index for axis, index in zip(self.axes, indices, strict=True)}
        return expressions.substitute(self.body, values)

    def renamed(self, names: Mapping[Variable, Variable]) -> Stage:
        """A copy in which these indices have other names."""
        axes = tuple(
            Axis(names.get(axis.variable, axis.variable), axis.extent) for axis in self.axes
        )
        values = {old: sizes.variable(new) for old, new in names.items() if old != new}
        return Stage(self.dtype, axes, expressions.substitute(self.body, values))

    def simplified(self, facts: Facts) -> Stage:
        """A copy with simpler indices, whose axes are `#i0`, `#i1`, ... and `#k0`, `#k1`, ..."""
        axes = tuple(Axis(axis.variable, facts.simplify(axis.extent)) for axis in self.axes)
        stage = Stage(self.dtype, axes, expressions.simplify(self.body, inside(facts, axes)))
        rank = len(axes)
        names = [
            sizes.index(f"i{n}" if n < rank else f"k{n - rank}")
            for n in range(len(stage.bound_names))
        ]
        return stage.renamed(dict(zip(stage.bound_names, names, strict=True)))

    def map_loads(self, function: Callable[[Load], Expr]) -> Stage:
        """A copy in which each load is replaced by the expression that `function` gives for it."""
        return Stage(self.dtype, self.axes, expressions.map_loads(self.body, function))

    def map_sources(self, function: Callable[[Any], Any]) -> Stage:
        """A copy in which each load reads what `function` gives for its source."""
        return self.map_loads(
            lambda x: Load(x.dtype, function(x.source), x.indices, x.guard, x.fill)
        )
