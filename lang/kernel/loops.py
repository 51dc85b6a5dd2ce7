"""Translates a kernel's loops."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from xdsl.ir import Operation, Region

from ...dialects import loop
from ...dialects.interfaces.sizes import substitute_sizes
from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition
from ..operator import tensors_in
from ..scalar import Scalar
from ..tensor import Tensor
from .arrays import Array
from .emitter import BlockScope, as_index
from .iteration import Iteration, iteration_of
from .joins import Join, Path
from .liveness import Names, rebound_names
from .merges import Merge
from .numbers import is_scalar
from .reductions import Total, find_totals
from .source import assigned_names, has_exits, jumps_in
from .variables import is_usable

if TYPE_CHECKING:
    from .statements import Translator


@dataclass
class _OpenLoop:
    is_parallel: bool = False
    join: Join | None = None
    """Where the arrays that it carries meet."""
    before: Mapping[str, Any] = field(default_factory=dict)
    """Their values before the loop."""
    entered: Mapping[Hashable, Tensor] = field(default_factory=dict)
    """Their values as the turn starts."""
    path: Path = field(default_factory=Path)
    after: Names = frozenset()
    """The names that are live after the loop."""
    breaks: list[tuple[BlockScope, dict[str, Any]]] = field(default_factory=list)
    """Each block that ends in a `break`, with the values of the names there."""


class Loops:
    def __init__(self, translator: Translator) -> None:
        self.translate, self.evaluate = translator, translator.evaluate
        self.tracer, self.emitter = translator.tracer, translator.emitter
        self.variables = translator.variables
        self._open: list[_OpenLoop] = []

    # Exits

    def require_serial(self, *, innermost: bool) -> None:
        if any(each.is_parallel for each in self._open[-1 if innermost else 0 :]):
            raise CompileError("a parallel loop cannot be left early; use range, or `continue`")

    def jump(self, op: loop.BreakOp | loop.ContinueOp) -> None:
        self._end_turn(repeats=isinstance(op, loop.ContinueOp))
        self.emitter.leave(op)
        if isinstance(op, loop.BreakOp):
            self._open[-1].breaks.append((self.emitter.scope, dict(self.variables.values)))

    def _end_turn(self, *, repeats: bool = True) -> None:
        self.tracer.settle()
        if join := (current := self._open[-1]).join:
            values: dict[Hashable, Any] = dict(current.entered)
            for name, first in current.before.items():
                if repeats or name in current.after:
                    self.variables.require_agreement(name, first, last := self.variables.read(name))
                    values[name] = self.tracer.as_tensor(last)
            join.arrive(values, current.path, repeats=repeats)

    # Serial loops

    def _serial(
        self,
        node: ast.For | ast.While,
        names: Sequence[str],
        axes: Sequence[Axis],
        start_turn: Callable[[], bool],
        make_op: Callable[[Region], Operation],
    ) -> Operation:
        """Translates the body once for each state of the arrays that it carries.

        `start_turn` translates what comes before the body, and says whether the body can run.
        """
        emitter, variables = self.emitter, self.variables
        self.tracer.settle()
        arrays = {name: variables.values[name] for name in variables.carried_arrays(node)}
        if join := Join(self.tracer) if arrays else None:
            join.arrive({name: self.tracer.as_tensor(value) for name, value in arrays.items()})
        breaks: list[tuple[BlockScope, dict[str, Any]]] = []
        with variables.around_loop(node, names):
            before, bodies = variables.values, list[tuple[int, BlockScope]]()
            for number, path in join.turns() if join else [(0, Path())]:
                body = emitter.loop_body(axes, has_exits=bool(join) or has_exits(node))
                bodies.append((number, body))
                with emitter.inside(body):
                    entered, after = (
                        join.enter(number) if join else {},
                        variables.liveness.after[node],
                    )
                    self._open.append(_OpenLoop(False, join, arrays, entered, path, after, breaks))
                    variables.values = before | entered
                    variables.reload(names)
                    if start_turn():
                        self.translate.block(node.body)
                    if not body.is_left:
                        self._end_turn()
                self._open.pop()
            body = bodies[0][1]
            if join and len(bodies) > 1:
                with emitter.inside(body := emitter.loop_body(axes)):
                    join.dispatch(bodies)
            last = self._merge_breaks(node, [x for x in names if x not in arrays], before, breaks)
            op = emitter.add(make_op(Region(body.block)))
        variables.values |= last.values
        variables.values |= join.close() if join else {}
        return op

    def _merge_breaks(
        self,
        node: ast.For | ast.While,
        names: Iterable[str],
        before: Mapping[str, Any],
        breaks: Sequence[tuple[BlockScope, dict[str, Any]]],
    ) -> Merge:
        """Passes on the names that a `while True` first assigns, since only a `break` ends it."""
        variables, found = self.variables, dict[Hashable, Sequence[Any]]()
        is_endless = isinstance(node, ast.While) and getattr(node.test, "value", None) in (True, 1)
        for name in names if is_endless and breaks else ():
            values = [each.get(name) for _, each in breaks]
            is_new = name in variables.liveness.after[node] and not is_usable(before.get(name))
            if is_new and all(map(is_usable, values)):
                variables.require_agreement(name, *values)
                found[name] = values
        scopes = [scope for scope, _ in breaks] if found else []
        jumps = [scope.block.detach_op(scope.block.ops.last) for scope in scopes]  # pyright: ignore[reportArgumentType]
        merge = Merge(self.tracer, scopes, found, are_exclusive=False)
        for scope, jump in zip(scopes, jumps, strict=True):
            scope.block.add_op(jump)
        return merge

    def repeat(self, node: ast.While) -> None:
        emitter = self.emitter

        def start_turn() -> bool:
            with self.evaluate.at(node.test):
                test = self.evaluate.truth(self.evaluate(node.test))
            self.tracer.end_statement()
            if isinstance(test, Scalar):
                arms = emitter.arms(~test)
                with emitter.inside(arms[0]):
                    emitter.leave(loop.BreakOp.create())
                emitter.add_branch(~test, arms)
            elif not test:
                emitter.leave(loop.BreakOp.create())
            return test is not False

        op = self._serial(
            node,
            assigned_names(node.body),
            (),
            start_turn,
            lambda body: loop.RepeatOp.create(regions=[body]),
        )
        breaks = (x for x in op.walk() if isinstance(x, loop.BreakOp))
        emitter.scope.is_left = not any(each.left is op for each in breaks)

    def iterate(self, node: ast.For) -> None:
        items = self.evaluate(node.iter)
        if not isinstance(items, tuple | list) or jumps_in(node):
            self._count(node, iteration_of(self.evaluate, items))
        else:
            for tensor in tensors_in(items):
                self.tracer.keep(tensor)
            site = self.variables.site
            for turn, item in enumerate(items):
                if not self.emitter.scope.is_left:
                    self.variables.site = site, turn  # each turn may have its own types
                    self.translate.bind(node.target, item)
                    self.translate.block(node.body)
            self.variables.site = site

    def _count(self, node: ast.For, items: Iteration) -> None:
        emitter, facts, ranges = self.emitter, self.tracer.facts, items.ranges
        stems = assigned_names([node.target]) + ["i"] * len(ranges)
        axes = [
            Axis(emitter.fresh_symbol(stem), facts.simplify(x.count))
            for stem, x in zip(stems, ranges, strict=False)
        ]
        if any(facts.proves(Condition(-axis.extent)) for axis in axes):
            return
        may_end_early = has_exits(node) and not items.is_parallel
        for each in () if may_end_early else ranges:
            each.require_short(emitter, each.count)
        mode = loop.Mode.PARALLEL if items.is_parallel else loop.Mode.SERIAL
        emitter.require_countable(axes, mode)

        def start_turn() -> bool:
            for each, axis in zip(ranges, axes, strict=True) if may_end_early else ():
                each.require_short(emitter, axis.index)
            at = tuple(x.at(axis.index) for x, axis in zip(ranges, axes, strict=True))
            is_alone = len(at) == 1 and not isinstance(node.target, ast.Tuple)
            self.translate.bind(
                node.target, items.item(at) if items.item else at[0] if is_alone else at
            )
            return True

        names = assigned_names([node.target, *node.body])
        if items.is_parallel:
            self._parallel(node, names, axes, start_turn, is_independent=items.is_independent)
        else:
            self._serial(node, names, axes, start_turn, partial(_for, axes, mode))

    # Parallel loops

    def _parallel(
        self,
        node: ast.For,
        names: Sequence[str],
        axes: Sequence[Axis],
        start_turn: Callable[[], bool],
        *,
        is_independent: bool,
    ) -> None:
        emitter, variables, arrays = self.emitter, self.variables, self.tracer.arrays
        self.tracer.settle()
        totals, shared = self._totals(node)
        private = [name for name in names if all(name != each.name for each in totals)]
        variables.require_own(node, private)

        def translate_body() -> Region:
            body = emitter.loop_body(axes, has_exits=has_exits(node))
            self._open.append(_OpenLoop(is_parallel=True))
            with arrays.in_parallel(body) as watch, emitter.inside(body):
                variables.reload([each.name for each in totals])
                start_turn()
                self.translate.block(node.body)
            self._open.pop()
            for each in totals:
                if isinstance(each.before, Tensor):
                    watch.refuse_other_uses(self.tracer.array(each.before), each.name)
            if not is_independent and (race := watch.race(axes)):
                for name, array in shared.items():
                    if array.part.root is race[0].root:
                        arrays.inferred.mark_total((variables.site, node, name))
                raise watch.error(race)
            return Region(body.block)

        # Two negative extents would multiply to a positive count of tasks.
        simplify = self.tracer.facts.simplify
        tasks = [Axis(x.variable, simplify(sizes.maximum(x.extent, 0))) for x in axes]
        with variables.around_parallel(node, names), arrays.mirrors.in_parallel():
            if totals:
                self._in_chunks(node, tasks, totals, translate_body)
            else:
                emitter.add(_for(tasks, loop.Mode.PARALLEL, translate_body()))
        for each in totals:
            variables.write(each.name, each.finish())

    def _totals(self, node: ast.For) -> tuple[list[Total], dict[str, Array]]:
        """The loop's totals, and the arrays that become totals if iterations meet in them."""
        totals, shared, rebound = list[Total](), dict[str, Array](), rebound_names(node)
        for name, combiner in find_totals(self.evaluate, node).items():
            value, key = self.variables.values.get(name), (self.variables.site, node, name)
            is_updated = isinstance(value, Tensor) and name not in rebound
            if is_scalar(value) or (is_updated and key in self.variables.inferred.totals):
                totals.append(Total(self.evaluate, name, combiner))
            elif is_updated and isinstance(value, Tensor):
                shared[name] = self.tracer.array(value)
        return totals, shared

    def _in_chunks(
        self,
        node: ast.For,
        axes: Sequence[Axis],
        totals: Sequence[Total],
        translate_body: Callable[[], Region],
    ) -> None:
        """Cuts the first axis into chunks. Each is a task, and runs its iterations in order."""
        emitter, variables, (first, *rest) = self.emitter, self.variables, axes
        count = sizes.minimum(*(each.most_chunks for each in totals))
        chunk, length = (
            Axis(emitter.fresh_symbol("chunk"), count),
            sizes.ceildiv(first.extent, count),
        )
        start = chunk.index * length
        with emitter.inside(task := emitter.loop_body([chunk])):
            for each in totals:
                variables.write(each.name, each.start(chunk))
            with variables.around_loop(node, [x.name for x in totals]):
                own = Axis(first.variable, sizes.minimum(length, first.extent - start))
                nest = _for([own, *rest], loop.Mode.SERIAL, translate_body())
                for op in nest.body.ops:
                    substitute_sizes(op, {first.variable: start + first.index})
                emitter.add(nest)
            for each in totals:
                each.end(chunk, variables.read(each.name))
        emitter.add(_for([chunk], loop.Mode.PARALLEL, Region(task.block)))


def _for(axes: Sequence[Axis], mode: loop.Mode, body: Region) -> loop.ForOp:
    return loop.ForOp.of([Axis(as_index(x.variable), x.extent) for x in axes], mode, body)
