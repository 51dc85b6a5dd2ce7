"""`loop-choose-lanes`: runs neighbouring iterations of a parallel loop in one vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from ...dialects import loop
from ...dialects.attributes import spec_of
from ...dialects.device import target_of
from ...dialects.functions import Function
from ...dialects.interfaces.control import is_concurrent_loop
from ...dialects.interfaces.effects import footprint
from ...dialects.interfaces.sizes import substitute_sizes
from ...support import sizes
from ...support.caching import cached_property
from ...support.sizes import Size, Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import less
from ..calls.call_graph import CallGraph
from ..rewriting import ancestors, apply_patterns, erase, function_of, ops_in
from .raising import hand_written_nests
from .vectorize import can_widen


def _carries_floats(inner: loop.ForOp, cells: Sequence[SSAValue]) -> bool:
    """Whether each iteration waits for a float from the last, so that LLVM keeps it scalar."""
    used = footprint(inner)
    return any(
        x in used.read and x in used.written and not inner.is_ancestor(x.owner)
        for x in cells
        if spec_of(x).dtype.kind == "f"
    )


def _needs_gather(access: loop.Access, lane: Variable, inner: set[Variable]) -> bool:
    """Whether the lanes would read or write apart from each other, in each turn of a loop."""
    positions = [x for x in access.positions if not isinstance(x, SSAValue)]
    if len(positions) != len(access.positions):
        return True
    offset = loop.buffer_of(access.accessed).offset(positions)
    return sizes.slope(offset, lane) not in (0, 1) and not inner.isdisjoint(sizes.variables(offset))


def _is_in_parallel(op: Operation) -> bool:
    return any(map(is_concurrent_loop, ancestors(op)))


def _body_at(op: loop.ForOp, index: Size) -> Block:
    """A copy of a loop's body, for this value of its last index."""
    body = op.body.clone().detach_block(0)
    for inner in body.ops:
        substitute_sizes(inner, {op.axes.data[-1].variable: index})
    return body


def _in_lanes(body: Block, lane: Axis) -> Block:
    """Puts a body in a vector loop, and gives each of its variables an element for each lane."""
    around = Block([lanes := loop.ForOp.of([lane], loop.Mode.VECTORIZE, Region(body))])
    for cell in [x for x in around.walk() if isinstance(x, loop.AllocOp)]:
        wide = loop.AllocOp.of(loop.Buffer.dense(spec_of(cell.result).dtype[lane.extent]))
        around.insert_op_before(wide, lanes)
        for access in [use.operation for use in cell.result.uses]:
            if isinstance(access, loop.LoadOp):
                new = loop.LoadOp.of(wide.result, [lane.index], access.result.type)
            else:
                new = loop.StoreOp.of(access.operands[0], wide.result, [lane.index])
            Rewriter.replace_op(access, new)
        erase(cell)
    return around


class ShareLanes(RewritePattern):
    """Cuts a parallel loop into vectors of iterations, if LLVM would leave it scalar."""

    def __init__(self, module: ModuleOp) -> None:
        self._written = set(hand_written_nests(module))
        self._vector_bytes = target_of(module).vector_bytes
        self._module = module

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: loop.ForOp, rewriter: PatternRewriter) -> None:
        if op not in self._written or op.mode is not loop.Mode.PARALLEL or not self._pays(op):
            return
        *outer, axis = op.axes.data
        widest = max(spec_of(x.accessed).dtype.itemsize for x in ops_in(op, loop.StoreOp))
        if (lanes := self._vector_bytes // widest) < 2:
            return
        # Each iteration that is left over is a task of its own, so a short loop keeps its threads.
        vectors, lane = axis.extent // lanes, Axis(axis.variable.suffixed("lane"), lanes)
        task = Axis(axis.variable.suffixed("task"), vectors + axis.extent % lanes)
        whole = _in_lanes(_body_at(op, lanes * task.index + lane.index), lane)
        single = _body_at(op, task.index + (lanes - 1) * vectors)
        branch = loop.IfOp.of([less(task.index, vectors)], whole, single)
        mode = loop.Mode.SERIAL if self._is_nested(op) else loop.Mode.PARALLEL
        new = loop.ForOp.of([*outer, task], mode, Region(Block([branch])))
        new.location = op.location
        rewriter.replace(op, new)

    @cached_property
    def _nested_functions(self) -> set[Function]:
        """The functions that only parallel loops call, directly or not."""
        calls, found = CallGraph(self._module), set[Function]()
        for function in reversed(calls.reached(calls.functions.values())):
            sites = calls.sites[function]
            if sites and all(_is_in_parallel(x) or function_of(x) in found for x in sites):
                found.add(function)
        return found

    def _is_nested(self, op: loop.ForOp) -> bool:
        """Whether another parallel loop has the threads, so that only lanes are left for it."""
        return _is_in_parallel(op) or function_of(op) in self._nested_functions

    def _pays(self, op: loop.ForOp) -> bool:
        axis, cells = op.axes.data[-1], [x.result for x in ops_in(op, loop.AllocOp)]
        _, *inner = ops_in(op, loop.ForOp)
        moving = {name for each in inner for name in each.axes.variables}
        accesses = [x for cell in cells for x in (use.operation for use in cell.uses)]
        if not any(_carries_floats(each, cells) for each in inner):
            if not self._is_nested(op) or not ops_in(op, loop.StoreOp):
                return False
            moving.add(axis.variable)
        return (
            not any(spec_of(cell).shape for cell in cells)
            and all(
                isinstance(x, loop.LoadOp | loop.StoreOp) and not x.guard.data for x in accesses
            )
            and all(isinstance(x, loop.AllocOp) or can_widen(x, axis) for x in op.body.walk())
            and not any(_needs_gather(x, axis.variable, moving) for x in ops_in(op, loop.Access))
        )


@dataclass(frozen=True)
class ChooseLanesPass(ModulePass):
    """Marks neighbouring iterations of a hand-written parallel loop to run in one vector.

    It takes a loop whose body has a serial loop that carries a float, as a sum does. Vectorizing
    that inner loop would reorder the sum, but each lane of the outer one adds in the written order.
    It also takes a parallel loop that runs inside another, and walks memory in order.
    The body must have no branch and no call, and its inner loops must need no gather.
    """

    name = "loop-choose-lanes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, ShareLanes(op), repeat=False)
