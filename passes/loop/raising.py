"""`loop-raise`: makes a hand-written nest a stage, so that it can be scheduled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import loop
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Expr, Given, Load
from ...dialects.compute.stage import Stage
from ...dialects.interfaces.control import LoopLike, axes_of
from ...dialects.interfaces.sizes import free_variables
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.sizes import Variable
from ...support.sizes.axes import Axis
from ..calls.call_graph import scheduled_callees
from ..rewriting import ancestors, function_of, functions_in, ops_in
from .summaries import NotAStage, Write, summarize

_MAX_PLAIN_STEPS = 512


def raise_nest(nest: loop.ForOp, write: Write) -> loop.GroupOp:
    """Replaces a nest by a group, given the nest's summary.

    The stage writes a view of just those elements that the nest wrote.
    """
    buffer, ops = loop.buffer_of(write.cell.source), list[Operation]()
    # A loop of a negative length runs no iteration, and a view cannot have one.
    facts = function_of(nest).facts
    axes = tuple(Axis(x.variable, facts.simplify(sizes.maximum(x.extent, 0))) for x in write.axes)
    stage = Stage(buffer.spec.dtype, axes, write.cell)
    window = stage.window(buffer.strides)
    assert window is not None
    own = Load(write.cell.dtype, write.cell.source, tuple(axis.index for axis in axes))
    if own != write.cell or stage.spec != buffer.spec:
        type = loop.BufferType(loop.Buffer(stage.spec, window[1]))
        ops.append(view := loop.ViewOp.of(own.source, window[0], type))
        own = replace(own, source=view.result)

    def image(node: Expr) -> Expr:
        if not isinstance(node, Given):
            return own if node == write.cell else node
        cell = loop.AllocOp.of(loop.Buffer.dense(TensorSpec(node.dtype, ())))  # a stage only loads
        ops.extend((cell, loop.StoreOp.of(node.value, cell.result, ())))
        return Load(node.dtype, cell.result, ())

    stage = _as_written(replace(stage, body=expressions.rewrite(write.value, image)), nest)
    group = loop.GroupOp.of(Block([compute := loop.ComputeOp.of(stage, own.source)]))
    group.location = compute.location = nest.location
    Rewriter.replace_op(nest, [*ops, group])
    return group


def _as_written(stage: Stage, nest: loop.ForOp) -> Stage:
    """Gives a stage's indices back the names in the source, where those do not clash."""
    around = (x.variable for op in ancestors(nest) for x in axes_of(op))
    taken, names = {*around, *free_variables(nest), *stage.bound_names}, dict[Variable, Variable]()
    for name in stage.bound_names:
        if (short := name.unsuffixed) not in taken:
            taken.add(names.setdefault(name, short))
    return stage.renamed(names)


def hand_written_nests(module: ModuleOp) -> Iterator[loop.ForOp]:
    """Yields the loops that a user wrote, outermost first, and skips those erased on the way.

    It leaves out a function that `tensorize` calls, which must run as it is written.
    """
    kept = scheduled_callees(module)
    for function in functions_in(module, loop.FuncOp):
        if not loop.is_kernel(function) and function not in kept:
            yield from filter(function.is_ancestor, ops_in(function, loop.ForOp))


@dataclass(frozen=True)
class RaisePass(ModulePass):
    """Turns hand-written loop nests into stages, so that the default schedules can tile them.

    It takes an outermost nest that computes a contraction, such as a matrix product, unless the
    nest has at most 512 steps. With `any_nest`, it takes every such nest that can be a stage, which
    is how serial loops get onto a GPU.
    """

    name = "loop-raise"

    any_nest: bool = False
    """Whether to raise all those that can be stages, and not only contractions."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in hand_written_nests(op):
            if not any(isinstance(x, LoopLike) for x in ancestors(nest)):
                with suppress(NotAStage):
                    write = summarize(nest)
                    stage = Stage(write.value.dtype, write.axes, write.value)
                    is_wanted = self.any_nest or (stage.factors and stage.reuses_elements)
                    if is_wanted and not _is_small(stage):
                        raise_nest(nest, write)


def _is_small(stage: Stage) -> bool:
    return isinstance(stage.work, int) and stage.work <= _MAX_PLAIN_STEPS
