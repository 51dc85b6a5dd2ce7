"""Converters for RNN, GRU and LSTM, whose weights and states have an axis for the direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from ...ops.arguments import require_shape
from ...ops.recurrent import Activation, Weight
from ...ops.shapes import require_equal
from ...support.sizes import Size
from .activations import named_activation
from .node import Node, Table

table = Table()


_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(node: Node, defaults: Sequence[str]) -> list[Activation]:
    given = [iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    return [named_activation(name, *given) for name in node.attribute("activations", defaults)]


def _layer(node: Node, kind: str, direction: int) -> Callable[..., tuple[Tensor, ...]]:
    """The library's function, with the options that only this kind of node has."""
    if kind == "GRU":
        is_linear = bool(node.attribute("linear_before_reset", 0))
        return partial(ops.gru, gates="zrn", linear_before_reset=is_linear)
    if kind == "LSTM":
        peepholes = None if node.optional(7) is None else node[7][direction]
        coupled = bool(node.attribute("input_forget", 0))
        return partial(ops.lstm, gates="iofg", peepholes=peepholes, coupled=coupled)
    return ops.rnn


@table.converts(*_DEFAULTS)
def recurrent(node: Node) -> Sequence[Tensor]:
    require_shape("the recurrent weight", node[2], "directions", "gates * size", "size")
    return layers(node, node.kind, node[2].shape[2], lambda n: (node[1][n], node[2][n]))


def layers(
    node: Node, kind: str, size: Size, weights: Callable[[int], Sequence[Weight]]
) -> Sequence[Tensor]:
    """Converts a node of this kind. `weights` gives those of a direction, by its number."""
    by_batch = node.attribute("layout", 0)
    directions = _DIRECTIONS[node.attribute("direction", "forward")]

    def by_time(x: Any) -> Any:
        return ops.swapaxes(x, 0, 1) if by_batch and x is not None else x

    x, count, biases = by_time(node[0]), node[2].shape[0], node.optional(3)
    require_equal(count, len(directions), f"{node[2]} must have a matrix for each direction")
    require_equal(size, node.attribute("hidden_size", size), f"hidden_size must match {node[2]}")
    starts = (by_time(node.optional(n)) for n in ((5, 6) if kind == "LSTM" else (5,)))
    starts = [h if h is None else ops.broadcast_to(h, (count, x.shape[1], size)) for h in starts]
    functions = _activations(node, _DEFAULTS[kind] * len(directions))
    each, results = len(_DEFAULTS[kind]), []
    for n, reverse in enumerate(directions):
        result = _layer(node, kind, n)(
            x,
            *weights(n),
            *((None, None) if biases is None else ops.split(biases[n], 2)),
            *(h if h is None else h[n] for h in starts),
            lengths=node.optional(4),
            reverse=reverse,
            activations=functions[n * each : (n + 1) * each],
            clip=node.attribute("clip", None),
        )
        results.append(result)
    outputs, *states = (ops.stack(column, -3) for column in zip(*results, strict=True))
    return outputs.transpose(2, 0, 1, 3) if by_batch else outputs, *map(by_time, states)
