"""The activations that a node names in an attribute: those of recurrent layers and fused nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from ... import ops
from ...lang.tensor import Tensor
from ...ops.recurrent import Activation
from ...support.errors import CompileError

SELU_ALPHA, SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875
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
    "hardswish": (ops.hardswish, ()),
    "clip": (ops.clip, (-math.inf, math.inf)),
    "selu": (lambda x, alpha, gamma: gamma * ops.elu(x, alpha), (SELU_ALPHA, SELU_GAMMA)),
    "parametricsoftplus": (lambda x, alpha, beta: alpha * ops.softplus(beta * x), (1.0, 1.0)),
}
"""Each with the defaults of its parameters."""


def named_activation(name: str, *given: Iterator[float]) -> Activation:
    """Each parameter that it has is the next number of one of `given`, or else its default."""
    if name.lower() not in _ACTIVATIONS:
        raise CompileError(f"the activation {name!r} is not supported")
    function, defaults = _ACTIVATIONS[name.lower()]
    values = [next(each, default) for each, default in zip(given, defaults, strict=False)]
    return lambda x: function(x, *values)
