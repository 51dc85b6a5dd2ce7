"""Loops whose state changes its shape, and sequences as a loop's state."""

import numpy as np
import pytest
from c_programs import HOST
from decoders import Decoder
from graphs import M, N, as_graph, as_tuple, assert_same, random_array
from onnx_models import parsed, run_on_onnx_runtime
from stateful import EVERY

import lamina as lm
from lamina import f32, i64, ops

slow = pytest.mark.skipif(not EVERY, reason="`make state` runs it")


def test_a_greedy_decoder_as_one_loop():
    model = Decoder().search()
    program = lm.compile(model, threads=1)
    prompt = np.array([[0, 7, 1], [4, 4, 9]])
    stop = run_on_onnx_runtime(
        model, {"prompt": prompt[:1], "most": np.array(9), "stop": np.array(-1)}
    )[0][0, -1]
    for rows, most, end in (2, 150, -1), (1, 2**63 - 1, stop), (2, 0, -1), (1, 1, -1):
        feed = {"prompt": prompt[:rows], "most": np.array(most), "stop": np.array(end)}
        assert_same(program(**feed), *run_on_onnx_runtime(model, feed))


def changes(xp, step, grown, window, doubled, found, x):
    """Each state changes its shape in a way of its own."""
    grown = xp.concatenate([grown, x * xp.sum(window)], 1)
    window = xp.concatenate([window, xp.sum(x, 0) / 8])[-5:]
    found = xp.concatenate([found, xp.flatnonzero(grown[0] > 0) + step])
    return grown, window, xp.concatenate([doubled, doubled + 1]), found


def changing(x, **options):
    def body(step, *state):
        return *changes(ops, step, *state, x), ops.sum(state[0], 1)

    return lm.loop(body, x, x[0], x[:1, 0], ops.zeros((0,), i64), **options)


@slow
@pytest.mark.parametrize("is_counted", [True, False])
def test_shapes_that_grow_slide_double_and_follow_data(is_counted, tmp_path):
    def source(x, count):
        condition = None if is_counted else lambda *state: state[2].size < 8
        return changing(x, count=count, condition=condition)

    (path := tmp_path / "f.mlir").write_text(
        lm.compile(as_graph(source, f32[M, N], i64[()])).ir("graph")
    )
    program = lm.compile(path)
    for shape, count in ((3, 2), 5), ((1, 7), 1), ((2, 3), 0):
        x = random_array(shape)
        state, rows = (x, x[0], x[:1, 0], np.zeros(0, int)), []
        for step in range(count if is_counted else min(count, 3)):
            rows.append(state[0].sum(1))
            state = changes(np, step, *state, x)
        expected = (*state, np.array(rows, "f").reshape(-1, len(x)))
        for pair in zip(program(x, count), expected, strict=True):
            assert_same(*pair)


def appended(x, **options):
    return lm.loop(lambda n, y: ops.concatenate([y, x + y[:, -1:]], 1), x, **options)


def test_a_counted_loop_has_a_known_shape_and_copies_nothing_in_a_step():
    program = lm.compile(as_graph(lambda x: appended(x, count=M), f32[M, 2]))
    assert str(program).endswith("(output0: f32[M, 2 * M + 2])")
    assert program(np.ones((2, 2), "f")).tolist() == [[1, 1, 2, 2, 3, 3]] * 2


@slow
def test_an_export_needs_a_bound(tmp_path):
    HOST.require()
    program = lm.compile(
        as_graph(lambda x: appended(x, condition=lambda y: y[0, -1] < 3), f32[1, N]), threads=1
    )
    with pytest.raises(lm.CompileError, match="nothing bounds the shape of a loop's state"):
        program.export(tmp_path, "f")
    program.export(tmp_path, "f", max_bytes=64)
    main = """
    #include <stdio.h>
    #include <stdlib.h>
    #include "f.h"
    int main(void) {
      float x[] = {1, 0.125f}, y[8];
      int64_t shape[2];
      void *room = malloc(f_workspace_size(1, 8));
      int status = f(1, 8, x, y, shape, room);
      printf("%d %d %g, %s", status, (int)shape[1], y[2], f_error(f(1, 8, x + 1, y, shape, room)));
    }"""
    printed = HOST.run(tmp_path, main, "f.o", "-lm")
    assert printed == "0 3 3, a buffer needs more than the 64 bytes that were declared"


SEQUENCES = """(float[n, 2, 3] x, int64 k)
=> (float[?, ?, ?] a, float[?, ?] b, float[?, ?] c, float[?, ?] d, int64 e, float[?, ?] f)
<int64 zero = {0}, int64 two = {2}, int64 last = {-1}, int64[1] one = {1}, int64[1] start = {0}> {
    empty = SequenceEmpty()
    first = Gather(x, zero)
    negated = Neg(first)
    pair = SequenceConstruct(first, negated)
    rows, ragged, same, some = Loop(k, "", empty, empty, pair, pair) <body = turn (
        int64 i, bool go, seq(float[]) r, seq(float[]) g, seq(float[]) p, seq(float[]) s
    ) => (bool more, seq(float[]) r2, seq(float[]) g2, seq(float[]) p2, seq(float[]) s2) {
        more = Identity(go)
        row = Gather(x, i)
        parity = Mod(i, two)
        chosen = SequenceAt(p, parity)
        scaled = Mul(row, chosen)
        r2 = SequenceInsert(r, scaled)
        listed = Unsqueeze(i, start)
        end = Add(listed, one)
        part = Slice(row, start, end, one)
        g2 = SequenceInsert(g, part, zero)
        shorter = SequenceErase(p, zero)
        p2 = SequenceInsert(shorter, row)
        is_even = Equal(parity, zero)
        s2 = If(is_even) <
            then_branch = even () => (seq(float[2, 3]) t) { t = SequenceInsert(s, row, last) },
            else_branch = odd () => (seq(float[2, 3]) u) { u = Identity(s) }>
    }>
    a = ConcatFromSequence <axis = 1, new_axis = 1> (rows)
    b = ConcatFromSequence <axis = 1> (ragged)
    c = ConcatFromSequence <axis = 1> (same)
    fewer = SequenceErase(some, zero)
    d = ConcatFromSequence <axis = 0> (fewer)
    e = SequenceLength(some)
    f = SequenceAt(ragged, last)
}"""


@slow
def test_every_operator_on_sequences_in_a_loop():
    model = parsed(SEQUENCES)
    program = lm.compile(model)
    for count in 1, 2, 5:
        feed = {"x": random_array((5, 2, 3)), "k": np.array(count)}
        for pair in zip(as_tuple(program(**feed)), run_on_onnx_runtime(model, feed), strict=True):
            assert_same(*pair)
    with pytest.raises(lm.InputError, match="a position is outside its sequence"):
        program(x=feed["x"], k=np.array(0))


def test_a_loop_appends_to_a_sequence():
    program = lm.compile(
        parsed("""(float[2] x, int64 k) => (float[?, 2] y) {
        empty = SequenceEmpty()
        rows, last = Loop(k, "", empty, x) <body = turn
            (int64 i, bool c, seq(float[]) s, float[2] v)
            => (bool d, seq(float[]) t, float[2] w) {
            d = Identity(c)  w = Add(v, v)  t = SequenceInsert(s, w) }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (rows) }""")
    )
    assert program(np.float32([1, 3]), 3).tolist() == [[2, 6], [4, 12], [8, 24]]


@slow
def test_a_called_graph_finds_the_size_of_a_step_or_a_branch():
    inner = as_graph(lambda x: appended(x, condition=lambda y: y[0, -1] < 3), f32[1, 1])

    def outer(x):
        joined = lm.loop(lambda n, y: ops.concatenate([y, inner(x * (n + 1))], 1), x, count=2)
        return joined, lm.cond(x[0, 0] > 0, lambda: inner(x), lambda: x)

    joined, chosen = lm.compile(as_graph(outer, f32[1, 1]))(np.ones((1, 1), "f"))
    assert (joined.tolist(), chosen.tolist()) == ([[1, 1, 2, 3, 2, 4]], [[1, 2, 3]])


def test_rows_of_a_state_that_might_have_changed_its_shape():
    def running(x):
        return lm.loop(lambda n, y: (z := y + x[n : n + 1], z), x[:1], count=3)

    last, rows = lm.compile(as_graph(running, f32[2 + N]))(np.float32([1, 2, 3]))
    assert (last.tolist(), rows.tolist()) == ([7], [[2], [4], [7]])
