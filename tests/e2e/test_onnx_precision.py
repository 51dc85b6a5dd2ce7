"""What imported models keep their digits through: 16-bit floats, variances, and no float64."""

import numpy as np
import pytest
from graphs import N, as_graph, as_tuple, random_array
from onnx_models import Net, parsed, run_on_onnx_runtime, uses_float64

import lamina as lm
from lamina import bf16, i64, u64

LARGE = np.float16([300, -400])
"""Their squares are past the largest float16."""

BETWEEN_SQUARE_AND_ROOT = {
    "nothing": "t = Identity(s)",
    "moves": "a = Concat<axis = 0>(s, x) b = Reshape(a, square) t = Gather(b, zero)",
    "a mean": "t = Mean(s, s, s)",
    "a function": "t = local.Same(s)",
    "a function body": "t = Swish(s)",
    "a sequence": "a = SplitToSequence(s) t = ConcatFromSequence<axis = 0>(a)",
    "a cast that changes nothing": "t = Cast<to = 10>(s)",
    "a branch": """t = If<then_branch = a () => (u) { u = Abs(s) },
                          else_branch = b () => (v) { v = Identity(x) }>(yes)""",
    "a loop's state": """t = Loop<body = b (i, c, float16[2] old) => (go, new) {
                          go = Identity(c) new = Max(old, x) }>(two, yes, s)""",
    "a scan's rows": """t = Scan<num_scan_inputs = 1,
                          body = b (float16 u) => (float16 v) { v = Abs(u) }>(s)""",
}


@pytest.mark.parametrize("middle", BETWEEN_SQUARE_AND_ROOT)
def test_float16_is_not_rounded_between_nodes(middle):
    model = parsed(
        f"""(float16[2] x, bool yes) => (float16[2] y)
        <int64 zero = {{0}}, int64 two = {{2}}, int64[2] square = {{2, 2}}> {{
            s = Mul(x, x) {BETWEEN_SQUARE_AND_ROOT[middle]} y = Sqrt(t) }}
        <domain: "local", opset_import: ["": 24]> Same (a) => (b) {{ b = Relu(a) }}""",
        opset=24,
    )
    np.testing.assert_array_equal(lm.compile(model)(LARGE, True), abs(LARGE), strict=True)


def test_a_cast_and_a_result_round_as_on_onnx_runtime():
    model = parsed("""(float16[2] x) => (float16[2] s, float16[2] y, float[2] wide, float[2] back) {
        s = Mul(x, x) y = Sqrt(s) t = Add(s, x) wide = Cast<to = 1>(t) more = Add(wide, wide)
        narrow = Cast<to = 10>(more) back = Cast<to = 1>(narrow) }""")
    x = np.float16([300, 1.001])
    for pair in zip(lm.compile(model)(x), run_on_onnx_runtime(model, {"x": x}), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_a_bfloat16_state_counts_past_256():
    model = parsed("""(bfloat16[1] x, int64 n) => (bfloat16[1] y) {
        y = Loop<body = b (i, c, old) => (go, new) { go = Identity(c) new = Add(old, x) }>(n, "", x)
    }""")
    assert lm.compile(model)(np.ones(1, bf16.numpy), 511).tolist() == [512]


def test_a_float16_table_is_stored_in_16_bits(tmp_path):
    net, table = Net(), random_array((1000, 64), np.float16)
    net.output("Neg", net.node("Gather", table, net.input("i", ["n"], np.int64)))
    (program := lm.compile(net.model())).save(tmp_path / "a.lam")
    np.testing.assert_array_equal(program(np.array([7])), -table[[7]], strict=True)
    assert (tmp_path / "a.lam").stat().st_size < 1.5 * table.nbytes


@pytest.mark.parametrize("dtype", [i64, u64], ids=str)
def test_a_large_integer_is_rounded_once_to_bfloat16(dtype):
    powers = [1 << n for n in (9, 23, 24, 35, 36, 47, 54, 60, 62)]
    ties = [x + x // 256 for x in powers]
    x = np.array([*ties, *(x + 1 for x in ties)], dtype.numpy)
    expected = [*powers, *(x + x // 128 for x in powers)]
    program = lm.compile(as_graph(lambda x: x.astype(bf16), dtype[N]))
    assert program(x).tolist() == expected
    assert dtype is u64 or program(-x).tolist() == [-x for x in expected]
    assert not uses_float64(program)


@pytest.mark.parametrize(
    ("kind", "opset", "parameters", "options", "axes"),
    [
        ("GroupNormalization", 18, [1, 0], {"num_groups": 2}, (2, 3)),
        ("GroupNormalization", 21, [1, 0], {"num_groups": 1}, (1, 2, 3)),
        ("InstanceNormalization", 21, [1, 0], {}, (2, 3)),
        ("LayerNormalization", 21, [1, 0], {}, (3,)),
        ("MeanVarianceNormalization", 13, [], {}, (0, 2, 3)),
        ("BatchNormalization", 15, [1, 0, 0, 1], {"training_mode": 1}, (0, 2, 3)),
    ],
)
def test_a_normalization_with_a_large_mean(kind, opset, parameters, options, axes):
    net, x = Net(opset), 10_000 + np.arange(16.0).reshape(2, 2, 2, 2)
    net.output(kind, net.input("x", x.shape), *([float(n)] * 2 for n in parameters), **options)
    expected = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    np.testing.assert_allclose(net.run(x=x)[0], expected, atol=1e-4)


def test_group_normalization_of_opset_18_has_a_scale_for_each_group():
    net = Net(18)
    net.output(
        "GroupNormalization", net.input("x", [1, 4, 1]), [2.0, 3.0], [0.0, 9.0], num_groups=2
    )
    np.testing.assert_allclose(np.ravel(net.run(x=[[[0], [8], [8], [0]]])), [-2, 2, 12, 6], 1e-5)


@pytest.mark.parametrize(
    ("kind", "dtype", "x", "others", "options", "expected"),
    [
        ("Shrink", np.uint8, [0, 1, 2, 255], [], {"lambd": 1.0, "bias": 1.0}, [0, 0, 1, 254]),
        ("Shrink", np.int8, [-3, -1, 1, 3], [], {"lambd": 1.5, "bias": 0.5}, [-2, 0, 0, 2]),
        ("Shrink", np.int64, [2**62 + 1], [], {"bias": 2.0}, [2**62 - 1]),
        ("ReduceMean", np.int64, [2**62 + 1, 2**62 + 4], [], {}, [2**62 + 2]),
        ("ReduceMean", np.int32, [-7, 0], [], {}, [-3]),
        ("ReduceL2", np.int32, [300_000, 400_000], [], {}, [500_000]),
        ("Pow", np.int64, [3], [np.uint64([39])], {}, [3**39]),
        ("Pow", np.float32, [-1, -1], [[2**40 + 1, 2**40]], {}, [-1, 1]),
        ("Resize", np.uint8, [0, 255], [None, [2.0]], {"mode": "cubic"}, [0, 58, 197, 255]),
    ],
)
def test_integers_keep_their_digits(kind, dtype, x, others, options, expected):
    net = Net()
    net.output(kind, net.input("x", [len(x)], dtype), *others, **options)
    assert net.run(x=x) == [expected]


def resized(net):
    x = net.input("x", [1, 2, "h", "w"])
    net.output("Resize", x, None, [1.0, 1.0, 1.5, 0.75])
    net.output("Resize", x, None, [1.0, 1.0, 1.0, 0.5], mode="cubic", antialias=1)


def resized_by_data(net):
    x = net.input("x", [1, 1, "h", "w"])
    step = net.node("Mul", net.node("Abs", net.node("Sign", net.node("ReduceMax", x))), 0.5)
    scales = net.node("Add", net.node("Mul", net.node("Reshape", step, [1]), [0.0, 0, 0, 3]), 1.0)
    net.output("Resize", x, None, scales)


def spectrogram(net):
    window = net.node("HannWindow", np.int64(20))
    net.output("Log", net.node("Abs", net.input("y", ["w"])))
    net.output("STFT", net.input("x", [1, 200, 1]), np.int64(7), window)
    net.output("DFT", net.input("z", [1, "w", 2]), None, np.int64(1))
    net.output("MelWeightMatrix", np.int64(80), np.int64(400), np.int64(16000), 0.0, 8000.0)


def ordered(net):
    x = net.input("x", [3, "h", "h"])
    net.output("TopK", x, [2], outputs=2)
    net.output("Det", x)
    net.output("Range", net.node("ReduceMin", x, keepdims=0), 4.0, 0.25)


@pytest.mark.parametrize("build", [resized, resized_by_data, spectrogram, ordered])
def test_a_float32_model_needs_no_float64(build):
    build(net := Net())
    program, feed = lm.compile(net.model()), net.feed(h=6, w=12)
    assert not uses_float64(program)
    for actual, expected in zip(as_tuple(program(**feed)), net.expected(feed), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5 * abs(expected).max(), strict=True)


def test_resize_places_far_outputs_exactly():
    net, length = Net(), 2**22 + 1
    net.output("Resize", net.input("x", ["n"]), None, [3.0], mode="linear")
    result = lm.compile(net.model())((np.arange(length) % 2).astype(np.float32))
    np.testing.assert_allclose(result[-5:], [1, 2 / 3, 1 / 3, 0, 0], atol=1e-6)


def test_a_long_transform_is_as_close_as_float32_allows():
    net, x = Net(), random_array((1, 1000, 1))
    net.output("DFT", net.input("x", [1, "n", 1]), onesided=1)
    result, expected = lm.compile(net.model())(x)[0], np.fft.rfft(x.ravel().astype(float))
    np.testing.assert_allclose(result @ [1, 1j], expected, atol=2e-6 * abs(expected).max())
    assert result[[0, -1], 1].tolist() == [0, 0]


def test_a_range_of_floats_over_a_size_keeps_that_size():
    text = """(float[n] x) => (float[m] y) <float zero = {0}, float two = {2}> {
        shape = Shape(x) size = Squeeze(shape) end = Cast <to = 1> (size) y = Range(zero, end, two)
    }"""
    program = lm.compile(parsed(text))
    assert "(n + 1) // 2" in repr(program)
    assert program(np.zeros(5, np.float32)).tolist() == [0, 2, 4]
    with pytest.raises(lm.InputError, match="at most 16777216"):
        program(np.zeros(2**24 + 1, np.float32))


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_a_range_of_floats_has_the_length_that_float64_gives(name, dtype):
    text = f"({name} a, {name} b, {name} c) => ({name}[n] y) {{ y = Range(a, b, c) }}"
    program = lm.compile(parsed(text))
    for step in (0.1, 0.3, -0.05):
        for first, last in np.ndindex(21, 21):
            a, b, c = (np.array(round(x * step, 2), dtype) for x in (first - 10, last, 1))
            assert len(program(a, b, c)) == max(np.ceil((float(b) - float(a)) / float(c)), 0)
