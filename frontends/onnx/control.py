"""Converters for If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ... import ops
from ...lang.control import RankError, cond, repeat
from ...lang.measure import measure
from ...lang.tensor import Tensor
from ...ops.shapes import normalize_axis, require_equal
from ...support.errors import CompileError
from ...support.sizes import Size
from .node import Node, Table

table = Table()


def _tensors(node: Node, graph: onnx.GraphProto, *arguments: Tensor) -> list[Tensor]:
    results = node.scope.run(graph, arguments)
    if not all(isinstance(result, Tensor) for result in results):
        raise CompileError(f"a sequence or an optional cannot pass through {node.kind}")
    return results


@table.converts("If")
def branch(node: Node) -> Sequence[Any]:
    first, second = node.attribute("then_branch"), node.attribute("else_branch")
    if known := node.known(0):
        return node.scope.run(first if known[0] else second)
    try:
        return cond(node[0], lambda: _tensors(node, first), lambda: _tensors(node, second))
    except RankError as error:
        node.scope.model.ask_for(node[0], "the condition of If")
        error.message += "; if sizes decide the condition, fix them"
        raise


@table.converts("Loop")
def loop(node: Node) -> Sequence[Tensor]:
    body, go = node.attribute("body"), node.optional(1)
    state = [node[position] for position in range(2, len(node.operands))]

    def step(number: Size, *now: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        true = ops.asarray(True)
        more, *results = _tensors(node, body, ops.asarray(np.array(number, object)), true, *now)
        return true if go is None else more, results[: len(now)], results[len(now) :]

    (count,) = [None] if node.optional(0) is None else measure(node[0], signed=True)
    return repeat(step, state, count, ops.asarray(True) if go is None else go)


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    axes = list(range(x.ndim))
    axes.insert(normalize_axis(target, x.ndim), axes.pop(normalize_axis(source, x.ndim)))
    return x.transpose(axes)


def _scanned(
    node: Node, body: onnx.GraphProto, state: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Along the first axis."""
    count = inputs[0].shape[0]
    for x in inputs:
        count = require_equal(count, x.shape[0], "the inputs of Scan must have one length")

    def step(number: Size, *now: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        results = _tensors(node, body, *now, *(x[number] for x in inputs))
        return ops.asarray(True), results[: len(now)], results[len(now) :]

    return repeat(step, state, count, ops.asarray(True))


def _directed(node: Node, name: str, tensors: Sequence[Tensor], axis: int = 0) -> list[Tensor]:
    pairs = zip(tensors, node.attribute(name, [0] * len(tensors)), strict=True)
    return [ops.flip(x, axis) if is_reversed else x for x, is_reversed in pairs]


@table.converts("Scan")
def scan(node: Node) -> Sequence[Tensor]:
    body, count = node.attribute("body"), node.attribute("num_scan_inputs")
    if node.opset < 9:
        return _batched_scan(node, body, count)
    state, inputs = node.inputs[:-count], node.inputs[-count:]
    axes = node.attribute("scan_input_axes", [0] * count)
    inputs = [_moved(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    results = _scanned(node, body, state, _directed(node, "scan_input_directions", inputs))
    stacks = _directed(node, "scan_output_directions", results[len(state) :])
    axes = node.attribute("scan_output_axes", [0] * len(stacks))
    return *results[: len(state)], *(_moved(x, 0, n) for x, n in zip(stacks, axes, strict=True))


def _batched_scan(node: Node, body: onnx.GraphProto, count: int) -> Sequence[Tensor]:
    """In opset 8, every tensor starts with a batch axis."""
    if node.optional(0) is not None:
        raise CompileError("Scan with sequence_lens is not supported")
    given = [node[position] for position in range(1, len(node.operands))]
    state, inputs = given[:-count], _directed(node, "directions", given[-count:], axis=1)

    def step(row: Size) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        results = _scanned(node, body, [x[row] for x in state], [x[row] for x in inputs])
        return ops.asarray(True), [], results

    return repeat(step, [], inputs[0].shape[0], ops.asarray(True))
