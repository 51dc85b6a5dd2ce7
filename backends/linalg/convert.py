"""`convert-graph-to-linalg`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.attributes import spec_of
from ...dialects.functions import MAIN, Function, entry_function, functions
from ...dialects.primitives import EQ
from ...dialects.scalars import ir_type
from ...dialects.upstream import tensor
from ...dialects.upstream.elements import upstream_type
from ...passes.calls.inline import InlineGraphsPass
from ...passes.graph.convert import ConvertPass
from ...passes.graph.expand import ExpandPass
from ...passes.graph.fold import FoldPass
from ...passes.graph.simplify import SimplifyPass
from ...passes.plugins import plugins_of
from ...support import sizes
from ...support.dtypes import TensorSpec
from ...support.errors import CompileError
from ...support.sizes import Size
from .graphs import GraphWriter
from .stages import write_retyped
from .writer import INDEX, Writer, tensor_type

_TO_STAGES = (
    InlineGraphsPass(),
    SimplifyPass(),
    FoldPass(),
    ConvertPass(),
    ExpandPass(),
    FoldPass(),
)


def _retyped(writer: Writer, value: SSAValue, spec: TensorSpec, element: Attribute) -> SSAValue:
    """Callers see a tensor's own dtype, and the stages its type in a register."""
    is_same = value.type == tensor_type(spec, element)
    return value if is_same else write_retyped(writer, value, spec, element)


def _bind_symbols(writer: Writer, entry: graph.FuncOp) -> None:
    """Finds each from a dimension of an input. The other dimensions are checked against them."""
    open = list[tuple[Size, SSAValue, str]]()
    for n, (parameter, argument) in enumerate(
        zip(entry.block.args, writer.block.args, strict=True)
    ):
        for axis, size in enumerate((spec := spec_of(parameter)).shape):
            if not isinstance(size, int):
                operands = [argument, writer.size(axis)]
                dim = writer.add(tensor.DimOp.create(operands=operands, result_types=[INDEX]))
                open.append((size, dim.result, f"input {n} must be {spec}"))
    unknown = set(entry.symbols.data).difference(graph.measured_names(entry))
    for size, dim, _ in sorted(open, key=lambda each: sizes.weight(each[0])) * 2:
        if len(missing := sizes.variables(size) & unknown) == 1:
            scale, rest = sizes.isolate(size, name := min(missing))
            if isinstance(scale, int) and scale > 0 and name not in sizes.variables(rest):
                value = dim if rest == 0 else writer.op("arith.subi", dim, writer.size(rest))
                value = value if scale == 1 else writer.op("arith.divsi", value, writer.size(scale))
                writer.bind(name, value)
                unknown.remove(name)
    if unknown:
        raise CompileError(f"no input's shape gives the size {min(unknown)}")
    for size, dim, reason in open:
        if writer.size(size) is not dim:
            writer.require(writer.compare(EQ, dim, writer.size(size)), reason)


class ConvertEntry(RewritePattern):
    """Replaces the program's graph by a `func.func`, and removes the functions that it took in."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.FuncOp, rewriter: PatternRewriter) -> None:
        inputs, outputs = ([*map(spec_of, x)] for x in (op.block.args, graph.returned(op.block)))
        block = Block(arg_types=[tensor_type(x, upstream_type(x.dtype)) for x in inputs])
        for argument, name in zip(block.args, op.input_names, strict=False):
            argument.name_hint = name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else None
        writer = Writer(block, op.location)
        _bind_symbols(writer, op)
        pairs = zip(block.args, inputs, strict=True)
        arguments = [_retyped(writer, x, spec, ir_type(spec.dtype)) for x, spec in pairs]
        pairs = zip(GraphWriter(self._functions, op).write(writer, arguments), outputs, strict=True)
        results = [_retyped(writer, x, spec, upstream_type(spec.dtype)) for x, spec in pairs]
        writer.add(func.ReturnOp(*results))
        types = block.arg_types, [each.type for each in results]
        rewriter.replace(op, func.FuncOp(MAIN, types, Region(block)))
        for callee in self._functions.values():
            if callee is not op:
                rewriter.erase(callee)


@dataclass(frozen=True)
class ConvertToLinalgPass(ModulePass):
    """Converts a graph to upstream's `linalg`, `tensor` and `scf`, for other MLIR tools to take.

    Each stage becomes a `linalg.generic`, each symbolic size a `?`, and each requirement or check a
    `cf.assert`. The result is one function, with its constants in it.
    """

    name = "convert-graph-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        plugins_of(ctx).convert_upstream(ctx, op)
        if not isinstance(entry_function(op), graph.FuncOp):
            raise CompileError(f"{self.name} takes a graph, and not a kernel or lowered IR")
        for action in _TO_STAGES:
            action.apply(ctx, op)
        entry = entry_function(op)
        assert isinstance(entry, graph.FuncOp)
        ConvertEntry(functions(op)).match_and_rewrite(entry, PatternRewriter(entry))
        op.attributes.clear()
