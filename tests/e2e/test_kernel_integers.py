"""Loop indices and sizes: their 64 bits, their types beside typed values, and bounds checks."""

import numpy as np
import pytest
from graphs import K, M, N
from kernels import agree

import lamina as lm
from lamina import f32, i8, i32, i64, ops, u8, u32, u64

FACTOR = 2862933555777941757
GOLDEN = 0x9E3779B97F4A7C15

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")


def mixes(i):
    x = i * FACTOR + 2**62
    return [x % 1009, x // 3, x < 0, ops.minimum(x, 5), (x * 2**40) // 2**40]


def expected_mixes(count):
    x = np.arange(count) * FACTOR + 2**62
    return np.stack([x % 1009, x // 3, x < 0, np.minimum(x, 5), (x * 2**40) // 2**40], 1)


def test_index_arithmetic_wraps_in_a_kernel():
    @lm.kernel
    def mix(out: i64[N, 5]):
        for i in range(N):
            x = i * FACTOR + 2**62
            out[i, 0], out[i, 1], out[i, 3] = x % 1009, x // 3, min(x, 5)
            out[i, 4] = (x * 2**40) // 2**40
            if x < 0:
                out[i, 2] = 1

    lm.compile(mix)(out := np.zeros((9, 5), np.int64))
    np.testing.assert_array_equal(out, expected_mixes(9))


def test_index_arithmetic_wraps_in_a_compute():
    @lm.graph
    def mix(x: i64[N]):
        columns = [lm.compute(N, lambda i, n=n: i64(mixes(i)[n])) for n in range(5)]
        picked = lm.compute(N, lambda i: x[i * FACTOR % N] + x.get((i * 2**62 * 2 + 1,), -1))
        return ops.stack(columns, 1), picked

    x, i = np.arange(9) * 10, np.arange(9)
    table, picked = lm.compile(mix)(x)
    np.testing.assert_array_equal(table, expected_mixes(9))
    np.testing.assert_array_equal(picked, x[i * FACTOR % 9] + np.where(i % 2, -1, 10))


def test_a_compute_checks_an_index_that_wraps():
    @lm.graph
    def spread(x: f32[N]):
        return lm.compute(3, lambda i: x[(i // 2) * 2**62 * 2 + (i // 2) * N * 2**61])

    with pytest.raises(lm.InputError, match="out of range"):
        lm.compile(spread)(np.zeros(1, np.float32))


def test_a_power_of_a_size_wraps():
    @lm.kernel
    def cube(a: i8[N]) -> tuple[i64, i64]:
        return N * N * N % 1000, 1 if N * N * N > 0 else 0

    program = lm.compile(cube)
    for length in (7, 2_500_001):
        wrapped = np.int64(length) ** 3
        assert program(np.zeros(length, np.int8)) == (wrapped % 1000, wrapped > 0)


def test_constants_of_64_bits():
    def mix(out: u64[N], signed: i64[N]):
        for i in range(len(out)):
            out[i] = (i * GOLDEN + 1) % 2**64 ^ ((i * FACTOR) & (2**64 - 1))
            signed[i] = ((i * GOLDEN & 2**64 - 1) >> 60) - 8 < 0

    agree(mix, (np.zeros(9, np.uint64), np.zeros(9, np.int64)))


def test_bounds_that_are_worked_out_from_huge_integers():
    def total(a: i64[N], t: i64) -> i64:
        found = a[t - 2**55 :].sum() + a[: t + 1].sum() * 100 + a[:: t | 1].sum() * 10_000
        if 2**55 <= t < 2**55 + 3:
            for i in range(t - 2**55):
                found += a[t + i - 2**55] * 10**6
        for moment in range(2**60, 2**60 + 5, 2):
            found += moment % 7
        return found

    moments = (2**55 + 2, 2**55 - 3, 2**63 - 1, -(2**63), 0)
    agree(total, *((np.arange(6), np.int64(t)) for t in moments))


def test_ranges_of_huge_integers():
    def walk(start: i64, stop: i64, step: i64) -> i64:
        total = 0
        for moment in range(start, stop, step):
            total = total * 3 + moment % 7
        for moment in range(start, start + 3):
            total += moment % 5 + np.full(2, start)[1] % 3
        for i in range(stop):
            if i == 4:
                break
            total += 1000
        return total

    cases = [
        (2**60, 2**60 + 9, 2),
        (0, 5, 2**62),
        (2**62, -(2**63), -(2**61) - 1),
        (3, -(2**63), 1),
    ]
    program = agree(walk, *cases, (-(2**63), 2**63 - 1, 2**62), (5, 0, -(2**63)))
    with pytest.raises(lm.InputError, match="length is too large"):
        program(0, 2**60, 1)
    with pytest.raises(lm.InputError, match="step cannot be 0"):
        program(0, 1, 0)


def test_a_range_from_data_keeps_its_checks_out_of_the_loop():
    @lm.kernel
    def pairs(a: f32[N], start: i64, stop: i64):
        for k in range(start, stop):
            a[2 * k + 1] += a[k]

    fast = lm.compile(pairs).ir("loop").partition("} else {")[0].partition("loop.for")[2]
    assert "loop.store" in fast
    assert not any(op in fast for op in ("loop.require", "loop.check", "loop.branch"))


def test_an_index_that_cancels_what_is_cut_off():
    def pick(a: i64[N], t: i64):
        for i in range(2, 4):
            if i == 2:
                a[t + i * 2**49] += 1

    program = agree(pick, (np.arange(6), 3 - 2**50))
    with pytest.raises(lm.InputError, match="out of range"):
        program(np.arange(6), -(2**51))


def test_a_wrap_does_not_defeat_a_hoisted_check():
    @lm.kernel
    def stride(a: f32[M], rows: i8[N], n: i64):
        for i in range(n):
            a[i * N * N] = 1

    # The last index is 2^20 * 2^44, which is 0 in 64 bits.
    with pytest.raises(lm.InputError, match="out of range"):
        lm.compile(stride)(np.zeros(4, np.float32), np.zeros(2**22, np.int8), 2**20 + 1)


def test_a_wrap_does_not_defeat_the_rule_of_broadcasting():
    @lm.kernel
    def add(a: i8[N], b: i8[M]) -> i64:
        return (a + b).sum()

    with pytest.raises(lm.InputError, match="must broadcast"):
        lm.compile(add)(np.zeros(2**22 + 1, np.int8), np.zeros(2**23 + 1, np.int8))


def test_a_wrap_does_not_defeat_a_reshape_or_a_count_of_iterations():
    @lm.kernel
    def fill(a: f32[N], n: i64, m: i64):
        a.reshape(n, n)[:1, :1] = 1
        for _, _ in lm.parallel(m, m):
            pass

    program = lm.compile(fill)
    with pytest.raises(lm.InputError, match="cannot reshape"):
        program(np.zeros(0, np.float32), 2**32, 1)
    with pytest.raises(lm.InputError, match=r"fewer than 2\^63 iterations"):
        program(np.zeros(4, np.float32), 2, 2**32)


def test_a_wrap_does_not_prove_iterations_independent():
    @lm.kernel
    def collide(a: f32[N]):
        for i in lm.parallel(N):
            a[i * 2**62 * 2 % N] = i

    with pytest.raises(lm.CompileError, match="may touch the same element"):
        lm.compile(collide)


def test_ordinary_indices_keep_their_proofs_and_hoisted_checks():
    @lm.kernel
    def flatten(a: f32[M, K], flat: f32[N], out: f32[M, K]):
        for i, j in lm.parallel(M, K):
            out[(i * K + j) // K, (i * K + j) % K] = a[i, j]
        for i, j in lm.grid(M, K):
            flat[i * K + j] = a[i, j]

    program, a = lm.compile(flatten), np.float32(np.arange(12).reshape(3, 4))
    program(a, flat := np.zeros(12, np.float32), out := np.zeros_like(a))
    assert flat.tolist() == out.ravel().tolist() == list(range(12))
    fast, _, slow = program.ir("loop").partition("} else {")
    assert "loop.require" in slow
    assert not any(op in fast for op in ("loop.check", "loop.branch", "out of range"))


def test_comparisons_of_indices_are_pythons_truth_values():
    def count(a: f32[N], out: i64[N, 4]):
        for i in range(len(a)):
            inner = i > 0 and i + 1 < len(a)
            out[i, 0] = (i > 1) + (i != 2) + inner
            out[i, 1] = (i > 1) - (i < 1) + -(not a[i]) + bool(a[i]) + bool(i)
            out[i, 2] = (a[i] > 0) + (i > 1)  # NumPy's truth values add as `or`
            out[i, 3] = ((i > 0) << 4) * True + ((i > 0) & (i < 3))

    agree(count, (np.float32([0, 1, 0, 2, 3]), np.zeros((5, 4), np.int64)))


def test_an_index_takes_the_type_of_the_value_beside_it():
    def mix(x: u32[N], y: i8[N], out: i64[N, 5]):
        for i in range(len(x)):
            out[i, 0] = (x[i] + i) * 4_000_000_007 // 3
            out[i, 1] = (y[i] * len(x)) >> 1
            out[i, 2] = (x * i)[i] // 5
            out[i, 3] = int(max(y[i], i * 100)) + int(y[i] if i % 2 else i * 100)
            out[i, 4] = y[i] < i * 100
        total, mixed, last = 0, len(x), -1
        for i in range(len(x)):
            total += y[i]
            mixed = mixed * 31 + x[i]
            if x[i] == 5:
                last = x[i]
        out[0, 0], out[0, 1], out[0, 2] = total, mixed, last

    x, y = np.uint32([1, 2**31, 2**32 - 1, 77]), np.int8([100, 90, -128, 127])
    agree(mix, (x, y, np.zeros((4, 5), np.int64)))


def test_an_index_that_does_not_fit_beside_a_value_is_an_error():
    def shift(x: u8[N], at: i32[N]):
        for i in range(len(x)):
            at[i] = x[i] + i

    program = agree(shift, (np.full(256, 9, np.uint8), np.zeros(256, np.int32)))
    with pytest.raises(lm.InputError, match="does not fit in u8"):
        program(np.zeros(257, np.uint8), np.zeros(257, np.int32))


def test_the_last_tile_of_a_product_of_sizes_needs_no_test_for_a_wrap():
    @lm.graph
    def layer(x: f32[M, 8, N, K]):
        return ops.conv2d(x, np.ones((8, 8, 1, 1), np.float32))

    assert "srem" not in lm.compile(layer).ir("llvm")


def test_a_counter_stays_wide_beside_a_narrow_value_that_it_may_be_given():
    def run_length(x: u8[N]) -> i64:
        length = 0
        for i in range(len(x)):
            if x[i] > 0:
                length = x[i]
            length += 1
        return length

    assert lm.compile(lm.kernel(run_length))(np.zeros(300, np.uint8)) == 300


def test_a_negative_power_of_an_index_is_a_float_or_an_error():
    def decay(x: f32[N]):
        for i in range(len(x)):
            x[i] = 2**-i + (i + 1) ** -2

    lm.compile(lm.kernel(decay))(actual := np.zeros(5, np.float32))
    decay(expected := np.zeros(5, np.float32))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)

    @lm.kernel
    def either(x: f32[N]):
        for i in range(N):
            x[i] = 10 ** (3 - i)

    program = lm.compile(either)
    program(actual[:4])
    assert actual[:4].tolist() == [1000, 100, 10, 1]
    with pytest.raises(lm.InputError, match="negative power"):
        program(actual)


def test_a_quotient_of_an_unsigned_hash_is_signed():
    def signs(out: i64[N]):
        for i in range(len(out)):
            out[i] = (i * GOLDEN % 2**64) // 2**62 - 2 < 0

    lm.compile(lm.kernel(signs))(actual := np.zeros(9, np.int64))
    signs(expected := np.zeros(9, np.int64))
    np.testing.assert_array_equal(actual, expected)


def test_a_range_whose_stop_lies_far_behind_its_start_is_empty():
    @lm.kernel
    def count(x: f32[N], n: i64) -> i64:
        turns = 0
        for _ in range(N - 2, n + N, -2):
            turns += 1
        for _ in range(N, -n, 3):
            turns += 100
        return turns

    program, x = lm.compile(count), np.zeros(6, np.float32)
    assert [program(x, n) for n in (2**47, 2**62, -10)] == [0, 0, 204]
    with pytest.raises(lm.InputError, match="too large"):
        program(x, -(2**62))


def test_a_cast_wraps_a_constant_of_more_than_64_bits():
    @lm.kernel
    def low_bits(x: f32[N]) -> i64:
        return i64(((2**62 + 3) + (N - N)) << 43)

    assert lm.compile(low_bits)(np.zeros(1, np.float32)) == 3 << 43
