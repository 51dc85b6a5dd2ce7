"""A large concatenation's parts are written one by one, and in place where they can be."""

import numpy as np
import pytest
from graphs import M, N, check

import lamina as lm
from lamina import f32

SIZES = [{"M": 70, "N": 33}, {"M": 1, "N": 1}, {"M": 3, "N": 0}]


def nested(xp, x):
    inner = xp.concatenate([xp.exp(x), x * 2], 1)
    return xp.concatenate([xp.tanh(inner), inner], 0)


def halves(xp, x):
    y = xp.exp(xp.concatenate([x, x], 0))
    rows = x.shape[0]
    return xp.concatenate([y[:rows], y[rows:], y[rows:] + y[:rows]], 0)


def read_later(xp, x):
    y = xp.exp(x)
    return xp.concatenate([y, y * y, y], 1), y + xp.sum(y, axis=0)


PROGRAMS = {
    "nested": nested,
    "halves": halves,
    "one part twice, and read later": read_later,
    "transposed": lambda xp, x: xp.concatenate([xp.exp(x).T, (x @ x.T)], 0),
    "transposed, and read by a sibling": lambda xp, x: xp.concatenate(
        [(y := xp.exp(x)).T, xp.tanh(y.T)], 1
    ),
    "many": lambda xp, x: xp.concatenate([x + n for n in range(9)], 1),
    "stacked last": lambda xp, x: xp.stack([xp.exp(x), x, -x, x * 3, x - 1], -1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_parts_match_numpy(name):
    check(PROGRAMS[name], [f32[M, N]], *SIZES)


def test_producers_write_straight_into_the_result():
    stats = check(nested, [f32[M, N]], *SIZES).stats(M=500, N=500)
    assert stats.copies == 0
    assert stats.workspace_bytes < 500


def test_a_kernel_may_change_a_concatenation_and_keep_its_parts():
    @lm.kernel
    def changed(x: f32[M, N]):
        part = np.exp(x)
        whole = np.concatenate([part, x], 0)
        whole[0] = 5
        part[-1] += 1
        return whole, part

    x = np.ones((80, 70), np.float32)
    for actual, expected in zip(changed(x), lm.interpret(changed)(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_a_part_whose_neighbour_has_a_size_from_data():
    check(lambda xp, x: xp.concatenate([xp.exp(x[0]), x[x > 0]]), [f32[M, 5000]], {"M": 3})
