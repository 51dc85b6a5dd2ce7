"""`loop-canonicalize-views`: replaces copies that strides can express, and folds views."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import loop
from ...dialects.interfaces.effects import may_write, own_effects
from ...dialects.interfaces.views import ViewLike
from ...support import sizes
from ...support.sizes import Shape, Size
from ...support.sizes.layouts import row_major
from ..rewriting import apply_patterns, canonical_forms, erase_unused, functions_in


@dataclass(frozen=True)
class _Copy:
    """A group that copies a strided window of `source`."""

    group: loop.GroupOp
    source: SSAValue
    target: SSAValue
    offset: Size
    strides: Shape

    @staticmethod
    def match(group: loop.GroupOp) -> _Copy | None:
        if len(group.body.ops) != 1 or group.schedule is not None:
            return None
        (compute,) = group.computes
        stage = compute.stage
        if not stage.is_view or compute.target in stage.sources:
            return None
        (source,) = stage.sources
        window = stage.window(loop.buffer_of(source).strides)
        return window and _Copy(group, source, compute.target, *window)


def _users(buffer: SSAValue) -> list[tuple[Operation, bool]]:
    """Each op that touches the buffer's memory, and whether it may write."""
    uses = (use for alias in loop.aliases(loop.underlying(buffer)) for use in alias.uses)
    touches = ((use.operation, use.operation.operands[use.index]) for use in uses)
    return [
        (op, may_write(own_effects(op), x)) for op, x in touches if not isinstance(op, ViewLike)
    ]


def _gathers_a_row(op: Operation) -> bool:
    """Whether it reads along the last dimension, at a place in the others that data decides."""
    if not isinstance(op, loop.LoadOp) or not op.computed:
        return False
    last = op.indices.data[-1]
    return last is not None and any(name.is_index for name in sizes.variables(last))


def _runs_before(op: Operation, group: loop.GroupOp) -> bool:
    outer = group.parent.find_ancestor_op_in_block(op) if group.parent else None
    return outer is not None and outer is not group and outer.is_before_in_block(group)


def _is_local(buffer: SSAValue, group: loop.GroupOp) -> bool:
    """Whether it is an allocation that the function's own body makes, and nothing has a view of."""
    owner = buffer.owner
    straight = isinstance(group.parent_op(), loop.FuncOp)
    return straight and isinstance(owner, loop.AllocOp) and len(loop.aliases(buffer)) == 1


class ReadThroughView(RewritePattern):
    """Replaces a copy that is only read by a view, if its source is not written afterwards."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.GroupOp, rewriter: PatternRewriter) -> None:
        copy = _Copy.match(op)
        if copy is None or not _is_local(copy.target, op):
            return
        readers = [
            (user, writes) for user, writes in _users(copy.target) if user.parent_op() is not op
        ]
        if any(writes or _runs_before(user, op) for user, writes in readers):
            return
        if not all(isinstance(user, loop.Access) for user, _ in readers):
            return  # only an access is known to take any strides
        if copy.strides[-1:] != (1,) and sum(_gathers_a_row(user) for user, _ in readers) > 1:
            return  # as in interpolation, where the copy turns many gathers into whole vectors
        if copy.strides[-1:] == (1,) != loop.buffer_of(copy.target).strides[-1:]:
            return  # its readers were given another order on purpose
        if not all(_runs_before(user, op) for user, writes in _users(copy.source) if writes):
            return
        spec, constant = loop.buffer_of(copy.target).spec, loop.buffer_of(copy.source).constant
        type = loop.BufferType(loop.Buffer(spec, copy.strides, constant))
        view = loop.ViewOp.of(copy.source, copy.offset, type)
        allocation = copy.target.owner
        assert isinstance(allocation, Operation)
        rewriter.replace(op, view, [])
        rewriter.replace(allocation, [], [view.result])


class WriteThroughView(RewritePattern):
    """Puts a local buffer in the argument that it is copied to, and removes the copy."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.GroupOp, rewriter: PatternRewriter) -> None:
        copy = _Copy.match(op)
        if (
            copy is None
            or not _is_local(copy.source, op)
            or not isinstance(copy.target, BlockArgument)
        ):
            return
        source, target = loop.buffer_of(copy.source), loop.buffer_of(copy.target)
        dense = row_major(target.spec.shape)
        steps = zip(target.spec.shape, copy.strides, target.strides, dense, strict=True)
        if copy.offset != 0 or source.bytes != target.bytes:
            return
        if any(size != 1 and not read == written == step for size, read, written, step in steps):
            return
        if any(user.parent_op() is not op for user, _ in _users(copy.target)):
            return
        if not all(_runs_before(user, op) for user, writes in _users(copy.source) if writes):
            return
        allocation = copy.source.owner
        assert isinstance(allocation, Operation)
        rewriter.erase(op)
        rewriter.replace(allocation, loop.ViewOp.of(copy.target, 0, copy.source.type))


class LowerViewLike(RewritePattern):
    """Replaces another dialect's view by a `loop.view`, which the back ends know."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewLike, rewriter: PatternRewriter) -> None:
        if not isinstance(op, loop.ViewOp):
            rewriter.replace(op, loop.ViewOp.of(op.viewed, op.start, op.results[0].type))


@dataclass(frozen=True)
class CanonicalizeViewsPass(ModulePass):
    """Replaces copies by views where strides can express them, and folds chains of views.

    A local copy that is only read becomes a view of its source. A local buffer that is copied whole
    into an argument is written in that argument instead. An author's `ViewLike` op becomes a
    `loop.view`.
    """

    name = "loop-canonicalize-views"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions_in(op, loop.FuncOp):
            copies = ReadThroughView(), WriteThroughView()
            apply_patterns(function, *copies, LowerViewLike(), *canonical_forms(loop.ViewOp))
            erase_unused(function.block)
