"""What the passes share on top of xDSL's rewriter."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)
from xdsl.traits import HasCanonicalizationPatternsTrait
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ..dialects import graph
from ..dialects.functions import Function
from ..dialects.interfaces.calls import FunctionLike

OpT = TypeVar("OpT", bound=Operation)


def ops_in(root: Operation, kind: type[OpT]) -> list[OpT]:
    """A list, so that the caller may rewrite as it goes."""
    return [op for op in root.walk() if isinstance(op, kind)]


def functions_in(module: ModuleOp, kind: type[OpT]) -> list[OpT]:
    return [op for op in module.ops if isinstance(op, kind)]


def host_graphs(module: ModuleOp) -> list[graph.FuncOp]:
    """The graph functions that no back end has taken."""
    return [op for op in functions_in(module, graph.FuncOp) if op.backend is None]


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

    def __missing__(self, kind: type[Operation]) -> list[RewritePattern]:
        self[kind] = [x for x in self._patterns if issubclass(kind, _matched_by(type(x)))]
        return self[kind]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for pattern in self[type(op)]:
            pattern.match_and_rewrite(op, rewriter)
            if rewriter.has_done_action:
                return


class _Walker(PatternRewriteWalker):
    """Visits only the ops that some pattern may match, since a visit costs far more than a look."""

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        index = self.pattern
        assert isinstance(index, _PatternIndex)
        matched = [each for each in op.walk() if index[type(each)]]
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
            rewriter.replace(op, [], values)


def canonical_forms(kind: type[Operation]) -> list[RewritePattern]:
    """What stock `canonicalize` does to one class of op, for a pass that wants only that."""
    traits = kind.get_traits_of_type(HasCanonicalizationPatternsTrait)
    folders = [_Fold(kind)] if issubclass(kind, HasFolderInterface) else []
    return [*folders, *(pattern for trait in traits for pattern in trait.get_patterns(kind))]


def apply_patterns(
    root: Operation, *patterns: RewritePattern, repeat: bool = True, backwards: bool = False
) -> bool:
    """Rewrites the ops inside `root`, outermost first. Returns whether anything changed.

    With `repeat`, the new ops are rewritten too, until no pattern applies.
    """
    walker = _Walker(_PatternIndex(patterns), apply_recursively=repeat, walk_reverse=backwards)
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
            for region in op.regions:
                erase_unused(region.block)
        elif is_trivially_dead(op):
            erase(op)


def fresh_names(module: ModuleOp, stem: str) -> Iterator[str]:
    """`stem0`, `stem1`, ..., less the names that the module's functions have."""
    taken = {each.function_name for each in functions_in(module, FunctionLike)}
    return (name for n in itertools.count() if (name := f"{stem}{n}") not in taken)
