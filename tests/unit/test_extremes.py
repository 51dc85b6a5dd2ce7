"""Bounds on sizes over ranges, checked by brute force."""

import itertools
import random

from size_trees import VARIABLES, defined, random_size

from lamina.support import sizes
from lamina.support.sizes.envelopes import linear_bound
from lamina.support.sizes.extremes import greatest, least
from lamina.support.sizes.facts import Facts
from lamina.support.sizes.overflow import does_not_wrap, in_safe_range

A, B, INDEX = VARIABLES


def test_every_value_is_between_the_bounds():
    rng, a, found = random.Random(0), sizes.variable(A), 0
    ranges = {B: a, INDEX: sizes.variable(B) + 2}
    points = [x for x in itertools.product(range(6), repeat=3) if x[1] < x[0] and x[2] < x[1] + 2]
    for _ in range(600):
        size, function = random_size(rng)
        low, high = (bound(size, ranges, Facts()) for bound in (least, greatest))
        found += low is not None and high is not None
        for values, value in defined(function, points):
            outside = {"a": values["a"]}
            assert low is None or sizes.evaluate(low, outside) <= value, (size, low, values)
            assert high is None or sizes.evaluate(high, outside) >= value, (size, high, values)
    assert found > 400


def test_terms_that_move_together_cancel():
    i, n = sizes.variable(INDEX), sizes.variable(sizes.symbol("N"))
    tile = sizes.maximum(sizes.minimum(64 * i + 64, n) - 64 * i, 0)
    bound = greatest(tile, {INDEX: sizes.ceildiv(n, 64)}, Facts())
    assert [sizes.evaluate(bound, {"N": length}) for length in (10, 10**6)] == [10, 64]


def test_a_linear_bound_is_never_below_its_size():
    rng, found = random.Random(1), 0
    for _ in range(600):
        size, function = random_size(rng)
        if (bound := linear_bound(size, {A, B})) is not None:
            found += 1
            for values, value in defined(function, itertools.product((0, 1, 5, 1000), repeat=3)):
                assert sizes.evaluate(bound, values) >= value, (size, bound, values)
    assert found > 150


def test_a_size_that_passes_its_conditions_has_64_bits():
    rng, outcomes = random.Random(2), set()
    for _ in range(200):
        size, function = random_size(rng)
        conditions, enough = does_not_wrap(size), in_safe_range(size)
        for values, value in defined(function, itertools.product((3, 2**32, 2**47), repeat=3)):
            outcomes.add(passes := all(each.holds(values) for each in conditions))
            if passes or all(each.holds(values) for each in enough):
                assert abs(value) < 2**63, (size, values)
            assert passes or max(values.values()) > 3
    assert outcomes == {True, False}
