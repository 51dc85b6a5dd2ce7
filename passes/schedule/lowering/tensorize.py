"""A tile of a nest as a call to a function.

The function takes a view for each read in the tile, and then one for its results. Under a reduction
it combines its terms into those, and otherwise it writes them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ....dialects import loop
from ....dialects.compute.expressions import Check, Index, Load, Reduce, find, postorder
from ....dialects.compute.stage import Stage
from ....dialects.loop import Mode
from ....runtime.signature import find_sources
from ....support import sizes
from ....support.dtypes import TensorSpec
from ....support.errors import ScheduleError
from ....support.sizes import Size, Variable
from ....support.sizes.facts import equal
from ...access import offset_of
from ...aliasing import may_be_the_same
from ..planning.plan import Loop, Nest, Plan
from .loops import Scope, run_loops


class TileCall:
    def __init__(self, plan: Plan, nest: Nest) -> None:
        assert plan.tensorized
        self.nest, self.callee, self.facts = nest, plan.tensorized.callee, plan.facts
        self.loops = nest.loops[nest.names.index(plan.tensorized.loop) :]
        self.step = f"tensorize({self.loops[0].variable}, {self.callee.sym_name.data})"
        self.body = nest.reduction.term if nest.reduction else nest.value
        self.reads = [load for load in find(self.body, Load) if load != nest.store]
        self._check_tile(plan)
        self.views = [*self.reads, replace(nest.store, dtype=self.body.dtype)]
        """The element of each of the function's arguments that an iteration touches."""
        self.bindings = self._bind([*map(self._spec, self.views)])

    def refusal(self, reason: str) -> ScheduleError:
        return ScheduleError(f"{self.step}: {reason}")

    def dimensions(self, load: Load) -> list[Loop]:
        """The tile's loops that move a load, in the order of its indices."""
        found = (
            x
            for index in load.direct_indices
            for x in self.loops
            if x.variable in sizes.variables(index)
        )
        return list(dict.fromkeys(found))

    def _spec(self, load: Load) -> TensorSpec:
        return TensorSpec(load.dtype, tuple(each.extent for each in self.dimensions(load)))

    def _check_tile(self, plan: Plan) -> None:
        marks = {
            *plan.accumulators,
            plan.shared,
            *(x.loop for x in (*plan.caches, *plan.prefetches)),
        }
        if any(each.mode is not Mode.SERIAL or each.variable in marks for each in self.loops):
            raise self.refusal("another step has marked a loop of the tile")
        if any(isinstance(node, Index | Reduce | Check) for node in postorder(self.body)):
            raise self.refusal(
                "the tile uses its indices as values, or holds a check or a reduction"
            )
        if self.nest.reduction and self.nest.store in find(self.body, Load):
            raise self.refusal("the tile's terms read the element that it writes")
        names = {each.variable for each in self.loops}
        for load in (*self.reads, self.nest.store):
            steps = [sizes.slope(offset_of(load), name) for name in names]
            if (
                load.guard
                or load.operands
                or any(x is None or sizes.variables(x) & names for x in steps)
            ):
                raise self.refusal("an access in the tile is padded, or no view can express it")

    def _bind(self, given: Sequence[TensorSpec]) -> dict[Variable, Size]:
        types = self.callee.parameter_types
        wanted = [type.spec for type in types if isinstance(type, loop.BufferType)]
        mismatch = self.refusal(
            f"the tile gives ({', '.join(map(str, given))}), and needs no result; the function "
            f"takes ({', '.join(str(getattr(type, 'spec', type)) for type in types)})"
        )
        forms = ([(x.dtype.signless, len(x.shape)) for x in specs] for specs in (given, wanted))
        if len(wanted) != len(types) or next(forms) != next(forms) or self.callee.scalar_results:
            raise mismatch
        shapes = [spec.shape for spec in wanted]
        values = {x.symbol: given[x.input].shape[x.axis] for x in find_sources(shapes)}
        for shape, spec in zip(shapes, given, strict=True):
            for size, extent in zip(shape, spec.shape, strict=True):
                if not self.facts.proves(equal(sizes.substitute(size, values), extent)):
                    raise mismatch
        for rule in self.callee.requirements.data:
            if not self.facts.proves(rule.condition.substitute(values)):
                raise self.refusal(rule.reason)
        return values

    def emit(self, scope: Scope, result: Load, plain: Callable[[Scope], None]) -> None:
        """`result` is the element that an iteration updates. `plain` builds the tile's loops."""
        last = {each.variable: each.extent - 1 for each in self.loops}
        whole = (limit.substitute(last) for limit in scope.limits if limit.variables & last.keys())
        if doubtful := scope.facts.simplify_all(whole):
            scope, partial = scope.branch(doubtful)
            plain(partial)
        scope = replace(scope, limits=())
        accesses = [*(find(scope.reading(load), Load)[0] for load in self.reads), result]
        dimensions = [*map(self.dimensions, self.views)]
        types, arguments, copy = self.callee.parameter_types, list[SSAValue](), None
        for access, loops, type in zip(accesses, dimensions, types, strict=True):
            view, copy = self._view(scope, access, loops), None
            assert isinstance(type, loop.BufferType)
            needs_dense = type.data.is_dense and not loop.buffer_of(view).is_dense  # as C does
            is_read = len(arguments) < len(self.reads)
            if needs_dense or (is_read and may_be_the_same(access.source, result.source)):
                copy = scope.allocate(access.dtype, loops)
                _copy(scope, loops, access, copy)
            arguments.append(copy.source if copy else view)
        name, symbols = self.callee.sym_name.data, self.callee.symbols.data
        scope.block.add_ops(loop.call_ops(name, symbols, types, (), self.bindings, arguments))
        if copy:
            _copy(scope, dimensions[-1], copy, result)

    def _view(self, scope: Scope, load: Load, loops: Sequence[Loop]) -> SSAValue:
        window = Stage(load.dtype, tuple(x.axis for x in loops), load).window(
            loop.buffer_of(load.source).strides
        )
        assert window is not None
        spec = TensorSpec(load.dtype, tuple(each.extent for each in loops))
        type = loop.BufferType(loop.Buffer(spec, window[1]))
        return scope.add(loop.ViewOp.of(load.source, window[0], type)).results[0]


def _copy(scope: Scope, loops: Sequence[Loop], source: Load, target: Load) -> None:
    run_loops(scope, loops, lambda scope: scope.store(target, source))
