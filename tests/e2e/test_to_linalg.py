"""Graphs that are written out as `linalg`, run by MLIR, and compiled again by Lamina."""

import numpy as np
import pytest
from commands import status
from mlir_runner import (
    QUICK,
    as_linalg,
    assert_same,
    lamina_results,
    mlir_opt,
    mlir_results,
    needs_mlir,
)
from onnx_models import Net

import lamina as lm
from lamina import f16, f32, i8, i32, i64, ops, u8

pytestmark = needs_mlir

M, N = lm.dim("M", min=1), lm.dim("N", min=1)
RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((8, 24), np.float32)
FILTERS = RANDOM.standard_normal((3, 2, 3, 3), np.float32)
X = RANDOM.standard_normal((5, 8), np.float32)


@lm.graph
def attention(x: f32[M, 8], rows: i64[N]):
    q, k, v = (y.reshape(N, 2, 4).transpose(1, 0, 2) for y in ops.split(x[rows] @ W, 3, axis=1))
    mixed = ops.softmax(q @ k.transpose(0, 2, 1)) @ v
    return ops.layer_norm(mixed.transpose(1, 0, 2).reshape(N, 8), [8])


@lm.graph
def windows(x: f32[1, 2, M, 2 * N]):
    y = ops.conv(x, FILTERS, padding=1, stride=(1, 2))
    return (
        ops.max_pool(ops.pad(y, 1), 2),
        ops.concatenate([x[0, 0, ::-1], x[0, 1]]),
        ops.argmax(x, 2),
    )


@lm.graph
def total_rules(a: i32[M], b: i32[M], x: f32[M], h: f16[M]):
    return a // b, a % b, a << b, a >> b, x.astype(i8), h * h + 1


@lm.graph
def control(x: f32[M, 8]):
    y = lm.cond(x.sum() > 0, lambda: x * 2, lambda: x[:1] - 1)
    last, rows = lm.loop(lambda n, h: (h + x[n], h * 2), x[0], count=M)
    (small,) = lm.loop(lambda n, h: (h / 2,), x, condition=lambda h: abs(h).max() > 0.1)
    return y, last, rows, small


@lm.graph
def kernels(x: f32[M, 8], places: i64[M, 8]):
    return ops.scatter(x, 1, places, x, "sum"), ops.cumsum(x, 1)


INTEGERS = np.int32([[-(2**31), 7, -7, 9, 1], [-1, 0, 2, 40, -3]])
CASES = {
    attention: (X, np.int64([4, -1, 0])),
    windows: (RANDOM.standard_normal((1, 2, 4, 6), np.float32),),
    total_rules: (*INTEGERS, np.float32([np.nan, 1e9, -1e9, -3.7, 127]), X[:, 0].astype("f2")),
    control: (X,),
    kernels: (X, RANDOM.integers(-8, 8, (5, 8))),
}


@pytest.mark.parametrize("graph", CASES, ids=lambda graph: graph.name)
def test_mlir_and_lamina_both_run_what_is_written(graph):
    inputs, text = CASES[graph], as_linalg(graph)
    expected = lm.compile(graph, **QUICK)(*inputs)
    expected = expected if isinstance(expected, tuple) else [expected]
    assert_same(mlir_results(text, inputs), expected, 1e-5, 1e-5)
    assert_same(lamina_results(mlir_opt(text), inputs, **QUICK), expected, 1e-5, 1e-5)


def test_mlir_runs_kernels_with_jumps_and_sizes_from_data():
    @lm.graph
    def chosen(x: f32[M, 8]):
        return *ops.topk(x, 3), *ops.nonzero(x > 0)

    expected = [-np.sort(-X)[:, :3], np.argsort(-X)[:, :3], *np.nonzero(X > 0)]
    assert_same(mlir_results(as_linalg(chosen), [X]), expected)


def test_unsigned_types_and_packed_products_come_back():
    weights = RANDOM.integers(-128, 128, (8, 3), np.int8)

    @lm.graph
    def product(x: u8[M, 8]):
        return ops.matmul_integer(x, weights), x // 3

    x = RANDOM.integers(0, 256, (2, 8), np.uint8)
    found = lamina_results(mlir_opt(as_linalg(product)), [x], **QUICK)
    assert_same(found, [x.astype(np.int32) @ weights, x // 3])


def test_a_model_keeps_its_checks_through_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net()
    x, rows = net.input("x", ["m", "k"]), net.input("rows", ["m"], np.int64)
    net.output("Gather", x, rows)
    (tmp_path / "model.onnx").write_bytes(net.model().SerializeToString())
    assert status("lamina-opt model.onnx -p convert-graph-to-linalg -o model.mlir") == 0
    program = lm.compile("model.mlir")
    assert np.array_equal(program(x=X, rows=np.arange(5)[::-1]), X[::-1])
    with pytest.raises(lm.InputError, match=r"input 1 must be i64\[m\]"):
        program(X, np.arange(4))
    with pytest.raises(lm.InputError, match="out of range"):
        program(X, np.arange(1, 6))


def test_a_primitive_with_no_upstream_op_is_refused():
    twice = lm.primitive("twice", [f32], f32, evaluate=lambda x: 2 * x, c="2 * {0}")

    @lm.graph
    def uses(x: f32[M]):
        return twice(x)

    with pytest.raises(lm.CompileError, match="no op for the primitive 'twice'"):
        as_linalg(uses)
