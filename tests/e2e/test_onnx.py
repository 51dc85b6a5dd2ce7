"""The importer's converters against ONNX Runtime, with symbolic sizes and in old opsets."""

import numpy as np
import pytest
from graphs import random_array
from onnx_models import INT64_MAX, INT64_MIN, Net, parsed

import lamina as lm

SIZES = ({"n": 1, "m": 1}, {"n": 3, "m": 19})


def test_elementwise_nodes():
    net = Net()
    x, y = net.input("x", ["n", "m"]), net.input("y", ["m"])
    for kind in """Neg Abs Sign Floor Ceil Round Exp Sin Tanh Erf Relu Sigmoid Softplus
        HardSwish LeakyRelu Elu Selu Celu Gelu Softsign Mish ThresholdedRelu
        HardSigmoid Identity""".split():
        net.output(kind, x)
    for kind in "Add Sub Mul Div Min Max Mean Sum Less GreaterOrEqual Equal PRelu".split():
        net.output(kind, x, y)
    net.output("Gelu", x, approximate="tanh")
    net.output("Pow", x, 3.0)
    net.output("Where", net.node("Less", x, y), x, 2.0)
    net.output("Cast", net.node("Mul", x, 9.0), to=6)
    net.check(*SIZES)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_reductions(opset):
    net = Net(opset)
    x = net.input("x", ["n", 4, "m"])
    for kind in ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]:
        if opset >= (13 if kind == "Sum" else 18):
            net.output(f"Reduce{kind}", x, [1], keepdims=0)
        else:
            net.output(f"Reduce{kind}", x, axes=[1], keepdims=0)
    net.output("ReduceMax", x)
    net.output("ArgMin", x, axis=-1)
    net.output("Softmax", x, axis=1)
    net.output("LogSoftmax", x)
    net.check(*SIZES)


def test_shape_arithmetic_becomes_sizes():
    net = Net()
    x = net.input("x", ["n", "m", 6])
    shape = net.node("Shape", x)
    n, m = (net.node("Gather", shape, axis) for axis in (0, 1))
    rows = net.node("Unsqueeze", net.node("Mul", n, m), [0])
    flat = net.node("Reshape", x, net.node("Concat", rows, [2, -1], axis=0))
    steps = net.node("Cast", net.node("Range", 0, net.node("Mul", n, m), 1), to=1)
    net.output("Add", flat, net.node("Unsqueeze", steps, [1, 2]))
    assert net.check(*SIZES).stats(n=2, m=2).kernels == 1


def test_moving_nodes():
    net = Net()
    x = net.input("x", ["n", "m", 6])
    net.output("Transpose", x, perm=[2, 0, 1])
    net.output("Flatten", x, axis=2)
    net.output("Reshape", x, [0, -1])
    net.output("Expand", x, [2, 1, 1, 1])
    net.output("Tile", x, [1, 2, 2])
    net.output("Split", x, [1, 5], axis=2, outputs=2)
    net.output("Split", x, axis=-1, num_outputs=3, outputs=3)
    net.output("Gather", x, [[5, -1], [0, 2]], axis=2)
    net.output("Pad", x, [0, 1, 2, 0, 0, -1], 7.0)
    net.output("Pad", x, [2, 3], None, [2], mode="reflect")
    net.output("Trilu", x, 1, upper=0)
    net.output("ConstantOfShape", net.node("Shape", x, start=1))
    net.output("Shape", x)
    net.check(*SIZES)


def test_attributes_that_later_became_inputs():
    net = Net(9)
    x = net.input("x", ["n", 1, 6])
    net.output("Slice", x, starts=[1], ends=[-1], axes=[2])
    net.output("Squeeze", x, axes=[1])
    net.output("Unsqueeze", x, axes=[0, 4])
    net.output("Clip", x, min=-0.5)
    net.output("Pad", x, pads=[0, 0, 1, 0, 0, 1], value=3.0)
    net.output("Split", x, axis=2, split=[2, 4], outputs=2)
    net.check(*SIZES)


def test_layers():
    net = Net()
    x, w = net.input("x", ["n", 4, "m", "m"]), random_array((6, 2, 3, 3))
    channel = [random_array(4, seed=seed) for seed in range(3)]
    net.output("Conv", x, w, random_array(6), group=2, pads=[1, 2, 0, 1], strides=[1, 2])
    net.output("Conv", x, w, group=2, auto_pad="SAME_LOWER", strides=[2, 2])
    net.output("MaxPool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1)
    net.output("AveragePool", x, kernel_shape=[3, 3], auto_pad="SAME_UPPER")
    net.output("BatchNormalization", x, *channel, channel[0] ** 2)
    net.output("InstanceNormalization", x, *channel[:2])
    pooled = net.node("Flatten", net.node("GlobalAveragePool", x))
    net.output("LayerNormalization", pooled, *channel[:2])
    net.output("Gemm", pooled, random_array((5, 4)), random_array(5), transB=1, alpha=2.0, beta=0.5)
    net.check({"n": 1, "m": 4}, {"n": 2, "m": 11})


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (4, 1, -1, [14, 13, 12]),
        (-1, INT64_MIN, -2, [15, 13, 11]),
        (1, 4, -1, []),
        (2, INT64_MAX, 3, [12, 15]),
    ],
)
def test_slice(start, end, step, expected):
    net = Net()
    net.output("Slice", net.input("x", ["n"]), [start], [end], [0], [step])
    assert net.run(x=range(10, 16)) == [expected]


def test_mod():
    net = Net()
    for fmod in (0, 1):
        net.output("Mod", net.input("x", [2], np.int64), [3, -3], fmod=fmod)
    assert net.run(x=[-7, 7]) == [[2, -2], [-1, 1]]


def test_clip_with_an_input_left_out():
    net = Net()
    net.output("Clip", net.input("x", [3]), None, 2.0)
    assert net.run(x=[-9, 1, 5]) == [[-9, 1, 2]]


def test_fixing_a_size():
    net = Net()
    net.output("Relu", net.input("x", ["n", "m"]))
    assert "x: f32[2, m]" in repr(lm.compile(net.model(), sizes={"n": 2}))
    with pytest.raises(lm.CompileError, match="no size named 'k'; the symbolic sizes are n, m"):
        lm.compile(net.model(), sizes={"k": 2})


@pytest.mark.parametrize("count", ["n", ""])
def test_a_loop_with_no_first_condition_ends_at_a_false_one(count):
    model = parsed(f"""(int64 n) => (int64[?] y) <int64 two = {{2}}> {{
        y = Loop<body = b (i, c) => (go, row) {{ go = Less(i, two) row = Neg(i) }}>("{count}", "")
    }}""")
    assert lm.compile(model)(10).tolist() == [0, -1, -2]
