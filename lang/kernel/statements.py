"""Translates a kernel's statements."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from xdsl.ir import Region

from ...dialects import loop
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes.axes import Axis
from ...support.sizes.facts import Condition
from ..operator import tensors_in
from ..scalar import Scalar, as_scalar
from ..tensor import Tensor, value_of
from . import chains
from .calls import Subroutine
from .emitter import as_conditions, negated
from .expressions import Evaluator, element_key
from .operators import converted
from .ranges import Range, range_of
from .source import assigned_names, has_exits, unsupported


def grid(*extents: Any) -> Any:
    """Makes nested loops in a kernel, as in `for i, j in lm.grid(M, N)`.

    An extent may also be a `range`.
    """
    return itertools.product(*(x if isinstance(x, range) else range(x) for x in extents))


def parallel(*extents: Any, independent: bool = False) -> Any:
    """Makes nested loops in a kernel, as `grid` does, and spreads them over all the threads.

    The compiler must prove that no iteration touches an element that another writes.
    `independent=True` promises that, where it cannot be proved.
    """
    points = grid(*extents)
    return points if len(extents) > 1 else (point for (point,) in points)


class Translator:
    def __init__(self, evaluator: Evaluator, own: Subroutine) -> None:
        self.evaluate, self.own = evaluator, own
        self.tracer, self.emitter = evaluator.tracer, evaluator.emitter
        self.variables = evaluator.variables
        self._loops: list[loop.Mode] = []

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            if self.emitter.scope.is_left:
                return
            with self.evaluate.at(node):
                method = getattr(self, f"_{type(node).__name__.lower()}", None)
                if method is None or (isinstance(node, ast.For | ast.While) and node.orelse):
                    raise unsupported(node)
                method(node)
                self.tracer.end_statement()

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _assert(self, node: ast.Assert) -> None:
        test = self.evaluate.truth(self.evaluate(node.test))
        if test is not True:
            note = f": {self.evaluate(node.msg)}" if node.msg else ""
            reason = f"an assertion fails{note} ({ast.unparse(node.test)})"
            self.emitter.check(as_scalar(test), reason)

    # Assignment

    def _assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        if len(node.targets) > 1:
            self.tracer.settle()
        for target in node.targets:
            self._bind(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        dtype = self.evaluate(node.annotation)
        if not isinstance(node.target, ast.Name) or not isinstance(dtype, DType) or not node.value:
            raise CompileError("declare a scalar as `x: f32 = 0`, and a buffer with ops.zeros")
        self.variables.declared[node.target.id] = dtype
        self._bind(node.target, self.evaluate(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        evaluate, target = self.evaluate, node.target
        if isinstance(target, ast.Subscript):
            owner, key = self._written(target)
            old = evaluate.read(owner, key)
        elif isinstance(target, ast.Name):
            owner, key, old = None, None, self.variables.read(target.id)
        else:
            raise unsupported(target)
        new = evaluate.operate(node.op, old, evaluate(node.value))
        if isinstance(old, Tensor):
            self.tracer.assign(old, new)
        elif owner is not None:
            self._store(owner, key, new)
        else:
            self._bind(target, new)

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            for tensor in tensors_in(value):
                self.tracer.keep(tensor)
            self.variables.write(target.id, value)
        elif isinstance(target, ast.Subscript):
            self._store(*self._written(target), value)
        elif isinstance(target, ast.Tuple | ast.List):
            if not isinstance(value, tuple | list) or len(value) != len(target.elts):
                raise CompileError(f"expected a tuple of {len(target.elts)} values")
            for element, each in zip(target.elts, value, strict=True):
                self._bind(element, each)
        else:
            raise unsupported(target)

    def _written(self, target: ast.Subscript) -> tuple[Tensor, Any]:
        owner = self.evaluate.as_tensor(self.evaluate(target.value))
        if not isinstance(owner, Tensor):
            raise CompileError(f"only an array can be written, and not a {type(owner).__name__}")
        if value_of(owner).known is not None:
            raise CompileError("cannot write to this array: an array from Python is a constant")
        return owner, self.evaluate(target.slice)

    def _store(self, owner: Tensor, key: Any, value: Any) -> None:
        if (indices := element_key(owner, key)) is None:
            self.tracer.assign(self.evaluate.view(owner, key), self.evaluate.as_tensor(value))
            return
        if isinstance(value, Tensor):
            raise CompileError(f"one element cannot be given an array, {value}")
        self.tracer.settle()
        element = converted(value, owner.dtype, "the array")
        self.tracer.arrays.store(self.tracer.array(owner), indices, element)

    # Branches and exits

    def _if(self, node: ast.If) -> None:
        tests, bodies = chains.tests_and_bodies(node)
        chains.select_first(
            self.evaluate, tests, [partial(self.block, x) for x in bodies], self._branch
        )

    def _branch(self, condition: Any, *options: chains.Thunk) -> None:
        test, variables = self.evaluate.truth(condition), self.variables
        if isinstance(test, bool):
            options[not test]()
            return
        arms, before = self.emitter.arms(test), variables.values
        outcomes = []
        for arm, translate in zip(arms, options, strict=True):
            variables.values = dict(before)
            if arms[0].is_left:  # the rest needs no branch, and keeps what it learns and assigns
                self.emitter.add_branch(test, arms)
                self.emitter.scope.assume(*negated(as_conditions(test.expr)))
                translate()
                return
            with self.emitter.inside(arm):
                translate()
            if not arm.is_left:
                outcomes.append((arm, variables.values))
        cells = variables.merge_arms(before, outcomes)
        self.emitter.add_branch(test, arms)
        variables.values |= {name: cell.read(self.emitter) for name, cell in cells.items()}

    def _break(self, node: ast.Break) -> None:
        if self._loops[-1] is loop.Mode.PARALLEL:
            raise CompileError("a parallel loop cannot be left early")
        self.emitter.leave(loop.BreakOp.create())

    def _continue(self, node: ast.Continue) -> None:
        self.emitter.leave(loop.ContinueOp.create())

    def _return(self, node: ast.Return) -> None:
        if loop.Mode.PARALLEL in self._loops:
            raise CompileError("a parallel loop cannot be left early")
        value, specs = node.value and self.evaluate(node.value), self.own.results
        values = () if value is None else value if isinstance(value, tuple) else (value,)
        if len(values) != len(specs) or any(isinstance(each, Tensor) for each in values):
            raise CompileError(
                f"the kernel is declared to return {len(specs)} scalars, as with `-> f32`; "
                "an array goes back through a parameter"
            )
        results = [
            converted(x, spec.dtype, "the result") for x, spec in zip(values, specs, strict=True)
        ]
        self.emitter.leave(loop.ReturnOp.create(operands=[*map(self.emitter.value, results)]))

    # Loops

    def _while(self, node: ast.While) -> None:
        emitter, names = self.emitter, assigned_names(node.body)
        with self.variables.around_loop(node, names, parallel=False):
            body = emitter.loop_body()
            with emitter.inside(body):
                self.variables.reload(names)
                test = self.evaluate.truth(self.evaluate(node.test))
                if isinstance(test, Scalar):
                    arms = emitter.arms(~test)
                    with emitter.inside(arms[0]):
                        emitter.leave(loop.BreakOp.create())
                    emitter.add_branch(~test, arms)
                elif not test:
                    return
                self._loop_body(node.body, loop.Mode.SERIAL)
            op = emitter.add(loop.RepeatOp.create(regions=[Region(body.block)]))
        breaks = (x for x in op.walk() if isinstance(x, loop.BreakOp))
        emitter.scope.is_left = not any(each.left is op for each in breaks)

    def _loop_body(self, statements: Sequence[ast.stmt], mode: loop.Mode) -> None:
        self._loops.append(mode)
        self.block(statements)
        self._loops.pop()

    def _for(self, node: ast.For) -> None:
        call = node.iter if isinstance(node.iter, ast.Call) else None
        kind: Any = call and self.evaluate(call.func)
        if call and kind is range:
            self._count(node, [self._range(call)], lambda at: at[0])
        elif call and (kind is grid or kind is parallel):
            options = self.evaluate.keywords(call)
            kind(**options)  # refuses an unknown one
            ranges = [found for argument in call.args for found in self._extents(argument)]
            alone = len(ranges) == 1 and not isinstance(node.target, ast.Tuple)
            mode = loop.Mode.PARALLEL if kind is parallel else loop.Mode.SERIAL
            declared = bool(options.get("independent"))
            self._count(node, ranges, lambda at: at[0] if alone else at, mode, declared=declared)
        else:
            self._iterate(node, self.evaluate.as_tensor(self.evaluate(node.iter)))

    def _iterate(self, node: ast.For, items: Any) -> None:
        if isinstance(items, Tensor) and items.ndim:
            self.tracer.keep(items)
            self._count(
                node, [Range.of(0, 1, items.shape[0])], lambda at: self.evaluate.read(items, at)
            )
        elif isinstance(items, range):
            self._count(node, [Range.of(items.start, items.step, len(items))], lambda at: at[0])
        elif not isinstance(items, tuple | list):
            raise CompileError("a loop goes over range, lm.grid, lm.parallel, an array or a tuple")
        elif any(isinstance(inner, ast.Break | ast.Continue) for inner in ast.walk(node)):
            raise CompileError("a loop over a tuple is unrolled, so it cannot break or continue")
        else:
            for item in items:
                self._bind(node.target, item)
                self.block(node.body)

    def _extents(self, node: ast.expr) -> list[Range]:
        if isinstance(node, ast.Call) and self.evaluate(node.func) is range:
            return [self._range(node)]
        return [range_of(self.emitter, [value]) for value in self.evaluate.each([node])]

    def _range(self, node: ast.Call) -> Range:
        if node.keywords:
            raise CompileError("range takes no arguments by name")
        return range_of(self.emitter, self.evaluate.each(node.args))

    def _count(
        self,
        node: ast.For,
        ranges: Sequence[Range],
        item: Callable[[tuple[Any, ...]], Any],
        mode: loop.Mode = loop.Mode.SERIAL,
        *,
        declared: bool = False,
    ) -> None:
        emitter, facts, is_parallel = self.emitter, self.tracer.facts, mode is loop.Mode.PARALLEL
        stems = assigned_names([node.target]) + ["i"] * len(ranges)
        axes = [
            Axis(emitter.fresh_symbol(stem), facts.simplify(x.count))
            for stem, x in zip(stems, ranges, strict=False)
        ]
        if any(facts.proves(Condition(-axis.extent)) for axis in axes):
            return
        may_end_early = has_exits(node) and not is_parallel
        for each in () if may_end_early else ranges:
            each.require_short(emitter, each.count)
        emitter.require_countable(axes, mode)
        names = assigned_names([node.target, *node.body])
        with self.variables.around_loop(node, names, parallel=is_parallel):
            body = emitter.loop_body(axes, has_exits=has_exits(node))
            with ExitStack() as stack:
                if is_parallel:
                    stack.enter_context(
                        self.tracer.arrays.in_parallel(axes, body, declared=declared)
                    )
                stack.enter_context(emitter.inside(body))
                for each, axis in zip(ranges, axes, strict=True) if may_end_early else ():
                    each.require_short(emitter, axis.index)
                self.variables.reload(names)
                at = (x.at(axis.index) for x, axis in zip(ranges, axes, strict=True))
                self._bind(node.target, item(tuple(at)))
                self._loop_body(node.body, mode)
            emitter.add_loop(axes, mode, body)
