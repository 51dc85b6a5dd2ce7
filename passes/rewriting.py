"""What the passes share on top of xDSL's rewriter."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnknownLoc
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriterListener,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)
from xdsl.traits import ConstantLike, HasCanonicalizationPatternsTrait
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ..dialects import graph
from ..dialects.diagnostics import blame_if_foreign, blaming_op, is_foreign
from ..dialects.functions import Function
from ..dialects.interfaces.calls import FunctionLike
from ..dialects.locations import describe
from ..dialects.shortcuts import walk
from ..support.errors import CompileError, LaminaError

OpT = TypeVar("OpT", bound=Operation)

_MIN_REWRITES, _REWRITES_PER_OP = 1000, 10
"""Patterns that apply more often than this are taken to undo each other."""


def ops_in(root: Operation, kind: type[OpT]) -> list[OpT]:
    """The ops of a class inside `root`, as a list, so that the caller may rewrite as it goes."""
    ops: list[Any] = walk(root)
    kinds = {each for each in set(map(type, ops)) if issubclass(each, kind)}
    return [op for op in ops if type(op) in kinds] if kinds else []


def functions_in(module: ModuleOp, kind: type[OpT]) -> list[OpT]:
    return [op for op in module.ops if isinstance(op, kind)]


def host_graphs(module: ModuleOp) -> list[graph.FuncOp]:
    """The graph functions that no back end has taken."""
    return [op for op in functions_in(module, graph.FuncOp) if op.backend is None]


def blocks_in(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def is_constant_op(op: Operation | Block) -> bool:
    return isinstance(op, Operation) and op.has_trait(ConstantLike, value_if_unregistered=False)


def ancestors(op: Operation) -> Iterator[Operation]:
    while parent := op.parent_op():
        yield (op := parent)


def enclosing(op: Operation, kind: type[OpT]) -> OpT:
    return next(parent for parent in ancestors(op) if isinstance(parent, kind))


def function_of(op: Operation) -> Function:
    return enclosing(op, Function)


@cache
def _matched_by(pattern: type[RewritePattern]) -> Any:
    """The class in the annotation that `op_type_rewrite_pattern` read, or else any op."""
    method = pattern.match_and_rewrite
    known = inspect.getclosurevars(method).nonlocals if inspect.isfunction(method) else {}
    return known.get("expected_type", Operation)


class _PatternIndex(dict[type[Operation], list[RewritePattern]], RewritePattern):
    """Tries on each op only the patterns that match its class, in order, until one applies."""

    def __init__(self, patterns: Sequence[RewritePattern]) -> None:
        self._patterns = patterns
        self._location: LocationAttr = UnknownLoc()
        self.rewrites_left = math.inf

    def __missing__(self, kind: type[Operation]) -> list[RewritePattern]:
        self[kind] = [x for x in self._patterns if issubclass(kind, _matched_by(type(x)))]
        return self[kind]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        self._location = op.location
        for pattern in self[type(op)]:
            try:
                pattern.match_and_rewrite(op, rewriter)
            except LaminaError:
                raise
            except Exception:
                blame_if_foreign(op)
                raise
            if rewriter.has_done_action:
                self.rewrites_left -= 1
                if self.rewrites_left < 0:
                    raise never_settles(type(pattern).__name__, op)
                return

    def locate(self, op: Operation) -> None:
        """Gives a new op the location of the matched op, if it has none."""
        if isinstance(op.location, UnknownLoc):
            op.location = self._location


def never_settles(pattern: str, op: Operation) -> CompileError:
    message = f"the pattern {pattern} never settles: it keeps rewriting {op.name}"
    error = CompileError(message, describe(op.location))
    error.culprit = type(op)
    return error


class _Walker(PatternRewriteWalker):
    """A walker that visits only the ops whose class some pattern matches, which is much faster."""

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        index = self.pattern
        assert isinstance(index, _PatternIndex)
        matched = [each for each in walk(op) if index[type(each)]]
        if self.apply_recursively and index.rewrites_left == math.inf:
            index.rewrites_left = _MIN_REWRITES + _REWRITES_PER_OP * len(matched)
        for each in matched if self.walk_reverse else reversed(matched):  # the last comes out first
            self._worklist.push(each)


class _Fold(RewritePattern):
    """Replaces an op of one class by the existing values that its folder gives."""

    def __init__(self, kind: type[Operation]) -> None:
        self.kind = kind

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: HasFolderInterface, rewriter: PatternRewriter) -> None:
        folded = (isinstance(op, self.kind) and op.fold()) or ()
        if folded and len(values := [x for x in folded if isinstance(x, SSAValue)]) == len(folded):
            if (types := tuple(x.type for x in values)) != tuple(op.result_types) and is_foreign(
                type(op)
            ):
                with blaming_op(op):
                    raise CompileError(
                        f"it folds to {', '.join(map(str, types))}, which is not its type"
                    )
            rewriter.replace(op, [], values)


def canonical_forms(kind: type[Operation]) -> list[RewritePattern]:
    """What stock `canonicalize` does to one class of op, for a pass that wants only that."""
    traits = kind.get_traits_of_type(HasCanonicalizationPatternsTrait)
    folders = [_Fold(kind)] if issubclass(kind, HasFolderInterface) else []
    return [*folders, *(pattern for trait in traits for pattern in trait.get_patterns(kind))]


def apply_patterns(
    root: Operation, *patterns: RewritePattern, repeat: bool = True, backwards: bool = False
) -> bool:
    """Applies rewrite patterns to the ops inside `root`, and returns whether anything changed.

    It goes from the first op to the last, outermost first, or else `backwards`. With `repeat`, the
    new ops are rewritten too, until no pattern applies, and patterns that never settle are an
    error. A new op that has no location gets that of the matched op.
    """
    index = _PatternIndex(patterns)
    listener = PatternRewriterListener(operation_insertion_handler=[index.locate])
    walker = _Walker(index, apply_recursively=repeat, walk_reverse=backwards, listener=listener)
    changes = [walker.rewrite_region(region) for region in root.regions]
    return any(changes)


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def erase_unused(block: Block) -> None:
    """Removes the values that xDSL finds dead, inside control flow too.

    Unlike xDSL's pass, it does not enter the ops that give values, whose bodies are most of the IR.
    """
    for op in reversed(list(block.ops)):
        if not op.results:
            for inner in blocks_in(op):
                erase_unused(inner)
        elif is_trivially_dead(op):
            erase(op)


def fresh_names(module: ModuleOp, stem: str) -> Iterator[str]:
    """`stem0`, `stem1`, ..., less the names that the module's functions have."""
    taken = {each.function_name for each in functions_in(module, FunctionLike)}
    return (name for n in itertools.count() if (name := f"{stem}{n}") not in taken)


def pattern_pass(name: str, *patterns: RewritePattern) -> ModulePass:
    """A pass that applies patterns until none matches, and then removes what has become unused."""
    label = name

    @dataclass(frozen=True)
    class ApplyPatterns(ModulePass):
        name = label

        def apply(self, ctx: Context, op: ModuleOp) -> None:
            apply_patterns(op, *patterns)
            erase_unused(op.body.block)

    if wrong := [each for each in patterns if not isinstance(each, RewritePattern)]:
        raise CompileError(
            f"the pass {name} takes instances of RewritePattern, and not {wrong[0]!r}"
        )
    ApplyPatterns.__doc__ = " ".join(
        type(x).__doc__ or f"Applies {type(x).__name__}." for x in patterns
    )
    return ApplyPatterns()
