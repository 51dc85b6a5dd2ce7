"""Converters for If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ...lang.control import RankError, cond
from ...lang.loops import repeat
from ...lang.measure import measure
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axis, require_equal
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from . import messages
from .node import Converter, Node, Table
from .packed import Crossing
from .precision import declared_as, widened

table = Table()


class _Subgraph:
    """Traces a node's subgraphs. 16-bit floats go in and come out as float32."""

    def __init__(self, node: Node, inputs: Sequence[DType] = ()) -> None:
        self._node, self._inputs = node, inputs
        self._outputs: list[DType] | None = None

    def trace(self, graph: messages.GraphProto, *arguments: Tensor) -> list[Tensor]:
        """Takes and gives tensors alone."""
        kind, results = self._node.kind, self.run(graph, arguments)
        if not all(isinstance(result, Tensor) for result in results):
            raise CompileError(f"a sequence or an optional cannot pass through {kind}")
        return self.leaving(results)

    def run(
        self,
        graph: messages.GraphProto,
        arguments: Sequence[Tensor],
        restore: Callable[[list[Tensor]], list[Any]] = list,
    ) -> list[Any]:
        return self._node.scope.run(graph, restore([*map(declared_as, arguments, self._inputs)]))

    def leaving(self, results: Sequence[Tensor]) -> list[Tensor]:
        dtypes = [result.dtype for result in results]
        if self._outputs not in (None, dtypes):
            raise CompileError(
                f"the branches give {self._outputs} and {dtypes}, "
                "which must agree in number and dtype"
            )
        self._outputs = dtypes
        return widened(results)

    def declared(self, results: Sequence[Tensor], start: int = 0) -> list[Tensor]:
        """The node's results, in the dtypes of the subgraph's outputs from `start` on."""
        return [*map(declared_as, results, (self._outputs or [])[start:])]


def _fixing_sizes(converter: Converter) -> Converter:
    """If a rank inside a loop depends on sizes, the model is compiled for those of each call."""

    def convert(node: Node) -> Any:
        try:
            return converter(node)
        except RankError:
            if not node.scope.model.questions.fix_input_sizes():
                raise
        return converter(node)

    return convert


@table.converts("If")
def branch(node: Node) -> Sequence[Any]:
    first, second = node.attribute("then_branch"), node.attribute("else_branch")
    if not (known := node.known(0)):
        crossing = Crossing(node.kind)

        def trace() -> list[Any]:
            subgraph = _Subgraph(node)

            def arm(graph: messages.GraphProto) -> list[Tensor]:
                return subgraph.leaving(crossing.flattened(subgraph.run(graph, ())))

            results = cond(node[0], partial(arm, first), partial(arm, second))
            return crossing.restored(subgraph.declared(results))

        try:
            return crossing.settle(trace)
        except RankError as error:
            node.scope.model.ask_for(node[0], "the condition of If")
            if not (known := node.scope.model.questions.values(node[0])):
                error.message += "; if sizes decide the condition, fix them"
                raise
    return node.scope.run(first if known[0] else second)


@table.converts("Loop")
@_fixing_sizes
def loop(node: Node) -> Sequence[Any]:
    body, go, given = node.attribute("body"), node.optional(1), node.operands[2:]
    (count,) = [None] if node.optional(0) is None else measure(node[0], signed=True)
    crossing = Crossing(node.kind)

    def restore(tensors: list[Tensor]) -> list[Any]:
        return [*tensors[:2], *crossing.restored(tensors[2:])]

    def trace() -> list[Any]:
        state = crossing.flattened(given)
        subgraph = _Subgraph(node, [DType.i64, DType.bool, *(x.dtype for x in state)])

        def step(number: Size, *now: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
            arguments = ops.asarray(np.array(number, object)), ops.asarray(True), *now
            more, *values = subgraph.run(body, arguments, restore)
            new, rows = crossing.flattened(values[: len(given)]), values[len(given) :]
            if not all(isinstance(x, Tensor) for x in (more, *rows)):
                raise CompileError("a Loop's condition and the rows that it stacks must be tensors")
            more, *results = subgraph.leaving([more, *new, *rows])
            return more, results[: len(now)], results[len(now) :]

        results = repeat(step, widened(state), count, ops.asarray(True) if go is None else go)
        return crossing.restored(subgraph.declared(results, 1))

    return crossing.settle(trace)


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    axes = list(range(x.ndim))
    axes.insert(normalize_axis(target, x.ndim), axes.pop(normalize_axis(source, x.ndim)))
    return x.transpose(axes)


def _scanned(
    subgraph: _Subgraph,
    body: messages.GraphProto,
    state: Sequence[Tensor],
    inputs: Sequence[Tensor],
) -> list[Tensor]:
    """Along the first axis."""
    count = inputs[0].shape[0]
    for x in inputs:
        count = require_equal(count, x.shape[0], "the inputs of Scan must have one length")

    def step(number: Size, *now: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        results = subgraph.trace(body, *now, *(x[number] for x in inputs))
        return ops.asarray(True), results[: len(now)], results[len(now) :]

    return repeat(step, state, count, ops.asarray(True))


def _directed(node: Node, name: str, tensors: Sequence[Tensor], axis: int = 0) -> list[Tensor]:
    pairs = zip(tensors, node.attribute(name, [0] * len(tensors)), strict=True)
    return [ops.flip(x, axis) if is_reversed else x for x, is_reversed in pairs]


@table.converts("Scan")
@_fixing_sizes
def scan(node: Node) -> Sequence[Tensor]:
    body, count = node.attribute("body"), node.attribute("num_scan_inputs")
    if node.opset < 9:
        return _batched_scan(node, body, count)
    subgraph, given = _Subgraph(node, [x.dtype for x in node.inputs]), widened(node.inputs)
    state, inputs = given[:-count], given[-count:]
    axes = node.attribute("scan_input_axes", [0] * count)
    inputs = [_moved(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    results = _scanned(subgraph, body, state, _directed(node, "scan_input_directions", inputs))
    stacks = _directed(node, "scan_output_directions", results[len(state) :])
    axes = node.attribute("scan_output_axes", [0] * len(stacks))
    stacks = [_moved(x, 0, n) for x, n in zip(stacks, axes, strict=True)]
    return subgraph.declared([*results[: len(state)], *stacks])


def _batched_scan(node: Node, body: messages.GraphProto, count: int) -> Sequence[Tensor]:
    """In opset 8, every tensor starts with a batch axis."""
    if node.optional(0) is not None:
        raise CompileError("Scan with sequence_lens is not supported")
    given = [node[position] for position in range(1, len(node.operands))]
    subgraph, given = _Subgraph(node, [x.dtype for x in given]), widened(given)
    state, inputs = given[:-count], _directed(node, "directions", given[-count:], axis=1)

    def step(row: Size) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        results = _scanned(subgraph, body, [x[row] for x in state], [x[row] for x in inputs])
        return ops.asarray(True), [], results

    return subgraph.declared(repeat(step, [], inputs[0].shape[0], ops.asarray(True)))
