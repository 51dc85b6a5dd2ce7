"""What the passes share on top of xDSL's rewriter."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker, RewritePattern
from xdsl.traits import Pure

from ..dialects import device, graph
from ..dialects.functions import Function

OpT = TypeVar("OpT", bound=Operation)


def ops_in(root: Operation, kind: type[OpT]) -> list[OpT]:
    """A list, so that the caller may rewrite as it goes."""
    return [op for op in root.walk() if isinstance(op, kind)]


def functions_in(module: ModuleOp, kind: type[OpT]) -> list[OpT]:
    return [op for op in module.ops if isinstance(op, kind)]


def host_graphs(module: ModuleOp) -> list[graph.FuncOp]:
    """The graph functions that no back end has taken."""
    return [op for op in functions_in(module, graph.FuncOp) if device.BACKEND not in op.attributes]


def ancestors(op: Operation) -> Iterator[Operation]:
    while parent := op.parent_op():
        yield (op := parent)


def function_of(op: Operation) -> Function:
    return next(parent for parent in ancestors(op) if isinstance(parent, Function))


def apply_patterns(root: Operation, *patterns: RewritePattern, repeat: bool = True) -> None:
    applier = GreedyRewritePatternApplier(list(patterns), dce_enabled=False)
    for region in root.regions:
        PatternRewriteWalker(applier, apply_recursively=repeat).rewrite_region(region)


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def erase_unused(block: Block) -> None:
    """Removes the pure ops whose results nothing uses, inside control flow too."""
    for op in reversed(list(block.ops)):
        if not op.has_trait(Pure):
            for region in op.regions:
                erase_unused(region.block)
        elif op.results and not any(result.uses for result in op.results):
            erase(op)


def fresh_names(module: ModuleOp, stem: str) -> Iterator[str]:
    """`stem0`, `stem1`, ..., less the names that the module's functions have."""
    taken = {op.sym_name.data for op in module.ops if isinstance(op, Function)}
    return (name for n in itertools.count() if (name := f"{stem}{n}") not in taken)
