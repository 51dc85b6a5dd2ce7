"""`loop-inline`: copies functions into their callers, by choice or by cost."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import loop
from ...dialects.functions import Call, Function
from ...dialects.interfaces.calls import Inlining
from ...dialects.interfaces.sizes import rename_indices, substitute_sizes
from ..calls import CallGraph, remove_unused_functions, retarget
from ..rewriting import apply_patterns, ops_in

_MAX_OPS = 64
"""A larger function is inlined only where it has one caller."""


def _should_inline(function: Function, calls: CallGraph) -> bool:
    if function.ON_TENSORS or (choice := function.inlining) is Inlining.NEVER:
        return False
    small = sum(1 for _ in function.walk()) <= _MAX_OPS
    return choice is Inlining.ALWAYS or small or len(calls.sites[function]) == 1


@dataclass
class InlineCall(RewritePattern):
    functions: Mapping[str, Function]
    chosen: set[Function]
    numbers: Iterator[int]

    @staticmethod
    def within(module: ModuleOp, calls: CallGraph) -> InlineCall:
        """With no function chosen yet."""
        return InlineCall(calls.functions, set(), itertools.count(_first_free_number(module)))

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.CallOp, rewriter: PatternRewriter) -> None:
        callee = self.functions[op.callee_name]
        if callee not in self.chosen:
            return
        copy, number = callee.clone(), next(self.numbers)
        rename_indices(copy, lambda name: name.suffixed(number))
        substitute_sizes(copy, op.bindings(callee))
        for inner in ops_in(copy, Call):  # substitution may have changed the form of a size
            target = self.functions[inner.callee_name]
            retarget(inner, target, inner.bindings(target))
        body = copy.block
        for argument, operand in zip(body.args, op.operands, strict=True):
            argument.replace_all_uses_with(operand)
        for argument in reversed(body.args):
            body.erase_arg(argument)
        last = body.last_op
        if [x for x in ops_in(copy, loop.ReturnOp) if x.left is copy and x is not last]:
            regions = [copy.detach_region(copy.body)]
            rewriter.replace(op, loop.ScopeOp.create(result_types=op.result_types, regions=regions))
        elif isinstance(last, loop.ReturnOp) or not op.results:
            rewriter.inline_block(body, InsertPoint.before(op))
            rewriter.replace(op, [], last.operands if isinstance(last, loop.ReturnOp) else [])
            if isinstance(last, loop.ReturnOp):
                rewriter.erase(last)


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Inlines the functions that ask for it, are small, or have one caller. Removes unused ones."""

    name = "loop-inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        calls = CallGraph(op)
        recursive = calls.recursive()
        pattern = InlineCall.within(op, calls)
        for function in calls.reached(calls.functions.values()):
            if any(calls.callee(call) in pattern.chosen for call in calls.calls[function]):
                apply_patterns(function, pattern, repeat=False)
            if (
                calls.sites[function]
                and function not in recursive
                and _should_inline(function, calls)
            ):
                pattern.chosen.add(function)
        remove_unused_functions(op)


def _first_free_number(module: ModuleOp) -> int:
    """For a suffix that no index has yet."""
    names = [axis.variable for op in ops_in(module, loop.ForOp) for axis in op.axes.data]
    names += [op.variable.data[0] for op in ops_in(module, loop.LetOp)]
    suffixes = (each.name.rpartition(".")[2] for each in names)
    return 1 + max((int(suffix) for suffix in suffixes if suffix.isdigit()), default=0)
