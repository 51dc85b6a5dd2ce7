"""Converters for RNN, GRU and LSTM, whose weights and states have an axis for the direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from ...ops.recurrent import Activation
from ...ops.shapes import require_equal
from .node import Node, Table

table = Table()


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


def _layer(node: Node, direction: int) -> Callable[..., tuple[Tensor, ...]]:
    """The library's function, with the options that only this kind of node has."""
    if node.kind == "GRU":
        is_linear = bool(node.attribute("linear_before_reset", 0))
        return partial(ops.gru, gates="zrn", linear_before_reset=is_linear)
    if node.kind == "LSTM":
        peepholes = None if node.optional(7) is None else node[7][direction]
        coupled = bool(node.attribute("input_forget", 0))
        return partial(ops.lstm, gates="iofg", peepholes=peepholes, coupled=coupled)
    return ops.rnn


@table.converts(*_DEFAULTS)
def recurrent(node: Node) -> Sequence[Tensor]:
    by_batch = node.attribute("layout", 0)
    directions = _DIRECTIONS[node.attribute("direction", "forward")]

    def by_time(x: Any) -> Any:
        return ops.swapaxes(x, 0, 1) if by_batch and x is not None else x

    x, (count, rows, size), biases = by_time(node[0]), node[2].shape, node.optional(3)
    require_equal(count, len(directions), f"{node[2]} must have a matrix for each direction")
    require_equal(size, node.attribute("hidden_size", size), f"hidden_size must match {node[2]}")
    starts = (by_time(node.optional(n)) for n in ((5, 6) if node.kind == "LSTM" else (5,)))
    starts = [h if h is None else ops.broadcast_to(h, (count, x.shape[1], size)) for h in starts]
    functions, each, results = [*_activations(node, len(directions))], len(_DEFAULTS[node.kind]), []
    for n, reverse in enumerate(directions):
        result = _layer(node, n)(
            x,
            node[1][n],
            node[2][n],
            *((None, None) if biases is None else (biases[n, :rows], biases[n, rows:])),
            *(h if h is None else h[n] for h in starts),
            lengths=node.optional(4),
            reverse=reverse,
            activations=functions[n * each : (n + 1) * each],
            clip=node.attribute("clip", None),
        )
        results.append(result)
    outputs, *states = (ops.stack(column, -3) for column in zip(*results, strict=True))
    return outputs.transpose(2, 0, 1, 3) if by_batch else outputs, *map(by_time, states)
