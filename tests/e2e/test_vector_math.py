"""The polynomials that stand for the math library, beside NumPy in a wider type."""

import itertools
import math

import numpy as np
import pytest

import lamina as lm
from lamina import ops
from lamina.support.targets import resolve_target

N = lm.dim("N")
BOTH = "exp expm1 log log1p tanh sin cos".split()
SINGLE = "log2 log10 cbrt tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh".split()
REFERENCES = {name: getattr(np, name) for name in (*BOTH, *SINGLE)} | {
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
NO_FMA = "-fma,-avx512f"
SPECIAL = [0.0, 1.0, 0.5, 2.0, 3.0, 1e-42, 1e-20, 88.7, 89.4, 709.7, 2.0**20, 2.0**24, 1e38, np.inf]
SPECIAL += [np.nan, *(-x for x in SPECIAL)]


def samples(dtype, count=60_000):
    """Bit patterns from the whole range, moderate numbers, and those near multiples of pi / 2."""
    random, unsigned = np.random.default_rng(0), np.dtype(f"u{dtype.itemsize}")
    patterns = random.integers(0, np.iinfo(unsigned).max, count, unsigned).view(dtype.numpy)
    moderate = random.uniform(-1, 1, count) * 2.0 ** random.integers(-3, 11, count)
    quarters = np.r_[:2000, 2000:700_000:101] * np.arccos(np.longdouble(0))
    near_one = 1 + random.uniform(-1, 1, 2000) * 2.0 ** random.integers(-50, 0, 2000)
    parts = patterns, moderate, quarters, near_one, SPECIAL
    return np.concatenate([np.asarray(x, dtype.numpy) for x in parts])


def assert_within(ulps, actual, exact, name):
    """The sign of a zero counts, and a result that is not finite must be equal."""
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite], name)
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]), name)
    error = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert error.max() <= ulps, name


@pytest.mark.parametrize(
    ("dtype", "names", "features"),
    [
        (lm.f32, [*REFERENCES], ""),
        (lm.f64, BOTH, ""),
        (lm.f32, BOTH, NO_FMA),
        (lm.f64, BOTH, NO_FMA),
    ],
)
@np.errstate(all="ignore")
def test_each_function_is_within_4_ulp(dtype, names, features):
    @lm.graph
    def functions(x: dtype[N]):
        return tuple(getattr(ops, name)(x) for name in names)

    if features and "+fma" not in resolve_target().features:
        pytest.skip("it needs an x86-64 CPU with fused multiply-adds to turn off")
    program, x = lm.compile(functions, llvm=lm.LLVMOptions(features=features)), samples(dtype)
    wide = x.astype(np.float64 if dtype is lm.f32 else np.longdouble)
    for name, actual in zip(names, program(x), strict=True):
        assert_within(4, actual, REFERENCES[name](wide), name)


@np.errstate(all="ignore")
def test_functions_of_two_operands():
    @lm.graph
    def functions(x: lm.f32[N], y: lm.f32[N]):
        return ops.power(x, y), ops.arctan2(x, y), ops.fmod(x, y)

    x, random = samples(lm.f32), np.random.default_rng(1)
    others = x[::-1], random.permutation(x), random.integers(-30, 30, x.size), np.roll(x, 1) / 64
    corners = np.array([*itertools.product(SPECIAL, SPECIAL)]).T
    x, y = np.float32(np.r_[np.tile(x, 4), corners[0]]), np.float32(np.r_[*others, corners[1]])
    wide = x.astype(np.float64), y.astype(np.float64)
    power, angle, rest = lm.compile(functions)(x, y)
    assert_within(1, power, np.float_power(*wide), "power")
    assert_within(4, angle, np.arctan2(*wide), "arctan2")
    assert_within(0, rest, np.fmod(*wide), "fmod")


def test_whole_results_are_exact():
    @lm.graph
    def functions(n: lm.f32[N]):
        return ops.log2(2**n), ops.log10(10**n), ops.cbrt(n * n * n), (-3) ** n

    n = np.arange(11, dtype=np.float32)
    *same, powers = lm.compile(functions)(n)
    assert all(x.tolist() == n.tolist() for x in same)
    assert powers.tolist() == [(-3) ** k for k in range(11)]
