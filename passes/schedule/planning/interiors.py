"""A stencil away from the edges of what it reads, where padding has no effect.

There `x[min(i + 1, N - 1)]` is `x[i + 1]`, and a guarded load needs no guard. So neighbouring lanes
read neighbouring elements, and neighbouring rows share their loads.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

from ....dialects.compute import expressions
from ....dialects.compute.expressions import Expr, Literal, Load, find, holds
from ....support import sizes
from ....support.dtypes import DType
from ....support.sizes import Call, Function, Size, Variable
from ....support.sizes.facts import Condition, at_most, less

_NEAR = 4
"""The farthest that two reads lie apart and still count as neighbours."""


@dataclass(frozen=True)
class Interior:
    value: Expr
    conditions: tuple[Condition, ...]
    """Where these hold, `value` equals the expression that it was made from."""

    @staticmethod
    def of(root: Expr, names: Collection[Variable]) -> Interior:
        """Drops the guards of loads, and whatever clamps or wraps these indices in them."""
        conditions = list[Condition]()

        def unfolded(factor: sizes.Factor) -> Size | None:
            if isinstance(factor, Variable) or factor.variables.isdisjoint(names):
                return None
            arguments = [sizes.map_factors(each, unfolded) for each in factor.arguments]
            size, needed = _unfolded(factor, arguments, names)
            conditions.extend(needed)
            return size

        def plain(load: Load) -> Expr:
            conditions.extend(each for each in load.guard if not each.exact)
            load = load.guarded(each for each in load.guard if each.exact)
            return load.with_sizes(lambda size: sizes.map_factors(size, unfolded))

        value = expressions.map_loads(root, plain)
        # A producer that was inlined into a padded read tests the guard itself.
        tests, true = {holds([each]) for each in conditions}, Literal.of(True, DType.bool)
        value = expressions.rewrite(value, lambda node: true if node in tests else node)
        return Interior(value, tuple(dict.fromkeys(conditions)))

    def reads_neighbours(self, name: Variable) -> bool:
        """Whether a step or a few along an index, one load reads what another reads now."""
        loads = [x for x in find(self.value, Load) if name in x.variables and not x.operands]

        def are_near(first: Load, second: Load) -> bool:
            pairs = zip(first.direct_indices, second.direct_indices, strict=True)
            gaps = {a - b if sizes.slope(a, name) == 1 else None for a, b in pairs if a != b}
            return len(gaps) == 1 and isinstance(gap := gaps.pop(), int) and abs(gap) <= _NEAR

        return any(a.source is b.source and are_near(a, b) for a, b in combinations(loads, 2))


def _unfolded(
    call: Call, arguments: list[Size], names: Collection[Variable]
) -> tuple[Size, list[Condition]]:
    """A call as the argument that advances with one of the indices, and when that is its value."""
    moving = next((x for x in arguments if any(sizes.slope(x, y) == 1 for y in names)), None)
    others = [each for each in arguments if each is not moving]
    if moving is not None and call.function is Function.MIN:
        return moving, [at_most(moving, each) for each in others]
    if moving is not None and call.function is Function.MAX:
        return moving, [at_most(each, moving) for each in others]
    if moving is arguments[0] and moving is not None and call.function is Function.MOD:
        period = arguments[1]
        moving -= period * round(sizes.estimate(moving) / max(sizes.estimate(period), 1))
        return moving, [Condition(moving), less(moving, period)]
    return sizes.call(call.function, arguments), []
