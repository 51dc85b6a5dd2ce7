"""Long chains give right results from short sizes and indices, and from IR in proportion."""

import os
import random
from functools import reduce

import numpy as np
import onnx.parser
import pytest
from c_programs import HOST
from graphs import M, N, as_graph, assert_same, random_array

import lamina as lm
from lamina import f32, ops
from lamina.ops.library import LIBRARY


def chain(step, length):
    return lambda x: reduce(lambda y, _: step(y), range(length), x)


def longest_line(text):
    return max(len(line) for line in text.splitlines() if "lamina.target" not in line)


def pad(x, widths):
    return (np.pad if isinstance(x, np.ndarray) else ops.pad)(x, widths)


VIEWS = {
    "shuffles": lambda x: x.reshape((-1, 4, 6)).transpose(0, 2, 1).reshape((-1, 24)),
    "transposed reshapes": lambda x: x.T.reshape(x.shape),
    "slices by length": lambda x: x[x.shape[0] // 16 :][::-1],
    "pads and strides": lambda x: pad(x, ((9, 2), (0, 0)))[::2],
    "strides alone": lambda x: x[:: 2**20],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_chain_of_views(name):
    function = chain(VIEWS[name], 12)
    program = lm.compile(as_graph(function, f32[N, 24]))
    assert longest_line(program.ir("loop")) < 8000
    for rows in (0, 1, 5, 300):
        assert_same(program(x := random_array((rows, 24))), function(x))


def test_a_short_chain_of_views_is_one_copy_with_a_known_shape():
    program = lm.compile(as_graph(chain(VIEWS["slices by length"], 2), f32[N]))
    assert program.stats(N=100).kernels == 1 and "capacity" not in repr(program)


SHRINK = chain(lambda x: x[x.shape[0] // 8 :], 8)


def test_a_long_size_is_one_size_wherever_it_appears():
    def both(x, c):
        rows = lm.loop(lambda step: SHRINK(x) * step, count=2)
        return lm.cond(c, lambda: rows + SHRINK(x), lambda: rows)

    program, x = lm.compile(as_graph(both, f32[N], lm.bool_[()])), random_array(100)
    assert program.ir("graph").count("graph.if") == 1
    assert_same(program(x, np.array(True)), np.stack([SHRINK(x), 2 * SHRINK(x)]))


def test_a_called_graph_with_a_long_size_is_exported_with_planned_memory(tmp_path):
    HOST.require()
    inner = as_graph(SHRINK, f32[M])
    program = lm.compile(as_graph(lambda x: ops.sum(ops.cumsum(inner(x), 0)), f32[N]), threads=1)
    x = random_array(100)
    assert_same(program(x), np.asarray(np.cumsum(SHRINK(x)).sum()))
    program.export(tmp_path, "net")
    assert "malloc" not in (tmp_path / "net.ll").read_text()


def test_long_arithmetic_on_a_shape_is_left_to_the_program():
    rounds = "".join(
        f"h{n} = Div(s{n}, two) m{n} = Mod(s{n}, two) s{n + 1} = Sub(s{n}, m{n}) "
        if n % 2
        else f"h{n} = Div(s{n}, two) m{n} = Mod(h{n}, two) s{n + 1} = Add(s{n}, m{n}) "
        for n in range(30)
    )
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[n] x) => (int64[1] s30) {{
            two = Constant<value_ints = [2]>() s0 = Shape(x) {rounds} }}""")
    program = lm.compile(model)
    for length in (0, 7, 10):
        size = length
        for n in range(30):
            size += -(size % 2) if n % 2 else size // 2 % 2
        assert program(np.zeros(length, np.float32)).tolist() == [size]


def test_many_sizes_that_broadcast():
    specs = [f32[lm.dim(f"n{n}")] for n in range(36)]
    program = lm.compile(as_graph(lambda *xs: reduce(ops.add, xs), *specs))
    for lengths in ([3, 1] * 18, [1] * 35 + [4], [4] + [1] * 35, [1] * 36, [1, 0] * 18):
        arrays = [np.arange(n, length + n, dtype=np.float32) for n, length in enumerate(lengths)]
        assert_same(program(*arrays), reduce(np.add, arrays))
    for lengths in ([2, 3] + [1] * 34, [2] + [1] * 34 + [3]):
        with pytest.raises(lm.InputError, match="must broadcast together"):
            program(*(np.ones(length, np.float32) for length in lengths))


def nested_branches(x, depth):
    deeper = (lambda y: nested_branches(y[1:], depth - 1)) if depth > 1 else (lambda y: -y)
    return lm.cond(x[0] > 0, deeper, lambda y: y[::2], x)


def branches_in_a_row(x, count):
    return chain(lambda y: lm.cond(y[0] > 0, lambda: y[1:], lambda: y[::-2]), count)(x)


def nested_loops(x, depth):
    def step(_, y):
        return (nested_loops(y, depth - 1) if depth > 1 else y) / 2 - 1, y[0]

    last, rows = lm.loop(step, x, condition=lambda y: y[0] > 1)
    return last + ops.sum(rows) / 8


@pytest.mark.parametrize("family", [nested_branches, branches_in_a_row, nested_loops])
def test_control_flow_is_traced_in_proportion(family):
    def size(length):
        return len(str(as_graph(lambda x: family(x, length), f32[N]).module(LIBRARY)))

    assert size(30) < 15 * size(3)


def interpreted(family, monkeypatch, x, length):
    """The same function, with Python's own control flow."""

    def loop(body, state, condition):
        rows = []
        while condition(state):
            state, row = body(len(rows), state)
            rows.append(row)
        return state, np.float32(rows)

    with monkeypatch.context() as patch:
        patch.setattr(lm, "cond", lambda test, a, b, *xs: (a if test else b)(*xs))
        patch.setattr(lm, "loop", loop)
        patch.setattr(ops, "sum", np.sum)
        return family(x, length)


@pytest.mark.parametrize("family", [nested_branches, branches_in_a_row, nested_loops])
def test_control_flow_that_shares_its_bodies(family, monkeypatch):
    program = lm.compile(as_graph(lambda x: family(x, 3), f32[N]))
    for start in ([9, 8, 7], [5, 4, -1], [2, -3, 1], [-1, 0, 0]):
        x = np.float32([*start, *range(-10, 11)])
        assert_same(program(x), interpreted(family, monkeypatch, x, 3))


def random_view(rng):
    a, b, step = rng.randrange(3), rng.randrange(3), rng.choice((-2, -1, 2))
    return rng.choice(
        (
            lambda x: x[a : x.shape[0] - b],
            lambda x: x[::step],
            lambda x: x[x.shape[0] // (4 + a) :],
            lambda x: pad(x, ((a, 4 * b), (0, 0))),
            lambda x: x.T.reshape(x.shape),
            lambda x: x.reshape((x.shape[0], 2, 3)).transpose(0, 2, 1).reshape(x.shape),
            lambda x: x * 2 + x[:, :1],
        )
    )


FIRST_SEED = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAMINA_FUZZ", "2"))))
def test_random_chains_of_views(seed):
    rng = random.Random(FIRST_SEED + seed)
    steps = [random_view(rng) for _ in range(20)]

    def function(x):
        return reduce(lambda y, step: step(y), steps, x)

    program = lm.compile(as_graph(function, f32[N, 6]))
    for rows in (0, 1, 7, 200):
        assert_same(program(x := random_array((rows, 6))), function(x))
