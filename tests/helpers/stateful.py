"""Graphs with state, and a session's stand-in that feeds the state back by hand."""

import os
from functools import cache

import numpy as np
from graphs import as_graph, as_tuple

import lamina as lm
from lamina import f32, i64, ops
from lamina.lang.measure import measure

B, P, S = map(lm.dim, "BPS")
TABLE = np.arange(5, dtype=np.float32)


def _rewound(state, x, at):
    """Keeps as many rows as data says, and fills the rest."""
    kept = state[:, : measure(at[0], [P])[0]]
    filled = ops.pad(x, ((0, 0), (P - kept.shape[1], 0), (0, 0)), constant_values=2)
    return ops.concatenate([kept, filled], 1)


def _read_late(state, x, at):
    """The old state is read by a stage that also needs the new one."""
    new = ops.scatter_slice(state, 1, at, x, wrap=True)
    return ops.scatter_slice(new, 1, at + 1, (state + new)[:, :1], wrap=True)


def _padded(state):
    return ops.pad(state, ((0, 0), (0, S), (0, 0)))


def _growing(name):
    return f32[B, lm.dim(name), 4]


GROWING, FIXED = f32[B, P, 4], f32[B, 6, 4]
IN_PLACE = {
    "append": (lambda s, x, at: ops.concatenate([s, x * 2], 1), GROWING),
    "append twice": (
        lambda s, x, at: ops.concatenate([ops.concatenate([s, x], 1), x + 1], 1),
        _growing("twice"),
    ),
    "append what reads the state": (
        lambda s, x, at: ops.concatenate([s, x + ops.sum(s, 1, keepdims=True) / 8], 1),
        GROWING,
    ),
    "append along the last axis": (
        lambda s, x, at: ops.concatenate([s, x.transpose(0, 2, 1)], 2),
        f32[B, 4, P],
    ),
    "rewind and append": (_rewound, GROWING),
    "pad and replace": (lambda s, x, at: ops.scatter_slice(_padded(s), 1, at * 0, x), GROWING),
    "ring": (lambda s, x, at: ops.scatter_slice(s, 1, at, x, wrap=True), FIXED),
    "old value read late": (_read_late, FIXED),
    "elements": (
        lambda s, x, at: ops.scatter(s, 1, (x > 0).astype(i64) + at.reshape(B, 1, 1), x),
        FIXED,
    ),
    "window": (lambda s, x, at: ops.put_windows(s, [0, at[0], 0], x[:, :1]), FIXED),
    "slice": (
        lambda s, x, at: ops.concatenate([s[:, :2], ops.sum(x, 1, keepdims=True), s[:, 3:]], 1),
        FIXED,
    ),
    "rows between transposes": (
        lambda s, x, at: ops.scatter_nd(
            s.transpose(1, 2, 0), at[:1, None], x[:, :1].transpose(1, 2, 0)
        ).transpose(2, 0, 1),
        FIXED,
    ),
    "append between transposes": (
        lambda s, x, at: ops.concatenate([s.transpose(1, 2, 0), x.transpose(1, 2, 0)]).transpose(
            2, 0, 1
        ),
        GROWING,
    ),
    "unchanged": (lambda s, x, at: s.reshape(-1).reshape(B, 6, 4), FIXED),
}
SWAPPED = {
    "recurrent": (lambda s, x, at: ops.tanh(s[:, ::-1] + ops.sum(x, 1)), f32[B, 4]),
    "convolution's window": (lambda s, x, at: ops.concatenate([s, x], 1)[:, S:], FIXED),
    "sliding window": (lambda s, x, at: ops.concatenate([s, x], 1)[:, -5:], _growing("window")),
    "transposed": (
        lambda s, x, at: ops.put_windows(s.transpose(0, 2, 1), [0, 1, 0], x[:, :1]),
        f32[B, 4, 4],
    ),
    "prepend": (lambda s, x, at: ops.concatenate([x, s], 1), GROWING),
    "sums of rows": (
        lambda s, x, at: ops.scatter(s, 1, (x > 0).astype(i64), x, reduce="sum"),
        FIXED,
    ),
}
EVERY = bool(os.environ.get("LAMINA_EVERY_STATE"))
"""Whether to run the slow tests too, as `make state` does."""
_SLICE = "append", "rewind and append", "old value read late", "sliding window"
CASES = {name: x for name, x in (IN_PLACE | SWAPPED).items() if EVERY or name in _SLICE}


STATE = {f"x{n + 3}": f"output{n + 1}" for n in range(len(CASES))}


@cache
def all_cases():
    """A graph from `(x, at, index, *states)` to an element of each new state, and then those.

    It fails if the index is out of range, but only once it has updated and read every state.
    """

    def step(x, at, index, *states):
        new = [
            update(state, x, at) for (update, _), state in zip(CASES.values(), states, strict=True)
        ]
        firsts = ops.stack([each[(0,) * each.ndim] for each in new])
        return firsts + ops.asarray(TABLE)[index + ops.any(firsts != firsts).astype(i64)], *new

    return as_graph(step, f32[B, S, 4], i64[B], i64[()], *(spec for _, spec in CASES.values()))


class ByHand:
    """Has a program with no `state=`. Its last inputs and results are the state."""

    def __init__(self, program, *state):
        self.program, self.state = program, state

    def __call__(self, *inputs):
        results = as_tuple(self.program(*inputs, *self.state))
        self.state = results[-len(self.state) :]
        return results[: -len(self.state)]
