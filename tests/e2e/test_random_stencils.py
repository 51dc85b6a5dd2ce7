"""Random pipelines of stencils give NumPy's results, by default and under a user's `compute_at`."""

import os
import random
from functools import partial

import numpy as np
import pytest
from graphs import VECTOR_UNITS, as_graph, as_tuple, assert_same, for_unit, random_array

import lamina as lm
from lamina import f32, f64, i32, ops, u8

FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "6")))
SHAPES = {
    1: [(1,), (3,), (37,), (9001,)],
    2: [(1, 1), (2, 70), (9, 3), (16, 32), (75, 301), (23, 4133)],
    3: [(1, 2, 1), (70, 45, 3), (2, 37, 131), (21, 19, 70)],
}
MODES = (None, None, "constant", "constant", "edge", "edge", "reflect", "wrap")


def stencil(choices, xp, a, axes, mode):
    """A weighted sum of shifted slices. Without padding it is smaller than `a`, or even empty."""
    widths = [
        (choices.randrange(3), choices.randrange(3)) if n in axes else (0, 0) for n in range(a.ndim)
    ]
    if mode:
        fill = {"constant_values": choices.choice((0, 3))} if mode == "constant" else {}
        a = xp.pad(a, tuple(widths), mode, **fill)

    def tap():
        starts = [(choices.randint(0, sum(pair)), sum(pair)) for pair in widths]
        return a[tuple(slice(start, start - total or None) for start, total in starts)]

    terms = [tap() * choices.randint(1, 3) for _ in range(choices.randint(2, 5))]
    return sum(terms[1:], terms[0]), [sum(pair) * (not mode) for pair in widths]


def pipeline(seed, xp, x, *, results=2):
    """Chains and diamonds. Each value comes with how much shorter than `x` it is on each axis."""
    choices = random.Random(seed)
    axes = choices.sample(range(x.ndim), choices.choice((x.ndim, x.ndim, max(x.ndim - 1, 1))))
    modes = choices.choice([(None,), ("constant", "edge"), MODES])
    values = [(x * x + 1, [0] * x.ndim)]

    def cropped(value, losses):
        cuts = [wanted - lost for wanted, lost in zip(losses, value[1], strict=True)]
        return value[0][tuple(slice(n // 2, n // 2 - n or None) for n in cuts)]

    def combined(first, second):
        losses = list(map(max, first[1], second[1]))
        combine = choices.choice((xp.add, xp.subtract, xp.maximum))
        return combine(cropped(first, losses), cropped(second, losses)), losses

    for _ in range(choices.randint(1, 4)):
        a, lost = choices.choice(values[-2:])
        mode = choices.choice(modes)
        b, more = stencil(choices, xp, a, axes, "constant" if mode and any(lost) else mode)
        values.append((b, list(map(sum, zip(lost, more, strict=True)))))
        if choices.random() < 0.4:
            values.append(combined(values[-1], choices.choice(values[:-1])))
    if results == 1 or choices.random() < 0.5:
        return values[-1][0]
    other = choices.choice(values[:-1])
    return combined(values[-1], other)[0], combined(other, values[-1])[0] + 1


def check_pipeline(seed, function, ranks, build):
    choices = random.Random(-seed)
    dtype, rank = choices.choice((f32, f32, f64, i32, u8)), choices.choice(ranks)
    shapes, symbolic = SHAPES[rank], [lm.dim(name) for name in "ABC"[:rank]]
    if choices.random() < 0.5:
        shapes = [symbolic := choices.choice(shapes[1:])]
    program = build(as_graph(partial(function, ops), dtype[tuple(symbolic)]), choices)
    for shape in shapes:
        x = random_array(shape, np.int32, seed).astype(dtype.numpy)  # whole, so sums are exact
        for actual, expected in zip(as_tuple(program(x)), as_tuple(function(np, x)), strict=True):
            assert_same(actual, expected, f"{shape} under {program.schedules}")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_default_schedule(seed):
    def build(graph, choices):
        return lm.compile(for_unit(graph, choices.choice(list(VECTOR_UNITS))), threads=2)

    check_pipeline(seed, partial(pipeline, seed), (1, 2, 2, 2, 3), build)


@pytest.mark.parametrize("seed", SEEDS)
def test_small_tiles_by_hand(seed):
    def build(graph, choices):
        tile = f"tile(#i0, #i1, {choices.choice((1, 2, 5))}, {choices.choice((2, 7, 16))})"
        steps = f"[{tile}, parallel(#i0.o), compute_at({choices.choice(('#i0.o', '#i1.o'))})]"
        return lm.compile(graph, schedule=lm.Schedule.parse(steps), threads=2)

    check_pipeline(seed, partial(pipeline, seed, results=1), (2,), build)
