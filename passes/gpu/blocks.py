"""From the body of a loop over blocks, which reads in order, to what each thread runs.

A nest of thread loops becomes its body, with its indices taken from the thread's number. What lies
outside those nests is run by the first thread. A buffer is private if each element has one thread,
and otherwise shared. A barrier goes wherever a nest may meet what an earlier one has touched.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from xdsl.ir import Block, Operation, Region, Use
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, loop
from ...dialects.interfaces.control import LoopLike
from ...dialects.interfaces.effects import (
    FAILS,
    SYNCHRONIZES,
    Allocation,
    Footprint,
    footprint,
    has_effect,
    is_inert,
    own_effects,
)
from ...dialects.interfaces.sizes import bound_by, free_variables, substitute_sizes
from ...dialects.interfaces.views import ViewLike
from ...dialects.locations import place_of
from ...dialects.loop import Mode
from ...support import sizes
from ...support.errors import ScheduleError
from ...support.sizes import Size
from ...support.sizes.axes import Axis
from ...support.sizes.facts import less
from ...support.sizes.layouts import delinearize
from ..rewriting import ancestors, erase, ops_in

_MAX_PRIVATE_BYTES = 16 * 1024


def _is_nest(op: Operation) -> bool:
    return isinstance(op, loop.ForOp) and op.mode is Mode.THREAD


def _nests(root: Operation) -> list[loop.ForOp]:
    return [op for op in ops_in(root, loop.ForOp) if _is_nest(op)]


def _count(nest: loop.ForOp) -> int:
    return sizes.evaluate(math.prod(axis.extent for axis in nest.axes.data), {})


def _nest_loose_ops(block: Block) -> None:
    """Puts each run of the ops that no thread loop holds in a nest of one thread."""

    def is_loose(op: Operation) -> bool:
        return not (_nests(op) or isinstance(op, Allocation | ViewLike))

    for loose, run in itertools.groupby(list(block.ops), is_loose):
        for op in (ops := list(run)):
            if not loose and not _is_nest(op):
                for region in op.regions:
                    _nest_loose_ops(region.block)
        if loose:
            Rewriter.insert_op(nest := loop.ForOp.of((), Mode.THREAD), InsertPoint.before(ops[0]))
            nest.body.block.add_ops(map(block.detach_op, ops))
            if any(not nest.is_ancestor(use.operation) for op in ops for use in _uses(op)):
                _lift_common_values(nest)


def _uses(op: Operation) -> Iterator[Use]:
    return (use for result in op.results for use in result.uses)


def _lift_common_values(nest: loop.ForOp) -> None:
    """Lets every thread compute the values that need no memory, so that later nests have them."""
    bound = {each.variable for op in nest.body.ops for each in bound_by(op)}
    for op in list(nest.body.ops):
        is_free = not any(nest.is_ancestor(value.owner) for value in op.operands)
        if is_free and is_inert(op) and not op.regions and bound.isdisjoint(free_variables(op)):
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(nest))


# Memory


def _owned_dimensions(access: Operation) -> tuple[tuple[int, Size], ...] | None:
    """The dimensions that an access indexes by its nest's thread axes, with their extents.

    This is None unless every axis indexes one, so that each element belongs to one thread.
    """
    if not isinstance(access, loop.Access):
        return None
    nest = next(x for x in ancestors(access) if isinstance(x, loop.ForOp) and _is_nest(x))
    axes, indices = [x for x in nest.axes.data if x.extent != 1], access.indices.data
    if not all(axis.index in indices for axis in axes):
        return None
    return tuple((indices.index(axis.index), axis.extent) for axis in axes)


def _place(allocation: loop.AllocOp, top: Block) -> None:
    buffer, users = loop.buffer_of(allocation.result), [x.operation for x in allocation.result.uses]
    is_own = any(map(_is_nest, ancestors(allocation)))
    owners = {()} if is_own else set(map(_owned_dimensions, users))
    owned = next(iter(owners)) if len(owners) == 1 else None
    if owned:
        kept = [n for n in range(len(buffer.strides)) if n not in dict(owned)]
        buffer = loop.Buffer.dense(buffer.spec.dtype[tuple(buffer.spec.shape[n] for n in kept)])
        for access in (op for op in users if isinstance(op, loop.Access)):
            access.indices = loop.IndicesAttr(tuple(access.indices.data[n] for n in kept))
    if not isinstance(buffer.bytes, int) or (
        owned is not None and buffer.bytes > _MAX_PRIVATE_BYTES
    ):
        raise ScheduleError(
            f"bind: a {'block' if owned is None else 'thread'} cannot hold {buffer.spec}; "
            "split the loops inside it further",
            place_of(allocation),
        )
    kind = device.SharedOp if owned is None else device.PrivateOp
    placed = kind.create(result_types=[loop.BufferType(buffer)])
    Rewriter.replace_op(allocation, placed)
    if owned is None:
        placed.detach()
        Rewriter.insert_op(placed, InsertPoint.at_start(top))


# Barriers


def _seen_by_others(nest: Operation) -> Footprint:
    """A nest's footprint, without the buffers that each thread has to itself."""
    found = footprint(nest)
    own = {x for x in found.read | found.written if isinstance(x.owner, device.PrivateOp)}
    return Footprint(found.read - own, found.written - own)


def _add_barriers(block: Block, pending: Footprint) -> Footprint:
    """Adds a barrier before each nest that conflicts with what is `pending`.

    That is all that may have been touched since the last barrier. Returns the same for the block's
    end.
    """
    for op in list(block.ops):
        if SYNCHRONIZES in own_effects(op):
            pending = Footprint()
        elif _is_nest(op):
            if pending.conflicts_with(touched := _seen_by_others(op)):
                Rewriter.insert_op(device.BarrierOp(), InsertPoint.before(op))
                pending = Footprint()
            pending |= touched
        elif isinstance(op, LoopLike):  # it may run no times, or start where it ended
            pending |= _add_barriers(op.regions[0].block, pending)
            pending |= _add_barriers(op.regions[0].block, pending)
        else:
            for after in [_add_barriers(region.block, pending) for region in op.regions]:
                pending |= after
    return pending


# Threads


def _dissolve(nest: loop.ForOp, thread: Axis) -> None:
    """Replaces a nest of thread loops by its body, with indices from the thread's number.

    A thread that fails a check, or continues, leaves only this nest, and so misses no barrier.
    """
    axes = nest.axes.data
    position = delinearize(thread.index, [axis.extent for axis in axes])
    indices = {axis.variable: index for axis, index in zip(axes, position, strict=True)}
    for op in nest.body.ops:
        substitute_sizes(op, indices)
    continues = [op for op in ops_in(nest, loop.ContinueOp) if op.left is nest]
    for op in continues:
        Rewriter.replace_op(op, loop.ReturnOp.create())
    can_leave = continues or has_effect(nest, FAILS)
    body = nest.detach_region(nest.body).detach_block(0)
    if can_leave:
        body = Block([loop.ScopeOp.create(regions=[Region(body)])])
    if _count(nest) < sizes.estimate(thread.extent):
        body = Block([loop.IfOp.of([less(thread.index, _count(nest))], body, Block())])
    Rewriter.inline_block(body, InsertPoint.before(nest))
    erase(nest)


def distribute(blocks: loop.ForOp) -> Axis:
    """Rewrites the loop's body in place. Returns the axis of a block's threads."""
    _nest_loose_ops(body := blocks.body.block)
    nests = _nests(blocks)
    if nested := next((x for x in nests if any(map(_is_nest, ancestors(x)))), None):
        raise ScheduleError("a loop over threads cannot be in another", place_of(nested))
    thread = Axis(device.THREAD, max([1, *map(_count, nests)]))
    for allocation in ops_in(blocks, loop.AllocOp):
        _place(allocation, body)
    _add_barriers(body, Footprint())
    for nest in nests:
        _dissolve(nest, thread)
    return thread
