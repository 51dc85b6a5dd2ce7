"""A pattern knows an operator or a kernel by what it is, and not by its name."""

import numpy as np
import pytest
from graphs import as_graph

import lamina as lm
from lamina import f32, ops, pattern

X = np.float32([-1, 9])


def capped(limit):
    @lm.operator
    def relu(x):
        return ops.clip(x, 0, limit)

    return relu


def scaler(factor):
    @lm.kernel
    def scale(x: f32[2], y: f32[2]):
        y[:] = x * factor

    return scale


def negating(operator):
    rule = pattern.rewrite("negate", pattern.op(operator), lambda x, *others: -x)
    return [lm.Extension(passes=[rule])]


@pytest.mark.parametrize("wanted", [ops.relu, "relu"])
def test_the_librarys_operator(wanted):
    graph = as_graph(lambda x: (capped(6)(x), ops.relu(x)), f32[2])
    results = lm.compile(graph, extensions=negating(wanted))(X)
    assert [each.tolist() for each in results] == [[0, 6], [1, -9]]


def test_a_users_operator():
    six, three = capped(6), capped(3)
    graph = as_graph(lambda x: (six(x), three(x), ops.relu(x)), f32[2])
    results = lm.compile(graph, extensions=negating(three))(X)
    assert [each.tolist() for each in results] == [[0, 6], [1, -9], [0, 9]]


def test_a_kernel():
    double, triple = scaler(2), scaler(3)
    graph = as_graph(lambda x: [lm.call(k, x, out=f32[2]) for k in (double, triple)], f32[2])
    results = lm.compile(graph, extensions=negating(triple))(X)
    assert [each.tolist() for each in results] == [[-2, 18], [1, -9]]


def test_text_keeps_the_full_name(tmp_path):
    @lm.operator
    def relu(x):
        return x + 1

    graph = as_graph(lambda x: (capped(6)(x), relu(x)), f32[2])
    (path := tmp_path / "a.mlir").write_text(lm.compile(graph).ir("graph"))
    results = lm.compile(path, extensions=negating(relu))(X)
    assert [each.tolist() for each in results] == [[0, 6], [1, -9]]
