"""4-bit integers, beside ml_dtypes."""

import numpy as np
import pytest
from c_programs import HOST, thorough
from graphs import K, M, N, as_graph
from numpy.testing import assert_array_equal

import lamina as lm
from lamina import bf16, bool_, f16, f32, f64, i4, i8, i32, i64, ops, u4, u8
from lamina.backends.c import CBackend
from lamina.tools import cli

both = pytest.mark.parametrize("dtype", [i4, u4], ids=str)
BYTES = np.arange(256, dtype=np.uint8)


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


@both
@pytest.mark.parametrize("in_c", [False, pytest.param(True, marks=thorough)])
def test_conversions(dtype, in_c):
    if in_c:
        HOST.require()
    wide = (bool_, i8, u8, i64, f16, bf16, f32, f64, i4, u4)

    def function(x, whole, real):
        return (*(x.astype(each) for each in wide), whole.astype(dtype), real.astype(dtype))

    x = BYTES.view(dtype.numpy)  # as in ml_dtypes, the upper half of a byte is ignored
    whole, real = np.arange(-40, 40), np.float32([-1e10, -8.9, -0.5, 3.7, 7.5, 16, np.inf, np.nan])
    source = as_graph(function, dtype[N], i64[M], f32[K])
    *widened, wrapped, saturated = lm.compile(source, backends=[CBackend()] * in_c)(x, whole, real)
    for actual, each in zip(widened, wide, strict=True):
        assert_same(actual, x.astype(np.int32).astype(each.numpy))
    assert_array_equal(wrapped.view(np.uint8), whole & 15)
    expected = {i4: [-8, -8, 0, 3, 7, 7, 7, 0], u4: [0, 0, 0, 3, 7, 15, 15, 0]}
    assert (saturated.dtype, saturated.tolist()) == (dtype.numpy, expected[dtype])


@pytest.mark.parametrize("dtype", [i4, pytest.param(u4, marks=thorough)], ids=str)
def test_moves_and_comparisons(dtype):
    def function(ops, x, at):
        joined = ops.concatenate([x, x[::-1]], axis=1)
        padded = ops.pad(x, 1, constant_values=5)
        return x.T, joined, padded, ops.take(x, at, 1), x.reshape(-1)[::3], x < x[:1], x == 3

    x, at = BYTES[:247].view(dtype.numpy).reshape(13, 19), np.int64([18, 0, 5])
    program = lm.compile(as_graph(lambda x, at: function(ops, x, at), dtype[M, N], i64[K]))
    for actual, expected in zip(program(x, at), function(np, x.astype(np.int8), at), strict=True):
        assert_same(actual, expected if expected.dtype == bool else expected.astype(dtype.numpy))


def test_promotion_and_no_arithmetic():
    source = as_graph(
        lambda a, b, c: (a * c, a - b, a + a.astype(i8), ops.sum(a)), i4[2], u4[2], f32[2]
    )
    results = lm.compile(source)(
        np.array([-8, 7], i4.numpy), np.array([15, 1], u4.numpy), np.ones(2, "f")
    )
    assert [(x.dtype.name, x.tolist()) for x in results] == [
        ("float32", [-8, 7]), ("int16", [-23, 6]), ("int8", [-16, 14]), ("int64", -1)
    ]  # fmt: skip
    for function in (lambda a: a + a, lambda a: -a, lambda a: a @ a, lambda a: a >> 1, ops.max):
        with pytest.raises(lm.CompileError, match="i4 has no arithmetic"):
            lm.compile(as_graph(function, i4[2]))


@pytest.mark.parametrize(("dtype", "axis"), [(i4, 0), (u4, -1)])
def test_unpacking_an_input_and_a_constant(dtype, axis):
    x = BYTES.reshape(8, 32)
    source = as_graph(
        lambda y: tuple(ops.unpack_nibbles(each, axis, dtype) for each in (y, ops.asarray(x))),
        u8[M, N],
    )
    pairs = np.stack([x & 15, x >> 4], axis % 2 + 1).view(dtype.numpy)
    for actual in lm.compile(source)(x):
        assert_same(actual, pairs.reshape((16, 32) if axis == 0 else (8, 64)))


@both
def test_quantizing(dtype):
    def function(x):
        steps = ops.quantize(x, 0.5, 3, dtype)
        return steps, ops.dequantize(steps, 0.5, dtype(3))

    x = np.linspace(-9, 9, 145, dtype=np.float32)
    steps, restored = lm.compile(as_graph(function, f32[N]))(x)
    expected = np.clip(np.rint(x * 2) + 3, *{i4: (-8, 7), u4: (0, 15)}[dtype])
    assert_same(steps, expected.astype(dtype.numpy))
    assert_array_equal(restored, (expected - 3) / 2)


@pytest.mark.parametrize("dtype", [i4, pytest.param(u4, marks=thorough)], ids=str)
def test_constants_in_files_and_kernels(dtype, tmp_path):
    table = (BYTES & 15).view(dtype.numpy)

    @lm.kernel
    def reverse(x: dtype[N], y: dtype[N]):
        for i in range(N):
            y[i] = x[N - 1 - i]

    def function(x, at):
        return (
            ops.take(table, at),
            ops.take(table[8:12], at % 4),
            lm.call(reverse, x, out=x.dtype[x.shape]),
        )

    program = lm.compile(as_graph(function, dtype[N], i32[M]))
    program.save(tmp_path / "a.lam")
    (tmp_path / "a.mlir").write_text(program.ir("loop"))
    at = np.int32([255, 9, 0])
    for each in (program, lm.load(tmp_path / "a.lam"), lm.compile(tmp_path / "a.mlir")):
        expected = table[at], table[8 + at % 4], table[::-1]
        for actual, wanted in zip(each(table, at), expected, strict=True):
            assert_same(actual, wanted)


@thorough
def test_files_on_the_command_line(tmp_path):
    (tmp_path / "a.mlir").write_text(lm.compile(as_graph(lambda x: x[::-1], i4[N])).ir("graph"))
    np.save(tmp_path / "x.npy", np.array([-8, 7], i4.numpy))
    model, x, y = (str(tmp_path / name) for name in ("a.mlir", "x.npy", "y.npy"))
    assert cli.main(["run", model, "--input", x, "-o", y]) == 0
    assert np.load(y).view(i4.numpy).tolist() == [7, -8]


def test_a_kernel_compares_stores_and_takes_a_scalar():
    @lm.kernel
    def replace_negative(x: i4[N], other: i4):
        for i in range(N):
            x[i] = other if x[i] < 0 else x[i]
        x[0] = -2

    program, x = lm.compile(replace_negative), np.array([1, -8, 7], i4.numpy)
    program(x, 3)
    assert x.tolist() == [-2, 3, 7]
    with pytest.raises(lm.InputError, match="cannot hold 30"):
        program(x, 30)
