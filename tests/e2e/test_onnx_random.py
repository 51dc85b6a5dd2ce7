"""Random operators: their distributions, and what their numbers do and do not depend on."""

import math

import numpy as np
import pytest
from c_programs import HOST
from onnx import TensorProto
from onnx_models import Net, parsed

import lamina as lm
from lamina.driver.compare import compare

COUNT = 20_000
LIMIT = 2 / math.sqrt(COUNT)
"""A true sample's distribution is further than this from the exact one in 1 of 1,500 trials."""


def distance(sample, cdf):
    """Kolmogorov and Smirnov's statistic."""
    values = np.sort(sample.ravel().astype(float))
    return np.abs(cdf(values) - (np.arange(values.size) + 0.5) / values.size).max()


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_distributions(dtype):
    net = Net()
    x = net.input("x", ["N", 4], dtype)
    net.output("RandomUniformLike", x, low=-1.0, high=3.0)
    net.output("RandomNormalLike", x, mean=1.0, scale=2.0)
    net.output("Bernoulli", x)
    net.output("Multinomial", net.node("Log", x), sample_size=4, dtype=TensorProto.INT64)
    net.output("Dropout", x, 0.25, True, outputs=2)
    chances = np.tile(np.array([0, 0.2, 0.8, 1], dtype), (COUNT // 4, 1))
    uniform, normal, flips, classes, dropped, mask = lm.compile(net.model())(chances, seed=1)
    assert {x.dtype for x in (uniform, normal, flips, dropped)} == {np.dtype(dtype)}
    assert -1 <= uniform.min() <= uniform.max() < 3
    assert distance(uniform, lambda x: (x + 1) / 4) < LIMIT
    assert distance(normal, lambda x: normal_cdf((x - 1) / 2)) < LIMIT
    assert abs(np.corrcoef(uniform.ravel(), normal.ravel())[0, 1]) < 2 * LIMIT
    assert abs(np.corrcoef(normal.ravel()[1:], normal.ravel()[:-1])[0, 1]) < 2 * LIMIT
    assert (flips[:, 0].any(), flips[:, 3].all()) == (False, True)
    np.testing.assert_allclose(flips.mean(0, float), chances[0], atol=2 * LIMIT)
    assert (classes.dtype, classes.shape, classes.min()) == (np.int64, chances.shape, 1)
    np.testing.assert_allclose(np.bincount(classes.ravel()) / COUNT, chances[0] / 2, atol=LIMIT)
    assert abs(mask.mean() - 0.75) < LIMIT
    np.testing.assert_allclose(dropped, chances * mask / 0.75, rtol=1e-3)


NOISE = """(float[N] x) => (float[N] a, float[N] b, float[3] fixed) {
    a = RandomUniformLike(x)
    b = RandomUniformLike(x)
    fixed = RandomUniform <shape = [3], seed = 5.0> ()
}"""


def test_the_numbers_follow_from_the_seed_and_the_position(tmp_path):
    program, x = lm.compile(parsed(NOISE), threads=2), np.zeros(100_000, np.float32)
    a, b, fixed = program(x, seed=7)
    assert program.run({"x": x[:3]}, seed=7)["a"].tolist() == a[:3].tolist()
    assert len({*a[:50], *b[:50]}) == 100
    program.save(tmp_path / "noise.lam")
    (tmp_path / "noise.mlir").write_text(program.ir("graph"))
    for other in (lm.load(tmp_path / "noise.lam"), lm.compile(tmp_path / "noise.mlir", threads=1)):
        assert other(x[:37], seed=7)[0].tolist() == a[:37].tolist()
        draws = [other(x[:4]), other(x=x[:4]), other(x[:4], seed=8)]
        assert len({tuple(a[:4]), *(tuple(each[0]) for each in draws)}) == 4
        assert all(each[2].tolist() == fixed.tolist() for each in draws)
    with pytest.raises(lm.InputError, match="'seed' is uint64, which cannot hold -1"):
        program(x, seed=-1)


def test_an_export_takes_the_seed_by_value(tmp_path):
    HOST.require()
    program = lm.compile(parsed(NOISE), threads=1)
    program.export(tmp_path, source=True)
    source = r"""#include <stdio.h>
    #include <stdlib.h>
    #include "model.h"
    int main(void) {
      float x[2] = {0}, a[2], b[2], fixed[3];
      int status = model(2, x, 7, a, b, fixed, malloc(model_workspace_size(2)));
      printf("%.9g %.9g", a[0], a[1]);
      return status;
    }"""
    expected = program(np.zeros(2, np.float32), seed=7)[0]
    for file in ("model.o", "model.c"):
        assert np.float32(HOST.run(tmp_path, source, file, "-lm").split()).tolist() == [*expected]


def test_each_turn_of_each_loop_and_each_call_of_a_function_draws_its_own():
    text = """(float[3] seed) => (float[2, 4, 3] y, float[3] p, float[3] q) {
        two = Constant <value = int64 {2}> ()
        four = Constant <value = int64 {4}> ()
        y = Loop(two, "") <body = outer (int64 i, bool c) => (bool c, float[4, 3] rows) {
            rows = Loop(four, "") <body = inner (int64 j, bool d) => (bool d, float[3] row) {
                row = local.Noise(seed)
            }>
        }>
        p = local.Noise(seed)
        q = local.Noise(seed)
    }
    <domain: "local", opset_import: ["": 21]> Noise (x) => (y) { y = RandomUniformLike(x) }"""
    results = lm.compile(parsed(text)).run({"seed": np.zeros(3, np.float32)}, seed=0).values()
    assert len({number for each in results for number in each.ravel()}) == 30


def test_a_key_that_is_out_of_range():
    @lm.graph
    def noisy(x: lm.f32[2]):
        return x + lm.ops.random_uniform(-1, x.shape)

    with pytest.raises(lm.CompileError, match="a random key is one u64, which cannot hold -1"):
        lm.compile(noisy)


def test_a_comparison_draws_the_same_numbers_on_both_sides():
    text = "(float[2] x) => (float[2] y) { r = RandomUniformLike(x) y = Add(r, x) }"
    compare(parsed(text), np.zeros(2, np.float32), backends=["c"])


def test_dropout_needs_a_seed_only_if_it_may_train():
    net = Net()
    net.output("Dropout", net.input("x", [50]), 0.5, False)
    assert "seed" not in repr(lm.compile(net.model()))
    net.output("Dropout", "x", 0.5, net.input("training", [], bool))
    program, x = lm.compile(net.model()), np.ones(50, np.float32)
    assert {*program(x, False)[1]} == {1}
    assert {*program(x, True, seed=0)[1]} == {0, 2}


def test_a_random_number_cannot_decide_an_axis():
    text = """(float[2, 2] x) => (float[2] y) {
        chance = Constant <value = float[1] {0.5}> ()
        axes = Bernoulli <dtype = 7> (chance)
        y = ReduceSum <keepdims = 0> (x, axes)
    }"""
    with pytest.raises(lm.CompileError, match="needs its input 1 at compile time"):
        lm.compile(parsed(text))
