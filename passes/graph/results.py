"""`graph-bound-results`: lets a caller allocate a result whose shape depends on data.

It becomes a flat tensor of a length that the caller chooses, and its shape. As with C's `snprintf`,
a caller who finds that it was cut short calls again with more room.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ... import ops
from ...dialects import graph
from ...dialects.attributes import NamesAttr, spec_of
from ...dialects.functions import find_entry, names_attr
from ...lang.builder import GraphBuilder
from ...lang.tensor import Tensor, value_of
from ...lang.unit import Unit, unused_name, unused_variable
from ...ops.library import LIBRARY
from ...support import sizes


@dataclass(frozen=True)
class BoundResultsPass(ModulePass):
    """Replaces each result whose shape depends on data by a flat tensor and its shape.

    The caller allocates results, and cannot know such a shape. So it chooses the flat tensor's
    length, as a new size `NAME_capacity`, and calls again with more room if the shape shows that
    elements were cut off.
    """

    name = "graph-bound-results"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = find_entry(op)
        if not isinstance(entry, graph.FuncOp) or (end := entry.block.last_op) is None:
            return
        measured, symbols = set(graph.measured_names(entry)), list(entry.symbols.data)
        given = entry.output_names or [f"output{n}" for n in range(len(end.operands))]
        builder, results, names, trimmed = GraphBuilder(Unit(LIBRARY)), [], [], []
        with builder.active():
            for result, name in zip(end.operands, given, strict=True):
                spec = spec_of(result)
                if sizes.variables(*spec.shape).isdisjoint(measured):
                    results.append(result)
                    names.append(name)
                    continue
                symbols.append(unused_variable(sizes.symbol(f"{name}_capacity"), symbols))
                flat = Tensor(builder.wrap(result)).reshape(spec.count)
                kept = ops.pad(flat, ((0, sizes.variable(symbols[-1]) - spec.count),))
                shape = ops.asarray(np.array(spec.shape, object))
                results += (builder.result_of(value_of(x)) for x in (kept, shape))
                trimmed.append(unused_name(f"{name}_shape", {*given, *names}))
                names += (name, trimmed[-1])
        if trimmed:
            Rewriter.inline_block(builder.block, InsertPoint.before(end))
            end.operands, entry.symbols = results, NamesAttr(tuple(symbols))
            entry.outputs, entry.shapes = names_attr(names), names_attr(trimmed)
