"""Which stages of a stencil pipeline share a kernel, and how much of them a tile computes."""

import re

import numpy as np
import pytest
from gpus import TARGETS, driver_for
from graphs import M, N, as_graph, assert_same, check, random_array

import lamina as lm
from lamina import f32, ops

SIZES = [{"M": m, "N": n} for m, n in ((1, 1), (4, 5), (5, 6), (70, 131), (21, 4200))]


def cross(a):
    return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]


def chain(xp, x):
    return cross(xp.tanh(cross(xp.exp(x))))


def diamond(xp, x):
    t = xp.exp(x)
    return t[2:-2, 2:-2] - cross(cross(t))


def padded(mode):
    return lambda xp, x: cross(xp.pad(xp.tanh(cross(xp.pad(xp.exp(x), 1, mode))), 1, mode))


def two_results(xp, x):
    t = xp.exp(x)
    return t[2:, 1:-1] - t[:-2, 1:-1], t[1:-1, 2:] - t[1:-1, :-2]


def buffers(program):
    return re.findall(r"loop.alloc : !loop.buffer<f32\[(.*?)\]", program.ir("loop"))


@pytest.mark.parametrize(
    "function", [chain, diamond, two_results, padded("constant"), padded("edge")]
)
def test_a_pipeline_is_one_kernel_that_stores_no_whole_image(function):
    program = check(function, [f32[M, N]], *SIZES)
    assert len(program.schedules) == 1
    assert buffers(program) and not re.search("[MN]", "".join(buffers(program)))


@pytest.mark.parametrize("function", [chain, diamond, padded("constant"), padded("edge")])
def test_halos_add_up_under_a_users_compute_at(function):
    schedule = lm.Schedule.parse("[tile(#i0, #i1, 4, 8), compute_at(#i1.o)]")
    program = lm.compile(as_graph(lambda x: function(ops, x), f32[M, N]), schedule=schedule)
    assert buffers(program) == ["8, 12", "6, 10"]
    for shape in ((1, 1), (8, 16), (13, 29)):
        assert_same(program(x := random_array(shape)), function(np, x))


def test_stages_that_share_a_loop_both_get_their_halo():
    def separable(xp, x):
        t = xp.exp(x)
        t = xp.tanh(t[:-2] + t[2:])
        return t[:, :-2] + t[:, 2:]

    schedule = lm.Schedule.parse("[tile(#i0, #i1, 4, 8), compute_at(#i1.o)]")
    program = lm.compile(as_graph(lambda x: separable(ops, x), f32[M, N]), schedule=schedule)
    assert buffers(program) == ["6, 10", "10, 4"]
    assert_same(program(x := random_array((13, 29))), separable(np, x))


def test_a_cheap_producer_is_inlined():
    program = check(lambda xp, x: cross(x + 1), [f32[M, N]], *SIZES)
    assert len(program.schedules) == 1 and not buffers(program)


@pytest.mark.parametrize(
    "read",
    [
        lambda t: t[:400] + t[200:],  # a halo that is larger than a tile
        lambda t: t[::-1] + t,
        lambda t: t.T + t,
    ],
)
def test_a_producer_that_is_read_far_away_is_stored(read):
    assert len(check(lambda xp, x: read(xp.exp(x)), [f32[600, 600]]).schedules) == 2


def test_a_producer_that_is_a_result_is_stored_whole():
    check(lambda xp, x: (t := xp.exp(x), cross(t), cross(t * t)), [f32[M, N]], *SIZES)


def test_pixels_and_their_channels_share_vectors():
    program = check(chain, [f32[70, 200, 3]])
    (schedule,) = program.schedules.values()
    assert "compute_at" in str(schedule) and str(schedule).count("fuse") == 3


def test_a_result_may_replace_the_input():
    @lm.graph
    def smooth(x: f32[M, N]):
        return cross(ops.pad(ops.exp(x), 1))

    @lm.kernel
    def in_place(a: f32[M, N]):
        a[:] = smooth(a)

    x = random_array((70, 131))
    lm.compile(in_place)(a := x.copy())
    assert_same(a, cross(np.pad(np.exp(x), 1)))


def test_a_slice_of_a_slice_has_the_length_of_one_slice():
    program = lm.compile(as_graph(lambda x: x[1:][1:] + x[2:], f32[N]))
    assert "broadcast(" not in program.ir("graph")


@pytest.mark.parametrize("target", TARGETS)
def test_on_a_gpu(target):
    driver_for(target)
    check(padded("edge"), [f32[M, N]], *SIZES[:4], target=target)
