"""`graph-find-updates`: finds the results that are a state with only some elements changed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph, loop
from ...dialects.attributes import spec_of
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Expr, Load, replace_node
from ...dialects.compute.stage import Stage
from ...dialects.effect_analysis import EffectAnalysis
from ...dialects.interfaces.effects import reads
from ...ops.kernels import scatterer
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.sizes import Shape, Size
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Facts, at_most, equal, less
from ...support.sizes.layouts import delinearize, linearize, recombined, row_major
from ..access import turning_point
from ..calls.call_graph import CallGraph
from ..rewriting import erase_unused, host_graphs
from ..state import changing_axes, state_of

T = TypeVar("T")


@dataclass(frozen=True)
class _Form:
    """How a tensor holds a state of this `spec`: with its axes in this order, and then reshaped."""

    spec: TensorSpec
    order: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        return tuple(self.spec.shape[axis] for axis in self.order)

    @property
    def is_in_order(self) -> bool:
        return all(a < b for a, b in pairwise(x for x in self.order if self.spec.shape[x] != 1))

    def in_state_order(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[self.order.index(axis)] for axis in range(len(self.order)))

    def view(self, state: SSAValue, axes: Sequence[Axis], at: Sequence[Size]) -> graph.ComputeOp:
        """A tensor over `axes` that reads the state `at` these indices, in this form's order."""
        element = Load(self.spec.dtype.signless, state, self.in_state_order(at))
        stage = Stage(self.spec.dtype, tuple(axes), element)
        return graph.ComputeOp.of(stage, graph.TensorType.of(stage.spec))


def _axes_of(tensor: SSAValue) -> list[Axis]:
    return [Axis(sizes.index(f"i{n}"), extent) for n, extent in enumerate(spec_of(tensor).shape)]


@dataclass(frozen=True)
class _Splice:
    """The tensor `new` is the state with a part written into it, from `start` along an axis."""

    new: SSAValue
    form: _Form
    axis: int
    start: Size
    part: Stage

    def build(self, old: SSAValue, images: Mapping[SSAValue, SSAValue]) -> list[Operation]:
        """The ops that give `new` from the state. `images` replace earlier tensors."""
        form, stage = self.form, self.part.map_sources(lambda x: images.get(x, x))
        stage = replace(stage, axes=form.in_state_order(stage.axes))
        part = graph.ComputeOp.of(stage, graph.TensorType.of(stage.spec))
        type, axes = graph.TensorType.of(form.spec), _axes_of(self.new)
        splice = graph.SpliceOp.of(old, part.result, form.order[self.axis], self.start, type)
        if type == self.new.type and form.is_in_order:
            return [part, splice]
        return [part, splice, form.view(splice.result, axes, [axis.index for axis in axes])]


@dataclass(frozen=True)
class _Scatter:
    """The tensor `new` is what the library's scatter kernel makes of the state, as a matrix."""

    new: SSAValue
    form: _Form
    depth: int

    def build(self, old: SSAValue, images: Mapping[SSAValue, SSAValue]) -> list[Operation]:
        assert isinstance(self.new.owner, graph.CallOp)
        (rows, updates, _), form, depth = self.new.owner.operands, self.form, self.depth
        type = graph.TensorType.of(form.spec)
        scatter = graph.ScatterOp.of(old, rows, updates, form.order, depth, type)
        axes = row, column = _axes_of(self.new)
        at = delinearize(row.index, form.shape[:depth]) + delinearize(
            column.index, form.shape[depth:]
        )
        return [scatter, form.view(scatter.result, axes, at)]


_Change = _Splice | _Scatter


class _Finder:
    """Works back from the results of one function."""

    def __init__(self, function: graph.FuncOp, calls: CallGraph) -> None:
        self.facts, self.calls = graph.entry_facts(function), calls
        self.is_entry, self.measured = not calls.sites[function], graph.measured_names(function)
        self._dead_ends: set[tuple[SSAValue, SSAValue, _Form]] = set()

    def changes(self, state: SSAValue, tensor: SSAValue, form: _Form) -> list[_Change] | None:
        """The changes that lead from a state to what a tensor holds in this form.

        None if the tensor does not come from the state in such a way.
        """
        if tensor is state:
            is_same = _are_equal(spec_of(state).shape, form.spec.shape, self.facts)
            return [] if is_same and form.is_in_order else None
        if (state, tensor, form) not in self._dead_ends:
            for old, old_form, change in self._origins(tensor, form):
                if (earlier := self.changes(state, old, old_form)) is not None:
                    return [*earlier, change] if change else earlier
            self._dead_ends.add((state, tensor, form))
        return None

    def _origins(
        self, tensor: SSAValue, form: _Form
    ) -> Iterator[tuple[SSAValue, _Form, _Change | None]]:
        """Each tensor from which at most one change gives this one."""
        op, shape = tensor.owner, form.shape
        if isinstance(op, graph.CallOp) and self._replaces_rows(op):
            for depth in range(len(shape) + 1):
                matrix = math.prod(shape[:depth]), math.prod(shape[depth:])
                if _are_equal(matrix, spec_of(tensor).shape, self.facts):
                    yield op.operands[-1], form, _Scatter(tensor, form, depth)
        if not isinstance(op, graph.ComputeOp):
            return
        stage = op.stage
        yield from ((old, form, None) for old in self._reshaped(stage))
        if not _are_equal(stage.spec.shape, shape, self.facts):
            return
        if order := self._permutation(stage):
            yield stage.sources[0], _Form(form.spec, tuple(form.order[n] for n in order)), None
        for old, axis, start, part in self._splices(stage):
            spec = form.spec.dtype[form.in_state_order(spec_of(old).shape)]
            yield old, _Form(spec, form.order), _Splice(tensor, form, axis, start, part)

    def _permutation(self, stage: Stage) -> list[int] | None:
        """If a stage transposes a whole tensor: its own axis for each of that tensor's."""
        facts = inside(self.facts, stage.axes)
        if (load := next(_through_views(stage.body, stage, facts), None)) is None:
            return None
        left, order = dict(enumerate(stage.axes)), list[int]()
        for read in zip(load.direct_indices, spec_of(load.source).shape, strict=True):
            found = (n for n, x in left.items() if _are_equal(read, (x.index, x.extent), facts))
            if (number := next(found, None)) is None:
                return None
            order.append(number)
            del left[number]
        return None if left else order

    def _replaces_rows(self, call: graph.CallOp) -> bool:
        callee = self.calls.callee(call)
        if not isinstance(callee, loop.FuncOp) or callee.provenance is None:
            return False
        if callee.provenance.data.full_name != f"{scatterer.__module__}.scatterer.<locals>.scatter":
            return False
        # A session's journal needs room for each row, before the call.
        if self.is_entry and sizes.variables(spec_of(call.operands[0]).count) & {*self.measured}:
            return False
        return reads(call.operands[-1]) not in EffectAnalysis().of_call(callee, call.operands)

    def _splices(self, stage: Stage) -> Iterator[tuple[SSAValue, int, Size, Stage]]:
        """Each tensor that a stage splices a part into, with the axis, the start and the part."""
        for number, axis in enumerate(stage.axes):
            others = [n for n in range(len(stage.axes)) if n != number]
            for old, start, end, value in self._kept_ends(stage, number):
                first, second = ([x.shape[n] for n in others] for x in (spec_of(old), stage.spec))
                if _are_equal(first, second, self.facts):
                    own = Axis(axis.variable, self.facts.simplify(end - start))
                    axes = tuple(own if each == axis else each for each in stage.axes)
                    value = expressions.substitute(value, {axis.variable: axis.index + start})
                    part = Stage(stage.dtype, axes, value).simplified(self.facts)
                    yield old, number, start, part

    def _kept_ends(self, stage: Stage, number: int) -> Iterator[tuple[SSAValue, Size, Size, Expr]]:
        """Each tensor that a stage keeps in place before some start, and from some end, on an axis.

        It comes with those two, and with the stage's value between them.
        """
        axis, facts, body = stage.axes[number], inside(self.facts, stage.axes), stage.body

        def within(position: Size, least: Size = 0) -> Size:
            return self.facts.simplify(sizes.minimum(sizes.maximum(position, least), axis.extent))

        if isinstance(body, Load) and len(body.indices) == len(stage.axes):  # a padding
            start = within(spec_of(body.source).shape[number])
            for old in self._read_in_place(stage, body, facts.assume(less(axis.index, start))):
                yield old, start, axis.extent, body
        choices, node = list[tuple[Expr, Size]](), body
        while (point := turning_point(node, axis)) is not None:
            choices.append((node, point))
            node = node.operands[1]
        if not choices:
            return
        (outer, last), (inner, first) = choices[0], choices[-1]
        before = facts.assume(*(less(axis.index, point) for _, point in choices))
        after = facts.assume(at_most(last, axis.index))
        tails = self._read_in_place(stage, outer.operands[2], after)
        # Where the points are in order, nothing but the first part lies before the first.
        if all(self.facts.proves(at_most(first, point)) for _, point in choices):
            for old in self._read_in_place(stage, node, before):
                start, has_tail = within(first), old in tails and outer is not inner
                rest = replace_node(
                    outer.operands[1] if has_tail else body, inner, inner.operands[2]
                )
                yield old, start, within(last, start) if has_tail else axis.extent, rest
        for old in tails:
            yield old, 0, within(last), outer.operands[1]

    def _read_in_place(self, stage: Stage, value: Expr, facts: Facts) -> list[SSAValue]:
        """The tensors whose element at the stage's own indices a value is, where `facts` hold.

        Those under views come before the views.
        """
        own = [axis.index for axis in stage.axes]
        loads = reversed(list(_through_views(value, stage, facts)))
        return [x.source for x in loads if _are_equal(x.direct_indices, own, facts)]

    def _reshaped(self, stage: Stage) -> Iterator[SSAValue]:
        """The tensors that a stage is a reshape of, or a plain copy."""
        facts = inside(self.facts, stage.axes)
        own = linearize((axis.index for axis in stage.axes), row_major(stage.spec.shape))
        for load in _through_views(stage.body, stage, facts):
            spec = spec_of(load.source)
            read = recombined(linearize(load.direct_indices, row_major(spec.shape)), facts)
            if facts.proves(equal(read, own)) and facts.proves(equal(spec.count, stage.spec.count)):
                yield load.source


def _are_equal(first: Sequence[Size], second: Sequence[Size], facts: Facts) -> bool:
    return len(first) == len(second) and all(map(facts.proves, map(equal, first, second)))


def _through_views(value: Expr, stage: Stage, facts: Facts) -> Iterator[Load]:
    """The value, if it is a plain load, and then the same element in each tensor under a view."""
    while isinstance(load := expressions.simplify(value, facts), Load):
        if load.guard or load.operands or spec_of(load.source).dtype is not stage.dtype:
            return
        yield load
        if not isinstance(op := load.source.owner, graph.ComputeOp) or not op.stage.is_view:
            return
        value = op.stage.at(load.direct_indices, stage.bound_names)


def _apply(state: SSAValue, changes: Sequence[_Change]) -> SSAValue:
    """Puts updates in the place of the tensors that the changes give, and returns the last."""
    images: dict[SSAValue, SSAValue] = {}
    for change in changes:
        ops, maker = change.build(state, images), change.new.owner
        assert isinstance(maker, Operation)
        for op in ops:
            op.location = maker.location
        Rewriter.insert_op(ops, InsertPoint.before(maker))
        change.new.replace_all_uses_with(images.setdefault(change.new, ops[-1].results[0]))
        state = next(op.result for op in ops if isinstance(op, graph.Update))
    return state


@dataclass(frozen=True)
class FindUpdatesPass(ModulePass):
    """Writes a state's new value with `graph.splice` and `graph.scatter`, where it can.

    State is what a session keeps, or what a loop carries. A stage that keeps the start or the end
    of the state where it is, as a concatenation or a padding does, becomes a splice of the rest. A
    scatter that replaces rows becomes a `graph.scatter`, also between transposes.
    `loop-bufferize` then changes the state in place.
    """

    name = "graph-find-updates"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = host_graphs(op)
        if len(functions) == 1 and not functions[0].state:
            return
        calls = CallGraph(op)
        for function in functions:
            if not (states := state_of(function, calls)):
                continue
            finder, end = _Finder(function, calls), function.block.last_op
            assert end is not None
            for position, state in states.items():
                result = end.operands[position]
                form = _Form(spec := spec_of(result), tuple(range(len(spec.shape))))
                if (changes := finder.changes(state, result, form)) is None:
                    continue
                shapes = [spec_of(state).shape, *(each.form.spec.shape for each in changes)]
                if changing_axes(shapes, finder.facts) is not None:
                    end.operands[position] = _apply(state, changes)
            erase_unused(function.block)
