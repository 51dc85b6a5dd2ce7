"""Converters for RNN, GRU and LSTM. The inputs' share of every step is one product, made first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ... import ops
from ...lang.control import loop
from ...lang.tensor import Tensor
from ...ops.shapes import require_equal
from ...support.sizes import Size
from .node import Node, Table

table = Table()

Activation = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Sequence[float]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (ops.softplus, ()),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "elu": (ops.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: ops.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}
"""Each with the defaults of its alpha and beta."""
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(node: Node, directions: int) -> Iterator[Activation]:
    given = [iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    for name in node.attribute("activations", _DEFAULTS[node.kind] * directions):
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(each, default) for each, default in zip(given, defaults, strict=False)]
        yield lambda x, function=function, values=values: function(x, *values)


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Each step takes the input's share of the gates, and the state."""

    node: Node
    weight: Tensor
    bias: Tensor
    peepholes: Tensor | None
    functions: Sequence[Activation]

    def _gate(self, number: int, x: Tensor) -> Tensor:
        limit = self.node.attribute("clip", None)
        return self.functions[number](x if limit is None else ops.clip(x, -limit, limit))

    def rnn(self, given: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self._gate(0, given + ops.linear(hidden, self.weight, self.bias))]

    def gru(self, given: Tensor, hidden: Tensor) -> list[Tensor]:
        cut, is_linear = 2 * hidden.shape[1], self.node.attribute("linear_before_reset", 0)
        rows = slice(None if is_linear else cut)
        own = ops.linear(hidden, self.weight[rows], self.bias[rows])
        update, reset = ops.split(self._gate(0, given[:, :cut] + own[:, :cut]), 2, 1)
        if is_linear:
            recurrent = reset * own[:, cut:]
        else:
            recurrent = ops.linear(reset * hidden, self.weight[cut:], self.bias[cut:])
        return [(1 - update) * self._gate(1, given[:, cut:] + recurrent) + update * hidden]

    def lstm(self, given: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        gates = ops.split(given + ops.linear(hidden, self.weight, self.bias), 4, 1)

        def gate(number: int, seen: Tensor) -> Tensor:
            if self.peepholes is None:
                return self._gate(0, gates[number])
            return self._gate(0, gates[number] + ops.split(self.peepholes, 3)[number] * seen)

        admitted = gate(0, cell)
        kept = 1 - admitted if self.node.attribute("input_forget", 0) else gate(2, cell)
        cell = kept * cell + admitted * self._gate(1, gates[3])
        return [gate(1, cell) * self.functions[2](cell), cell]


def _run(
    step: Callable[..., list[Tensor]],
    given: Tensor,
    state: Sequence[Tensor],
    lengths: Tensor | None,
    *,
    backwards: bool,
) -> list[Tensor]:
    """Every step's output, and the last state. Past its length, a row keeps its state."""
    count = given.shape[0]

    def body(number: Size, *old: Tensor) -> list[Tensor]:
        time = count - 1 - number if backwards else number
        new = step(given[time], *old)
        if lengths is None:
            return [*new, new[0]]
        is_live = (lengths > time)[:, None]
        kept = (ops.where(is_live, a, b) for a, b in zip(new, old, strict=True))
        return [*kept, ops.where(is_live, new[0], 0)]

    *last, outputs = loop(body, *state, count=count)
    if lengths is not None:
        last = [ops.where((lengths > 0)[:, None], x, 0) for x in last]
    return [ops.flip(outputs, 0) if backwards else outputs, *last]


@table.converts(*_DEFAULTS)
def recurrent(node: Node) -> Sequence[Tensor]:
    by_batch = node.attribute("layout", 0)
    directions = _DIRECTIONS[node.attribute("direction", "forward")]

    def by_time(x: Any) -> Any:
        return ops.swapaxes(x, 0, 1) if by_batch and x is not None else x

    x, (count, gates, size) = by_time(node[0]), node[2].shape
    require_equal(count, len(directions), f"{node[2]} must have a matrix for each direction")
    require_equal(size, node.attribute("hidden_size", size), f"hidden_size must match {node[2]}")
    biases = ops.zeros((count, 2 * gates), x.dtype) if node.optional(3) is None else node[3]
    shape = (len(directions), x.shape[1], size)
    starts = (by_time(node.optional(n)) for n in ((5, 6) if node.kind == "LSTM" else (5,)))
    starts = [
        ops.zeros(shape, x.dtype) if h is None else ops.broadcast_to(h, shape) for h in starts
    ]
    functions, each, results = [*_activations(node, len(directions))], len(_DEFAULTS[node.kind]), []
    for n, backwards in enumerate(directions):
        peepholes = None if node.optional(7) is None else node[7][n]
        cell = _Cell(node, node[2][n], biases[n, gates:], peepholes, functions[n * each :])
        given, step = ops.linear(x, node[1][n], biases[n, :gates]), getattr(cell, node.kind.lower())
        results.append(
            _run(step, given, [h[n] for h in starts], node.optional(4), backwards=backwards)
        )
    outputs, *states = (ops.stack(column, -3) for column in zip(*results, strict=True))
    return outputs.transpose(2, 0, 1, 3) if by_batch else outputs, *map(by_time, states)
