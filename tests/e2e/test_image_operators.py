"""The faster forms of resampling, sampling and pooling, at sizes that take each of their paths."""

import numpy as np
from graphs import random_array
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import Net

import lamina as lm
from lamina import f32, ops

H, W = lm.dim("H"), lm.dim("W")


def sides(*pairs):
    return [{"h": h, "w": w} for h, w in pairs]


def test_resizing_to_a_fixed_size_whether_it_grows_or_skips_rows():
    net = Net()
    x = net.input("x", [1, 2, "h", "w"])
    for mode in ("nearest", "linear"):
        net.output("Resize", x, None, None, [1, 2, 6, 19], mode=mode)
    net.check(*sides((1, 1), (5, 40), (12, 7), (13, 20), (47, 3)))


def test_resizing_between_convolutions_stays_channels_last():
    net = Net()
    x = net.node("Conv", net.input("x", [1, 4, "h", "w"]), random_array((16, 4, 1, 1)))
    for mode in ("nearest", "linear"):
        x = net.node("Resize", x, None, [1.0, 1.0, 2.0, 2.0], mode=mode)
    net.output("Conv", x, random_array((16, 16, 1, 1)))
    assert "masked.gather" not in net.check(*sides((1, 1), (3, 5))).ir("llvm")


def test_sampling_many_channels():
    net = Net()
    x, grid = net.input("x", [2, 19, "h", "w"]), net.input("grid", [2, 3, "w", 2])
    net.output("GridSample", x, grid)
    net.output("GridSample", x, grid, mode="nearest", padding_mode="border")
    boxes = np.float32([[0, 0, 3, 2], [-4, 1, 9, 30], [1, 1, 1, 1]])
    net.output("RoiAlign", x, boxes, [1, 0, 1], output_height=2, output_width=3)
    net.check(*sides((1, 1), (4, 17)))


def test_pools_of_planar_images_pass_nan_through():
    shapes = [(3, 2), (5, 1), (7, 7)]

    @lm.graph
    def pools(x: f32[1, 2, H, W]):
        largest = (ops.max_pool(x, size, stride, size // 2) for size, stride in shapes)
        return *largest, ops.avg_pool(x, 5, 1, 2)

    def windows(x, size, stride, fill):
        padded = np.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, constant_values=fill)
        return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]

    program = lm.compile(pools)
    for shape in [(1, 1), (3, 16), (19, 37), (2, 600)]:
        x = random_array((1, 2, *shape))
        x[0, 1].flat[::53] = np.nan
        *largest, means = program(x)
        for actual, (size, stride) in zip(largest, shapes, strict=True):
            np.testing.assert_array_equal(actual, windows(x, size, stride, -np.inf).max((4, 5)))
        np.testing.assert_allclose(means, windows(x, 5, 1, 0).mean((4, 5)), atol=1e-6)
