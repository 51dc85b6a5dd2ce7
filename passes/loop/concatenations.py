"""`loop-split-concatenations`: writes each part of a concatenation by itself, or not at all."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.attributes import spec_of
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Expr, Load
from ...dialects.compute.stage import Stage
from ...dialects.functions import Entry
from ...dialects.interfaces.sizes import BindsSizes
from ...dialects.loop.control import yielded
from ...dialects.loop.slabs import lie_apart
from ...dialects.primitives import SELECT, primitives_of
from ...support import sizes
from ...support.sizes import Shape, Size
from ...support.sizes.axes import Axis, inside
from ...support.sizes.facts import Facts, at_most, less
from ..access import turning_point
from ..rewriting import ancestors, apply_patterns, function_of
from ..schedule.planning.plan import memory_order

_MIN_ELEMENTS = 4096
"""A smaller concatenation costs less than the launches of its parts."""
_MIN_RUN, _FEW_PARTS = 8, 4
"""A few parts whose runs in memory are shorter than this are better interleaved by one kernel."""


@dataclass(frozen=True)
class _Part:
    """The elements from `start` to `end` along the joined axis."""

    start: Size
    end: Size
    value: Expr


def _parts(stage: Stage, axis: Axis, facts: Facts) -> list[_Part]:
    """The parts that a stage chooses among along an axis, from the last, without their guards."""
    parts, node, end = list[_Part](), stage.body, axis.extent

    def add(start: Size, value: Expr) -> None:
        within = at_most(start, axis.index), less(axis.index, end)
        value = expressions.simplify(value, inside(facts, stage.axes).assume(*within))
        if parts and parts[-1].value == value:  # neighbouring slices of one tensor
            parts[-1] = replace(parts[-1], start=start)
        elif start != end:
            parts.append(_Part(start, end, value))

    while (start := turning_point(node, axis)) is not None:
        if not (facts.proves(at_most(0, start)) and facts.proves(at_most(start, end))):
            break
        add(start, node.operands[2])
        node, end = node.operands[1], start
    add(0, node)
    return parts


def _stage_of(part: _Part, whole: Stage, axis: Axis, facts: Facts) -> Stage:
    own = Axis(axis.variable, part.end - part.start)
    axes = tuple(own if each == axis else each for each in whole.axes)
    value = expressions.substitute(part.value, {axis.variable: axis.index + part.start})
    return Stage(whole.dtype, axes, value).simplified(facts)


def _suits_writer(temporary: SSAValue, view: SSAValue) -> bool:
    """Whether a view is in a temporary's order, or the writer is elementwise and has one reader."""
    shape = spec_of(view).shape
    first, second = ([n for n in memory_order(x) if shape[n] != 1] for x in (temporary, view))
    if first == second:
        return True
    (writer,) = (x.operation for x in temporary.uses if isinstance(x.operation, loop.ComputeOp))
    is_alone = writer.parent is not None and len(writer.parent.ops) == 1
    return is_alone and writer.stage.reduction is None and len(_users(temporary)) == 2


def _users(buffer: SSAValue) -> set[loop.GroupOp | None]:
    """The group around each use of a buffer, or None for a use outside any."""
    around = (ancestors(use.operation) for use in buffer.uses)
    return {next((x for x in each if isinstance(x, loop.GroupOp)), None) for each in around}


def _is_written_once(buffer: SSAValue, block: Block) -> bool:
    """Whether only this block's unscheduled groups use a buffer, and one stage writes it."""
    writers = [use for use in buffer.uses if isinstance(use.operation, loop.ComputeOp)]
    return len(writers) == 1 and all(
        x and x.parent is block and not x.schedule for x in _users(buffer)
    )


def _copied_layout(stage: Stage, strides: Shape) -> loop.Buffer | None:
    """If a stage copies a whole buffer, with its axes in any order: how that lies in the result."""
    load, own = stage.body, [0 if x.extent == 1 else x.index for x in stage.axes]
    if (
        not isinstance(load, Load)
        or load.guard
        or load.operands
        or Counter(load.indices) != Counter(own)
    ):
        return None
    order = [n if x == own[n] else own.index(x) for n, x in enumerate(load.direct_indices)]
    spec = replace(stage.spec, shape=tuple(stage.spec.shape[n] for n in order))
    layout = loop.Buffer(spec, tuple(strides[n] for n in order))
    return layout if spec_of(load.source) == spec else None


def _take_place(views: list[loop.ViewOp], allocation: loop.AllocOp, reader: Operation) -> bool:
    """Puts the last of new views in a temporary's place, unless its sizes are not known there."""
    between, op = list[Operation](), reader.prev_op
    while op is not allocation:
        if op is None or (isinstance(op, BindsSizes) and not op.regions):
            return False
        between.append(op)
        op = op.prev_op
    needed, source = list[Operation](views), views[0].source.owner
    while isinstance(source, Operation) and source in between:
        source.detach()
        needed.insert(0, source)
        source = source.source.owner if isinstance(source, loop.ViewOp) else None
    Rewriter.replace_op(allocation, needed, [views[-1].result])
    return True


class SplitConcatenation(RewritePattern):
    """Replaces a concatenation by a kernel for each part, on a view of the result.

    A part that only copies a temporary needs no kernel: the view takes that temporary's place.
    """

    def __init__(self) -> None:
        self._views: set[SSAValue] = set()
        """The views that have replaced temporaries, and so are as private as those were."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.GroupOp, rewriter: PatternRewriter) -> None:
        compute, *others = op.computes
        last = yielded(compute.body).owner
        if others or op.schedule or isinstance(last, Block) or SELECT not in primitives_of(last):
            return
        stage, target, facts = compute.stage, compute.target, function_of(op).facts
        found = [n for n, x in enumerate(stage.axes) if turning_point(stage.body, x) is not None]
        if not found or sizes.estimate(stage.spec.count) < _MIN_ELEMENTS:
            return
        axis, strides = stage.axes[found[0]], loop.buffer_of(target).strides
        parts, step = _parts(stage, axis, facts), strides[found[0]]
        runs = [(part.end - part.start) * step for part in parts]
        is_interleaved = any(isinstance(run, int) and run < _MIN_RUN for run in runs)
        if len(parts) < 2 or (is_interleaved and len(parts) <= _FEW_PARTS):
            return
        is_new, moved = self._is_new(target, op), dict[SSAValue, SSAValue]()
        stages = [_stage_of(part, stage, axis, facts) for part in reversed(parts)]
        slabs = [
            loop.ViewOp.of(
                target, part.start * step, loop.BufferType(loop.Buffer(own.spec, strides))
            )
            for part, own in zip(reversed(parts), stages, strict=True)
        ]
        # Each part's writer may read the others, so it must be plain that they do not overlap.
        is_new = is_new and all(lie_apart(a.result, b.result, facts) for a, b in pairwise(slabs))
        for own, slab in zip(stages, slabs, strict=True):
            own = own.map_sources(lambda x: moved.get(x, x))
            if is_new and (placed := self._placed(own, slab, op)):
                moved[own.sources[0]] = placed
            else:
                group = loop.GroupOp.of(Block([new := loop.ComputeOp.of(own, slab.result)]))
                group.location = new.location = op.location
                rewriter.insert([slab, group], InsertPoint.before(op))
        rewriter.erase(op)

    def _placed(self, part: Stage, slab: loop.ViewOp, whole: loop.GroupOp) -> SSAValue | None:
        """Moves the temporary that a part copies into the part's slab, if it can."""
        if (layout := _copied_layout(part, loop.buffer_of(slab.result).strides)) is None:
            return None
        (temporary,), type = part.sources, loop.BufferType(layout)
        if not isinstance(temporary.owner, loop.AllocOp) or not self._is_new(temporary, whole):
            return None
        views = [slab] if type == slab.result.type else [slab, loop.ViewOp.of(slab.result, 0, type)]
        if _suits_writer(temporary, views[-1].result) and _take_place(
            views, temporary.owner, whole
        ):
            self._views.add(views[-1].result)
            return views[-1].result
        for view in views[1:]:
            view.erase()
        return None

    def _is_new(self, buffer: SSAValue, group: loop.GroupOp) -> bool:
        """Whether a buffer holds nothing but the result of one stage in the group's block."""
        block, function = group.parent, function_of(group)
        assert block is not None
        if isinstance(buffer.owner, Operation):
            is_own = isinstance(buffer.owner, loop.AllocOp) or buffer in self._views
            is_own &= buffer.owner.parent is block
        else:
            count = len(function.output_names) if isinstance(function, Entry) else 0
            is_own = block is function.block and buffer in block.args[len(block.args) - count :]
        return is_own and _is_written_once(buffer, block)


@dataclass(frozen=True)
class SplitConcatenationsPass(ModulePass):
    """Gives each part of a large concatenation a kernel of its own, on a view of the result.

    Where a part is a whole temporary, the stage that makes it writes straight into the result, and
    nothing is copied.
    """

    name = "loop-split-concatenations"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Backwards, so that a concatenation inside another is first given its place in that.
        apply_patterns(op, SplitConcatenation(), repeat=False, backwards=True)
