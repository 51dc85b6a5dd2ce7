"""Random chains of updates, as a session's step and as a loop's, beside NumPy."""

import os

import numpy as np
import pytest
from graphs import as_graph, assert_same, random_array

import lamina as lm
from lamina import f32, i64, ops

B, P, S = map(lm.dim, "BPS")
FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", 10))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", 1)))


def put(xp, x, axis, position, row):
    """A copy of `x`, with one slice along an axis replaced."""
    if xp is ops:
        return ops.put_windows(x, [position if n == axis else 0 for n in range(3)], row)
    x = x.copy()
    x[(slice(None),) * axis + (slice(position, position + 1),)] = row
    return x


def blurred(xp, x):
    wide = xp.pad(x, ((0, 0), (1, 1), (1, 1)))
    return wide[:, :-2, 1:-1] + wide[:, 2:, 1:-1] * 2 - wide[:, 1:-1, 2:]


UPDATES = (
    lambda xp, s, row, at: xp.concatenate([s, row], 1),
    lambda xp, s, row, at: xp.concatenate([s[:, :-1], row, row + 1], 1),
    lambda xp, s, row, at: xp.concatenate([s[:, :1], row, s[:, 2:]], 1),
    lambda xp, s, row, at: xp.concatenate([row, s[:, 1:]], 1),
    lambda xp, s, row, at: xp.concatenate([s[..., :3], s[..., :1] + row[..., :1]], 2),
    lambda xp, s, row, at: xp.pad(s, ((0, 0), (0, 1), (0, 0))),
    lambda xp, s, row, at: put(xp, s, 1, at, row),
    lambda xp, s, row, at: put(xp, s, 2, at, s[..., 3:] - 1),
    lambda xp, s, row, at: put(xp, s.transpose(1, 0, 2), 0, at, row.transpose(1, 0, 2)).transpose(
        1, 0, 2
    ),
)
READS = (
    lambda xp, s: s[:, -1:],
    lambda xp, s: s[:, :1] * 0.5,
    lambda xp, s: xp.max(s, 1, keepdims=True),
    lambda xp, s: blurred(xp, blurred(xp, s) / 4)[:, 1:2] / 4,
)


def random_step(seed):
    """Each update's row, and the result, come from any of the state's values so far."""

    def step(xp, x, at, state):
        random, values = np.random.default_rng(seed), [state]

        def read():
            return READS[random.integers(len(READS))](xp, values[random.integers(len(values))])

        for _ in range(random.integers(1, 4)):
            row = read() if random.integers(2) else x * 2
            values.append(UPDATES[random.integers(len(UPDATES))](xp, values[-1], row, at))
        return read() + read() * xp.min(values[-1], 1, keepdims=True), values[-1]

    return step


@pytest.mark.parametrize("seed", SEEDS)
def test_random_updates_in_a_session(seed):
    step, table = random_step(seed), np.zeros(3, "f")

    def failing(x, at, index, state):
        y, new = step(ops, x, at, state)
        return y + ops.asarray(table)[index + ops.any(y != y).astype(i64)], new

    specs = f32[B, 1, 4], i64[()], i64[()], f32[B, lm.dim("P", min=2), 4]
    state = random_array((2, 3, 4), seed=seed)
    session = lm.compile(as_graph(failing, *specs), state={"x3": "output1"}).session(x3=state)
    for turn in range(25):
        x = random_array((2, 1, 4), seed=turn)
        with pytest.raises(lm.InputError, match="out of range"):
            session(x + 1, 1 - turn % 2, 3)
        y, state = step(np, x, turn % 2, state)
        assert_same(session(x, turn % 2, 0), y)
        assert_same(session.state["x3"], state)


@pytest.mark.parametrize("seed", SEEDS if "LAMINA_FUZZ" in os.environ else ())
def test_random_updates_in_a_loop(seed):
    step, condition = random_step(seed), (lambda y, state: y[0, 0, 0] == y[0, 0, 0])

    def repeated(x, at, state):
        def turn(number, y, state):
            return step(ops, ops.tanh(y), at, state)

        return lm.loop(turn, x, state, count=S, condition=condition if seed % 2 else None)

    specs = f32[B, 1, 4], i64[()], f32[B, lm.dim("P", min=2), 4], f32[S]
    program = lm.compile(as_graph(lambda *tensors: repeated(*tensors[:3]), *specs))
    for count in 0, 1, 6:
        y, state = x, first = random_array((2, 1, 4)), random_array((2, 3, 4), seed=seed)
        for _ in range(count):
            y, state = step(np, np.tanh(y), 1, state)
        for pair in zip(program(x, 1, first, np.zeros(count, "f")), (y, state), strict=True):
            assert_same(*pair)
