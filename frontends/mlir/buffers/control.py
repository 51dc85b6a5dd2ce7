"""Converts the loops and branches of `scf` and `affine`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects import affine as stock_affine
from xdsl.dialects.builtin import AffineMapAttr, DenseIntElementsAttr
from xdsl.ir import Operation, Region, SSAValue
from xdsl.ir.affine import AffineConstraintKind, AffineMap

from ....dialects import loop
from ....dialects.compute.expressions import identity
from ....dialects.primitives import EQ, MAXSI, MINSI, SLE, Primitive
from ....dialects.upstream import affine, scf
from ....lang.kernel.emitter import as_conditions
from ....lang.kernel.ranges import Range, range_of
from ....lang.scalar import Scalar, as_scalar, maximum, where
from ....support import sizes
from ....support.dtypes import DType
from ....support.errors import CompileError
from ....support.sizes import Size
from ....support.sizes.axes import Axis
from ....support.sizes.facts import Facts, at_most
from ....support.sizes.magnitudes import Magnitudes
from ..scalars import affine_values, apply_primitive, index
from .accesses import combiner
from .arithmetic import both, extreme, map_results
from .flows import carried_by, is_memory, yielded
from .memrefs import Memref, Value
from .merging import Arm, Join, branch, changed_fields, search
from .translator import Converter, Translator, dtype_in

_Body = Callable[[Sequence[Scalar], Sequence[Value]], Sequence[Value]]
"""Takes the induction variables and the carried values, and returns the next carried values."""

_MAX_WIDENINGS = 4


class _Carried:
    """The values that a loop carries.

    Each field of a memref is taken to stay as it starts, until an iteration is seen to change it.
    """

    def __init__(
        self, t: Translator, arguments: Sequence[SSAValue], first: Sequence[Value]
    ) -> None:
        self.t, self.arguments = t, arguments
        self.joins = [*map(self._join, arguments, first)]

    def _join(self, argument: SSAValue, first: Value) -> Join:
        varying, known = [0], self.t.program.findings
        if isinstance(first, Memref):
            varying = [n for n in range(len(first.fields)) if (argument, n) in known.varying]
        tried = ((n, known.bounds.get((argument, n), [None])[-1]) for n in varying)
        join = Join(self.t.emitter, first, varying, {n: x for n, x in tried if x is not None})
        join.store(first)
        return join

    def load(self) -> list[Value]:
        flows, roots = self.t.flows, self.t.memory.roots
        return [
            join.load(x for origin in flows.origins[argument] for x in roots.get(origin, ()))
            if 0 in join.varying
            else join.load()
            for argument, join in zip(self.arguments, self.joins, strict=True)
        ]

    def store(self, values: Sequence[Value]) -> None:
        for argument, join, value in zip(self.arguments, self.joins, values, strict=True):
            if isinstance(value, Memref) and isinstance(join.example, Memref):
                changed = changed_fields(join.example, value, self.t.emitter.scope)
                self.t.program.findings.varying.update((argument, n) for n in changed)
                for n in filter(value.is_extent, changed):
                    self._widen((argument, n), join.example.fields[n], value.fields[n])
            join.store(value)

    def _widen(self, key: tuple[SSAValue, int], *extents: Size) -> None:
        """Makes the bound on an extent cover these, which lets memory of that size be reserved."""
        tried = self.t.program.findings.bounds.setdefault(key, [])
        found = [*tried[-1:], *map(self.t.memory.bound, extents)]
        known = [x for x in found if x is not None and Magnitudes(Facts()).fits(x)]
        wider = Facts().simplify(sizes.maximum(*known)) if len(known) == len(found) else None
        if [wider] != tried[-1:]:
            tried.append(wider if len(tried) < _MAX_WIDENINGS else None)


# Counted loops


def _range(t: Translator, start: Scalar, stop: Scalar, step: Scalar) -> Range:
    emitter = t.emitter
    if emitter.decide(step > 0) is not True:
        emitter.check((step > 0) | (start >= stop), "a loop's step must be positive")
        step = maximum(step, 1) if step.constant is None else index(1)
    return range_of(
        emitter, [x if x.constant is None else int(x.constant) for x in (start, stop, step)]
    )


def _add_loop(
    t: Translator,
    ranges: Sequence[Range],
    arguments: Sequence[SSAValue],
    first: Sequence[Value],
    body: _Body,
    mode: loop.Mode = loop.Mode.SERIAL,
) -> Sequence[Value]:
    """`arguments` are the source's names for the carried values."""
    emitter, facts = t.emitter, t.emitter.scope.facts
    if not ranges:
        return body([], first)
    axes = [Axis(emitter.fresh_symbol("i"), facts.simplify(each.count)) for each in ranges]
    if any(facts.proves(at_most(axis.extent, 0)) for axis in axes):
        return first
    for each in ranges:
        each.require_short(emitter, each.count)
    emitter.require_countable(axes, mode)
    carried = _Carried(t, arguments, first)
    with emitter.inside(scope := emitter.loop_body(axes)):
        point = [x.at(axis.index).astype(DType.i64) for x, axis in zip(ranges, axes, strict=True)]
        carried.store(body(point, carried.load()))
    emitter.add_loop(axes, mode, scope)
    return carried.load()


def _for(t: Translator, op: Operation, bounds: Sequence[Scalar]) -> Sequence[Value]:
    (region,), carried = op.regions, carried_by(op)
    dtype = dtype_in(region.block.args[0].type)
    first = [t.values[x] for x in op.operands[len(op.operands) - len(carried) :]]

    def body(point: Sequence[Scalar], values: Sequence[Value]) -> Sequence[Value]:
        return t.run(region, [point[0].astype(dtype), *values])

    return _add_loop(t, [_range(t, *bounds)], carried, first, body)


def _scf_for(t: Translator, op: scf.ForOp) -> Sequence[Value]:
    bounds = t.scalars(op.operands[:3])
    if bounds[0].dtype is DType.bool:
        raise CompileError("a loop cannot count in i1")
    if op.is_unsigned:
        bounds = [x.bitcast(DType[f"u{x.dtype.bits}"]) for x in bounds]
    return _for(t, op, bounds)


def _affine_for(t: Translator, op: stock_affine.ForOp) -> Sequence[Value]:
    start = extreme(MAXSI, map_results(t, op.lowerBoundMap, op.lowerBoundOperands))
    stop = extreme(MINSI, map_results(t, op.upperBoundMap, op.upperBoundOperands))
    return _for(t, op, [start, stop, index(op.step.value.data)])


# Parallel loops


def _parallel(
    t: Translator,
    op: Operation,
    bounds: Sequence[Sequence[Scalar]],
    first: Sequence[Value],
    body: _Body,
) -> Sequence[Value]:
    """One that reduces, or may hold an atomic op, runs on one thread, and so in a fixed order."""
    if any(map(is_memory, op.result_types)):
        raise CompileError(f"{op.name} can reduce only scalars")
    is_shared = any("atomic" in x.name or _passes_memory(x) for x in op.walk())
    mode = loop.Mode.SERIAL if first or is_shared else loop.Mode.PARALLEL
    return _add_loop(t, [_range(t, *each) for each in bounds], op.results, first, body, mode)


def _passes_memory(op: Operation) -> bool:
    return op.name == "func.call" and any(map(is_memory, op.operand_types))


def _scf_parallel(t: Translator, op: scf.ParallelOp) -> Sequence[Value]:
    def body(point: Sequence[Scalar], totals: Sequence[Value]) -> Sequence[Value]:
        terms, end = t.run(op.body, point), op.body.block.last_op
        assert end is not None
        pairs = zip(totals, terms, strict=True)
        return [t.run(region, pair)[0] for region, pair in zip(end.regions, pairs, strict=True)]

    bounds = [*map(t.scalars, zip(op.lowerBound, op.upperBound, op.step, strict=True))]
    return _parallel(t, op, bounds, [t.values[x] for x in op.initVals], body)


def _forall(t: Translator, op: scf.ForallOp) -> Sequence[Value]:
    return _parallel(t, op, [*map(t.scalars, op.ranges)], (), lambda at, _: t.run(op.body, at))


def _grouped(
    t: Translator,
    primitive: Primitive,
    map: AffineMapAttr,
    counts: DenseIntElementsAttr,
    operands: Sequence[SSAValue],
) -> list[Scalar]:
    results = iter(map_results(t, map, operands))
    return [extreme(primitive, [*itertools.islice(results, n)]) for n in counts.get_values()]


def _start_of_reduction(primitive: Primitive, dtype: DType) -> Scalar:
    """The number that changes nothing: NaN for `maxnumf` and `minnumf`, and 0 for `xori`."""
    wide = DType.f32 if dtype.is_half else dtype
    if primitive.identity is None:
        return as_scalar(float("nan") if dtype.kind == "f" else 0).astype(dtype)
    return Scalar(identity(primitive, wide), wide).astype(dtype)


def _affine_parallel(t: Translator, op: affine.ParallelOp) -> Sequence[Value]:
    primitives = [x for kind in op.reductions if (x := combiner(kind.value.data))]
    if len(primitives) != len(op.results):
        raise CompileError("the reduction `assign` has no defined result")

    def body(point: Sequence[Scalar], totals: Sequence[Any]) -> Sequence[Value]:
        t.run(op.body, point)
        return [*map(apply_primitive, primitives, totals, t.scalars(yielded(op.body)))]

    split = affine.input_count(op.lower.data)
    starts = _grouped(t, MAXSI, op.lower, op.lower_groups, op.operands[:split])
    stops = _grouped(t, MINSI, op.upper, op.upper_groups, op.operands[split:])
    bounds = list(zip(starts, stops, (index(x.value.data) for x in op.steps), strict=True))
    first = [*map(_start_of_reduction, primitives, map(dtype_in, op.result_types))]
    return _parallel(t, op, bounds, first, body)


# Loops that data ends


def _while(t: Translator, op: scf.WhileOp) -> Sequence[Value]:
    emitter, outer = t.emitter, t.emitter.scope
    carried = _Carried(t, carried_by(op), [t.values[x] for x in op.operands])
    with emitter.inside(scope := emitter.loop_body()):
        test, *values = t.run(op.before_region, carried.load())
        assert isinstance(test, Scalar)
        with emitter.inside(outer):
            results = [Join(emitter, value, _inner_parts(t, value)) for value in values]
        arms = emitter.arms(test)
        with emitter.inside(arms[1]):
            for join, value in zip(results, values, strict=True):
                join.store(value)
            emitter.leave(loop.BreakOp.create())
        emitter.add_branch(test, arms)
        scope.assume(*as_conditions(test.expr) or ())
        carried.store(t.run(op.after_region, values))
    emitter.add(loop.RepeatOp.create(regions=[Region(scope.block)]))
    return [join.load() for join in results]


def _inner_parts(t: Translator, value: Value) -> list[int]:
    """The positions of those that the present scope does not know."""
    if isinstance(value, Scalar):
        return [0]
    return [n for n, x in enumerate(value.fields) if not t.emitter.can_name(sizes.variables(x))]


# Branches


def _arm(t: Translator, region: Region) -> Arm:
    return lambda: t.run(region)


def _if(t: Translator, op: scf.IfOp) -> Sequence[Value]:
    return branch(t.emitter, t.scalar(op.cond), *(_arm(t, region) for region in op.regions))


def _affine_if(t: Translator, op: affine.IfOp) -> Sequence[Value]:
    space, test = op.condition.data, as_scalar(True)
    sides = AffineMap(space.num_dims, space.num_symbols, tuple(x.lhs for x in space.constraints))
    for rule, side in zip(
        space.constraints, affine_values(sides, t.scalars(op.operands)), strict=True
    ):
        pair = (side, index(0)) if rule.kind is AffineConstraintKind.le else (index(0), side)
        test = both(
            test, apply_primitive(EQ if rule.kind is AffineConstraintKind.eq else SLE, *pair)
        )
    return branch(t.emitter, test, *(_arm(t, region) for region in op.regions))


def _index_switch(t: Translator, op: scf.IndexSwitchOp) -> Sequence[Value]:
    selector, position = t.scalar(op.arg), index(0)
    for n, case in enumerate(op.cases.get_values(), 1):
        is_case = apply_primitive(EQ, selector, index(case))
        if is_case.constant is not False:
            chosen = index(n) if is_case.constant else where(is_case, index(n), position)
            position = t.emitter.shortened(chosen)
    return search(t.emitter, position, [(n, _arm(t, x)) for n, x in enumerate(op.regions)])


CONVERTERS: Mapping[str, Converter] = {
    "scf.for": _scf_for,
    "affine.for": _affine_for,
    "scf.parallel": _scf_parallel,
    "scf.forall": _forall,
    "affine.parallel": _affine_parallel,
    "scf.while": _while,
    "scf.if": _if,
    "affine.if": _affine_if,
    "scf.index_switch": _index_switch,
    **dict.fromkeys(
        ("scf.execute_region", "memref.alloca_scope"), lambda t, op: t.run(op.regions[0])
    ),
}
