"""Vectors whose lanes are not neighbours: strides, repeats, short rows and fused axes."""

import numpy as np
import pytest
from graphs import random_array

import lamina as lm
from lamina import ops

B, H, W = map(lm.dim, "BHW")


def rearranged(xp, x):
    """`x` is `[batch, 3, height, width]`."""
    pixels = xp.transpose(x, (0, 2, 3, 1))
    return (
        x[..., 1::2],
        x[..., ::-3],
        xp.repeat(x, 2, 3),
        pixels,
        x.reshape(x.shape[0], -1) + 1,
        xp.pad(x, ((0, 0), (0, 0), (0, 0), (3, 2)))[..., ::2],
    )


@pytest.mark.parametrize("dtype", [lm.f32, lm.u8])
def test_lanes_that_lie_close_together_need_no_gather(dtype):
    @lm.graph
    def moves(x: dtype[B, 3, H, W]):
        return rearranged(ops, x)

    program = lm.compile(moves, threads=2)
    for shape in [(1, 3, 1, 1), (2, 3, 5, 31), (1, 3, 2, 64), (3, 3, 9, 301)]:
        x = random_array(shape, dtype.numpy)
        for actual, expected in zip(program(x), rearranged(np, x), strict=True):
            np.testing.assert_array_equal(actual, expected)
    assert "masked.gather" not in program.ir("llvm")


@pytest.mark.parametrize("colours", [2, 3, 4, 5])
def test_short_rows_share_a_vector(colours):
    shift = random_array(colours)

    @lm.graph
    def centred(x: lm.f32[H, W, colours]):
        return x - shift, x.transpose(2, 0, 1), x[..., ::-1]

    program = lm.compile(centred)
    for shape in [(1, 1), (7, 5), (16, 64)]:
        x = random_array((*shape, colours))
        wanted = x - shift, x.transpose(2, 0, 1), x[..., ::-1]
        for actual, expected in zip(program(x), wanted, strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_of_any_width_needs_no_gather(mode):
    widths = [((1, 0), (1, 2)), ((0, 0), (21, 37))]

    @lm.graph
    def padded(x: lm.f32[H, W]):
        return tuple(ops.pad(x, width, mode) for width in widths)

    program = lm.compile(padded)
    for length in (1, 2, 3, 13, 14, 16, 29, 100):
        x = random_array((3, length))
        for actual, width in zip(program(x), widths, strict=True):
            np.testing.assert_array_equal(actual, np.pad(x, width, mode))
    assert "masked.gather" not in program.ir("llvm")


def test_a_tail_is_not_tested_for_overflow():
    @lm.graph
    def doubled(x: lm.f32[H, W, 3]):
        return x * 2

    text = lm.compile(doubled).ir("llvm")
    task = text[text.index("@lamina.task0") :].split("llvm.func")[0]
    assert "masked.store" in task
    assert "srem" not in task


def test_an_index_is_checked_in_a_row_shorter_than_a_vector():
    @lm.graph
    def rows(x: lm.f32[H, 5], at: lm.i64[B]):
        return x[at]

    program, x = lm.compile(rows), random_array((4, 5))
    np.testing.assert_array_equal(program(x, np.array([3, -1, 0])), x[[3, -1, 0]])
    with pytest.raises(lm.InputError, match="out of range"):
        program(x, np.array([0, 4]))


def test_diagonals_and_a_transposed_concatenation():
    @lm.graph
    def parts(x: lm.f32[B, H, 16]):
        joined = ops.concatenate([x + 1, x * 2], 2).transpose(1, 0, 2)
        return ops.eye(B, H, 2, lm.f32), ops.triu(ops.ones((H, B), lm.f32), -1), joined

    program = lm.compile(parts)
    for b, h in [(1, 1), (20, 37), (33, 16)]:
        x = random_array((b, h, 16))
        joined = np.concatenate([x + 1, x * 2], 2).transpose(1, 0, 2)
        wanted = np.eye(b, h, 2), np.triu(np.ones((h, b)), -1), joined
        for actual, expected in zip(program(x), wanted, strict=True):
            np.testing.assert_array_equal(actual, expected)
