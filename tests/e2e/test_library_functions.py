"""The functions that `lamina.ops` composes of operators, called from graphs.

The standard's node tests reach their other options through the ONNX importer.
"""

import numpy as np
import pytest
from graphs import B, M, N, as_graph, check, random_array, run
from onnx_models import Net

import lamina as lm
from lamina import f16, f32, i32, i64, ops
from lamina.ops.library import LIBRARY


def node(kind, opset=21, outputs=1, **attributes):
    """One node on ONNX Runtime, as a function of arrays. None leaves an input out."""

    def run_node(*arrays):
        net = Net(opset)
        net.output(kind, *arrays, outputs=outputs, **attributes)
        results = net.expected({})
        return results[0] if outputs == 1 else results

    return run_node


def test_resample():
    def reference(x):
        return (
            x.repeat(2, 2).repeat(2, 3),
            node("Resize", mode="linear")(x, None, None, [2, 3, 7, 4]),
            node("Resize", mode="cubic", coordinate_transformation_mode="align_corners")(
                x, None, [1.0, 1.0, 1.0, 1.5]
            ),
            node("Resize", axes=[2, 3], keep_aspect_ratio_policy="not_larger")(
                x, None, None, [4, 4]
            ),
        )

    check(
        lambda ops, x: (
            ops.resample(x, scale=2),
            ops.resample(x, (7, 4), mode="linear"),
            ops.resample(x, scale=1.5, mode="cubic", axes=-1, coordinates="align_corners"),
            ops.resample(x, 4, fit="not_larger"),
        ),
        [f32[2, 3, M, N]],
        {"M": 4, "N": 8},
        reference=reference,
    )


def test_an_affine_grid_turns_and_samples_an_image():
    quarter_turn = np.float32([[[0, -1, 0], [1, 0, 0]]])
    check(
        lambda ops, x, grid: (
            ops.grid_sample(x, ops.affine_grid(quarter_turn, x.shape)),
            ops.grid_sample(x, grid, "bicubic", "reflection"),
        ),
        [f32[1, 2, 4, 4], f32[1, M, 3, 2]],
        {"M": 5},
        reference=lambda x, grid: (
            np.rot90(x, 1, (2, 3)),
            node("GridSample", mode="cubic", padding_mode="reflection")(x, grid),
        ),
    )


def test_detection():
    boxes = np.float32([[[0, 0, 4, 4], [0, 0, 4, 3], [5, 1, 2, 6], [6, 6, 7, 7]]])
    scores, x = np.float32([[[0.5, 0.9, 0.7, 0.1]]]), random_array((2, 3, 8, 8))
    owners = np.int64([0, 1, 1, 0])
    align = node("RoiAlign", output_height=2, output_width=2, sampling_ratio=2)
    kept, pooled = run(
        lambda boxes, scores, x: (
            ops.non_max_suppression(boxes, scores, 0.5, score_threshold=0.2),
            ops.roi_align(x, boxes[0], owners, 2, sampling_ratio=2, aligned=True),
        ),
        boxes,
        scores,
        x,
    )
    assert kept.tolist() == [[0, 0, 1], [0, 0, 2]]
    np.testing.assert_allclose(pooled, align(x, boxes[0], owners), atol=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn_step(given, own, hidden):
    return [np.tanh(given + own)]


def gru_step(given, own, hidden):
    (r, z, _), (*_, n), (*_, m) = (np.split(x, 3, 1) for x in (sigmoid(given + own), given, own))
    return [(1 - z) * np.tanh(n + r * m) + z * hidden]


def lstm_step(given, own, hidden, cell):
    i, f, g, o = np.split(given + own, 4, 1)
    cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
    return [sigmoid(o) * np.tanh(cell), cell]


@pytest.mark.parametrize(
    ("layer", "step", "gates", "states"),
    [(ops.rnn, rnn_step, 1, 1), (ops.gru, gru_step, 3, 1), (ops.lstm, lstm_step, 4, 2)],
)
def test_recurrent_layers_have_pytorchs_order_of_gates(layer, step, gates, states):
    shapes = (gates * 5, 4), (gates * 5, 5), gates * 5
    w, r, bias = (random_array(shape, seed=n) / 2 for n, shape in enumerate(shapes))

    def reference(x):
        state, outputs = [np.zeros((x.shape[1], 5), np.float32)] * states, []
        for row in x:
            state = step(row @ w.T, state[0] @ r.T + bias, *state)
            outputs.append(state[0])
        return np.stack(outputs), *state

    sizes = {"N": 4, "B": 3}
    check(lambda _, x: layer(x, w, r, bias_hh=bias), [f32[N, B, 4]], sizes, reference=reference)


def as_parts(x):
    return np.stack([x.real, x.imag], -1).astype(np.float32)


def test_fourier_transforms():
    def reference(x):
        z, window = x[..., 0] + 1j * x[..., 1], np.hanning(5)[:4]
        frames = np.lib.stride_tricks.sliding_window_view(z.real, 4, 1)[:, ::3]
        return (
            as_parts(np.fft.fft(z, axis=0)),
            as_parts(np.fft.rfft(z.real, 8)),
            as_parts(np.fft.irfft(z))[..., :1],
            as_parts(np.fft.rfft(frames * window)),
        )

    check(
        lambda ops, x: (
            ops.dft(x, axis=0),
            ops.dft(x[..., :1], 8, onesided=True),
            ops.dft(x, inverse=True, onesided=True),
            ops.stft(x[..., 0], 4, 3, ops.hann_window(4)),
        ),
        [f32[3, N, 2]],
        {"N": 11},
        reference=reference,
    )


def test_signal_windows_and_mel_filters():
    windows = {
        ops.hann_window: np.hanning,
        ops.hamming_window: np.hamming,
        ops.blackman_window: np.blackman,
    }
    mel = node("MelWeightMatrix")(8, 64, 8000, 20.0, 4000.0)
    check(
        lambda ops, x: (
            *(window(x.size, periodic=False) for window in windows),
            ops.mel_filters(8, 64, 8000, 20, 4000),
        ),
        [f32[N]],
        {"N": 1},
        {"N": 6},
        reference=lambda x: (*(np.float32(window(x.size)) for window in windows.values()), mel),
    )


def test_pools_and_patches():
    weight, window = random_array((4, 2, 2, 2)), {"kernel_shape": [2, 2], "strides": [2, 2]}

    def function(ops, x):
        largest, indices = ops.max_pool_with_indices(x, 2)
        one_down = np.broadcast_to(np.float32([1, 0] * 4)[:, None, None], (2, 8, 3, 5))
        return (
            indices,
            ops.max_unpool(largest, indices, 2),
            ops.lp_pool(x, 3, 2),
            ops.col2im(x.reshape(2, 8, 6), (3, 4), 2),
            ops.deform_conv(x, one_down, weight),
            ops.lrn(x, 3, alpha=0.5),
        )

    def reference(x):
        largest, indices = node("MaxPool", outputs=2, **window)(x)
        return (
            indices,
            node("MaxUnpool", **window)(largest, indices),
            node("LpPool", p=3, **window)(x),
            node("Col2Im")(x.reshape(2, 8, 6), [3, 4], [2, 2]),
            node("Conv", pads=[0, 0, 1, 0])(x[:, :, 1:], weight),
            node("LRN", size=3, alpha=0.5)(x),
        )

    check(function, [f32[2, 2, 4, 6]], reference=reference)


def test_rearranging():
    lengths = np.int64([2, 0])

    def function(ops, x):
        spread = ops.depth_to_space(x, 2, "CRD")
        return (
            spread,
            ops.space_to_depth(spread, 2, "CRD"),
            ops.reverse_sequence(x, lengths, time_axis=2, batch_axis=0),
            ops.scatter_slice(x, 2, lengths, -x[:, :, :2], wrap=True),
        )

    def reference(x):
        reversed_, written = x.copy(), x.copy()
        reversed_[0, :, :2] = x[0, :, 1::-1]
        written[0][:, [2, 0]], written[1][:, :2] = -x[0, :, :2], -x[1, :, :2]
        return node("DepthToSpace", blocksize=2, mode="CRD")(x), x, reversed_, written

    check(function, [f32[2, 8, 3, N]], {"N": 5}, reference=reference)


def test_norms_determinants_and_dynamic_quantization():
    check(
        lambda ops, x: (
            ops.logsumexp(100 * x, 1),
            ops.vector_norm(x, (1, 2)),
            ops.vector_norm(x, -1, keepdims=True, ord=3),
            ops.det(x),
            *ops.dynamic_quantize(x),
        ),
        [f32[B, N, N]],
        {"B": 2, "N": 4},
        reference=lambda x: (
            np.logaddexp.reduce(100 * x, 1),
            np.linalg.norm(x, axis=(1, 2)),
            np.linalg.norm(x, 3, -1, keepdims=True),
            np.linalg.det(x),
            *node("DynamicQuantizeLinear", outputs=3)(x),
        ),
    )


def test_functions_of_integers():
    results = run(
        lambda x: (
            ops.truncating_mean(x, 1),
            ops.one_hot(x[0], 3),
            ops.count_ngrams(x, np.int64([[1, 2]]), max_skip=1),
            ops.dynamic_arange(x[0, 0], x[1, 0], x[1, 1]),
            ops.scatter(x[1], 0, np.int64([0, 0, 2]), x[0], "mean"),
        ),
        np.int64([[1, 2, 2], [-7, -3, 2]]),
    )
    assert [x.tolist() for x in results] == [
        [1, -2],
        [[0, 1, 0], [0, 0, 1], [0, 0, 1]],
        [[2], [0]],
        [1, -2, -5],
        [-2, -3, 2],
    ]


def test_16_bit_floats_are_rounded_once():
    def function(x):
        weight = x[0, 0, :, :]
        return (
            ops.resample(x, 7, mode="cubic"),
            ops.vector_norm(x),
            ops.rnn(x[0], weight, weight)[0],
        )

    x = random_array((1, 2, 4, 4)).astype(np.float16)
    for half, single in zip(run(function, x), run(function, np.float32(x)), strict=True):
        np.testing.assert_array_equal(half, single.astype(np.float16), strict=True)


IMAGE, SERIES = f32[1, 4, 6, 6], f32[5, 2, 3]
WEIGHT = np.ones((12, 3), np.float32)


@pytest.mark.parametrize(
    ("function", "spec", "message"),
    [
        (ops.resample, IMAGE, "either a size or a scale"),
        (lambda x: ops.resample(x, 3, mode="area"), IMAGE, "one of nearest, linear, cubic, not"),
        (lambda x: ops.resample(x, (3, 3, 3)), IMAGE, "one for each of 2 axes"),
        (lambda x: ops.resample(x, scale=0), IMAGE, "must be positive"),
        (lambda x: ops.resample(x, scale="twice"), IMAGE, r"resample cannot take \(f32"),
        (lambda x: ops.resample(x, 3), f32[6, 6], "needs axes"),
        (lambda x: ops.grid_sample(x, x), IMAGE, r"must be \[batch, extent, extent, 2\]"),
        (lambda x: ops.affine_grid(x, (5, 1, 2, 2, 2)), SERIES, r"must be \[batch, 3, 4\]"),
        (lambda x: ops.non_max_suppression(x, x, 0.5), SERIES, r"\[batch, count, 4\]"),
        (lambda x: ops.roi_align(x, x, x, 2), i32[1, 4, 6, 6], "takes floats"),
        (lambda x: ops.gru(x, WEIGHT, WEIGHT), SERIES, r"weight_hh must be \[9, 3\]"),
        (lambda x: ops.lstm(x, WEIGHT, WEIGHT, gates="ifo"), SERIES, "i, f, g and o"),
        (ops.dft, SERIES, "a real or a complex number"),
        (lambda x: ops.dft(x, axis=-1), f32[4, 2], "last axis"),
        (lambda x: ops.stft(x, 4, 0), f32[1, 9], "must be positive"),
        (lambda x: ops.deform_conv(x, x, x), IMAGE, r"offset must be \[1, 72, 1, 1\]"),
        (lambda x: ops.depth_to_space(x, 2, "RDC"), IMAGE, "one of DCR, CRD"),
        (lambda x: ops.vector_norm(x, ord=np.inf), IMAGE, "positive number"),
        (lambda x: ops.one_hot(x, 3), f16[2], "takes integers"),
        (lambda x: ops.scatter_slice(x, 0, x, x), i64[2], "cannot be a slice"),
        (ops.det, SERIES, "square matrices"),
    ],
)
def test_a_bad_argument_is_named(function, spec, message):
    with pytest.raises(lm.CompileError, match=message):
        as_graph(function, spec).module(LIBRARY)
