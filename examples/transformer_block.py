"""A transformer block, written once and run by NumPy and by Lamina. `make demo` runs this."""

import statistics
import time

import numpy as np

import lamina as lm
from lamina import f32, ops

WIDTH, HEADS, HIDDEN = 256, 8, 1024

rng = np.random.default_rng(0)


def weight(rows, columns):
    return (rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)


QUERY, KEY, VALUE, MIX = (weight(WIDTH, WIDTH) for _ in range(4))
UP, DOWN = weight(WIDTH, HIDDEN), weight(HIDDEN, WIDTH)


def block(x, xp):
    """`xp` is `numpy` or `lamina.ops`: they share their names."""
    batch, length, _ = x.shape

    def normalize(x):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / xp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)

    def softmax(x):
        powers = xp.exp(x - x.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)

    def gelu(x):
        return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    def heads(x):
        return x.reshape(batch, length, HEADS, WIDTH // HEADS).transpose(0, 2, 1, 3)

    y = normalize(x)
    query, key, value = heads(y @ QUERY), heads(y @ KEY), heads(y @ VALUE)
    attention = softmax(query @ key.transpose(0, 1, 3, 2) * (WIDTH // HEADS) ** -0.5)
    x = x + (attention @ value).transpose(0, 2, 1, 3).reshape(batch, length, WIDTH) @ MIX
    return x + gelu(normalize(x) @ UP) @ DOWN


BATCH, LENGTH = lm.dim("batch"), lm.dim("length")


@lm.graph
def graph(x: f32[BATCH, LENGTH, WIDTH]):
    return block(x, ops)


def milliseconds(function, *arguments):
    time.sleep(0.2)  # lets the other side's threads stop spinning
    times = []
    for _ in range(15):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main():
    start = time.perf_counter()
    program = lm.compile(graph)
    print(f"{program}, ready in {time.perf_counter() - start:.1f} s")
    print("batch  length    error   Lamina    NumPy  speed-up")
    for batch, length in ((1, 16), (1, 128), (4, 200)):
        x = rng.standard_normal((batch, length, WIDTH), np.float32)
        expected = block(x.astype(np.float64), np)
        error = np.abs(program(x) - expected).max() / np.abs(expected).max()
        assert error < 1e-5, f"Lamina and NumPy differ by {error}"
        ours, theirs = milliseconds(program, x), milliseconds(block, x, np)
        times = f"{ours:6.2f}ms {theirs:6.2f}ms {theirs / ours:8.1f}x"
        print(f"{batch:5} {length:7} {error:8.1e} {times}")


if __name__ == "__main__":
    main()
