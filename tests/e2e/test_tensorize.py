"""A step never changes results: not a `tensorize` kernel, and not a tile that is run twice."""

import numpy as np
import pytest
from graphs import K, M, N, as_graph, assert_same, random_array

import lamina as lm
from lamina import f16, f32, i32, ops


def tiled(source, function, loop="i0"):
    schedule = lm.Schedule()
    schedule.tensorize(schedule.split(loop, 4)[1], function)
    return lm.compile(source, schedule=schedule)


def elementwise(function, dtype=f32):
    @lm.kernel
    def tile(a: dtype[4], b: dtype[4]):
        b[:] = function(a)

    return tile


@lm.kernel
def doubled_in_two_loops(a: f32[4], b: f32[4]):
    for i in range(4):
        b[i] = 0
    for i in range(4):
        b[i] += a[i] + a[i]


@lm.kernel
def doubled_but_for_one_value(a: f32[4], b: f32[4]):
    for i in range(4):
        b[i] = 0 if a[i] == 12.75 else 2 * a[i]


@lm.kernel
def doubled_but_for_the_last(a: f32[4], b: f32[4]):
    for i in range(3):
        b[i] = 2 * a[i]


@lm.kernel
def doubled_if_positive(a: f32[4], b: f32[4]):
    assert a[0] > 0
    b[:] = 2 * a


DIFFERENT = {
    "rounds": elementwise(lm.operator(lambda x: 2 * ops.floor(x))),
    "loses digits": elementwise(lm.operator(lambda x: 2 * x.astype(f16).astype(f32))),
    "saturates": elementwise(lm.operator(lambda x: 2 * ops.clip(x, -1000, 1000))),
    "adds a little": elementwise(lm.operator(lambda x: 2 * x + 1e-7)),
    "drops NaN": elementwise(lm.operator(lambda x: ops.where(x == x, 2 * x, 0))),
    "one value": doubled_but_for_one_value,
    "one element": doubled_but_for_the_last,
}
DOUBLE = as_graph(lambda x: 2 * x, f32[N])


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_kernel_that_differs_from_its_tile_is_refused(name):
    with pytest.raises(lm.ScheduleError, match=r"does not write its values .* element \[\d\] is"):
        tiled(DOUBLE, DIFFERENT[name])


def test_a_kernel_that_can_fail_is_refused():
    with pytest.raises(lm.ScheduleError, match="the function fails"):
        tiled(DOUBLE, doubled_if_positive)


def test_a_kernel_that_wraps_sooner_is_refused():
    narrow = elementwise(lm.operator(lambda x: x.astype(lm.i16).astype(i32) * 2), i32)
    with pytest.raises(lm.ScheduleError, match="does not write its values"):
        tiled(as_graph(lambda x: x * 2, i32[N]), narrow)


def test_a_tile_of_symbolic_length_is_tested_at_several():
    @lm.kernel
    def in_pairs(a: f32[K], total: f32[()]):
        for k in range(K // 2):
            total[()] += a[2 * k] + a[2 * k + 1]

    schedule = lm.Schedule()
    schedule.tensorize("k0", in_pairs)
    with pytest.raises(lm.ScheduleError, match="does not combine its terms"):
        lm.compile(as_graph(lambda x: x.sum(axis=1), f32[M, N]), schedule=schedule)
    even = as_graph(lambda x: x.sum(axis=1), f32[M, lm.dim("N", multiple_of=2)])
    x = random_array((3, 10))
    assert_same(lm.compile(even, schedule=schedule)(x), x.sum(axis=1))


def test_a_kernel_never_gets_its_result_as_an_input():
    @lm.kernel
    def double(a: f32[10]):
        a[:] = 2 * a

    tiled(double, doubled_in_two_loops)(a := np.arange(10, dtype=np.float32))
    assert a.tolist() == list(range(0, 20, 2))


@lm.kernel(inline=False)
def increment(a: f32[10]):
    a[:] += 1


@lm.kernel
def through_a_call(a: f32[20]):
    increment(a[::2])


@lm.kernel
def through_two_views(a: f32[20]):
    ops.exp(a[5:15], out=a[5:15])


@pytest.mark.parametrize("kernel", [increment, through_a_call, through_two_views])
def test_an_update_in_place_takes_no_shifted_tile(kernel):
    with pytest.raises(lm.ScheduleError, match="repeats work"):
        lm.compile(kernel, schedule=lm.Schedule.parse("[split(#i0, 4, shift)]"))


def test_two_halves_of_one_array_take_a_shifted_tile():
    @lm.kernel
    def halves(a: f32[20]):
        a[:10] = a[10:] + 1

    a = np.arange(20, dtype=np.float32)
    lm.compile(halves, schedule=lm.Schedule.parse("[split(#i0, 4, shift)]"))(a)
    assert a.tolist() == [*range(11, 21), *range(10, 20)]
