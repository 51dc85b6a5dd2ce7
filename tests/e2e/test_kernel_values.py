"""Arrays as values: rebound in branches and loops, passed through helpers, and returned."""

import numpy as np
import pytest
from graphs import N, random_array
from kernels import matches_python

import lamina as lm
from lamina import f32, f64, i64, ops

X = np.arange(12.0)
TABLE = np.arange(12.0) * 10


def test_a_branch_gives_a_new_array_a_view_or_a_constant_with_no_copy():
    @lm.kernel
    def pick(a: f64[4, 12], out: f64[12], mode: i64):
        if mode == 0:
            b = ops.exp(a[1])
        elif mode == 1:
            b = a.reshape(12, 4).T[1]
        elif mode == 2:
            b = TABLE
        else:
            b = a[mode % 4, ::-1]
        out[:] = b + 1

    matches_python(pick, *((np.outer(X[:4], X) / 9, X, mode) for mode in range(6)))
    assert lm.compile(pick).stats().copies == 0


def test_a_write_reaches_the_array_that_the_name_holds():
    @lm.kernel
    def rotate(a: f64[N], b: f64[N], c: f64[N], turns: i64):
        for turn in range(turns):
            for i in lm.prange(1, N):
                a[i] = b[i - 1] + c[i]
            if turn == 5:
                break
            a, b, c = b, c, a
        a[0] = -1

    matches_python(rotate, *((X, X * 2, X * 3, turns) for turns in (0, 1, 2, 4, 9)))
    assert lm.compile(rotate).stats(N=12).copies == 0


def test_older_values_outlive_the_turns_that_replace_them():
    @lm.kernel
    def fibonacci(x: f64[N], turns: i64):
        first = before = x + 1
        for turn in range(turns):
            x, before = x + before, x
            if turn % 3 == 0:
                continue
            before[0] += 1
        return x, before, first

    matches_python(fibonacci, *((X, turns) for turns in (0, 1, 2, 3, 7)))


def test_an_array_shrinks_from_turn_to_turn():
    @lm.kernel
    def pyramid(image, levels):
        for _ in range(levels):
            image = image[:-1:2, :-1:2] + image[1::2, 1::2]
        row = image[0]
        while len(row) > 2:
            row = row[1:] - row[:-1]
        return image, row

    matches_python(pyramid, *((random_array((70, 90)), levels) for levels in range(7)))


def test_named_results_fuse_but_keep_their_values_across_a_write():
    @lm.kernel
    def fused(a: f32[N], out: f32[N]):
        doubled = a * 2
        shifted = doubled + 1
        out[:] = ops.exp(shifted) * doubled

    def clear(a):
        a[:] = 0
        return 1

    @lm.kernel
    def kept(a: f64[N]):
        early, other = a + 1, a * 3
        tail = other[1:]
        other[1] = 7
        return early + (early * 2 + clear(a)), tail

    stats = lm.compile(fused).stats(N=1000)
    assert (stats.kernels, stats.workspace_bytes) == (1, 0)
    matches_python(fused, (random_array(50), random_array(50)))
    matches_python(kept, (X,))


def test_sizes_with_no_type_may_still_broadcast():
    @lm.kernel
    def add(a, b):
        return a + b

    shapes = ((3, 4), (3, 4)), ((3, 1), (1, 4)), ((1, 1), (2, 5)), ((0, 2), (1, 2))
    matches_python(add, *(tuple(map(random_array, pair)) for pair in shapes))
    with pytest.raises(
        lm.InputError, match=r"(?s)must broadcast.*a.shape\[0\] = 2, b.shape\[0\] = 3"
    ):
        add(np.ones((2, 1), np.float32), np.ones((3, 1), np.float32))


def test_a_result_that_outgrows_its_room_writes_the_inputs_once():
    @lm.kernel
    def positives(a):
        a += 1
        if a[0] > 100:
            return a[:2]
        return a[a > 0]

    matches_python(positives, (np.arange(-5, 9000),), (np.arange(200, 204),), (np.arange(-9, -3),))


def test_declared_results_are_converted_and_checked():
    @lm.kernel
    def head(a: f64[N], n: i64) -> tuple[f64[N], f32]:
        return a[:n] * 2, n

    array, count = head(X, 12)
    assert array.tolist() == (X * 2).tolist() and type(count) is np.float32
    with pytest.raises(lm.InputError, match=r"the result must be f64\[N\]"):
        head(X, 3)


def test_a_helper_returns_arrays_and_tuples_from_several_places():
    def ordered(a, b):
        if a.sum() < b.sum():
            return a, b, 0
        return b, a[::-1], 0.5

    @lm.kernel
    def use(a, b):
        low, high, extra = ordered(a, b)
        low[0] = high[0] + extra

    matches_python(use, (X, X + 1), (X + 1, X))


def masked_update(a, b):
    a[a > 2] += b[a > 2]
    a[[1, 2]] -= 1.0 if b[0] > 0 else 2.0


def three_targets(a, b):
    x = a + 1
    x, a[0], y = b, 50.0, x
    return x, y


def raveled(a, b):
    stepped, whole, diagonal = a[::2].ravel(), a.ravel(), np.diag(b.reshape(3, 4))
    a[0] = b[0] = 50
    return stepped, whole, diagonal


def held_past_a_break(a, b):
    x = b
    for turn in range(int(b[3])):
        t = x + 1
        if turn == 5:
            x = t
            break
        y = t if turn > 0 else a
        y[:] = t[::-1]
        a[:] = y


def first_assigned_in_an_endless_loop(a, b):
    while True:
        halved, error = a / 2, a.max()
        if error < 1:
            break
        a = halved
    return halved, a, error


def chosen_with_no_name(a, b):
    return (a[:3] if b[0] > 0 else b[5:]) + 1, (a[:0] if b[1] > 0 else b).sum()


def types_of_their_own(a, b):
    big, total = np.array([2**60 + 1, 2]), a[0]
    for items in (a, big):
        total = 0
        for item in items:
            total += item
    small = np.uint8(200)
    for k, step in ((0, 100), (1, 50), (2, 7)):
        if a[k] > 1:
            break
        small += step
    return total, small


@pytest.mark.parametrize(
    "function",
    [
        masked_update,
        three_targets,
        raveled,
        held_past_a_break,
        first_assigned_in_an_endless_loop,
        chosen_with_no_name,
        types_of_their_own,
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_it_does_what_numpy_does(function):
    arrays = (np.arange(12.0 if function is raveled else 100.0) for _ in "ab")
    matches_python(lm.kernel(function), tuple(arrays), reference=function)


def test_a_masked_store_in_a_parallel_loop_writes_only_what_it_picks():
    @lm.kernel
    def paint(out: f64[N], labels: i64[N]):
        for k in lm.parallel(64, independent=True):
            out[labels == k] = k + 1

    assert "where" not in lm.compile(paint).ir("graph")
    matches_python(paint, (np.zeros(50_000), np.arange(50_000) % 64))
