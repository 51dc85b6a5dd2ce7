"""JAX programs beside XLA. Each takes its parameters as arguments, as JAX programs usually do."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from turns import THREADS, median_seconds

import lamina as lm

VOCABULARY, WIDTH, HEADS = 4096, 256, 8


def _weights(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5)


def _transformer_parameters(rng: np.random.Generator, layers: int) -> dict[str, Any]:
    def dense(inputs: int, outputs: int) -> tuple[np.ndarray, ...]:
        return _weights(rng, inputs, outputs), _weights(rng, outputs) / 10

    def norm() -> tuple[np.ndarray, ...]:
        return np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)

    def layer() -> dict[str, Any]:
        attention = {name: dense(WIDTH, WIDTH) for name in "qkvo"}
        return attention | {
            "up": dense(WIDTH, 4 * WIDTH),
            "down": dense(4 * WIDTH, WIDTH),
            "norms": [norm(), norm()],
        }

    return {
        "tokens": _weights(rng, VOCABULARY, WIDTH),
        "positions": _weights(rng, 128, WIDTH),
        "layers": [layer() for _ in range(layers)],
        "norm": norm(),
    }


def transformer(parameters: dict[str, Any], tokens: Any) -> Any:
    """A causal language model, which gives the logits of each next token."""
    import jax
    import jax.numpy as jnp

    def dense(x: Any, weight: Any, bias: Any) -> Any:
        return x @ weight + bias

    def norm(x: Any, scale: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + bias

    batch, length = tokens.shape
    x = parameters["tokens"][tokens] + parameters["positions"][:length]
    causal = jnp.tril(jnp.ones((length, length), bool))
    for layer in parameters["layers"]:
        y = norm(x, *layer["norms"][0])
        q, k, v = (dense(y, *layer[name]).reshape(batch, length, HEADS, -1) for name in "qkv")
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.where(causal, scores, -1e30)), v)
        x += dense(mixed.reshape(x.shape), *layer["o"])
        x += dense(jax.nn.gelu(dense(norm(x, *layer["norms"][1]), *layer["up"])), *layer["down"])
    return norm(x, *parameters["norm"]) @ parameters["tokens"].T


def training_step(parameters: dict[str, Any], velocity: dict[str, Any], tokens: Any) -> Any:
    """The transformer's loss and its gradient, and one step of descent with momentum."""
    import jax
    import jax.numpy as jnp

    def loss(parameters: dict[str, Any]) -> Any:
        logs = jax.nn.log_softmax(transformer(parameters, tokens[:, :-1]))
        return -jnp.take_along_axis(logs, tokens[:, 1:, None], -1).mean()

    value, gradient = jax.value_and_grad(loss)(parameters)
    velocity = jax.tree.map(lambda old, new: 0.9 * old + new, velocity, gradient)
    return value, jax.tree.map(lambda x, step: x - 0.01 * step, parameters, velocity), velocity


def convolutional(parameters: dict[str, Any], images: Any) -> Any:
    """A residual network of ten layers, with its channels last."""
    import jax
    from jax import lax

    def layer(x: Any, weight: Any, scale: Any, bias: Any, stride: int = 1) -> Any:
        axes = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, weight, (stride,) * 2, "SAME", dimension_numbers=axes)
        return y * scale + bias

    x = jax.nn.relu(layer(images, *parameters["stem"], stride=2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for first, second, *shortcut in parameters["blocks"]:
        y = layer(jax.nn.relu(layer(x, *first, stride=2 if shortcut else 1)), *second)
        x = jax.nn.relu(y + (layer(x, *shortcut[0], stride=2) if shortcut else x))
    return x.mean((1, 2)) @ parameters["head"]


def _transformer_arguments(rng: np.random.Generator) -> tuple[Any, ...]:
    return _transformer_parameters(rng, 4), rng.integers(0, VOCABULARY, (4, 128), np.int32)


def _training_arguments(rng: np.random.Generator) -> tuple[Any, ...]:
    parameters, velocity = (_transformer_parameters(rng, 2) for _ in range(2))
    return parameters, velocity, rng.integers(0, VOCABULARY, (4, 129), np.int32)


def _convolutional_arguments(rng: np.random.Generator) -> tuple[Any, ...]:
    def layer(size: int, inputs: int, outputs: int) -> tuple[np.ndarray, ...]:
        return _weights(rng, size, size, inputs, outputs), *_weights(rng, 2, outputs)

    blocks = [[layer(3, 64, 64), layer(3, 64, 64)]]
    blocks += (
        [layer(3, n, 2 * n), layer(3, 2 * n, 2 * n), layer(1, n, 2 * n)] for n in (64, 128, 256)
    )
    parameters = {"stem": layer(7, 3, 64), "blocks": blocks, "head": _weights(rng, 512, 1000)}
    return parameters, rng.standard_normal((4, 224, 224, 3), np.float32)


PROGRAMS = {
    "Transformer, 4 layers, 4 by 128 tokens": (transformer, _transformer_arguments),
    "Residual network, 4 images of 224 by 224": (convolutional, _convolutional_arguments),
    "Training step, 2 layers, 4 by 128 tokens": (training_step, _training_arguments),
}


def _xla(name: str) -> Callable[[], Any]:
    import jax

    function, arguments = PROGRAMS[name]
    given = jax.device_put(arguments(np.random.default_rng(0)))
    compiled = jax.jit(function).lower(*given).compile()
    return lambda: jax.block_until_ready(compiled(*given))


def _lamina(name: str) -> Callable[[], Any]:
    """It is first checked against XLA."""
    import jax

    function, arguments = PROGRAMS[name]
    given = arguments(np.random.default_rng(0))
    run = partial(
        lm.compile(jax.jit(function).lower(*given), threads=THREADS), *jax.tree.leaves(given)
    )
    for found, expected in zip(*map(jax.tree.leaves, (run(), _xla(name)())), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    return run


def jax_programs(_: Iterable[Any]) -> Iterator[list[str]]:
    """Milliseconds for JAX programs. XLA uses all cores: on a larger machine, run under taskset."""
    yield ["Program", "Lamina", "XLA", "Lamina / XLA"]
    ratios = []
    for name in PROGRAMS:
        ours, theirs = median_seconds(partial(_lamina, name), partial(_xla, name))
        ratios.append(ours / theirs)
        yield [name, f"{1e3 * ours:.3g}", f"{1e3 * theirs:.3g}", f"{ratios[-1]:.2f}"]
    yield ["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}"]
