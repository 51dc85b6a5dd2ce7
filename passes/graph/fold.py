"""`graph-fold`: computes at compile time what depends only on constants."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import device, graph
from ...dialects.attributes import spec_of
from ...dialects.compute.evaluate import can_evaluate, fold
from ...dialects.compute.stage import Stage
from ...dialects.shortcuts import walk
from ...lang.unit import Library
from ...support import sizes
from ...support.constants import Constant
from ..calls.call_graph import CallGraph
from ..narrow.choices import weight_format
from ..narrow.widenings import is_widening, with_widenings
from ..plugins import plugins_of
from ..rewriting import erase_unused, host_graphs
from .expand import expand_operators

_MAX_GROWTH = 4096
"""Elements that a result may have beyond its sources': a large broadcast is better left a view."""
_MAX_EXTRA_WORK = 1 << 24
"""Points that a reduction may visit beyond its sources' elements, since all are held at once."""


def _constant(value: SSAValue) -> Constant:
    constant = graph.constant_of(value)
    assert constant is not None
    return constant


def _is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, graph.ConstantOp)


def _pays(stage: Stage) -> bool:
    read = sum(_constant(source).count for source in stage.sources)
    read *= 2 if stage.dtype.is_nibble else 1  # unpacking them doubles the count, and not the size
    written, work = (sizes.evaluate(size, {}) for size in (stage.spec.count, stage.work))
    return written <= read + _MAX_GROWTH and work <= read + _MAX_EXTRA_WORK


def _expand_constant_operators(function: graph.FuncOp, library: Library) -> None:
    foldable: set[SSAValue] = set()
    for op in function.block.ops:
        fixed = all(isinstance(spec_of(result).count, int) for result in op.results)
        if isinstance(op, graph.ConstantOp | graph.ApplyOp) and fixed:
            if foldable.issuperset(op.operands):
                foldable.update(op.results)
    expand_operators(function, library, lambda op: op.results[0] in foldable)


def _pass_constants(control: graph.IfOp | graph.LoopOp, calls: CallGraph) -> None:
    """Copies the constant operands of a branch or a loop into its bodies, which can pack them."""
    bodies = [graph.body_call(region) for region in control.regions]
    if not all(_is_own_body(call, calls) for call in bodies):
        return
    carried = control.carried.value.data if isinstance(control, graph.LoopOp) else 0
    first = len(control.operands) - len(control.arguments)
    for position, operand in reversed([*enumerate(control.arguments)][carried:]):
        if isinstance(constant := operand.owner, graph.ConstantOp):
            for region, call in zip(control.regions, bodies, strict=True):
                argument = region.block.args[position]
                _fix_parameters(call, calls.callee(call).block, argument, constant)
                region.block.erase_arg(argument)
            control.operands = [x for n, x in enumerate(control.operands) if n != first + position]


def _is_own_body(call: graph.CallOp, calls: CallGraph) -> bool:
    """Whether nothing else calls the function, and its parameters have just the operands' types."""
    callee = calls.callee(call)
    return len(calls.sites[callee]) == 1 and callee.block.arg_types == call.operand_types


def _fix_parameters(
    call: graph.CallOp, callee: Block, argument: SSAValue, constant: graph.ConstantOp
) -> None:
    """Puts a constant in place of each parameter for which a call passes this argument."""
    for operand, parameter in list(zip(call.operands, callee.args, strict=True)):
        if operand is argument:
            Rewriter.insert_op(copy := constant.clone(), InsertPoint.at_start(callee))
            parameter.replace_all_uses_with(copy.result)
            callee.erase_arg(parameter)
    call.operands = [operand for operand in call.operands if operand is not argument]


def _replace_by_constant(op: graph.ComputeOp) -> None:
    folded = graph.ConstantOp.of(fold(op.stage, _constant))
    folded.location = op.location
    Rewriter.replace_op(op, folded)


def _fold_stages(
    function: graph.FuncOp, calls: CallGraph | None, stays: Callable[[Stage], bool]
) -> None:
    widenings, facts = dict[SSAValue, Stage](), graph.entry_facts(function)

    def store(values: Iterable[SSAValue]) -> None:
        for value in values:
            if widenings.pop(value, None) and isinstance(value.owner, graph.ComputeOp):
                _replace_by_constant(value.owner)

    for op in list(function.block.ops):
        if not isinstance(op, graph.ComputeOp):
            if widenings and not isinstance(op, graph.ApplyOp):  # whose stages will come later
                store([x for inner in walk(op) for x in inner.operands])
            if calls and isinstance(op, graph.IfOp | graph.LoopOp):
                _pass_constants(op, calls)
            continue
        if not widenings.keys().isdisjoint(op.stage.sources):
            stage = with_widenings(op.stage, widenings).simplified(facts)
            new = graph.ComputeOp.of(stage, op.result.type)
            new.location = op.location
            Rewriter.replace_op(op, op := new)
            store(stage.sources)
        stage = op.stage
        if all(map(_is_constant, stage.sources)) and can_evaluate(stage):
            if stays(stage):
                widenings[op.result] = stage
            elif _pays(stage):
                _replace_by_constant(op)


@dataclass(frozen=True)
class FoldPass(ModulePass):
    """Computes at compile time the operators and stages that read only constants.

    It leaves alone a stage whose result would be much larger than its sources, such as a broadcast,
    and a reduction with much more work than its sources have elements. A constant that a branch or
    a loop takes as an operand moves into its body.

    A cheap stage that widens a large constant, such as a cast or a dequantization, is substituted
    into the stages that read it, so that the weight stays narrow.
    """

    name = "graph-fold"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions, plugins = host_graphs(op), plugins_of(ctx)
        calls = CallGraph(op) if len(functions) > 1 else None
        # A back end's patterns look for constants, and a GPU's schedules for plain operands.
        keeps_narrow = not plugins.backends and not device.target_of(op).gpu
        is_asked = weight_format(op) is not None  # which would round a widened weight again

        def stays(stage: Stage) -> bool:
            return keeps_narrow and is_widening(stage, however_small=is_asked)

        for function in reversed(functions):  # a body is defined before the function that runs it
            _expand_constant_operators(function, plugins.library)
            _fold_stages(function, calls, stays)
            erase_unused(function.block)
