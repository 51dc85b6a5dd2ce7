"""The Python that numeric code uses, and kernels that are called on arrays."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from graphs import N, random_array
from kernels import matches_python

import lamina as lm
from lamina import f32, f64, i64, ops

SCIENTIFIC = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/scientific.py"))
PLAIN = SCIENTIFIC["kernels"]()
COMPILED = SCIENTIFIC["kernels"](jit=lm.kernel, prange=lm.prange)
CUBE = np.arange(60).reshape(3, 4, 5)


@pytest.mark.parametrize("name", PLAIN)
def test_a_scientific_kernel_matches_numpy(name, monkeypatch):
    monkeypatch.delenv("LAMINA_VERIFY_EACH")
    function, make = PLAIN[name]
    matches_python(COMPILED[name][0], SCIENTIFIC["arguments"](make, 0.45), reference=function)


def test_iterators_and_tuples():
    @lm.kernel
    def walk(a, n):
        total, (first, second, *rest) = 0, a.shape
        for i, (row, k) in enumerate(zip(reversed(a), range(n, 99, 2)), start=1):  # noqa: B905
            for j in reversed(range(1, n)):
                total = total * 3 % 1001 + row[j, 0] * i + k
        for at in np.ndindex(a.shape[1:]):
            total += a[(0, *at)] * sum(x * x for x in at)
        x, y, z = a[:, 1, 2]
        for weight in (2, 3, 5):
            if weight > n:
                break
            total += weight
        return total, np.array([[x, first], [y - z, second + rest[0]]]), a.shape == (3, n, 5)

    matches_python(walk, *((CUBE, n) for n in (0, 2, 4)))


def test_masks_and_indices_are_read_and_written():
    @lm.kernel
    def pick(a, at, mask):
        read = a[at, :, at], a[1, :, at], a[[0, 1]], a[mask], a[..., None, at], a[:, mask[0], 1]
        read = [each.copy() for each in read]
        a[at, :, 0] = a[:, 0, 1:][0]
        a[:, at] += 1
        a[mask] = -a[mask]
        a[a % 7 == 0] = 0
        at[at] = at[::-1]
        return (*read, *np.nonzero(mask))

    matches_python(pick, (CUBE, np.array([2, -1, 0, 2]), CUBE[..., 0] % 3 == 0))


def test_one_program_for_each_dtype_and_rank():
    @lm.kernel
    def scale(a: np.ndarray, factor: float = 2, *, then=None):
        a *= factor
        return a.sum() if then is None else then(a)

    program = lm.compile(scale)
    for array in (np.ones(3, np.float32), np.ones(5, np.float32), np.ones((2, 2))):
        assert program(array, factor=0.5) == array.size / 2 and array.flat[0] == 0.5
    assert len(program._variants) == 2
    assert type(scale(np.ones(2, np.float32), 0.1)) is np.float32
    assert scale(np.arange(3), then=np.max) == 4
    with pytest.raises(lm.InputError, match="'a' must be an array, a number or a constant"):
        scale([1.0])
    with pytest.raises(lm.InputError, match="missing a required argument"):
        scale()
    with pytest.raises(lm.CompileError, match="'a' needs a type"):
        program.ir("loop")


def test_a_graph_compiles_itself():
    @lm.graph
    def softmax(x, axis=-1):
        return ops.softmax(x, axis)

    @lm.graph
    def twice(x: f32[N]):
        return softmax(x) * 2

    x = random_array((3, 4))
    np.testing.assert_allclose(softmax(x, axis=0), np.exp(x) / np.exp(x).sum(0), rtol=1e-5)
    np.testing.assert_allclose(twice(x[0]), 2 * softmax(x[0]), rtol=1e-6)


@lm.kernel
def quicksort(a):
    if len(a) > 1:
        last, pivot = 0, a[-1]
        for i in range(len(a)):
            if a[i] <= pivot:
                a[i], a[last] = a[last], a[i]
                last += 1
        quicksort(a[: last - 1])
        quicksort(a[last:])


def test_a_kernel_with_no_types_calls_itself_and_is_called_from_a_graph():
    @lm.graph
    def ordered(x: f32[N]):
        return lm.call(quicksort, out=x)

    x = random_array(50)
    matches_python(quicksort, (x,), reference=np.ndarray.sort)
    assert ordered(x).tolist() == sorted(x)


def test_a_helper_has_its_own_types_at_each_call():
    def total(items):
        result = 0
        for item in items:
            result += item
        return result

    @lm.kernel
    def both(a, b):
        return total(a), total(b)

    assert [*map(type, both(np.uint8([200, 100]), np.float32([1])))] == [np.uint8, np.float32]


def test_an_error_in_a_helper_has_a_caret_and_names_the_call():
    def helper(a):
        return a + {1: 2}

    @lm.kernel
    def outer(a):
        return helper(a)

    caret = r"return a \+ \{1: 2\}\n {15}\^{6}\n  called at \S+: return helper\(a\)"
    with pytest.raises(lm.CompileError, match=rf"\(Dict\); use an array.*\n +{caret}"):
        outer(np.ones(1))


# Totals


def test_totals_have_the_same_bits_for_any_number_of_threads():
    @lm.kernel
    def totals(x: f32[N], bins: f32[7], peaks: f32[3]):
        total, product, least, best, odd = 0.0, 1.0, np.inf, x[0], 0
        for i in lm.parallel(N):
            if i % 11 == 0:
                continue
            total = total + x[i] - 1
            product *= 1 + f64(x[i]) / N
            least = min(x[i], least)
            if x[i] > best:
                best = x[i]
            odd += i % 2
            bins[int(abs(x[i]) * 99) % 7] += x[i]
            peaks[i % 3] = np.maximum(peaks[i % 3], x[i])
        return total, product, least, best, odd

    def outcome(function, n):
        arrays = random_array(n), np.ones(7, np.float32), np.full(3, -9, np.float32)
        return np.hstack([*function(*arrays), *arrays[1:]])

    programs = [lm.compile(totals, threads=threads) for threads in (1, 2, 5)]
    for n in (1, 5, 30_000):
        first, *others = (outcome(program, n) for program in programs * 2)
        assert all(first.tobytes() == other.tobytes() for other in others)
        np.testing.assert_allclose(first, outcome(lm.interpret(totals), n), rtol=1e-4, atol=1e-3)


def test_totals_of_rows_in_nested_loops():
    @lm.kernel
    def project(a, weights):
        row, count = np.zeros(a.shape[2], np.int64), 0
        for _ in range(2):
            for i in lm.parallel(len(a)):
                for j in lm.parallel(a.shape[1]):
                    row += a[i, j] * weights[j]
                    count += a[i, j, 0] > 9
        return row, count

    matches_python(project, (CUBE, np.arange(4)), (CUBE[:0], np.arange(4)))


# Debugging


def test_print_writes_what_python_does(capsys):
    @lm.kernel
    def show(a: f32[N, 2], n: i64):
        for i in range(N):
            print("row", i, a[i], f"{a[i, 0]:6.2f} of {N}", (n, i), sep="; ")
        print(a.T, a.shape, a[0, 0] > 0, a[0, 1] / 3, end="!\n")

    a = random_array((2, 2))
    lm.interpret(show)(a, 3)
    expected = capsys.readouterr().out
    show(a, 3)
    assert capsys.readouterr().out == expected and expected.count("row") == 2


def test_lines_from_threads_stay_whole_and_are_not_exported(capsys, tmp_path):
    @lm.kernel
    def count(n: i64):
        for i in lm.parallel(n):
            print(i, -i)

    program = lm.compile(count, threads=2)
    program(300)
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"{i} {-i}" for i in range(300))
    with pytest.raises(lm.CompileError, match="an export cannot print"):
        program.export(tmp_path)


@pytest.mark.parametrize("index", [5, -6, 2**62])
def test_a_failed_check_gives_the_line_the_index_and_the_size(index, tmp_path):
    @lm.kernel
    def read(a: f32[N], at: i64[1], shift: i64):
        for i in range(3):
            a[i + shift] = a[at[0]]

    lm.compile(read).save(tmp_path / "a.lamina")
    program, a = lm.load(tmp_path / "a.lamina"), np.zeros(5, np.float32)
    with pytest.raises(lm.InputError, match=rf"a\[at\[0\]\]\n  where index = {index}, size = 5$"):
        program(a, np.array([index]), 0)
    with pytest.raises(lm.InputError, match="index = 5, size = 5"):
        program(a, np.array([0]), 3)


def test_raise_is_a_check():
    @lm.kernel
    def root(x):
        if x < 0:
            raise ValueError("it is negative")
        return x**0.5

    assert root(4.0) == 2
    with pytest.raises(lm.InputError, match="it is negative"):
        root(-1.0)


def test_the_interpreter_runs_the_sources_own_lines_with_dims_and_operators():
    @lm.graph
    def halved(x: f32[N]):
        return x / 2

    @lm.kernel
    def inner(row: f32[N]) -> i64:
        ops.flip(row)[0] = N
        return N

    @lm.kernel
    def outer(a: f32[N, 3], out: f32[N], fails: i64):
        wraps: lm.u8 = 250
        for i in lm.grid(N):
            wraps += inner(a[i]) + i
        halved(ops.cumsum(ops.relu(a).sum(1), 0), out=out)
        return wraps, a[fails, 0]

    matches_python(outer, (random_array((4, 3)), np.zeros(4, np.float32), 0))
    with pytest.raises(IndexError) as caught:
        lm.interpret(outer)(np.ones((1, 3), np.float32), np.ones(1, np.float32), 9)
    assert str(caught.traceback[-1].statement).strip() == "return wraps, a[fails, 0]"


def test_sums_in_a_parallel_loop_share_vectors_and_keep_their_bits():
    @lm.kernel
    def fields(x: f32[N], charges: f32[N], out: f32[2, N]):
        for row, i in lm.parallel(2, N):
            total = x[i] * 0
            for j in range(N):
                total += charges[j] / (1 + row + abs(x[j] - x[i]))
            out[row, i] = total

    program = lm.compile(fields)
    assert "loop.lanes" in program.ir("loop")
    for size in 0, 1, 15, 16, 37:
        x, charges = random_array((2, size))
        actual, expected = np.empty((2, 2, size), np.float32)
        program(x, charges, actual)
        terms = charges / (np.float32([1, 2])[:, None, None] + abs(x - x[:, None]))
        expected[:] = terms.cumsum(-1)[..., -1] if size else 0
        np.testing.assert_array_equal(actual, expected)


def test_a_triangle_of_work_is_shared_among_threads():
    @lm.kernel
    def triangle(x: f64[4000], out: f64[4000]):
        for i in lm.parallel(4000):
            out[i] = 0
            for j in range(i):
                out[i] += x[j]

    assert "device.launch" in lm.compile(triangle).ir("device")
