"""Sizes that depend on data, and inputs that give a shape or an axis."""

import ctypes

import numpy as np
import pytest
from c_programs import HOST
from graphs import M, N, as_graph, assert_same, check, random_array
from onnx_models import Net

import lamina as lm
from lamina import f32, f64, i8, i64, ops, u64
from lamina.backends.c import CBackend
from lamina.tools import cli

POSITIVE = as_graph(lambda x: ops.compress(x > 0, x), f32[N])


def test_nonzero_from_nothing_to_more_than_the_first_room_and_back():
    sizes = ({"M": m, "N": n} for m, n in ((0, 3), (2, 3), (70, 90), (300, 200), (1, 1)))
    check(lambda ops, x: (*ops.nonzero(x > 0), x + 1), [f32[M, N]], *sizes)


@pytest.mark.parametrize("dtype", [i8, u64, f64], ids=str)
def test_unique(dtype):
    cases = [[random_array(n, np.int8).astype(dtype.numpy)] for n in (0, 1, 40)]
    check(lambda ops, x: ops.unique(x, True, True, True), [dtype[N]], *cases)


def test_sorting_puts_nan_last_and_keeps_ties_in_order():
    x = np.float32([[3, np.nan, -0.0, 0, -np.inf, 3, -1, np.inf]])
    check(
        lambda ops, x: (ops.argsort(x), ops.sort(x, 0), *ops.topk(x, 4)),
        [f32[M, N]],
        [x],
        reference=lambda x: (x.argsort(stable=True), x, x[:, [1, 7, 0, 5]], [[1, 7, 0, 5]]),
    )
    check(lambda ops, x: ops.sort(x, 0), [i8[M, N]], {"M": 257, "N": 3}, {"M": 0, "N": 1})


def test_later_operators_work_on_such_a_size_and_check_it():
    def later(x, w):
        rows = ops.compress(x[:, 0] > 0, x, 0)
        return ops.softmax(rows @ w, 0), ops.argmax(rows, 0)

    program = lm.compile(as_graph(later, f32[M, 8], f32[8, N]))
    x, w = random_array((50, 8)), random_array((8, 20))
    powers = np.exp((rows := x[x[:, 0] > 0]) @ w)
    weights, best = program(x, w)
    assert_same(weights, powers / powers.sum(0))
    assert_same(best, rows.argmax(0))
    with pytest.raises(lm.InputError, match="argmax needs an element"):
        program(-abs(x), w)


def test_each_call_of_a_graph_has_its_own_size_also_with_a_back_end(tmp_path):
    HOST.require()
    source = as_graph(lambda x: (POSITIVE(x) * 2, POSITIVE(-x) * 2), f32[M])
    (program := lm.compile(source)).save(tmp_path / "a.lam")
    (tmp_path / "a.mlir").write_text(program.ir("loop"))
    others = lm.load(tmp_path / "a.lam"), lm.compile(tmp_path / "a.mlir")
    for each in (program, *others, lm.compile(source, backends=[CBackend(only=["multiply"])])):
        assert [x.tolist() for x in each(np.float32([1, -2, 3]))] == [[2, 6], [4]]


def test_c_chooses_the_room_and_is_told_the_size(tmp_path):
    HOST.require()
    lm.compile(POSITIVE, threads=1).export(tmp_path, "keep", shared=True, source=True)
    assert "You choose its capacity" in (tmp_path / "keep.h").read_text()
    library, x = ctypes.CDLL(tmp_path / "libkeep.so"), np.float32([1, -2, 3, 4])
    for room, expected in ((2, [1, 3, 9, 9]), (3, [1, 3, 4, 9])):
        out = np.full(4, 9, np.float32)
        shape = np.zeros(1, np.int64)
        sizes = [*map(ctypes.c_int64, (4, room))]
        workspace = np.empty(library.keep_workspace_size(*sizes), np.uint8)
        assert library.keep(*sizes, *(each.ctypes for each in (x, out, shape, workspace))) == 0
        assert (out.tolist(), shape.tolist()) == (expected, [3])


def test_an_operator_cannot_have_such_a_size():
    with pytest.raises(lm.CompileError, match="belongs in a graph"):
        lm.compile(as_graph(lm.operator(lambda x: ops.flatnonzero(x)), i64[N]))


def test_shapes_that_are_inputs_need_one_compile(tmp_path):
    net = Net()
    x, shape = net.input("x", ["n", 6]), net.input("shape", [3], np.int64)
    net.output("Relu", net.node("Reshape", x, shape))
    net.output("Slice", x, net.input("start", [1], np.int64), [2**63 - 1], [1])
    net.output("TopK", x, net.input("k", [1], np.int64), outputs=2)
    cases = (
        {"n": 4, "shape": s, "start": [a], "k": [k]}
        for s, a, k in (([0, -1, 2], -2, 1), ([2, 2, 6], 9, 6))
    )
    program = net.check(*cases)
    program.save(tmp_path / "a.lam")
    for shape, k, message in (
        ([5, 1, 1], 1, "cannot reshape"),
        ([4, 6, 1], -1, "negative"),
        ([4, 6, 1], 7, "must have"),
    ):
        with pytest.raises(lm.InputError, match=message):
            program(**net.feed(n=4, shape=shape, start=[0], k=[k]))


def test_a_size_from_data_that_is_too_large_raises_and_does_not_export(tmp_path):
    net = Net()
    ones = net.node("ConstantOfShape", net.input("shape", [2], np.int64))
    net.output("CumSum", ones, np.int64(0))
    program = net.check({"shape": [2, 3]})
    for size in (2**20, 2**40):
        with pytest.raises(lm.InputError, match="fit in memory"):
            program(np.array([size, size]))
    with pytest.raises(lm.CompileError, match="give the size a bound"):
        program.export(tmp_path)


def test_a_declared_bound_lets_it_export_and_is_checked(tmp_path):
    HOST.require()
    net = Net()
    steps = net.node("Range", np.int64(0), net.input("n", [], np.int64), np.int64(1))
    net.output("ReduceMax", net.node("CumSum", steps, np.int64(0)), keepdims=0)
    lm.compile(net.model(), threads=1).export(tmp_path, "total", shared=True, max_bytes=800)
    library, out = ctypes.CDLL(tmp_path / "libtotal.so"), np.zeros((), np.int64)
    library.total_error.restype = ctypes.c_char_p
    workspace = np.empty(library.total_workspace_size(), np.uint8)
    codes = [library.total(np.array(n).ctypes, out.ctypes, workspace.ctypes) for n in (100, 101)]
    assert (codes[0], out) == (0, 4950)
    assert b"more than the 800 bytes" in library.total_error(codes[1])


def test_an_axis_that_is_an_input_is_compiled_at_the_call(tmp_path, capsys):
    net = Net()
    total = net.node(
        "ReduceSum", net.input("x", ["n", 3]), net.input("axes", [1], np.int64), keepdims=0
    )
    net.output("Unsqueeze", total, net.node("Neg", net.input("at", [1], np.int64)))
    program = net.check(
        *({"n": 2, "axes": [axis], "at": [at]} for axis, at in ((0, 0), (1, 1), (0, 0)))
    )
    with pytest.raises(
        lm.CompileError, match=r"input 1 of ReduceSum .* 'axes'; fix that with values="
    ):
        program.save(tmp_path / "a.lam")
    lm.compile(net.model(), values={"axes": [1], "at": [0]}).save(tmp_path / "a.lam")
    assert lm.load(tmp_path / "a.lam")(np.ones((2, 3), np.float32)).tolist() == [[3, 3]]

    np.save(axes := tmp_path / "axes.npy", [0])
    assert cli.main(["run", str(net.save(tmp_path / "a.onnx")), "--constant", f"axes={axes}"]) == 0
    assert "float32 [" in capsys.readouterr().out


def test_an_empty_result_with_a_symbolic_axis():
    @lm.graph
    def nothing(x: lm.i64[0, N]):
        return ops.compress(np.zeros(0, bool), x, 0), ops.sum(x, axis=1), ops.sum(x, axis=0)

    kept, rows, columns = lm.compile(nothing)(np.zeros((0, 3), np.int64))
    assert (kept.shape, rows.shape, columns.tolist()) == ((0, 3), (0,), [0, 0, 0])
