"""Models whose sizes or data decide a rank, and the names of their dimensions."""

import numpy as np
import onnx
import pytest
from graphs import as_tuple, assert_same, random_array
from onnx_models import parsed, run_on_onnx_runtime

import lamina as lm
from lamina.runtime.program import variant_for
from lamina.tools import cli

SQUEEZE = "(float[n, m] x) => (float[] y) { y = Squeeze(x) }"
SQUEEZE_IF_ONE = """
    size = Shape<start = 1>(x) is_one = Equal(size, one)
    {0} = If<then_branch = t () => (a) {{ a = Squeeze(x, one) }},
             else_branch = e () => (b) {{ b = Identity(x) }}>(is_one)"""


def graph(nodes):
    return f"(float[n, m] x) => (float[] y) <int64[1] one = {{1}}, float zero = {{0}}> {{{nodes}}}"


def check(text, *arrays):
    """Compares with ONNX Runtime. Returns the number of programs that the calls took."""
    model = parsed(text)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    program, variants = lm.compile(model), set()
    for x in arrays:
        for pair in zip(as_tuple(program(x)), run_on_onnx_runtime(model, {"x": x}), strict=True):
            assert_same(*pair)
        variants.add(variant_for(program, {"x": x})[0])
    return len(variants)


def matrices(*shapes):
    return [*map(random_array, shapes)]


def test_squeeze_compiles_once_for_each_set_of_axes():
    assert check(SQUEEZE, *matrices((2, 3), (5, 2), (1, 3), (1, 7), (4, 1), (1, 1))) == 4


def test_branches_of_two_ranks_compile_once_each():
    assert check(graph(SQUEEZE_IF_ONE.format("y")), *matrices((2, 1), (3, 1), (2, 2), (1, 5))) == 2


def test_squeeze_of_a_size_from_data():
    nodes = "p = Greater(x, zero) at = NonZero(p) f = Cast<to = 1>(at) y = Squeeze(f)"
    assert (
        check(graph(nodes), np.float32([[1, 0]]), np.float32([[1, 2]]), np.ones((2, 2), "f")) == 2
    )


def test_ranks_that_differ_inside_a_branch_on_data():
    nodes = f"""total = ReduceSum<keepdims = 0>(x) positive = Greater(total, zero)
        y = If<then_branch = p () => (r) {{ {SQUEEZE_IF_ONE.format("r")} }},
               else_branch = q () => (s) {{ s = Neg(x) }}>(positive)"""
    check(graph(nodes), np.float32([[1], [2]]), np.float32([[-1], [0]]), np.float32([[1, 2]]))


def test_ranks_that_differ_inside_a_loop():
    nodes = f"""y = Loop<body = l (int64 i, bool c) => (bool go, r) {{
        go = Identity(c) {SQUEEZE_IF_ONE.format("r")} }}>(one, "")"""
    check(graph(nodes), *matrices((2, 1), (2, 3)))


def test_a_sequence_as_long_as_a_symbolic_size():
    nodes = "s = SplitToSequence(x) y = ConcatFromSequence<axis = 1>(s)"
    assert check(graph(nodes), *matrices((2, 3), (2, 4), (3, 1))) == 2


def test_an_axis_from_data():
    nodes = "top = ReduceMax(x, one) axes = ArgMax<keepdims = 0>(top) y = ReduceSum(x, axes)"
    check(graph(nodes), np.float32([[1, 2], [3, 4]]), np.float32([[5, 2], [3, 4]]))


def test_a_saved_squeeze_serves_the_sizes_other_than_1(tmp_path):
    lm.compile(parsed(SQUEEZE)).save(tmp_path / "a.lam")
    program = lm.load(tmp_path / "a.lam")
    assert program(np.ones((2, 3), np.float32)).shape == (2, 3)
    with pytest.raises(lm.InputError, match="no symbolic size may be 1"):
        program(np.ones((1, 3), np.float32))


def test_saving_branches_of_two_ranks_needs_their_sizes(tmp_path):
    model = parsed(graph(SQUEEZE_IF_ONE.format("y")))
    with pytest.raises(lm.CompileError, match="if sizes decide the condition, fix them"):
        lm.compile(model).save(tmp_path / "a.lam")
    lm.compile(model, sizes={"m": 1}).save(tmp_path / "a.lam")
    assert lm.load(tmp_path / "a.lam")(np.ones((3, 1), np.float32)).shape == (3,)


def test_a_wrong_argument_is_named():
    with pytest.raises(lm.InputError, match="input 'x' must have rank 2"):
        lm.compile(parsed(SQUEEZE))(np.ones(3, np.float32))


def test_on_the_command_line(tmp_path):
    model, x, y = (str(tmp_path / name) for name in ("a.onnx", "x.npy", "y.npy"))
    onnx.save(parsed(SQUEEZE), model)
    np.save(x, np.float32([[1, 2]]))
    assert cli.main(["run", model, "--input", x, "-o", y]) == 0
    assert np.load(y).tolist() == [1, 2]


def concatenation(name):
    model = parsed("(float[?] a, float[?] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = name
    return model


@pytest.mark.parametrize("name", ["None", "?", "-1", "*", "unknown", "Dynamic"])
def test_dimensions_with_a_placeholder_for_a_name_need_not_be_equal(name):
    program = lm.compile(concatenation(name))
    assert program(np.float32([1]), np.float32([2, 3])).tolist() == [1, 2, 3]


def test_a_placeholder_can_be_fixed():
    assert "a: f32[2], b: f32[2]" in repr(lm.compile(concatenation("None"), sizes={"None": 2}))


def test_a_later_compile_takes_the_values_as_they_were_given():
    model = parsed("(float[n] x, float k) => (float[] y) { s = Squeeze(x)  y = Mul(s, k) }")
    values = {"k": np.array(2, np.float32)}
    program = lm.compile(model, values=values)
    values["k"][...] = 5
    assert program(np.ones(2, np.float32)).tolist() == [2, 2]
