"""A default schedule never fails on a valid program."""

import re

import numpy as np
import pytest
from graphs import K, M, N, as_graph, check, for_unit
from onnx_models import parsed

import lamina as lm
from lamina import f32, ops
from lamina.passes.schedule.cpu import processor

SIZES = [{"M": 5, "N": 7, "K": 16}, {"M": 70, "N": 33, "K": 3}]


def attention(xp, q, k, v):
    powers = xp.exp(q @ k.T * 0.1)
    return powers / xp.sum(powers, axis=-1, keepdims=True) @ v


ROLES = {
    "keys as values": lambda xp, q, k: attention(xp, q, k, k),
    "all one": lambda xp, q, k: attention(xp, k, k, k),
    "queries as values": lambda xp, q, k: attention(xp, k, q, q[::-1]),
    "transposed values": lambda xp, q, k: attention(xp, q.T, q.T, q.T),
}


@pytest.mark.parametrize("name", ROLES)
def test_one_tensor_in_several_roles_of_attention_stores_no_scores(name):
    stats = check(ROLES[name], [f32[M, K], f32[N, K]], *SIZES).stats(M=2048, N=2048, K=64)
    assert stats.kernels == 1
    assert stats.workspace_bytes < 4 * 2048 * 2048


@pytest.mark.parametrize("broken", [["tiles", "chain"], ["tiles", "chain", "rows"]])
def test_a_rule_that_does_not_apply_gives_way(broken, monkeypatch, tmp_path):
    def refuse(*_):
        raise lm.ScheduleError("it does not apply")

    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path))
    for name in broken:
        monkeypatch.setattr(processor, f"schedule_{name}", refuse)
    check(lambda xp, q, k: attention(xp, q, k, k) @ q.T, [f32[M, K], f32[N, K]], *SIZES)


def test_two_stages_may_each_cache_one_operand():
    source = as_graph(lambda q, k: attention(ops, q, k, k[:, ::2]), f32[M, K], f32[N, K])
    (schedule,) = lm.compile(source).schedules.values()
    assert str(schedule).count("cache_read(1,") == 2
    q, k = np.ones((3, 4), np.float32), np.ones((5, 4), np.float32)
    np.testing.assert_allclose(lm.compile(source, schedule=schedule)(q, k), 1, rtol=1e-6)


@pytest.mark.parametrize("unit", ["avx2", "avx512"])
def test_a_deep_product_with_one_column_copies_slices_of_it(unit):
    program = lm.compile(for_unit(as_graph(ops.matmul, f32[M, K], f32[K, N]), unit))
    assert program.stats(M=20, K=10**7, N=1).workspace_bytes < 4 * 10**7


def test_one_query_holds_one_row_of_scores():
    source = as_graph(lambda q, k: attention(ops, q, k, k), f32[M, 4], f32[N, 4])
    program = lm.compile(source, threads=2)
    one, many = (program.stats(M=rows, N=10**6).workspace_bytes for rows in (1, 64))
    assert 5 * one < many


def test_a_loop_is_not_split_by_its_own_extent():
    program = lm.compile(
        parsed("""(int32[n,10,m] x, int64[3] starts, int64[3] ends) => (int32[] y)
            <int64[3] axes = {0, 1, 2}, int64[3] steps = {-1, -3, -2}> {
            y = Slice(x, starts, ends, axes, steps) }""")
    )
    x = np.arange(200, dtype=np.int32).reshape(4, 10, 5)
    actual = program(x, np.int64([20, 10, 4]), np.int64([0, 0, 1]))
    np.testing.assert_array_equal(actual, x[20:0:-1, 10:0:-3, 4:1:-2])


def test_a_task_of_attention_is_a_function_of_its_own():
    source = as_graph(lambda q, k: attention(ops, q, k, k), f32[256, 32], f32[64, 32])
    assert re.search(r"call .*@lamina\S+\.single", lm.compile(source).ir("ll"))


def test_a_register_tile_stores_nothing_while_it_sums():
    product = as_graph(lambda a, b: a @ b, f32[M, K], f32[K, N])
    text = lm.compile(product, target="x86_64-linux-gnu:x86-64-v3").ir("ll")
    blocks = re.findall(r"^(\S+):.*\n((?:  .*\n)+)", text, re.MULTILINE)
    loops = [body for name, body in blocks if re.search(rf"label %{re.escape(name)}\b", body)]
    tiles = [body for body in loops if body.count("llvm.fmuladd.v8f32") >= 8]
    assert tiles
    assert not any(" store " in body for body in tiles)


def test_an_axis_that_is_empty_at_the_sizes_that_the_rules_assume():
    cases = {"M": 3, "N": 300}, {"M": 20, "N": 5}
    check(lambda xp, x: (x[:, 64:].T, x[:, : x.shape[1] // 128].T), [f32[M, N]], *cases)
