"""One direction of one recurrent layer: `rnn`, `gru` and `lstm`.

`x` is `[time, batch, features]`, and a state is `[batch, size]`, which starts as zeros unless it is
given. The weights and biases are laid out as PyTorch's, with a block of `size` rows for each gate.
Each function returns every step's output, `[time, batch, size]`, and then the last state.

With `lengths`, a row's outputs are zero past its length, and its state stays as it is there.
`reverse` goes from the last step to the first. `clip` limits each gate's input to `[-clip, clip]`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..lang.loops import loop
from ..lang.tensor import Tensor
from ..support.errors import CompileError
from ..support.sizes import Size
from .activations import sigmoid
from .arguments import check_floats, library_function, require_shape
from .creation import zeros
from .elementwise import clip as clamp
from .elementwise import tanh, where
from .linalg import linear
from .precision import rounding_once
from .scaled import Quantized, dynamic_matmul
from .views import broadcast_to, flip, split

Activation = Callable[[Tensor], Tensor]
Weight = Tensor | Quantized


def _linear(x: Tensor, weight: Weight, bias: Tensor | None) -> Tensor:
    if isinstance(weight, Tensor):
        return linear(x, weight, bias)
    product = dynamic_matmul(x, weight.transposed)
    return product if bias is None else product + bias


def _stored(weight: Weight) -> Tensor:
    return weight if isinstance(weight, Tensor) else weight.values


def _check_layer(
    name: str, gates: int, x: Tensor, weights: Sequence[Weight], biases: Sequence[Tensor | None]
) -> None:
    weight_ih, weight_hh = map(_stored, weights)
    check_floats(name, x, *(each for each in weights if isinstance(each, Tensor)))
    require_shape(f"{name}'s input", x, "time", "batch", "features")
    require_shape(f"{name}'s weight_hh", weight_hh, f"{gates} * size", "size")
    rows = gates * weight_hh.shape[1]
    require_shape(f"{name}'s weight_hh", weight_hh, rows, weight_hh.shape[1])
    require_shape(f"{name}'s weight_ih", weight_ih, rows, x.shape[2])
    for bias in biases:
        if bias is not None:
            require_shape(f"{name}'s bias", bias, rows)


def _initial(state: Tensor | None, x: Tensor, weight_hh: Tensor) -> Tensor:
    shape = (x.shape[1], weight_hh.shape[1])
    return zeros(shape, x.dtype) if state is None else broadcast_to(state, shape)


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else clamp(x, -limit, limit)


def _scan(
    step: Callable[..., list[Tensor]],
    inputs: Tensor,
    state: Sequence[Tensor],
    lengths: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """Runs `state = step(inputs[time], *state)`. A step's output is the first of its state.

    `inputs` is the input's share of the gates, which one product gives for all the steps.
    """
    count = inputs.shape[0]
    if lengths is not None and lengths.ndim != 1:
        raise CompileError(f"lengths needs one number for each row of the batch, not {lengths}")

    def body(number: Size, *old: Tensor) -> list[Tensor]:
        time = count - 1 - number if reverse else number
        new = step(inputs[time], *old)
        if lengths is None:
            return [*new, new[0]]
        is_live = (lengths > time)[:, None]
        kept = (where(is_live, a, b) for a, b in zip(new, old, strict=True))
        return [*kept, where(is_live, new[0], 0)]

    *last, outputs = loop(body, *state, count=count)
    if lengths is not None:
        last = [where((lengths > 0)[:, None], x, 0) for x in last]
    return flip(outputs, 0) if reverse else outputs, *last


@library_function
@rounding_once
def rnn(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    reverse: bool = False,
    activations: Sequence[Activation] = (tanh,),
    clip: float | None = None,
) -> tuple[Tensor, ...]:
    """Elman's layer, `h = tanh(linear(x) + linear(h))`. Returns the outputs and the last `h`."""
    _check_layer("rnn", 1, x, (weight_ih, weight_hh), (bias_ih, bias_hh))
    (activation,) = activations

    def step(given: Tensor, hidden: Tensor) -> list[Tensor]:
        return [activation(_clipped(given + linear(hidden, weight_hh, bias_hh), clip))]

    state = [_initial(hidden, x, weight_hh)]
    return _scan(step, linear(x, weight_ih, bias_ih), state, lengths, reverse)


@library_function
@rounding_once
def gru(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    reverse: bool = False,
    activations: Sequence[Activation] = (sigmoid, tanh),
    clip: float | None = None,
    gates: str = "rzn",
    linear_before_reset: bool = True,
) -> tuple[Tensor, ...]:
    """A gated recurrent unit. Returns the outputs and the last hidden state.

    `gates` orders the blocks of the weights: r resets, z updates, and n, the new state, is last.
    `activations` are those of r and z, and of n. The reset gate scales the hidden state's product
    with its weights, or without `linear_before_reset` the state itself.
    """
    _check_layer("gru", 3, x, (weight_ih, weight_hh), (bias_ih, bias_hh))
    if gates not in ("rzn", "zrn"):
        raise CompileError(f"gru's gates are 'rzn' or 'zrn', not {gates!r}")
    (gating, squashing), cut = activations, 2 * weight_hh.shape[1]

    def recurrent(hidden: Tensor, rows: slice) -> Tensor:
        return linear(hidden, weight_hh[rows], None if bias_hh is None else bias_hh[rows])

    def step(given: Tensor, hidden: Tensor) -> list[Tensor]:
        own = recurrent(hidden, slice(None if linear_before_reset else cut))
        pair = split(gating(_clipped(given[:, :cut] + own[:, :cut], clip)), 2, 1)
        reset, update = pair[gates.index("r")], pair[gates.index("z")]
        if linear_before_reset:
            recalled = reset * own[:, cut:]
        else:
            recalled = recurrent(reset * hidden, slice(cut, None))
        new = squashing(_clipped(given[:, cut:] + recalled, clip))
        return [(1 - update) * new + update * hidden]

    state = [_initial(hidden, x, weight_hh)]
    return _scan(step, linear(x, weight_ih, bias_ih), state, lengths, reverse)


@library_function
@rounding_once
def lstm(
    x: Tensor,
    weight_ih: Weight,
    weight_hh: Weight,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    reverse: bool = False,
    activations: Sequence[Activation] = (sigmoid, tanh, tanh),
    clip: float | None = None,
    gates: str = "ifgo",
    peepholes: Tensor | None = None,
    coupled: bool = False,
) -> tuple[Tensor, ...]:
    """A long short-term memory. Returns the outputs, the last hidden state and the last cell.

    `gates` orders the blocks of the weights: the input, forget and output gates, and g, the cell's
    candidate. `activations` are those of the three gates, of g, and of the cell. `peepholes` lets
    the three gates see the cell, and has their blocks in the same order. With `coupled`, the forget
    gate is one minus the input gate. A weight may be `Quantized`, and what it multiplies is then
    quantized as the layer runs.
    """
    _check_layer("lstm", 4, x, (weight_ih, weight_hh), (bias_ih, bias_hh))
    if sorted(gates) != sorted("ifgo"):
        raise CompileError(f"lstm's gates are i, f, g and o in some order, not {gates!r}")
    if peepholes is not None:
        require_shape("lstm's peepholes", peepholes, 3 * _stored(weight_hh).shape[1])
    gating, squashing, emitting = activations

    def step(given: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        blocks = split(given + _linear(hidden, weight_hh, bias_hh), 4, 1)

        def gate(name: str, seen: Tensor) -> Tensor:
            total = blocks[gates.index(name)]
            if peepholes is not None:
                total += split(peepholes, 3)[gates.replace("g", "").index(name)] * seen
            return gating(_clipped(total, clip))

        admitted = gate("i", cell)
        kept = 1 - admitted if coupled else gate("f", cell)
        cell = kept * cell + admitted * squashing(_clipped(blocks[gates.index("g")], clip))
        return [gate("o", cell) * emitting(cell), cell]

    state = [_initial(each, x, _stored(weight_hh)) for each in (hidden, cell)]
    return _scan(step, _linear(x, weight_ih, bias_ih), state, lengths, reverse)
