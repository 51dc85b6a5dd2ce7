"""`loop-group-stencils`: joins stages that read each other at small shifts into one kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.device import declared_target
from ...dialects.interfaces.effects import footprint, is_inert
from ...dialects.locations import fused
from ...support.targets import Target, resolve_target
from ..aliasing import may_be_the_same
from ..rewriting import ancestors, erase, function_of, ops_in
from ..schedule.cpu.halos import StencilPipeline, is_stencil, reach_of
from ..schedule.planning.plan import Nest

_MAX_STAGES = 32


@dataclass(frozen=True, eq=False)
class _Candidate:
    """Groups of one stage each, in order, and the pipeline that they would make."""

    groups: tuple[loop.GroupOp, ...]
    pipeline: StencilPipeline

    @property
    def members(self) -> Iterator[tuple[loop.GroupOp, Nest]]:
        return zip(self.groups, self.pipeline.nests, strict=True)


_Overlap = Callable[[SSAValue, SSAValue], bool]


def _may_overlap(first: SSAValue, second: SSAValue) -> bool:
    return may_be_the_same(loop.underlying(first), loop.underlying(second))


def _can_pass(nest: Nest, op: Operation, overlap: _Overlap, *, is_result: bool) -> bool:
    """Whether a stage may run after a later op. A result must not be lost if that op leaves."""
    if is_inert(op):
        return True
    if is_result and not isinstance(op, loop.GroupOp):
        return False
    touched = footprint(op)
    if any(overlap(nest.target, x) for x in (*touched.read, *touched.written)):
        return False
    return not any(overlap(load.source, x) for x in touched.written for load in nest.loads)


def _is_legal(candidate: _Candidate, overlap: _Overlap) -> bool:
    """Whether all the stages can run in the place of the last, one tile after another."""
    nests, temporaries = candidate.pipeline.nests, candidate.pipeline.reaches
    for result in (nest for nest in nests if nest.target not in temporaries):
        others = (x for nest in nests if nest is not result for x in (nest.store, *nest.loads))
        if any(overlap(result.target, source) for source in {x.source for x in others}):
            return False
        own = loop.underlying(result.target)
        if any(loop.underlying(x.source) is own and x is not result.store for x in result.loads):
            return False
    members, waiting = dict[Operation, Nest](candidate.members), list[Nest]()
    op: Operation | None = candidate.groups[0]
    while op and op is not candidate.groups[-1]:
        if op in members:
            waiting.append(members[op])
        elif not all(
            _can_pass(x, op, overlap, is_result=x.target not in temporaries) for x in waiting
        ):
            return False
        op = op.next_op
    return True


class _Finder:
    """Grows pipelines from their results, by one producer at a time."""

    def __init__(self, groups: Sequence[loop.GroupOp], target: Target) -> None:
        self.target, self.facts = target, function_of(groups[0]).facts
        self.positions = {group: n for n, group in enumerate(groups)}
        self.homes: dict[Operation | None, _Candidate] = {}
        self.overlap = cache(_may_overlap)

    def run(self) -> list[_Candidate]:
        for group in reversed(self.positions):
            if is_stencil(nest := Nest.of(group.computes[0])):
                alone = _Candidate((group,), StencilPipeline((nest,), {}, self.target))
                home = self._with_readers(group, nest) or alone
                self.homes |= dict.fromkeys(home.groups, home)
        return [x for x in dict.fromkeys(self.homes.values()) if x.pipeline.can_be_tiled]

    def _with_readers(self, group: loop.GroupOp, nest: Nest) -> _Candidate | None:
        """The pipeline of a producer and all its readers, if that is legal and pays."""
        if not isinstance(nest.target.owner, loop.AllocOp):
            return None
        users = (use.operation for use in nest.target.uses)
        readers = [_group_of(op) for op in users if op is not group.computes[0]]
        if not readers or not all(x in self.homes for x in readers):
            return None
        parts = list(dict.fromkeys(self.homes[x] for x in readers))
        nests = {group: nest} | {x: y for part in parts for x, y in part.members}
        reaches = {x: y for part in parts for x, y in part.pipeline.reaches.items()}
        shapes = {tuple(x.extent for x in part.pipeline.nests[-1].loops) for part in parts}
        if len(shapes) > 1 or len(nests) > _MAX_STAGES:
            return None
        if (reach := reach_of(nest.target, list(nests.values()), reaches, self.facts)) is None:
            return None
        groups = tuple(sorted(nests, key=self.positions.__getitem__))
        reaches[nest.target] = reach
        pipeline = StencilPipeline(tuple(nests[x] for x in groups), reaches, self.target)
        pays = pipeline.gain > sum(part.pipeline.gain for part in parts)
        candidate = _Candidate(groups, pipeline)
        return candidate if pays and _is_legal(candidate, self.overlap) else None


def _group_of(op: Operation) -> Operation | None:
    return next((x for x in ancestors(op) if isinstance(x, loop.GroupOp)), None)


def _join(candidate: _Candidate) -> None:
    """The results share the last one's loops, and each producer gets loops of its own."""
    joined, last = loop.GroupOp.of(body := Block()), candidate.pipeline.nests[-1]
    joined.location = fused(group.location for group in reversed(candidate.groups))
    Rewriter.insert_op(joined, InsertPoint.after(candidate.groups[-1]))
    for position, (group, nest) in enumerate(candidate.members):
        (compute,), names = group.computes, last.names
        if nest.target in candidate.pipeline.reaches:
            names = [x.renamed(f"s{position}.{x.name}") for x in nest.names]
            allocation = nest.target.owner
            assert isinstance(allocation, loop.AllocOp)
            allocation.detach()
            body.add_op(allocation)
        stage = compute.stage.renamed(dict(zip(nest.names, names, strict=True)))
        body.add_op(copy := loop.ComputeOp.of(stage, nest.target))
        copy.location = compute.location
        erase(group)


def _is_lone_stage(group: loop.GroupOp) -> bool:
    is_free = group.schedule is None and len(group.body.ops) == 1
    return is_free and not any(isinstance(op, loop.ReduceOp) for op in group.computes[0].body.ops)


def _is_read_at_several_places(group: loop.GroupOp) -> bool:
    """A quick test for a producer with a halo, which spares most models the search."""
    users = (use.operation for use in group.computes[0].target.uses)
    return len({op.indices for op in users if isinstance(op, loop.LoadOp)}) > 1


@dataclass(frozen=True)
class GroupStencilsPass(ModulePass):
    """Joins the stages of a stencil pipeline into one group, so that they can run tile by tile.

    A stage joins its readers if they all read it near their own position, as in `t[i + 1, j]`, and
    if recomputing its halo in each tile costs less than storing all of it. Several results of one
    shape may share their producers. A stage that reduces, or has a schedule, stays where it is.
    """

    name = "loop-group-stencils"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        blocks: dict[Block | None, list[loop.GroupOp]] = {}
        for group in filter(_is_lone_stage, ops_in(op, loop.GroupOp)):
            blocks.setdefault(group.parent, []).append(group)
        for groups in (x for x in blocks.values() if any(map(_is_read_at_several_places, x))):
            for candidate in _Finder(groups, declared_target(op) or resolve_target()).run():
                _join(candidate)
