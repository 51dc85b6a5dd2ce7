"""Bounds on sizes over ranges, checked by brute force."""

import itertools
import random

from size_trees import defined, random_size

from lamina.support import sizes
from lamina.support.extremes import greatest, least
from lamina.support.facts import Facts


def test_every_value_is_between_the_bounds():
    rng, a, found = random.Random(0), sizes.variable("a"), 0
    ranges = {"b": a, "#i": sizes.variable("b") + 2}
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
