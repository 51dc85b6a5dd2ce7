"""Elementwise operators against NumPy, on special values, in vector bodies and in tails."""

import itertools
import math

import numpy as np
import pytest
from graphs import K, M, N, all_pairs, as_graph, check, run, spec_of, special_values

import lamina as lm
from lamina import f32, i32, ops

INTEGERS = [lm.i8, lm.i16, lm.i32, lm.i64, lm.u8, lm.u16, lm.u32, lm.u64]
FLOATS = [lm.f32, lm.f64]
COMMON = """add subtract multiply floor_divide remainder fmod minimum maximum equal
        not_equal less less_equal greater greater_equal logical_and logical_or
        logical_xor divide""".split()
INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_binary_operators(dtype):
    names = COMMON + ["bitwise_and", "bitwise_or", "bitwise_xor"] * (dtype.kind != "f")
    check(
        lambda xp, a, b: [getattr(xp, name)(a, b) for name in names],
        [dtype[N], dtype[N]],
        all_pairs(dtype, dtype),
    )


@pytest.mark.parametrize("dtype", [lm.i8, lm.u16, lm.i32, lm.u64], ids=str)
def test_shifts_and_powers(dtype):
    a, b = all_pairs(dtype, dtype)
    a, b = a[b >= 0], b[b >= 0]
    check(lambda xp, a, b: (a << b, a >> b, a**b, ~a, -a, abs(a)), [dtype[N], dtype[N]], [a, b])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions_of_floats(dtype):
    names = """exp expm1 log log1p sqrt sin cos tan sinh cosh tanh arcsin arccos arctan
        arcsinh arccosh arctanh floor ceil trunc rint sign square reciprocal isnan
        isinf isfinite""".split()
    x = np.concatenate([special_values(dtype), np.linspace(-3, 3, 30, dtype=dtype.numpy)])
    check(lambda xp, x: [getattr(xp, name)(x) for name in names], [dtype[N]], [x])


@pytest.mark.parametrize(
    ("a", "b"),
    [(lm.i8, lm.u8), (lm.i32, lm.f32), (lm.u64, lm.i64), (lm.u8, lm.f32), (lm.f32, lm.f64)],
    ids=str,
)
def test_mixed_dtypes_promote_as_in_numpy(a, b):
    check(
        lambda xp, x, y: (x + y, x < y, x == y, xp.where(x > 1, x, y), x * 2, y * 0.5),
        [a[N], b[N]],
        all_pairs(a, b),
    )


def test_activations():
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    references = {
        "relu": lambda x: np.maximum(x, 0),
        "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
        "elu": lambda x: np.where(x < 0, np.expm1(x), x),
        "sigmoid": sigmoid,
        "silu": lambda x: x * sigmoid(x),
        "softplus": lambda x: np.logaddexp(x, 0),
        "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
        "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    }
    check(
        lambda xp, x: [getattr(xp, name)(x) for name in references],
        [f32[N]],
        [np.linspace(-9, 9, 101, dtype=np.float32)],
        reference=lambda x: [f(x.astype(float)).astype(x.dtype) for f in references.values()],
    )


def test_either_of_two_symbolic_sizes_may_be_the_one_that_broadcasts():
    cases = [{"M": 3, "N": n, "K": k} for n, k in ((37, 37), (1, 37), (37, 1), (1, 1), (0, 1))]
    program = check(lambda xp, a, b: a * b + 1, [f32[M, N], f32[K]], *cases)
    with pytest.raises(lm.InputError, match="must broadcast together, but K = 3, N = 2"):
        program(np.ones((1, 2), np.float32), np.ones(3, np.float32))


def test_relu_keeps_nan():
    np.testing.assert_array_equal(run(ops.relu, np.float32([NAN, -1, 2])), [NAN, 0, 2])


@pytest.mark.parametrize("repeats", [1, 13])
def test_limits_are_exact_in_the_body_and_the_tail(repeats):
    for function, x, expected in (
        (ops.tanh, [-100, 100, INF, NAN], [-1, 1, 1, NAN]),
        (ops.exp, [-INF, -200, 100], [0, 0, INF]),
        (ops.erf, [-INF, -100, 0, 100, NAN], [-1, -1, 0, 1, NAN]),
        (ops.sigmoid, [-INF, -200, 200, INF, NAN], [0, 0, 1, 1, NAN]),
        (ops.log, [-1, 0, 1, INF, NAN], [NAN, -INF, 0, INF, NAN]),
    ):
        np.testing.assert_array_equal(run(function, np.float32(x * repeats)), expected * repeats)


@pytest.mark.parametrize("folded", [False, True])
def test_integer_division_never_traps(folded):
    lowest = np.iinfo(np.int32).min
    a, b = np.int32([6, 6, lowest, lowest]), np.int32([3, 0, -1, 0])

    def function(x, y):
        x, y = (ops.asarray(a), ops.asarray(b)) if folded else (x, y)
        return ops.truncating_divide(x, y), x // y, x % y, ops.fmod(x, y)

    results = [result.tolist() for result in run(function, a, b)]
    assert results == [[2, 0, lowest, 0]] * 2 + [[0, 0, 0, 0]] * 2


@pytest.mark.parametrize("folded", [False, True])
def test_casts(folded):
    def cast(values, source, *dtypes):
        def function(x):
            x = ops.asarray(array) if folded else x
            for dtype in dtypes:
                x = x.astype(dtype)
            return x

        array = np.array(values, source)
        return run(function, array).tolist()

    assert cast([-5, 0, 256], np.int32, bool, i32) == [1, 0, 1]
    assert cast([1.9, -1.9], np.float32, i32, f32) == [1, -1]
    assert cast([NAN, INF, -INF, 300, -300], np.float32, lm.i8) == [0, 127, -128, 127, -128]
    assert cast([NAN, INF, -1, 2.0**63], np.float64, lm.u64) == [0, 2**64 - 1, 0, 2**63]
    assert cast([2**32 - 1], np.uint32, lm.f64) == [2**32 - 1]


def test_every_integer_cast_matches_numpy():
    for source in (lm.i8, lm.u8, lm.i32, lm.u64):
        dtypes = [each.numpy for each in (*INTEGERS, *FLOATS, lm.bool_)]
        check(
            lambda xp, x, dtypes=dtypes: [x.astype(dtype) for dtype in dtypes],
            [source[N]],
            [special_values(source)],
        )


def test_bools():
    a, b = np.array(list(itertools.product([False, True], repeat=2)) * 9).T.copy()
    check(
        lambda xp, a, b: (a & b, a | b, a ^ b, ~a, a + b, a * b, a < b, xp.where(a, 1.5, 2)),
        [lm.bool_[N], lm.bool_[N]],
        [a, b],
    )


def test_a_number_that_does_not_fit_is_refused():
    with pytest.raises(lm.CompileError, match=r"test_elementwise.py:\d+: 300 does not fit in i8"):
        lm.compile(as_graph(lambda x: x + 300, lm.i8[4]))


@pytest.mark.parametrize("narrow", [np.int8, np.int16, np.int32])
@pytest.mark.parametrize("length", [9, 17, 33])
def test_a_narrowing_store_of_one_lane_writes_only_that_lane(narrow, length):
    wide = np.dtype(f"i{max(4, 2 * np.dtype(narrow).itemsize)}")
    spec = spec_of(np.zeros((3, length), narrow))
    source = spec_of(x := np.full((3, length), -1, wide))
    eye = np.eye(length, dtype=wide)

    @lm.kernel
    def store(x: source, y: spec.dtype[3, 40]):
        y[:, :length] = (x @ eye >> 1).astype(narrow)

    y = np.full((3, 40), 7, narrow)
    lm.compile(store)(x, y)
    assert y.tolist() == [[-1] * length + [7] * (40 - length)] * 3
