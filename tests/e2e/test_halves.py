"""float16 and bfloat16, beside NumPy and ml_dtypes."""

import platform
import re

import numpy as np
import pytest
from c_programs import HOST, thorough
from graphs import K, M, N, as_graph, random_array

import lamina as lm
from lamina import bf16, f16, f32, f64, i32, ops
from lamina.backends.c import CBackend
from lamina.dialects.compute.expressions import Apply
from lamina.dialects.primitives import TRUNCF_FTZ
from lamina.lang.scalar import Scalar
from lamina.tools import cli

both = pytest.mark.parametrize("dtype", [f16, bf16], ids=str)


def every(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)


def assert_identical(actual, expected):
    """To the bit, but for which NaN."""
    assert actual.dtype == expected.dtype
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(a, b)
    np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[b == 0]))


@both
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_value_widens_and_every_tie_rounds_to_even(dtype):
    program = lm.compile(as_graph(lambda a, b: (a.astype(f32), b.astype(dtype)), dtype[N], f32[M]))
    wide = every(dtype).astype(np.float32)
    ties = wide[:-1] / 2 + wide[1:] / 2
    near = np.concatenate([wide, ties, *(np.nextafter(ties, x) for x in np.float32([0, np.inf]))])
    near = np.append(near, np.float32([65519.99, 65520, 1e30, 3.4e38, 1e-30]))
    widened, narrowed = program(every(dtype), near)
    assert_identical(widened, wide)
    assert_identical(narrowed, near.astype(dtype.numpy))


def test_a_double_is_rounded_once():
    x = np.array([1 + 2**-11 + 2**-40, 1 + 2**-11, 1e300, 1e-300, -np.inf, np.nan])
    program = lm.compile(as_graph(lambda x: x.astype(f16), f64[N]))
    assert_identical(program(x), np.float16([1 + 2**-10, 1, np.inf, 0, -np.inf, np.nan]))


@both
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arithmetic_rounds_at_each_step(dtype):
    def function(ops, a, b):
        return a * b + a, a / b, ops.maximum(a, b), a < b, ops.where(a > 1, a, -b), ops.sqrt(a)

    a, b = (np.random.default_rng(n).choice(every(dtype), 4000) for n in (0, 1))
    program = lm.compile(as_graph(lambda a, b: function(ops, a, b), dtype[N], dtype[N]))
    for actual, expected in zip(program(a, b), function(np, a, b), strict=True):
        np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
        assert actual.dtype == expected.dtype


@both
def test_long_sums_are_kept_in_float32(dtype):
    source = as_graph(
        lambda a, b: (a @ b, ops.sum(a, 1), ops.mean(a * 100, 1)), dtype[M, K], dtype[K, N]
    )
    results = lm.compile(source)(np.ones((2, 4096), dtype.numpy), np.ones((4096, 3), dtype.numpy))
    assert [(x.dtype, set(x.ravel().tolist())) for x in results] == [
        (dtype.numpy, {value}) for value in (4096, 4096, 100)
    ]


def test_promotion():
    source = as_graph(
        lambda a, b, c: (a + b, b * 0.5, a + c, b.astype(i32)), f16[2], bf16[2], i32[2]
    )
    results = lm.compile(source)(*(np.full(2, 3, x.numpy) for x in (f16, bf16, i32)))
    assert [(x.dtype.name, x[0]) for x in results] == [
        ("float32", 6), ("bfloat16", 1.5), ("float64", 6), ("int32", 3)
    ]  # fmt: skip


@both
def test_in_a_kernel_a_file_and_c(dtype, tmp_path):
    HOST.require()
    weight, x = random_array((8, 8)).astype(dtype.numpy), random_array((3, 8)).astype(dtype.numpy)

    @lm.kernel
    def halve(x: dtype[M, 8]):
        for i, j in lm.grid(M, 8):
            x[i, j] /= 2

    source = as_graph(
        lambda x: lm.call(halve, out=x[:, None, :][:, 0] * weight[0]) + weight[:1], dtype[M, 8]
    )
    expected = x * weight[0] / dtype(2) + weight[:1]
    (program := lm.compile(source)).save(tmp_path / "a.lam")
    (tmp_path / "a.mlir").write_text(program.ir("graph"))
    others = lm.load(tmp_path / "a.lam"), lm.compile(tmp_path / "a.mlir")
    for each in (program, *others, lm.compile(source, backends=[CBackend()])):
        assert_identical(each(x), expected)


def test_bfloat16_files_on_the_command_line(tmp_path):
    (tmp_path / "a.mlir").write_text(lm.compile(as_graph(lambda x: x * 2, bf16[N])).ir("graph"))
    np.save(tmp_path / "x.npy", np.ones(2, bf16.numpy))
    model, x, y = (str(tmp_path / name) for name in ("a.mlir", "x.npy", "y.npy"))
    assert cli.main(["run", model, "--input", x, "-o", y]) == 0
    assert np.load(y).view(bf16.numpy).tolist() == [2, 2]


def moves(x, at):
    """Masked loads and stores, a stride, a transpose, a select and a gather."""
    padded = ops.pad(x, ((0, 0), (1, 2)), constant_values=-3)
    return padded, x[:, ::2], x.T, ops.where(x > 0, x, x[:1]), ops.take(x, at, 1)


@pytest.mark.parametrize("dtype", [f16, pytest.param(bf16, marks=thorough)], ids=str)
def test_moves_keep_every_bit(dtype):
    x, at = every(dtype).reshape(-1, 32)[:, :29], np.int64([3, 0, 28] * 7)
    results = lm.compile(as_graph(moves, dtype[M, N], lm.i64[K]))(x, at)
    with np.errstate(invalid="ignore"):
        chosen = np.where(x > 0, x, x[:1])
    padded = np.pad(x, ((0, 0), (1, 2)), constant_values=-3)
    for actual, expected in zip(results, (padded, x[:, ::2], x.T, chosen, x[:, at]), strict=True):
        np.testing.assert_array_equal(actual.view(np.uint16), expected.view(np.uint16))


@both
@pytest.mark.parametrize("way", ["no f16c", "c"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_integer_forms_round_as_the_instructions_do(dtype, way):
    HOST.require()
    if way == "no f16c" and platform.machine() != "x86_64":
        pytest.skip("it is for x86-64")
    source = as_graph(lambda a, b: (a.astype(f32), b.astype(dtype)), dtype[N], f32[M])
    options = {"backends": [CBackend()]} if way == "c" else {"target": "x86_64-linux-gnu"}
    wide = every(dtype).astype(np.float32)
    near = (wide.view(np.int32)[:, None] + np.int32([0, 0xFFF, 0x1000, 0x8000, 0x8001])).view("f4")
    near = np.append(near, wide[:-1] / 2 + wide[1:] / 2)
    widened, narrowed = lm.compile(source, **options)(every(dtype), near)
    assert_identical(widened, wide)
    assert_identical(narrowed, near.astype(dtype.numpy))


@lm.operator
def flushed(x):
    return lm.compute(x.shape, lambda i: Scalar(Apply(bf16, TRUNCF_FTZ, (x[i].expr,)), bf16))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_flushing_conversion_differs_only_in_subnormals():
    bits = every(bf16).astype(np.float32).view(np.int32)
    x = (bits[:, None] + np.int32([0, 0x7FFF, 0x8000, 0x8001])).view(np.float32).ravel()
    actual, expected = lm.compile(as_graph(flushed, f32[N]))(x), x.astype(bf16.numpy)
    is_flushed = (abs(x) < np.finfo(np.float32).tiny) & (actual == 0)
    assert_identical(actual[~is_flushed], expected[~is_flushed])


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("x86_64-linux-gnu:x86-64-v3", ["vcvtph2ps", "vcvtps2ph"]),
        pytest.param("aarch64-linux-gnu", ["fcvtl", "fcvtn"], marks=thorough),
        ("x86_64-linux-gnu", []),
        pytest.param("armv7-linux-gnueabihf", [], marks=thorough),
        pytest.param("riscv64-linux-gnu", [], marks=thorough),
    ],
)
def test_conversions_are_instructions_and_never_calls(target, instructions):
    def function(a, b, c):
        return ops.maximum(a * a, -a), (b + b).astype(f64), c.astype(f16), c.astype(bf16)

    text = lm.compile(as_graph(function, f16[64], bf16[64], f64[64]), target=target).ir("asm")
    assert all(name in text for name in instructions)
    assert not re.search(
        r"__(extend[hb]f|trunc[sd]f[hb]f|gnu_[fh]2[fh]|aeabi_[fdh]2h|aeabi_h2f)", text
    )
