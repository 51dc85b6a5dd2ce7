"""Special functions and random bits, beside Python's own functions and published vectors."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import lamina as lm
from lamina import f32, f64, ops, u64

N = lm.dim("N")


def slope_of_lgamma(x):
    return (math.lgamma(x + 1e-5) - math.lgamma(x - 1e-5)) / 2e-5


def bessel_i1e(x):
    """By the trapezoid rule, which converges fast on a periodic integrand."""
    angles = np.arange(2000) * np.pi / 1000
    return np.mean(np.exp(x * np.cos(angles) - abs(x)) * np.cos(angles))


@pytest.mark.parametrize(("dtype", "tolerance"), [(f32, 1e-6), (f64, 1e-14)])
def test_special_functions_keep_their_digits(dtype, tolerance):
    @lm.graph
    def special(x: dtype[N], share: dtype[N]):
        return ops.erfc(x), ops.erfinv(share), ops.lgamma(x), ops.digamma(x), ops.i1e(x)

    last = 8.9 if dtype is f32 else 25.9
    x = np.float32([*np.linspace(-4.83, last, 60), 0.3, 1, 2]).astype(dtype.numpy)
    share = (1 - np.geomspace(np.finfo(dtype.numpy).eps, 1.9, len(x))).astype(dtype.numpy)
    program = lm.compile(special)
    erfc, erfinv, lgamma, digamma, i1e = program(x, share)
    x, share = x.tolist(), share.tolist()
    np.testing.assert_allclose(erfc, [*map(math.erfc, x)], tolerance)
    inverses = [-NormalDist().inv_cdf((1 - each) / 2) / math.sqrt(2) for each in share]
    np.testing.assert_allclose(erfinv, inverses, tolerance)
    np.testing.assert_allclose(lgamma, [*map(math.lgamma, x)], tolerance, tolerance)
    np.testing.assert_allclose(digamma, [*map(slope_of_lgamma, x)], 1e-6, 1e-6)
    np.testing.assert_allclose(i1e, [*map(bessel_i1e, x)], tolerance, tolerance / 10)

    inf, nan = np.inf, np.nan
    edges = program(dtype(np.array([inf, -inf, nan, 0])), dtype(np.array([1, -1, 2, 0])))
    expected = [[0, 2, nan, 1], [inf, -inf, nan, 0], [inf, inf, nan, inf], [inf, nan, nan, nan]]
    np.testing.assert_allclose(edges, [*expected, [0, 0, nan, 0]], tolerance)


def test_the_generators_give_their_known_answers():
    """For a key and a counter of all zeros, and of all ones."""

    @lm.graph
    def bits(x: u64[N]):
        return ops.threefry(x, x), ops.philox(x, x, x, False), ops.philox(x, x, x, True)

    found = [x.tolist() for x in lm.compile(bits)(np.uint64([0, 2**64 - 1]))]
    assert found[0] == [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC]
    assert found[1] == [0xE169C58D_6627E8D5, 0x41C83B0E_408F276D]
    assert found[2] == [0x9B00DBD8_BC57AC4C, 0x6D5451FD_A20BC7C6]
