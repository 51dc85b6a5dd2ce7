"""Patterns for `linalg`. A structured op becomes a stage for each output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap

from .... import ops
from ....dialects.primitives import EQ, SELECT
from ....dialects.upstream import linalg
from ....lang.compute import compute
from ....lang.loops import repeat
from ....lang.scalar import Scalar
from ....lang.tensor import Tensor, as_tensor
from ....lang.tracer import Tracer, known_facts
from ....support.dtypes import DType
from ....support.sizes import Shape, Size
from ....support.sizes.extremes import greatest, least
from ....support.sizes.facts import Condition, equal, less
from ..scalars import affine_values, apply_primitive, index
from .reductions import Accumulation, dependents
from .scope import ConversionPattern, Converted, Scope, Splat, element_of, stored
from .slices import require_unless_empty

_CONTROL = ("func.call", "cf.assert")


def _loop_of(expr: AffineExpr) -> int | None:
    """The loop whose plain index it is."""
    return expr.position if isinstance(expr, AffineDimExpr) else None


def _compound_loops(map: AffineMap) -> set[int]:
    """Those whose indices it does arithmetic on."""
    return {n for expr in map.results if _loop_of(expr) is None for n in expr.used_dims()}


def _loop_extents(op: linalg.StructuredOp, maps: Sequence[AffineMap], scope: Scope) -> Shape:
    """Each is the size of an axis that the loop indexes. All such axes must agree."""
    first: dict[int, tuple[str, Size]] = {}
    for n, (map, operand) in enumerate(zip(maps, op.operands, strict=True)):
        for axis, (expr, size) in enumerate(zip(map.results, scope.shape(operand), strict=True)):
            if (loop := _loop_of(expr)) is not None:
                name = f"axis {axis} of operand {n}"
                other, extent = first.setdefault(loop, (name, size))
                scope.require(equal(extent, size), f"{other} and {name} must have the same size")
    if missing := [n for n in range(len(op.reduces)) if n not in first]:
        raise scope.error(f"no operand has an axis that gives the extent of loop {missing[0]}")
    return tuple(known_facts().simplify(first[n][1]) for n in range(len(first)))


def _require_in_range(
    map: AffineMap, shape: Shape, extents: Shape, name: str, scope: Scope
) -> None:
    """For the indices that are not a loop's own, such as those of a window."""
    with Tracer.current().over(extents) as axes:
        position = affine_values(map, [index(axis.index) for axis in axes])
        ranges, facts = {axis.variable: axis.extent for axis in axes}, known_facts()
    for axis, (expr, each, size) in enumerate(zip(map.results, position, shape, strict=True)):
        if _loop_of(expr) is not None:
            continue
        low, high = (
            None if each.size is None else f(each.size, ranges, facts) for f in (least, greatest)
        )
        if low is None or high is None:
            raise scope.error(f"cannot find the range of the index {expr}")
        reason = f"the index {expr} must stay within axis {axis} of {name}"
        used = [extents[loop] for loop in sorted(expr.used_dims())]
        for bound in (Condition(low), less(high, size)):
            require_unless_empty(scope, bound, used, reason)


class _Nest:
    """A structured op's loops, with their extents."""

    def __init__(self, op: linalg.StructuredOp, scope: Scope) -> None:
        self._op, self._maps, self._block = op, op.maps, op.body.block
        self._extents = _loop_extents(op, self._maps, scope)
        for n, (map, operand) in enumerate(zip(self._maps, op.operands, strict=True)):
            if any(_loop_of(expr) is None for expr in map.results):
                _require_in_range(map, scope.shape(operand), self._extents, f"operand {n}", scope)
        assert self._block.last_op is not None
        self._yielded = self._block.last_op.operands
        self._old = self._block.args[op.input_count :]
        self._shared = [self._loops_sharing(map) for map in self._maps[op.input_count :]]
        """For each output, the loops whose steps may meet the same element."""

    def _loops_sharing(self, output: AffineMap) -> list[int]:
        """Those that slide a window come first, as in Lamina's own convolutions."""
        own = {*map(_loop_of, output.results)}
        loops = [n for n, extent in enumerate(self._extents) if n not in own and extent != 1]
        sliding = set[int]().union(*map(_compound_loops, self._maps))
        return sorted(loops, key=lambda n: n not in sliding)

    def results(self, scope: Scope) -> list[Converted]:
        """Each output is one stage if it can be. Otherwise the shared loops run step by step."""
        initial = [scope[x] for x in self._op.outputs]
        running = [old for old, loops in zip(self._old, self._shared, strict=True) if loops]
        varying = dependents(self._block, running)
        sums = [self._accumulation(n, varying) for n in range(len(initial))]
        for loops, value, accumulation in zip(self._shared, self._yielded, sums, strict=True):
            if accumulation is None and (loops or value in varying):
                in_turn = sorted({loop for each in self._shared for loop in each})
                return [*self._in_turn(scope, [*map(stored, initial)], in_turn, {})]
        return [self._stage(scope, initial, n, {}, each) for n, each in enumerate(sums)]

    def _accumulation(self, n: int, varying: set[SSAValue]) -> Accumulation | None:
        loops, map = self._shared[n], self._maps[self._op.input_count + n]
        if not loops or not _compound_loops(map).isdisjoint(loops):
            return None
        return Accumulation.match(self._old[n], self._yielded[n], varying)

    def _in_turn(
        self, scope: Scope, outputs: Sequence[Tensor], loops: Sequence[int], fixed: dict[int, Size]
    ) -> Sequence[Tensor]:
        """Runs `loops` as loops of the graph, and the others as a stage in each of their steps."""
        if not loops:
            return [stored(self._stage(scope, outputs, n, fixed)) for n in range(len(outputs))]

        def step(number: Size, *now: Tensor) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
            new = self._in_turn(scope.inner(), now, loops[1:], fixed | {loops[0]: number})
            return as_tensor(True), new, ()

        return repeat(step, outputs, self._extents[loops[0]], as_tensor(True))

    def _stage(
        self,
        scope: Scope,
        outputs: Sequence[Converted],
        n: int,
        fixed: Mapping[int, Size],
        accumulation: Accumulation | None = None,
    ) -> Converted:
        """Output `n`, after the steps at which the `fixed` loops have those indices."""
        own = self._maps[self._op.input_count + n]

        def element(*at: Scalar) -> Scalar:
            point = {loop: index(0) for loop, extent in enumerate(self._extents) if extent == 1}
            for expr, each in zip(own.results, at, strict=True):
                if (loop := _loop_of(expr)) is not None:
                    point.setdefault(loop, each.astype(DType.i64))
            point |= {loop: index(size) for loop, size in fixed.items()}
            old = element_of(outputs[n], at)
            if accumulation is None:
                new = scope.asserting(
                    lambda: self._body(scope, outputs, point).scalar(self._yielded[n])
                )
            else:
                loops = self._shared[n]
                new = accumulation.total(
                    old,
                    tuple(self._extents[loop] for loop in loops),
                    lambda *inner: self._body(
                        scope, outputs, point | dict(zip(loops, inner, strict=True))
                    ),
                    scope,
                )
            indices = [point.get(loop, index(0)) for loop in range(len(self._extents))]
            for written, each in zip(affine_values(own, indices), at, strict=True):
                if written.expr is not each.expr:
                    new = apply_primitive(SELECT, apply_primitive(EQ, written, each), new, old)
            return new

        shape = scope.shape(self._op.outputs[n])
        if not fixed and not accumulation and self._fills(scope, n):
            return Splat(shape, element(*[index(0)] * len(shape)))
        return compute(shape, element)

    def _fills(self, scope: Scope, n: int) -> bool:
        """Whether output `n` gets one value all over. A reduction that starts there reads none."""
        pairs = zip(self._block.args, self._op.operands, strict=True)
        roots: list[SSAValue] = [x for x, operand in pairs if isinstance(scope[operand], Tensor)]
        roots += (op.result for op in self._block.ops if isinstance(op, linalg.IndexOp))
        if any(op.regions or op.name in _CONTROL for op in self._block.ops):
            return False
        is_whole = self._maps[self._op.input_count + n].is_projected_permutation()
        return is_whole and self._yielded[n] not in dependents(self._block, roots)

    def _body(
        self, scope: Scope, outputs: Sequence[Converted], point: Mapping[int, Scalar]
    ) -> Scope:
        """Converts the body at one point. A loop that the point lacks belongs to another output."""
        inner = scope.inner()
        inner.loop_indices = [point.get(n, index(0)) for n in range(len(self._extents))]
        operands = (*(scope[x] for x in self._op.inputs), *outputs)
        positions = (affine_values(map, inner.loop_indices) for map in self._maps)
        inner.run(self._block, [*map(element_of, operands, positions)])
        return inner


def _structured(op: linalg.StructuredOp, scope: Scope) -> list[Converted]:
    return _Nest(op, scope).results(scope)


def _softmax(op: linalg.SoftmaxOp, scope: Scope) -> Converted:
    scope.common_shape(op.operands)
    return ops.softmax(scope.tensor(op.input), op.dimension.value.data)


PATTERNS: Mapping[str, ConversionPattern] = {
    **{
        op.name: _structured
        for op in linalg.Linalg.operations
        if issubclass(op, linalg.StructuredOp)
    },
    "linalg.index": lambda op, scope: scope.loop_indices[op.dim.value.data],
    "linalg.softmax": _softmax,
}
