"""Translates a kernel's statements, and those of the functions that it calls."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xdsl.ir import Region

from ...dialects import loop
from ...support.dtypes import DType, TensorSpec
from ...support.errors import CompileError
from ...support.sizes.facts import equal
from ..operator import tensors_in
from ..scalar import as_scalar
from ..tensor import Tensor, value_of
from . import chains
from .emitter import BlockScope, as_conditions, negated
from .expressions import Evaluator
from .iteration import Iteration
from .joins import MAX_STATES, Join
from .liveness import RESULT, loaded_names
from .loops import Loops
from .merges import Outcome, merged_value
from .source import unsupported

Finish = Callable[[Any], None]
"""Translates a `return` of this value."""


class Translator:
    def __init__(self, evaluator: Evaluator, finish: Finish) -> None:
        self.evaluate, self.finish = evaluator, finish
        self.tracer, self.emitter = evaluator.tracer, evaluator.emitter
        self.variables = evaluator.variables
        self.loops = Loops(self)
        self._versions = 1
        """How many times the current statement is translated, for the states of its arrays."""

    def run(self) -> None:
        with self.tracer.holding(self.variables.held):
            self.block(self.evaluate.source.tree.body)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            if self.emitter.scope.is_left:
                return
            with self.evaluate.at(node):
                self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None or (isinstance(node, ast.For | ast.While) and node.orelse):
            raise unsupported(node)
        self.variables.begin(node)
        names = self._arrays_read(node) if self.tracer.has_choices else ()
        if choice := self.variables.choice_among(names):
            self._in_each_state(choice.join, node)
        else:
            method(node)
        self.tracer.end_statement()
        self.variables.end(node)

    def _arrays_read(self, node: ast.stmt) -> list[str]:
        """The names whose buffers must be known as a statement starts."""
        if isinstance(node, ast.If):
            return loaded_names(*chains.tests_and_bodies(node)[0])
        if not isinstance(node, ast.For | ast.While):
            return loaded_names(node)
        own = self.variables.carried_arrays(node)
        names = (x for x in loaded_names(node) if x in self.variables.liveness.before[node])
        header = loaded_names(node.iter) if isinstance(node, ast.For) else []
        return [*header, *(name for name in names if name not in own)]

    def _in_each_state(self, join: Join, node: ast.stmt) -> None:
        variables, before, versions = self.variables, self.variables.values, self._versions
        self._versions *= len(join.states)
        if self._versions > MAX_STATES * 2:
            raise CompileError(
                f"the arrays here can be in over {MAX_STATES * 2} combinations of buffers; write "
                "some into a fixed buffer, as in `x[:] = ...`"
            )
        self.tracer.settle()
        arms, outcomes = list[tuple[int, BlockScope]](), []
        for number in range(len(join.states)):
            arms.append((number, arm := self.emitter.scope.nested()))
            with self.emitter.inside(arm):
                known = join.resolved(before, join.enter(number))
                variables.values = dict(known)
                self._statement(node)
                self._end_arm()
            kept = {k: v for k, v in before.items() if variables.values[k] is known[k]}
            if not arm.is_left:
                outcomes.append((arm, variables.values | kept))
        live = variables.liveness.after[node]
        variables.merge_arms(before, outcomes, live, partial(join.dispatch, arms))
        self.emitter.scope.is_left, self._versions = not outcomes, versions

    def _end_arm(self) -> None:
        if not self.emitter.scope.is_left:
            self.tracer.settle()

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

    def _raise(self, node: ast.Raise) -> None:
        """Fails as an assertion does. The error quotes the line, which says the rest."""
        self.emitter.check(as_scalar(False), "the kernel raises an error")
        self.emitter.scope.is_left = True

    # Assignment

    def _assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        first, *others = node.targets
        is_unpacked = isinstance(first, ast.Tuple | ast.List)
        if others or (is_unpacked and any(isinstance(x, ast.Subscript) for x in ast.walk(first))):
            self.tracer.settle(value)  # one target may write what the next one's value reads
        for target in node.targets:
            self.bind(target, value, node if node.targets == [target] else None)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if not isinstance(node.target, ast.Name) or not node.value:
            raise CompileError("declare a scalar as `x: f32 = 0`, and a buffer with ops.zeros")
        if isinstance(dtype := self.evaluate(node.annotation), TensorSpec):
            raise CompileError("declare a scalar as `x: f32 = 0`, and a buffer with ops.zeros")
        if isinstance(dtype, DType):
            self.variables.declared[node.target.id] = dtype
        self.bind(node.target, self.evaluate(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        evaluate, target = self.evaluate, node.target
        if isinstance(target, ast.Subscript):
            owner, key = self._written(target)
            old = evaluate.subscripts.read(owner, key)
        elif isinstance(target, ast.Name):
            owner, key, old = None, None, self.tracer.as_tensor(self.variables.read(target.id))
        else:
            raise unsupported(target)
        if isinstance(old, list):
            raise CompileError("a list cannot change; write `x = x + [...]`, or fill an array")
        # Decided now, since what masks or indices pick may be given a buffer by the right side.
        in_place = isinstance(old, Tensor) and (owner is None or self.tracer.is_writable(old))
        new = evaluate.operate(node.op, old, evaluate(node.value))
        self.variables.finish_reading(node)
        if in_place:
            self.tracer.assign(old, new)
        elif owner is not None:
            evaluate.subscripts.write(owner, key, new)
        else:
            self.bind(target, new)

    def bind(self, target: ast.expr, value: Any, last_of: ast.stmt | None = None) -> None:
        """Assigns a value. `last_of` is the statement, if this is all that it has left to do."""
        if isinstance(target, ast.Name):
            if isinstance(value, Iteration) and value.item:
                raise CompileError("an iterator cannot have a name; write it after the loop's `in`")
            self.variables.write(target.id, value)
        elif isinstance(target, ast.Subscript):
            owner, key = self._written(target)
            if last_of:
                self.variables.finish_reading(last_of)
            self.evaluate.subscripts.write(owner, key, value)
        elif isinstance(target, ast.Tuple | ast.List):
            for element, each in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                self.bind(element.value if isinstance(element, ast.Starred) else element, each)
        else:
            raise unsupported(target)

    def _unpacked(self, targets: Sequence[ast.expr], value: Any) -> Sequence[Any]:
        count, reason = len(targets), f"expected {len(targets)} values to unpack"
        star = next((n for n, x in enumerate(targets) if isinstance(x, ast.Starred)), None)
        if (
            isinstance(array := self.evaluate.as_tensor(value), Tensor)
            and array.ndim
            and star is None
        ):
            self.emitter.require([equal(array.shape[0], count)], reason)
            return [self.evaluate.subscripts.read(array, n) for n in range(count)]
        if isinstance(value, tuple | list) and star is not None and len(value) >= count - 1:
            end = len(value) - (count - 1 - star)
            value = (*value[:star], list(value[star:end]), *value[end:])
        if not isinstance(value, tuple | list) or len(value) != count:
            raise CompileError(f"expected a tuple of {count} values")
        return value

    def _written(self, target: ast.Subscript) -> tuple[Tensor, Any]:
        owner = self.evaluate.as_tensor(self.evaluate(target.value))
        if not isinstance(owner, Tensor):
            raise CompileError(f"only an array can be written, and not a {type(owner).__name__}")
        if value_of(owner).known is not None:
            raise CompileError("cannot write to this array: an array from Python is a constant")
        return owner, self.evaluate(target.slice)

    # Control

    def _if(self, node: ast.If) -> None:
        tests, bodies = chains.tests_and_bodies(node)
        options = [partial(self.block, body) for body in bodies]
        chains.select_first(self.evaluate, tests, options, partial(self._branch, node))

    def _branch(self, node: ast.If, condition: Any, *options: chains.Thunk) -> None:
        test, variables = self.evaluate.truth(condition), self.variables
        self.tracer.end_statement()
        if isinstance(test, bool):
            options[not test]()
            return
        self.tracer.settle()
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
                self._end_arm()
            if not arm.is_left:
                outcomes.append((arm, variables.values))
        add_branch = partial(self.emitter.add_branch, test, arms)
        variables.merge_arms(before, outcomes, variables.liveness.after[node], add_branch)

    def _while(self, node: ast.While) -> None:
        self.loops.repeat(node)

    def _for(self, node: ast.For) -> None:
        self.loops.iterate(node)

    def _break(self, node: ast.Break) -> None:
        self.loops.require_serial(innermost=True)
        self.loops.jump(loop.BreakOp.create())

    def _continue(self, node: ast.Continue) -> None:
        self.loops.jump(loop.ContinueOp.create())

    def _return(self, node: ast.Return) -> None:
        self.loops.require_serial(innermost=False)
        value = node.value and self.evaluate(node.value)
        self.variables.finish_reading(node)
        self.finish(value)


def translate_inline(callee: Evaluator, convert: Callable[[Any], Any]) -> Any:
    """Translates a function's body in place of a call, and gives what it returns."""
    tracer, emitter, tree = callee.tracer, callee.emitter, callee.source.tree
    returns = [node for node in ast.walk(tree) if isinstance(node, ast.Return)]
    if returns in ([], [tree.body[-1]]):
        Translator(callee, lambda value: callee.variables.write(RESULT, convert(value))).run()
        if emitter.scope.is_left:
            raise CompileError(f"this call of {tree.name} can never return")
        return callee.variables.read(RESULT) if returns else None
    exits, outcomes = list[BlockScope](), list[Outcome]()

    def finish(value: Any) -> None:
        value = convert(value)
        for tensor in tensors_in(value):
            tracer.keep(tensor)
        exits.append(emitter.scope)
        outcomes.append(Outcome(value, emitter.quoted_line))
        emitter.scope.is_left = True

    def add_scope() -> None:
        for scope in exits:
            with emitter.inside(scope):
                emitter.add(loop.ReturnOp.create())
        emitter.add(loop.ScopeOp.create(regions=[Region(body.block)]))

    tracer.settle([*callee.variables.values.values()])
    with emitter.inside(body := emitter.scope.nested()):
        Translator(callee, finish).run()
        if not body.is_left:
            finish(None)
    if not exits:
        raise CompileError(f"this call of {tree.name} can never return")
    return merged_value(tracer, exits, outcomes, add_scope, are_exclusive=False)
