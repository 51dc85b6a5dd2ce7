"""Slices, joins, paddings and gathers, against NumPy."""

import itertools
import mmap

import numpy as np
import pytest
from graphs import K, M, N, as_graph, check, random_array, run

import lamina as lm
from lamina import f32, i64, ops

SHAPES = [{"M": m, "N": n, "K": k} for m, n, k in ((1, 1, 1), (4, 7, 2), (19, 40, 33))]


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices_of_a_symbolic_length(step):
    bounds = list(itertools.product([None, -9, -2, 1, 4], [None, -9, -1, 0, 5]))
    check(
        lambda xp, x: [x[start:stop:step] for start, stop in bounds],
        [i64[N]],
        *([np.arange(n)] for n in (0, 1, 3, 6, 40)),
    )


def test_views():
    check(
        lambda xp, x: (
            *(x.T, x[-1], x[:, None, ::-1], x[..., 0], x.reshape(-1), x.T.reshape(-1, 1)),
            *(xp.flip(x), xp.broadcast_to(x, (2, *x.shape)), xp.expand_dims(x, (0, 2))),
            x[: x.shape[1]],
            x[x.shape[1] - 5 :],
        ),
        [f32[M, N]],
        *SHAPES,
    )


def test_joins():
    check(
        lambda xp, a, b: (
            xp.concatenate([a, b, a], 1),
            xp.stack([a, -a], -1),
            xp.tile(a, (2, 3)),
            *xp.split(b, [1, 3], 1),
            xp.tril(a, 1),
            xp.triu(b, -1),
        ),
        [f32[M, N], f32[M, K]],
        *SHAPES,
        {"M": 2, "N": 0, "K": 3},
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding(mode):
    check(lambda xp, x: xp.pad(x, ((1, 2), (9, 0)), mode), [f32[M, N]], *SHAPES)


def test_creation():
    def function(xp, x):
        (n,) = x.shape
        return xp.arange(n) * x, xp.arange(n, -3, -2), xp.full((n, 2), 1.5), xp.ones_like(x)

    check(function, [i64[N]], {"N": 0}, {"N": 21})


def test_gathers_wrap_negative_indices():
    x, indices = random_array((8, 21)), random_array((8, 21), np.int64)
    check(
        lambda xp, x, at: (x[at], xp.take(x, at[0], axis=1), xp.take_along_axis(x, at, 1)),
        [f32[M, N], i64[M, N]],
        [x, indices],
    )


@pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63)])
@pytest.mark.parametrize("position", [0, 20, 36])
def test_an_index_out_of_range_is_an_error(bad, position):
    program = lm.compile(as_graph(lambda x, at: x[at], f32[M], i64[N]))
    indices = np.zeros(37, np.int64)
    indices[position] = bad
    with pytest.raises(lm.InputError, match=r"test_movement.py:\d+: an index is out of range"):
        program(np.ones(5, np.float32), indices)


def test_a_users_access_out_of_range_is_refused_or_checked():
    @lm.operator
    def first(x, count):
        return lm.compute((count,), lambda i: x[i])

    program = lm.compile(as_graph(lambda x: first(x, 4), f32[N]))
    assert program(np.arange(5, dtype=np.float32)).tolist() == [0, 1, 2, 3]
    with pytest.raises(lm.InputError, match="out of range"):
        program(np.ones(3, np.float32))
    with pytest.raises(lm.CompileError, match="out of range"):
        lm.compile(as_graph(lambda x: lm.compute((2,), lambda i: x[i + 4]), f32[4]))


def test_divisions_of_an_index():
    result = run(lambda x: lm.compute((12,), lambda i: i % 10 // 4), np.zeros(1))
    assert result.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 0, 0]


def test_offsets_pass_32_bits():
    with mmap.mmap(-1, 5 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as memory:
        x = np.frombuffer(memory, np.int8).reshape(5, 1 << 30)
        x[-1, -1] = 42
        assert lm.compile(as_graph(lambda x: x[-1, -1], lm.i8[M, N]))(x) == 42
        assert run(lambda x: x[:, -1], x).tolist() == [0, 0, 0, 0, 42]
        del x


def test_a_reshape_must_keep_the_count():
    program = lm.compile(as_graph(lambda x: ops.reshape(x, (-1, 3)), f32[N]))
    with pytest.raises(lm.InputError, match=r"cannot reshape \[N\] to \[-1, 3\], but N = 7"):
        program(np.ones(7, np.float32))
