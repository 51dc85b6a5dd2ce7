"""Winograd's convolution is used only where it cannot be told from the plain one."""

import numpy as np
import pytest
from graphs import B, M, N, as_graph, assert_same, random_array
from numpy.lib.stride_tricks import sliding_window_view

import lamina as lm
from lamina import f32, ops
from lamina.dialects.loop import BranchOp
from lamina.driver.compile import prepare
from lamina.driver.options import CompileOptions
from lamina.driver.toolchain import Toolchain
from lamina.passes.loop.winograd.rewrite import WinogradPass
from lamina.passes.rewriting import ops_in
from lamina.passes.running import lower_through

WEIGHT = random_array((40, 33, 3, 3))
SAME = ((1, 1), (1, 1))
BOUND = 1e-4
"""Of the sum of the magnitudes of an output's terms."""


def plain(x, weight=WEIGHT, padding=SAME):
    windows = sliding_window_view(
        np.pad(x.astype(float), [(0, 0), *padding, (0, 0)]), (3, 3), (1, 2)
    )
    return np.einsum("nyxcrs,kcrs->nyxk", windows, weight)


def layer(then=lambda y: y, weight=WEIGHT, padding=SAME, shape=(1, 16, 16)):
    def body(x):
        return then(
            ops.conv(x.transpose(0, 3, 1, 2), weight, padding=padding).transpose(0, 2, 3, 1)
        )

    return as_graph(body, f32[(*shape, 33)])


def uses_winograd(source):
    lower_through(Toolchain().context, module := prepare(source, CompileOptions()), WinogradPass)
    return bool(ops_in(module, BranchOp))


@pytest.mark.parametrize("padding", [SAME, ((0, 0), (0, 0)), ((2, 0), (0, 3))])
def test_any_size(padding):
    source = layer(lambda y: ops.relu(y + 0.5), padding=padding, shape=(B, M, N))
    assert uses_winograd(source)
    program = lm.compile(source, threads=2)
    for shape in ((1, 3, 3), (2, 8, 13), (1, 14, 6), (0, 5, 5), (2, 17, 22), (3, 30, 41)):
        x = random_array((*shape, 33))
        assert_same(program(x), np.maximum(plain(x, padding=padding) + 0.5, 0).astype(np.float32))


@pytest.fixture(scope="module")
def program():
    source = layer(shape=(B, 14, 15))
    assert uses_winograd(source)
    return lm.compile(source)


@pytest.mark.parametrize("value", [np.inf, np.nan, -3e37])
def test_an_extreme_value_stays_in_its_windows(program, value):
    x = random_array((1, 14, 15, 33))
    x[0, 5, 6, 32] = value
    actual, expected = program(x), plain(x).astype(np.float32)
    assert_same(actual, expected)
    assert_same(actual[:, 7:], expected[:, 7:])


@pytest.mark.parametrize("factor", [0, 1e-9, 1e-3, 0.13, 7, 40, 1e3, 1e12])
def test_each_output_is_accurate_at_the_scale_of_its_own_window(program, factor):
    for part in (np.s_[1, 5, 5, 0], np.s_[0, 13, 14], np.s_[:, :, 6:], np.s_[0, 2:5, 7:10], 1):
        x = np.abs(random_array((2, 14, 15, 33)))
        x[part] *= factor
        assert (np.abs(program(x) - plain(x)) <= BOUND * plain(x, np.abs(WEIGHT))).all(), part


def test_an_even_image_passes_the_scan(program):
    x = random_array((2, 14, 15, 33))
    fast = program(x)[0]
    x[1, 0, 0, 0] = np.nan
    assert not np.array_equal(fast, program(x)[0])


@lm.kernel
def count_positive(y: f32[N], count: f32[1]):
    for i in range(N):
        count[0] += y[i] > 0


MAGNIFIERS = {
    "comparison": lambda y: y == 3,
    "step": lambda y: ops.where(y > 0, y + 1, 0),
    "choice of two tensors": lambda y: ops.where(y > 0, y[:, ::-1], y[:, :, ::-1]),
    "sign": ops.sign,
    "floor": ops.floor,
    "cast": lambda y: y.astype(lm.i32),
    "root": ops.sqrt,
    "logarithm after a pool": lambda y: ops.log(y.max(axis=1)),
    "root of a mean": lambda y: ops.sqrt(y.mean(axis=(1, 2))),
    "threshold of a sigmoid": lambda y: ops.sigmoid(y) > 0.5,
    "position": lambda y: ops.argmax(y, axis=3),
    "second result": lambda y: (y, ops.rint(y)),
    "kernel": lambda y: lm.call(count_positive, y.reshape(-1), out=f32[1]),
    "loop": lambda y: lm.loop(lambda _, z: ops.sqrt(z), y, count=2),
}
HARMLESS = {
    "leaky": ops.leaky_relu,
    "learned slope": lambda y: ops.where(y < 0, y * WEIGHT[:, 0, 0, 0], y),
    "silu": ops.silu,
    "gelu": ops.gelu,
    "normalized": lambda y: ops.layer_norm(y, (40,)),
    "root after a product": lambda y: ops.sqrt(y @ WEIGHT[:, :, 0, 0]),
}


@pytest.mark.parametrize("name", [*MAGNIFIERS, *HARMLESS])
def test_what_reads_the_result_decides(name):
    assert uses_winograd(layer((MAGNIFIERS | HARMLESS)[name])) == (name in HARMLESS)


UNEVEN = {
    "whole numbers": np.rint(WEIGHT * 4) / 16,
    "a masked tap": WEIGHT * (np.arange(9).reshape(3, 3) < 8),
    "a huge tap": WEIGHT * 1e6 ** (np.arange(9).reshape(3, 3) == 0),
    "a pruned channel": WEIGHT * (1 - np.eye(40, 33))[..., None, None],
    "one channel each": WEIGHT * np.eye(40, 33)[..., None, None],
}


@pytest.mark.parametrize("name", UNEVEN)
def test_uneven_or_whole_weights_take_the_plain_convolution(name):
    assert not uses_winograd(layer(weight=UNEVEN[name].astype(np.float32)))


def test_flipped_and_sliced_images_with_a_residual():
    def body(x, y):
        image = x[:, ::-1, 1::2, 2:35].transpose(0, 3, 1, 2)
        return ops.conv(image, WEIGHT, padding=1).transpose(0, 2, 3, 1) + y

    source = as_graph(body, f32[B, 18, 30, 40], f32[B, 18, 15, 40])
    assert uses_winograd(source)
    program = lm.compile(source, threads=2)
    for batch in 1, 11:
        x, y = random_array((batch, 18, 30, 40)), random_array((batch, 18, 15, 40), seed=1)
        assert_same(program(x, y), (plain(x[:, ::-1, 1::2, 2:35]) + y).astype(np.float32))


def test_channels_that_only_seem_to_be_neighbours():
    """A stride of -1 is one, and so is a stride that is 1 at the sizes that the rules assume."""
    flipped = as_graph(
        lambda x: ops.conv(x[..., ::-1].transpose(0, 3, 1, 2), WEIGHT, padding=1),
        f32[1, 16, 16, 33],
    )
    x = random_array((1, 16, 16, 33))
    assert_same(
        lm.compile(flipped)(x).transpose(0, 2, 3, 1), plain(x[..., ::-1]).astype(np.float32)
    )

    def coarse(x):
        level = x[:, :, ::64, ::64] + 1
        return ops.conv(level, WEIGHT, padding=1), level

    x = np.broadcast_to(random_array((1, 33, 16, 1, 16, 1)), (1, 33, 16, 64, 16, 64))
    y, level = lm.compile(as_graph(coarse, f32[1, 33, M, N]))(x.reshape(1, 33, 1024, 1024))
    assert_same(y.transpose(0, 2, 3, 1), plain(level.transpose(0, 2, 3, 1)).astype(np.float32))
