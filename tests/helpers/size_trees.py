"""Random sizes, each with the plain Python that it stands for."""

import operator

from lamina.support import sizes

VARIABLES = (sizes.symbol("a"), sizes.symbol("b"), sizes.index("i"))
NAMES = tuple(map(str, VARIABLES))
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.minimum, min),
    (sizes.maximum, max),
    *[(sizes.floordiv, operator.floordiv), (sizes.mod, operator.mod)] * 2,
]


def random_size(rng, depth=3):
    """A size, and the plain Python that it stands for."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([*VARIABLES, *VARIABLES, -4, -1, 0, 1, 2, 3, 4, 6, 8])
        if isinstance(leaf, int):
            return leaf, lambda values: leaf
        return sizes.variable(leaf), lambda values: values[str(leaf)]
    symbolic, plain = rng.choice(OPERATIONS)
    (left, f) = random_size(rng, depth - 1)
    (right, g) = random_size(rng, rng.choice([0, depth - 1]))
    return symbolic(left, right), lambda values: plain(f(values), g(values))


def defined(function, points):
    """The function's value wherever it divides by no zero."""
    for point in points:
        values = dict(zip(NAMES, point, strict=True))
        try:
            yield values, function(values)
        except ZeroDivisionError:
            continue
