"""Reductions, softmax and the normalizations, against NumPy."""

import numpy as np
import pytest
from graphs import VECTOR_UNITS, B, M, N, as_graph, check, run

import lamina as lm
from lamina import f32, ops

SHAPES = [{"B": b, "M": m, "N": n} for b, m, n in ((1, 1, 1), (2, 5, 17), (3, 70, 131))]


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2)], ids=str)
def test_along_each_axis(axis):
    names = ("sum", "max", "min", "mean", "var")
    check(
        lambda xp, x: [getattr(xp, name)(abs(x), axis, keepdims=axis == 1) for name in names],
        [f32[B, M, N]],
        *SHAPES,
    )


@pytest.mark.parametrize("dtype", [lm.i8, lm.u8, lm.i64, lm.bool_], ids=str)
def test_integers(dtype):
    names = ("sum", "prod", "max", "min", "any", "all", "mean", "argmax", "argmin")
    check(lambda xp, x: [getattr(xp, name)(x, 1) for name in names], [dtype[M, N]], *SHAPES)


def test_nan_wins_at_each_position():
    x = np.tile(np.arange(17, dtype=np.float32), (17, 1))
    np.fill_diagonal(x, np.nan)
    names = ("max", "min", "argmax", "argmin")
    check(
        lambda xp, x: [getattr(xp, name)(x, axis) for name in names for axis in (0, 1)],
        [f32[M, N]],
        [x],
    )
    assert np.isnan(run(lambda x: x.max(axis=1), x)).all()


def test_no_elements_give_the_identity():
    results = run(lambda x: (x.sum(1), x.prod(1), x.max(1)), np.zeros((1, 0), np.float32))
    assert [result.item() for result in results] == [0, 1, -np.inf]


@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 22,), 0), ((2048, 2048), None), ((1 << 20, 4), 0)], ids=str
)
def test_a_long_sum_keeps_its_digits(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    total = run(lambda x: x.sum(axis), x)
    np.testing.assert_allclose(total, x.sum(axis, np.float64), rtol=1e-5)


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize("unit", VECTOR_UNITS)
@pytest.mark.parametrize("axis", [1, -1])
def test_softmax_is_one_kernel(axis, unit):
    program = check(
        lambda xp, x: ops.softmax(x * 30, axis),
        [f32[B, M, N]],
        *SHAPES,
        reference=lambda x: softmax(x * 30, axis),
        unit=unit,
    )
    assert program.stats(B=1, M=1, N=1).kernels == 1


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_normalizations():
    def reference(x, w, b):
        x, scale, shift = x.astype(np.float64), w[:, None], b[:, None]
        results = (
            standardized(x.swapaxes(1, 2), -1) * w + b,
            standardized(x.reshape(len(x), 3, -1), -1).reshape(x.shape) * scale + shift,
            (x - shift) / np.sqrt(scale**2 + 1e-5) * scale + shift,
            np.log(softmax(x, 1)),
        )
        return [result.astype(np.float32) for result in results]

    check(
        lambda xp, x, w, b: (
            ops.layer_norm(x.transpose(0, 2, 1), (12,), w, b),
            ops.group_norm(x, 3, w, b),
            ops.batch_norm(x, b, w * w, w, b),
            ops.log_softmax(x, 1),
        ),
        [f32[B, 12, N], f32[12], f32[12]],
        *SHAPES,
        reference=reference,
    )


def test_a_normalization_spelled_in_small_operators_is_one_kernel():
    def function(xp, x):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / xp.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1)

    assert check(function, [f32[M, N]], *SHAPES).stats(M=1, N=1).kernels == 1


def test_rows_and_columns_of_one_tensor_are_not_confused():
    def function(xp, x):
        total = x.sum(axis=1, keepdims=True)
        return x - total + total.T, total[::-1] * x

    check(function, [f32[N, N]], *SHAPES)


def test_an_axis_out_of_range_is_refused():
    with pytest.raises(lm.CompileError, match="axis 2 is out of range for rank 2"):
        lm.compile(as_graph(lambda x: x.sum(axis=2), f32[M, N]))
