"""Branches and loops in graphs, and in ONNX models."""

import numpy as np
import onnx
import onnxruntime
import pytest
from c_programs import HOST
from graphs import M, N, as_graph, as_tuple, assert_same, random_array

import lamina as lm
from lamina import bool_, f32, i64, ops
from lamina.backends.c import CBackend

W = random_array((8, 8)) / 3


@lm.graph
def recurrence(xs: f32[N, M, 8], halves: bool_[()]):
    def step(t, hidden):
        new = ops.tanh(hidden @ W + xs[t])
        return lm.cond(halves, lambda: new / 2, lambda: new), ops.sum(new, 1)

    return lm.loop(step, ops.zeros((M, 8), f32), count=N)


def check_recurrence(program):
    for length, halves in ((0, True), (1, False), (5, True)):
        xs, hidden, sums = random_array((length, 3, 8)), np.zeros((3, 8), np.float32), []
        for x in xs:
            sums.append((hidden := np.tanh(hidden @ W + x)).sum(1))
            hidden /= 1 + halves
        last, stacked = program(xs, np.array(halves))
        assert_same(last, hidden)
        assert_same(stacked, np.array(sums, np.float32).reshape(length, 3))


def test_a_branch_in_a_loop_with_weights_and_outer_tensors():
    check_recurrence(lm.compile(recurrence))


@pytest.mark.parametrize("phase", ["graph", "loop", "device"])
def test_each_phase_parses_again(phase, tmp_path):
    (tmp_path / "a.mlir").write_text(lm.compile(recurrence).ir(phase))
    check_recurrence(lm.compile(tmp_path / "a.mlir"))


def test_a_back_end_takes_part_of_a_body():
    HOST.require()
    check_recurrence(program := lm.compile(recurrence, backends=[CBackend(only=["matmul"])]))
    assert len(program.regions) == 1


def test_only_the_chosen_branch_runs_or_is_checked():
    source = as_graph(
        lambda x, i, c: lm.cond(c, lambda: x[3] + x[i], lambda: ops.sum(x)),
        f32[N],
        i64[()],
        bool_[()],
    )
    program, x = lm.compile(source), np.float32([1, 2])
    assert program(x, np.array(9), np.array(False)) == 3
    with pytest.raises(lm.InputError, match="index 3 must be in range"):
        program(x, np.array(0), np.array(True))


def test_branches_of_different_shapes():
    def choose(x, c):
        return lm.cond(c, lambda x: ops.compress(x > 0, x), lambda x: ops.tile(x, 2), x) + 1

    program, x = lm.compile(as_graph(choose, f32[N], bool_[()])), np.float32([1, -2, 3])
    assert program(x, np.array(True)).tolist() == [2, 4]
    assert program(x, np.array(False)).tolist() == [2, -1, 4] * 2


@pytest.mark.parametrize("count", [None, 200, 5])
def test_a_loop_that_data_ends(count):
    def collatz(n):
        def step(_, n):
            return ops.where(n % 2 == 0, n // 2, 3 * n + 1), n

        return lm.loop(step, n, count=count, condition=lambda n: n != 1)

    program = lm.compile(as_graph(collatz, i64[()]))
    for start, path in ((1, [1]), (6, [6, 3, 10, 5, 16, 8, 4, 2, 1])):
        last, seen = program(np.array(start))
        assert [*seen, last] == path[: count and count + 1]


def test_a_state_that_swaps_and_a_count_from_data():
    def fibonacci(n):
        return lm.loop(lambda _, a, b: (b, a + b), 0, 1, count=n)[0]

    program = lm.compile(as_graph(fibonacci, i64[()]))
    assert [program(np.array(n)) for n in (-3, 0, 1, 10)] == [0, 0, 1, 55]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: lm.cond(x[0] > 0, lambda: x, lambda: x[0]), "must agree in rank"),
        (lambda x: lm.cond(x[0] > 0, lambda: x, lambda: x > 0), "in number and dtype"),
        (lambda x: lm.cond(x[0], lambda: x, lambda: x), "must be one bool"),
        (lambda x: lm.loop(lambda _, y: y[None], x, count=3), "must keep its type"),
        (lambda x: lm.loop(lambda _, y: y, x), "needs a count, a condition"),
        (lambda x: lm.loop(lambda _: ops.flatnonzero(x), count=2), "a size from its data"),
        (
            lambda x: lm.operator(lambda x: lm.loop(lambda _, y: y, x, count=2))(x),
            "belongs in a graph",
        ),
        (nested := lambda x: lm.cond(x[0] > 0, nested, nested, x), "nested more than 128 deep"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(lm.CompileError, match=rf"test_control_flow.py:\d+: .*{message}"):
        lm.compile(as_graph(function, f32[4]))


MODELS = {
    "if": """f (float[n] x, int64 k) => (float[?] y) {
        zero = Constant<value_int = 0>()  c = Greater(k, zero)
        y = If(c) <then_branch = a () => (float[?] t) { t = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float[?] e) { e = Neg(x) }> }""",
    "for": """f (float[n] x, int64 k) => (float[n] y, float[?, n] ys) {
        y, ys = Loop(k, "", x) <body = b (int64 i, bool c, float[n] v)
                => (bool d, float[n] w, float[n] r) {
            d = Identity(c)  j = Cast<to = 1>(i)  w = Add(v, j)  r = Mul(w, x) }> }""",
    "while": """f (float[n] x, int64 k) => (int64 y, int64[?] ys) {
        one = Constant<value_int = 1>()  go = Greater(k, one)
        y, ys = Loop("", go, k) <body = b (int64 i, bool c, int64 v) => (bool d, int64 w, int64 r) {
            w = Sub(v, one)  d = Greater(w, one)  r = Mul(i, w) }> }""",
    "scan": """f (float[n] x, int64 k) => (float[2] y, float[2, n] ys) {
        axes = Constant<value_ints = [0]>()  row = Unsqueeze(x, axes)
        m = Concat<axis = 0>(row, row)
        start = Constant<value_floats = [1.0, 2.0]>()
        y, ys = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                     scan_output_axes = [-1], scan_output_directions = [1],
                     body = b (float[2] s, float[2] e) => (float[2] t, float[2] u) {
            t = Add(s, e)  u = Mul(t, e) }>(start, m) }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_onnx_beside_onnx_runtime(name):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + MODELS[name])
    program, session = lm.compile(model), onnxruntime.InferenceSession(model.SerializeToString())
    for n, k in ((1, 2), (5, 4), *[(3, 0)] * (name == "if")):
        feed = {"x": random_array(n), "k": np.array(k)}
        for actual, expected in zip(
            as_tuple(program(**feed)), session.run(None, feed), strict=True
        ):
            assert_same(actual, expected)


@pytest.mark.parametrize(
    "test",
    [
        lambda t: t % 2 == 0,
        lambda t: t != 1,
        lambda t: t > 1,
        lambda t: (t >= 1) & (t < 3),
        lambda t: (t == 0) | (t == 3),
    ],
)
def test_a_step_compares_as_the_program_runs(test):
    def body(t, h):
        return lm.cond(test(t), lambda: h * 2, lambda: h + 1) + ops.where(
            test(t), np.float32(0.5), 0
        )

    expected = 1
    for t in range(4):
        expected = expected * 2 + 0.5 if test(t) else expected + 1
    source = as_graph(lambda x: lm.loop(body, x, count=4), f32[()])
    assert lm.compile(source)(np.float32(1)) == expected


def test_a_dim_compares_as_the_program_runs():
    program = lm.compile(as_graph(lambda x: lm.cond(N == 3, lambda: x + 1, lambda: x), f32[N]))
    assert [program(np.zeros(n, np.float32)).sum() for n in (2, 3, 4)] == [0, 3, 0]


def test_python_cannot_branch_on_a_step():
    def body(t, h):
        return h + 1 if t == 0 else h

    with pytest.raises(lm.CompileError, match=r"Python cannot branch.*use lm.cond"):
        lm.compile(as_graph(lambda x: lm.loop(body, x, count=4), f32[()]))
