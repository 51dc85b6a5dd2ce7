"""What the standard's node tests leave out: symbolic sizes, and rarer attributes."""

import numpy as np
import pytest
from graphs import B, K, M, N, check, random_array
from onnx_models import Net

import lamina as lm
from lamina import f32, i32

IMAGES = ({"h": 1, "w": 1}, {"h": 5, "w": 8}, {"h": 10, "w": 30})


@pytest.mark.parametrize(
    ("x", "scale", "rounding", "expected"),
    [
        ([10, 20, 30], 2.5, "round_prefer_floor", [10, 10, 10, 20, 20, 30, 30]),
        ([10, 20], 2.0, "floor", [10, 10, 10, 20]),
        ([0, 1, 2, 3, 4, 5], 0.6, "floor", [0, 2, 3]),
    ],
)
def test_nearest_at_half_pixels(x, scale, rounding, expected):
    for length in (len(x), "n"):
        net = Net()
        net.output("Resize", net.input("x", [length]), None, [scale], nearest_mode=rounding)
        assert net.run(x=x) == [expected]


@pytest.mark.parametrize(
    "transform", ["half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"]
)
def test_resize(transform):
    net = Net()
    x = net.input("x", [2, 3, "h", "w"])
    for mode in ("nearest", "linear", "cubic"):
        options = {"mode": mode, "coordinate_transformation_mode": transform}
        net.output("Resize", x, None, [1.0, 1.0, 2.0, 3.0], nearest_mode="floor", **options)
        net.output("Resize", x, None, None, [2, 3, 7, 13], **options)
    net.check(*IMAGES)


@pytest.mark.parametrize(
    "options",
    [
        {"strides": [2, 2], "pads": [1, 0, 1, 1], "output_padding": [1, 0]},
        {"strides": [3, 2], "dilations": [2, 2], "group": 2},
        {"strides": [2, 1], "auto_pad": "SAME_LOWER"},
    ],
    ids=str,
)
def test_conv_transpose(options):
    net = Net()
    bias = random_array(5 * options.get("group", 1))
    net.output(
        "ConvTranspose",
        net.input("x", [2, 4, "h", "w"]),
        random_array((4, 5, 3, 4)),
        bias,
        **options,
    )
    net.check(*IMAGES)


def test_conv_transpose_spreads_an_infinity_only_where_it_has_taps():
    net = Net()
    net.output(
        "ConvTranspose", net.input("x", [1, 1, 2]), np.ones((1, 1, 3), np.float32), strides=[2]
    )
    assert net.run(x=[[[np.inf, 1]]]) == [[[[np.inf, np.inf, np.inf, 1, 1]]]]


@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("GRU", 3, {"clip": 0.5}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_both_ways_with_lengths(kind, gates, options):
    net = Net()
    weights = (
        random_array((2, *shape)) / 3 for shape in ((gates * 5, 4), (gates * 5, 5), (gates * 10,))
    )
    inputs = net.input("x", ["t", "b", 4]), *weights, net.input("lengths", ["b"], np.int32)
    net.output(
        kind,
        *inputs,
        net.input("h", [2, "b", 5]),
        outputs=2,
        hidden_size=5,
        direction="bidirectional",
        **options,
    )
    net.check({"t": 1, "b": 1, "lengths": [1]}, {"t": 6, "b": 3, "lengths": [6, 2, 4]})


def test_attention_with_a_cache():
    net = Net(23)
    q, k, v = (
        net.input(name, [1, heads, "n", 8]) for name, heads in (("q", 4), ("k", 2), ("v", 2))
    )
    past = (net.input(name, [1, 2, "p", 8]) for name in ("keys", "values"))
    net.output("Attention", q, k, v, None, *past, outputs=3, is_causal=1)
    net.check({"n": 1, "p": 7}, {"n": 5, "p": 2})


def test_detection():
    net = Net()
    boxes, scores = net.input("boxes", [2, "n", 4]), net.input("scores", [2, 3, "n"])
    kept = net.output("NonMaxSuppression", boxes, scores, [6], [0.3], [-0.5])
    owners, numbers = (net.node("Gather", kept, np.int64(n), axis=1) for n in (0, 2))
    regions = net.node("Gather", net.node("Gather", net.node("Abs", boxes), np.int64(0)), numbers)
    ordered = net.node("Concat", *[net.node("Slice", regions, [0], [2], [1])] * 2, axis=1)
    grown = net.node("Add", ordered, [0.0, 0.0, 2.5, 1.5])
    net.output(
        "RoiAlign", net.input("x", [2, 3, 9, 9]), grown, owners, output_height=2, spatial_scale=2.0
    )
    net.check({"n": 1}, {"n": 60})


def test_sequences_of_a_known_length():
    net = Net()
    parts = net.node("SplitToSequence", net.input("x", [5, "n"]), np.int64(2))
    parts = net.node(
        "SequenceInsert", parts, net.node("SequenceAt", parts, np.int64(-1)), np.int64(0)
    )
    net.output("ConcatFromSequence", net.node("SequenceErase", parts, np.int64(1)), axis=0)
    net.output("SequenceLength", parts)
    net.check({"n": 3})


@pytest.mark.parametrize(
    "subscripts", ["bmk,bkn->bmn", "...k,...kn", "bmk,bkn,bkn->nm", "bmk,bjn->", "bkk->kb"]
)
def test_einsum(subscripts):
    specs = [f32[B, K, K] if "m" not in subscripts else f32[B, M, K], f32[B, K, N], f32[B, K, N]]
    sizes = {"B": 3, "M": 5, "K": 3, "N": 17}
    check(lambda ops, *x: ops.einsum(subscripts, *x), specs[: subscripts.count(",") + 1], sizes)


def test_running_totals():
    cases = ({"M": m, "N": n} for m, n in ((0, 2), (1, 1), (7, 19)))
    check(
        lambda ops, x, y: (ops.cumsum(x, 1), ops.cumprod(y, 0), ops.cumsum(y)),
        [f32[M, N], i32[M, N]],
        *cases,
    )


def test_a_scatter_checks_its_indices_and_leaves_its_input():
    net = Net()
    x, at = net.input("x", ["n", 2]), net.input("at", ["m", 1], np.int64)
    net.output("ScatterND", x, at, net.input("new", ["m", 2]), reduction="add")
    net.output("Identity", x)
    program = net.check({"n": 3, "m": 4, "at": [[2], [-1], [0], [2]]})
    with pytest.raises(lm.InputError, match=r"ScatterND #0.*out of range for axis 0"):
        program(**net.feed(n=3, m=1, at=[[3]]))


def test_an_axis_of_components_may_be_symbolic():
    net = Net()
    net.output("DFT", net.input("signal", [1, 5, "parts"]))
    net.output("GridSample", net.input("x", [1, 1, 3, 3]), net.input("grid", [1, 2, 2, "rank"]))
    net.check({"parts": 1, "rank": 2}, {"parts": 2, "rank": 2})
