"""`loop-assign-schedules`: finds the work that each of the user's schedules is meant for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.compute.stage import Stage
from ...dialects.interfaces.calls import FunctionLike
from ...dialects.interfaces.effects import is_inert
from ...dialects.locations import fused, is_named, place_of
from ...dialects.loop.steps import OperandRef, StepArgument
from ...dialects.scoping import captured_values
from ...dialects.syntax import name_of
from ...support import sizes
from ...support.errors import ScheduleError
from ..calls.call_graph import CallGraph, scheduled_callees
from ..rewriting import erase, function_of, ops_in
from ..schedule.planning.plan import Plan
from ..schedule.text import parse_variants
from .raising import hand_written_nests, raise_nest
from .summaries import NotAStage, summarize


def _refusal(nest: loop.ForOp, reason: NotAStage) -> ScheduleError:
    return ScheduleError(f"the loops cannot be scheduled, since {reason}", place_of(nest))


def _named_groups(module: ModuleOp, name: str) -> list[loop.GroupOp]:
    refusals = []
    for nest in hand_written_nests(module):
        try:
            if is_named(nest, name):
                raise_nest(nest, summarize(nest))
        except NotAStage as reason:  # it may be the copy that keeps its checks
            refusals.append(_refusal(nest, reason))
    groups = [group for group in ops_in(module, loop.GroupOp) if is_named(group, name)]
    if refusals and not groups:
        raise refusals[0]
    return groups


def _work(op: Operation) -> int:
    if isinstance(op, loop.ComputeOp):
        return sizes.estimate(op.stage.work)
    axes = op.axes.data if isinstance(op, loop.ForOp) else ()
    inner = sum(_work(x) for region in op.regions for x in region.ops)
    return math.prod(max(sizes.estimate(x.extent), 1) for x in axes) * max(inner, bool(axes))


def _main_group(module: ModuleOp) -> loop.GroupOp:
    """Joins the run of neighbouring stages that does most work."""
    refused: dict[loop.ForOp, NotAStage] = {}
    for nest in hand_written_nests(module):
        try:
            raise_nest(nest, summarize(nest))
        except NotAStage as reason:
            refused[nest] = reason
    kept = CallGraph[FunctionLike](module).reached(scheduled_callees(module))
    groups = (op for op in ops_in(module, loop.GroupOp) if function_of(op) not in kept)
    blocks = dict.fromkeys(op.parent for op in groups)
    runs = [run for block in blocks if block for run in _runs(block)]
    main = max(runs, key=lambda run: sum(map(_work, run)), default=[])
    for nest, reason in refused.items():
        same_source = any(group.location == nest.location for group in main)
        if not (same_source or ops_in(nest, loop.GroupOp)) and _work(nest) >= sum(map(_work, main)):
            raise _refusal(nest, reason)
    if not main:
        raise ScheduleError("the program has no loops that a schedule can arrange")
    return _joined(main) if len(main) > 1 else main[0]


def _runs(block: Block) -> Iterator[list[loop.GroupOp]]:
    """Groups in a row, of which none writes what an earlier one touches."""
    run, touched = list[loop.GroupOp](), set[SSAValue]()
    for op in (op for op in block.ops if not is_inert(op)):
        group = op if isinstance(op, loop.GroupOp) and op.schedule is None else None
        written = (loop.underlying(x.target) for x in (group.computes if group else ()))
        if not group or not touched.isdisjoint(written):
            yield run
            run, touched = [], set()
        if group:
            run.append(group)
            touched.update(map(loop.underlying, captured_values(group)))
    yield run


def _joined(run: Sequence[loop.GroupOp]) -> loop.GroupOp:
    computes = [compute for group in run for compute in group.computes]
    joined = loop.GroupOp.of(body := Block())
    joined.location = fused(group.location for group in reversed(run))
    Rewriter.insert_op(joined, InsertPoint.after(run[-1]))
    for compute, stage in zip(computes, _renamed(computes), strict=True):
        body.add_op(copy := loop.ComputeOp.of(stage, compute.target))
        copy.location = compute.location
        erase(compute)
    for compute in joined.computes:
        buffer, owner = compute.target, compute.target.owner
        if isinstance(owner, loop.AllocOp) and buffer not in compute.stage.sources:
            if all(joined.is_ancestor(use.operation) for use in buffer.uses):
                owner.detach()
                Rewriter.insert_op(owner, InsertPoint.before(compute))
    for group in run:
        erase(group)
    return joined


def _renamed(computes: Sequence[loop.ComputeOp]) -> list[Stage]:
    """The stages, with their axes renamed so that a schedule can tell their loops apart.

    The last stage keeps its names. In another, an axis that is always read at one of the reader's
    axes takes that one's name, and so is the same loop. Any other becomes `#s<stage>.<name>`.
    """
    stages = [computes[-1].stage]
    for position, compute in reversed(list(enumerate(computes[:-1]))):
        stage = compute.stage
        names = {name: name.renamed(f"s{position}.{name.name}") for name in stage.bound_names}
        reads = [(x, load) for x in stages for load in x.loads if load.source is compute.target]
        for n, axis in enumerate(stage.axes):
            read_at = {
                next(
                    (
                        x.variable
                        for x in reader.axes
                        if (x.index, x.extent) == (load.indices[n], axis.extent)
                    ),
                    None,
                )
                for reader, load in reads
            }
            if len(read_at) == 1 and (name := read_at.pop()) and name not in names.values():
                names[axis.variable] = name
        stages.insert(0, stage.renamed(names))
    return stages


def _with_operands(schedule: loop.ScheduleAttr, group: loop.GroupOp) -> loop.ScheduleAttr:
    """Replaces a schedule's names of operands by positions, since outlining loses the names."""
    function, positions = function_of(group), dict[StepArgument, StepArgument]()
    inputs = function.input_names if isinstance(function, loop.FuncOp) else ()
    names = dict[SSAValue, str](zip(function.block.args, inputs, strict=False))
    for position, operand in enumerate(Plan.of(group).operands):
        buffer = loop.underlying(operand)
        if name := names.get(buffer) or name_of(buffer):
            positions.setdefault(OperandRef(name), OperandRef(position))
    return schedule.replacing(positions)


@dataclass(frozen=True)
class AssignSchedulesPass(ModulePass):
    """Attaches each of the user's schedules to the node, loop nest or main work that it names.

    A hand-written nest is first raised to a stage. For the main work, the run of neighbouring
    groups that does the most work is joined into one. A schedule whose name matches nothing is left
    for `loop-schedule`, since it may name a kernel.
    """

    name = "loop-assign-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        left = {}  # these may name kernels, which do not exist yet
        for name, schedule in loop.schedules_in(op, loop.SCHEDULES).items():
            groups = [_main_group(op)] if name == loop.WHOLE else _named_groups(op, name)
            for group in groups:
                group.schedule = _with_operands(schedule, group)
            left |= {} if groups else {name: schedule}
        op.attributes.pop(loop.SCHEDULES, None)
        if left:
            op.attributes[loop.SCHEDULES] = DictionaryAttr(left)


@dataclass(frozen=True)
class SetSchedulePass(ModulePass):
    """Adds a user's schedule to the module, as `schedule=` does for `lm.compile`.

    `steps` is the schedule's text. `of` names the kernel, the node or the `file.py:line` that it is
    for, and by default it is for the program's main work.
    """

    name = "lamina-schedule"

    steps: str
    of: str = loop.WHOLE

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        schedule = loop.ScheduleAttr(parse_variants(self.steps))
        op.attributes[loop.SCHEDULES] = DictionaryAttr(
            {**loop.schedules_in(op, loop.SCHEDULES), self.of: schedule}
        )
