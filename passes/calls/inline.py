"""`graph-inline` and `loop-inline`: one inliner, for calls on tensors and calls on buffers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.interfaces.calls import Bindings, CallLike, FunctionLike, Inlining
from ...dialects.interfaces.sizes import bound_by, rename_local_variables, substitute_sizes
from ...dialects.locations import place_of
from ...dialects.shortcuts import walk
from ...support.caching import cached_property
from ...support.errors import CompileError
from ..rewriting import apply_patterns, enclosing, ops_in
from .call_graph import CallGraph
from .retargeting import retarget
from .unused import remove_unused_functions

_MAX_OPS = 64
"""A larger function is inlined only where it has one caller."""


class InlineCall(RewritePattern):
    """Replaces a call of one of the `chosen` functions by a copy of its body."""

    def __init__(self, module: ModuleOp) -> None:
        self.chosen: set[FunctionLike] = set()
        self._module = module

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CallLike, rewriter: PatternRewriter) -> None:
        callee = op.resolve()
        if callee is None or callee not in self.chosen:
            return
        if not op.is_inlinable or op.ON_TENSORS != callee.ON_TENSORS:
            return
        copy = self._instance(callee, op.bindings(callee))
        if copy.preconditions:
            enclosing(op, FunctionLike).add_preconditions(copy.preconditions)
        for argument, operand in zip(copy.block.args, op.operands, strict=True):
            argument.replace_all_uses_with(operand)
        rewriter.replace(op, *copy.take_body())

    def _instance(self, callee: FunctionLike, bindings: Bindings) -> FunctionLike:
        """A copy of the callee, with the call's sizes in place of its symbols."""
        copy = callee.clone()
        if callee.ON_TENSORS:  # where no index is bound around a call
            substitute_sizes(copy, bindings)
            return copy
        targets = [call.resolve() for call in ops_in(callee, CallLike)]
        number = next(self._numbers)
        rename_local_variables(copy, lambda name: name.suffixed(number))
        substitute_sizes(copy, bindings)
        for call, target in zip(ops_in(copy, CallLike), targets, strict=True):
            if target and not target.ON_TENSORS:  # substitution may change the form of a size
                retarget(call, target, call.bindings(target))
        return copy

    @cached_property
    def _numbers(self) -> Iterator[int]:
        """Suffixes that no variable has yet."""
        bound = (each.variable for op in walk(self._module) for each in bound_by(op))
        return itertools.count(1 + max((each.number for each in bound), default=0))


def _pays(function: FunctionLike, calls: CallGraph[FunctionLike]) -> bool:
    if function.inlining is not Inlining.BY_COST:
        return function.inlining is Inlining.ALWAYS
    return len(calls.sites[function]) == 1 or function.inlining_cost <= _MAX_OPS


def inline_calls(module: ModuleOp, *, on_tensors: bool) -> bool:
    """Inlines the calls that pay, and returns whether there were any.

    It does callees before their callers, so that each body is finished before it is copied.
    """
    calls, pattern, changed = CallGraph[FunctionLike](module), InlineCall(module), False
    recursive = calls.recursive()
    for function in calls.reached(calls.calls):
        if not pattern.chosen.isdisjoint(map(calls.callee, calls.calls[function])):
            changed |= apply_patterns(function, pattern, repeat=False)
        if on_tensors == function.ON_TENSORS and calls.sites[function] and _pays(function, calls):
            if function not in recursive:
                pattern.chosen.add(function)
            elif call := next(
                (x for x in calls.sites[function] if on_tensors and x.ON_TENSORS), None
            ):
                raise CompileError(f"the graph @{call.callee_name} calls itself", place_of(call))
    remove_unused_functions(module)
    return changed


@dataclass(frozen=True)
class InlineGraphsPass(ModulePass):
    """Replaces each call of a graph by that graph's ops, so that operators can fuse across it.

    A function that a back end runs stays a call, as does the body of a branch or a loop. A graph
    that calls itself is an error. Functions that the entry no longer reaches are removed.
    """

    name = "graph-inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline_calls(op, on_tensors=True)


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Replaces calls of functions on buffers by their bodies, and removes unused functions.

    Inlining lets views fold, and checks be proved, across a call. A function is inlined if it is
    marked `inline = "always"`, or if it is unmarked and has one caller or at most 64 ops. One that
    is recursive or holds groups is never inlined.
    """

    name = "loop-inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline_calls(op, on_tensors=False)
