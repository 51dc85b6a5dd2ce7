"""`ops.attention` and its schedules, beside the formula in float64."""

import os
import re

import numpy as np
import pytest
from graphs import K, M, N, as_graph, assert_same, for_unit, random_array

import lamina as lm
from lamina import f16, f32, ops


def formula(query, key, value, visible):
    group = query.shape[1] // key.shape[1]
    key, value = (np.repeat(np.float64(x), group, 1) for x in (key, value))
    weights = np.exp(query @ key.mT / query.shape[-1] ** 0.5) * visible
    return np.float32(weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1e-300))


def causal(query, key, value):
    return ops.attention(query, key, value, is_causal=True)


def operands(heads, shared, queries, keys, size):
    shapes = (2, heads, queries, size), (2, shared, keys, size), (2, shared, keys, size)
    return [random_array(shape, seed=n) for n, shape in enumerate(shapes)]


SHAPES = [("avx512", 6, 24), ("avx2", 2, 8), ("avx2", 22, 80), ("avx512", 8, 128)]


@pytest.mark.parametrize(
    ("unit", "heads", "size"), SHAPES if os.environ.get("LAMINA_EVERY_ATTENTION") else SHAPES[:1]
)
def test_causal_attention_of_any_lengths(unit, heads, size):
    specs = f32[2, heads, M, size], f32[2, 2, N, size], f32[2, 2, N, size]
    program = lm.compile(for_unit(as_graph(causal, *specs), unit))
    assert program.stats(M=64, N=64).kernels == 1
    for queries, keys in ((1, 1), (1, 1700), (70, 70), (37, 1650), (150, 20), (3, 0), (0, 3)):
        arrays = operands(heads, 2, queries, keys, size)
        assert_same(program(*arrays), formula(*arrays, np.tri(queries, keys, keys - queries)))

    # A token's result is the same whatever comes after it.
    query, key, value = operands(heads, 2, 70, 80, size)
    expected = program(query, key, value)
    key[:, :, 43:], value[:, :, 43:] = np.nan, np.inf
    result = program(query, key, value)
    np.testing.assert_array_equal(result[:, :, :33], expected[:, :, :33])
    assert np.isnan(result[:, :, 33:]).all()


def test_a_block_of_queries_computes_no_scores_past_its_last_key():
    specs = f32[1, 6, 256, 16], f32[1, 2, 256, 16], f32[1, 2, 256, 16]
    text = lm.compile(as_graph(causal, *specs), threads=2).ir("loop")
    assert "parallel [#i1.o < 2, #i0 < 1, #i2.o < 8]" in text  # a task has three query heads
    assert re.search(r"loop.for \[#s0.i3.o < [^]]*#i2.o", text)


def test_many_threads_take_blocks_whose_height_depends_on_the_length():
    program = lm.compile(
        as_graph(lambda q, k: causal(q, k, k), f32[2, 4, M, 8], f32[2, 2, M, 8]), threads=16
    )
    for length in (5, 150, 700):
        query, key, _ = operands(4, 2, length, length, 8)
        assert_same(program(query, key), formula(query, key, key, np.tri(length)))


def test_scaling_the_keys_makes_no_copy_of_a_sessions_cache():
    @lm.graph
    def scores(queries: f32[3, 16], new: f32[1, 16], past: f32[N, 16]):
        present = ops.concatenate([past, new])
        return queries @ (present * 0.5).T, present

    program = lm.compile(scores, state={"past": "output1"})
    assert program.stats(N=10**5).workspace_bytes < 10**5
    queries, keys = random_array((3, 16)), random_array((5, 16), seed=1)
    assert_same(program.session(past=keys[:4])(queries, keys[4:]), queries @ keys.T / 2)


def test_a_mask_narrow_caches_and_a_symbolic_head_size():
    specs = f32[2, 4, M, K], f16[2, 1, N, K], f16[2, 1, N, K], lm.bool_[M, N]
    program = lm.compile(as_graph(ops.attention, *specs))
    for queries in (1, 9):
        query, *caches = operands(4, 1, queries, 21, 10)
        key, value, visible = *map(np.float16, caches), random_array((queries, 21), bool)
        visible[4:5] = False
        assert_same(program(query, key, value, visible), formula(query, key, value, visible))


@pytest.mark.parametrize(
    ("key", "mask", "message"),
    [
        (f32[1, 4, 5, 8], f32[5], "must be a multiple of"),
        (f32[1, 2, 5, 7], f32[5], "attention's key must be"),
        (f32[1, 2, 5, 8], f32[4], "must broadcast to"),
        (f32[1, 2, 5, 8], lm.i32[5], "holds bools or floats"),
    ],
)
def test_operands_that_do_not_fit(key, mask, message):
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(as_graph(ops.attention, f32[1, 6, 3, 8], key, key, mask))
