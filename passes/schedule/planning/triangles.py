"""Reductions whose terms count only up to a place that moves with the row, as causal attention's.

Such a term is `select(k <= i + n, x, identity)`. The loop over `k` can end where the select stops
choosing `x`, and a temporary that only such terms read is needed only that far.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ....dialects import primitives
from ....dialects.compute.expressions import Apply, Expr, Index, Literal, Load, find, identity
from ....dialects.loop import Mode
from ....support import sizes
from ....support.dtypes import DType
from ....support.sizes import Size, Variable
from ....support.sizes.axes import inside
from ....support.sizes.extremes import greatest, least
from ....support.sizes.facts import Condition, Facts
from ....support.sizes.magnitudes import Magnitudes
from .plan import Loop, Nest, Plan, Reduction


@dataclass(frozen=True)
class Triangle:
    """The terms of a reduction that count."""

    edge: Condition
    """Whether a term counts. Its size falls as the reduction advances."""
    limit: Condition
    """Whether it does for any of the rows that the loops take together."""
    term: Expr
    """The term where it counts."""
    selected: Expr
    """The term with its select."""

    @staticmethod
    def of(reduction: Reduction, loops: Sequence[Loop], facts: Facts) -> Triangle | None:
        """Finds one in a reduction. `facts` hold outside its `loops`."""
        facts = inside(facts, loops)
        match reduction.term:
            case Apply(primitive=primitives.SELECT, arguments=(test, term, rest)):
                edge = _comparison(test, facts)
            case _:
                return None
        if edge is None or rest is not identity(reduction.combiner, rest.dtype):
            return None
        margin = greatest(edge.size, _ranges(x for x in loops if not x.reduces), facts)
        if margin is None or not _falls(edge.size, loops) or not _falls(margin, loops):
            return None
        return Triangle(edge, Condition(margin), term, reduction.term)

    def whole_steps(self, steps: Loop, tile: Sequence[Loop], facts: Facts) -> Size | None:
        """For how many iterations of a plain loop all the terms of the tile inside it count."""
        margin = least(self.edge.size, _ranges(tile), inside(facts, (steps, *tile)))
        if margin is None or steps.mode is not Mode.SERIAL or not steps.reduces:
            return None
        if not isinstance(slope := sizes.slope(margin, steps.variable), int) or slope >= 0:
            return None
        count = sizes.substitute(margin, {steps.variable: 0}) // -slope + 1
        return facts.simplify(sizes.maximum(sizes.minimum(count, steps.extent), 0))


def _falls(size: Size, loops: Sequence[Loop]) -> bool:
    """Whether a size falls evenly as the loops that reduce advance."""
    steps = [sizes.slope(size, each.variable) for each in loops if each.reduces]
    return all(isinstance(step, int) and step <= 0 for step in steps) and any(steps)


def _ranges(loops: Iterable[Loop]) -> dict[Variable, Size]:
    return {each.variable: each.extent for each in loops}


def _comparison(test: Expr, facts: Facts) -> Condition | None:
    """The condition that a test of two indices stands for, unless either of them may wrap."""
    match test:
        case Apply(primitive=primitives.SLE | primitives.SLT, arguments=(left, right)):
            low, high = _size(left), _size(right)
            if left.dtype is DType.i64 and low is not None and high is not None:
                if all(map(Magnitudes(facts).fits, (low, high))):
                    return Condition(high - low - (test.primitive is primitives.SLT))
    return None


def _size(node: Expr) -> Size | None:
    """The size that an integer equals modulo 2^64, if it is made of indices and numbers."""
    match node:
        case Index():
            return node.size
        case Literal():
            return int(node.value)
        case Apply(primitive=primitives.ADDI | primitives.SUBI, arguments=(left, right)):
            first, second = _size(left), _size(right)
            if first is not None and second is not None:
                return first + second if node.primitive is primitives.ADDI else first - second
    return None


def trimmed(plan: Plan) -> Plan:
    """Ends each temporary, in each iteration of the shared loops, where its readers stop."""
    nests = list(plan.nests)
    for position, writer in reversed(list(enumerate(nests))):
        if writer.target not in plan.temporaries:
            continue
        reads = [(x, nest) for nest in nests for x in nest.loads if x.source is writer.target]
        for dimension, index in enumerate(writer.indices):
            if sizes.as_variable(index) not in set(writer.names) - plan.attached:
                continue
            found = [_last_read(load, dimension, nest, plan) for load, nest in reads]
            ends = [end for end in found if end is not None]
            if ends and len(ends) == len(found):
                limit = Condition(sizes.maximum(*ends) - index)
                limits = inside(plan.facts, writer.loops).simplify_all((*writer.limits, limit))
                nests[position] = writer = replace(writer, limits=limits)
    return replace(plan, nests=tuple(nests))


def _last_read(load: Load, dimension: int, reader: Nest, plan: Plan) -> Size | None:
    """The last index along a dimension at which a load's value can matter, if that is known."""
    index = load.indices[dimension]
    name = None if isinstance(index, Expr) else sizes.as_variable(index)
    if name is None or any(each.operands for each in reader.loads):
        return None
    loops = [each for each in reader.loops if each.variable not in plan.attached]
    facts = inside(plan.facts, plan.shared_loops)
    edges, own = list(reader.limits), _ranges(loops)
    if reader.reduction and load not in find(reader.value, Load):
        if triangle := Triangle.of(reader.reduction, loops, facts):
            edges.append(triangle.edge)
    for edge in edges:
        if name in own and sizes.slope(edge.size, name) == -1:
            last = greatest(edge.size + sizes.variable(name), own, inside(facts, loops))
            if last is not None and _is_triangular(last, plan):
                return last
    return None


def _is_triangular(last: Size, plan: Plan) -> bool:
    """Whether an end grows with the shared loops. The tail of a window falls with them."""
    steps = [sizes.slope(last, name) for name in plan.attached]
    never_falls = all(x is not None and plan.facts.proves(Condition(x)) for x in steps)
    return never_falls and any(x != 0 for x in steps)
