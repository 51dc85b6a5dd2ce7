"""`graph-simplify`: removes operators that do nothing, repeat another, or go unused."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.attributes import spec_of
from ..rewriting import apply_patterns, erase_unused, host_graphs

_RESHAPES = ("reshape", "expand_dims", "squeeze")
_NEUTRAL_OPERANDS = {"multiply": 1, "divide": 1, "power": 1, "subtract": 0}
"""`x + 0` is absent because it turns -0.0 into 0.0."""


def _is(op: Operation | Block, *names: str) -> bool:
    """Whether it applies one of these library operators to a single tensor."""
    return (
        isinstance(op, graph.ApplyOp)
        and op.definition is None
        and op.operator.data in names
        and len(op.operands) == len(op.results) == 1
    )


def _permutation(op: Operation | Block) -> list[int] | None:
    if not _is(op, "transpose"):
        return None
    assert isinstance(op, graph.ApplyOp)
    rank = len(spec_of(op.operands[0]).shape)
    axes = dict(op.options.data.items).get("axes", tuple(reversed(range(rank))))
    valid = isinstance(axes, tuple) and len(axes) == rank and set(axes) == set(range(rank))
    return list(axes) if valid else None


def _reapply(op: graph.ApplyOp, name: str, source: SSAValue, **options: Any) -> graph.ApplyOp:
    specs = [spec_of(op.results[0])]
    new = graph.ApplyOp.of(name, [source], graph.Options(tuple(options.items())), specs)
    new.location = op.location
    return new


class DropIdentity(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ApplyOp, rewriter: PatternRewriter) -> None:
        if op.operand_types != op.result_types:
            return
        order, name = _permutation(op), op.operator.data
        neutral = _is(op, *_NEUTRAL_OPERANDS) and op.options.data.items == (
            ("exponent" if name == "power" else "b", _NEUTRAL_OPERANDS[name]),
        )
        if (
            neutral
            or _is(op, *_RESHAPES, "astype", "broadcast_to")
            or (order and order == sorted(order))
        ):
            rewriter.replace(op, [], op.operands)


class ComposeReshapes(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ApplyOp, rewriter: PatternRewriter) -> None:
        if _is(op, *_RESHAPES) and _is(inner := op.operands[0].owner, *_RESHAPES):
            assert isinstance(inner, graph.ApplyOp)
            shape = spec_of(op.results[0]).shape
            rewriter.replace(op, _reapply(op, "reshape", inner.operands[0], shape=shape))


class ComposeTransposes(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ApplyOp, rewriter: PatternRewriter) -> None:
        if (second := _permutation(op)) and (first := _permutation(inner := op.operands[0].owner)):
            assert isinstance(inner, graph.ApplyOp)
            axes = tuple(first[axis] for axis in second)
            rewriter.replace(op, _reapply(op, "transpose", inner.operands[0], axes=axes))


def _merge_repeats(block: Block) -> None:
    """Upstream's CSE is not used because it compares regions without their types."""
    seen: dict[Hashable, Operation] = {}
    for op in block.ops:
        if isinstance(op, graph.ComputeOp):
            key = (op.stage, op.result.type)
        elif op.results and not op.regions:
            key = (op.name, tuple(op.operands), *op.properties.items(), *op.result_types)
        else:
            continue
        if (first := seen.setdefault(key, op)) is not op:
            for old, new in zip(op.results, first.results, strict=True):
                old.replace_all_uses_with(new)


@dataclass(frozen=True)
class SimplifyPass(ModulePass):
    """Removes operators that do nothing, repeat another, or go unused."""

    name = "graph-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_graphs(op):
            apply_patterns(function, DropIdentity(), ComposeReshapes(), ComposeTransposes())
            _merge_repeats(function.block)
            erase_unused(function.block)
