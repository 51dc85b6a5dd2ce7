"""Kernels as long and as deep as Python's functions can be."""

import numpy as np
import pytest
from kernels import agree, defined

import lamina as lm

SCALAR = "def kernel(x: i64) -> i64:"
VECTOR = "def kernel(a: i64[N], x: i64):"


@pytest.fixture(autouse=True)
def verify_only_each_phase(monkeypatch):
    monkeypatch.delenv("LAMINA_VERIFY_EACH")


def test_a_long_chain_of_elifs(tmp_path):
    arms = [f"    elif x < {n}: y = {n * 3}" for n in range(1, 201)]
    lines = "    if x < 0: return -5", *arms, "    elif False: y = missing", "    else: y = x"
    kernel = defined(tmp_path, SCALAR, *lines, "    return y")
    agree(kernel, *((x,) for x in (-1, 0, 7, 8, 124, 199, 200, 1000)))


def test_a_long_chain_tests_in_order_and_knows_its_conditions(tmp_path):
    arms = [f"        elif i + {n} < len(a) and a[i + {n}] == x: a[i] += {n}" for n in range(12)]
    lines = (
        "    for i in range(len(a)):",
        "        if i == 1: continue",
        *arms,
        "        else: break",
    )
    agree(defined(tmp_path, VECTOR, *lines), *((np.arange(14), x) for x in (0, 5, 11, 13)))


@pytest.mark.parametrize(
    "expression",
    [
        " + ".join(f"x * {n}" for n in range(700)),
        " and ".join(f"x - {n}" for n in range(400)),
        " or ".join(f"x == {n}" for n in range(400)),
        " else ".join(f"{n * n} if x == {n}" for n in range(250)) + " else -1",
        "abs(1 - " * 150 + "x" + ")" * 150,
        "-~" * 400 + "x",
    ],
    ids=["sum", "and", "or", "choice", "calls", "signs"],
)
def test_a_long_expression(expression, tmp_path):
    agree(defined(tmp_path, SCALAR, f"    return {expression}"), (0,), (233,), (1000,))


def test_a_long_expression_of_arrays(tmp_path):
    kernel = defined(tmp_path, VECTOR, "    a[:] = a" + "[::-1]" * 300 + " + a" * 400)
    agree(kernel, (np.arange(5), 0))


def test_branches_as_deep_as_python_allows(tmp_path):
    levels = [f"{' ' * n}if x > {n}:\n{' ' * n} a[x % 3] += {n}" for n in range(1, 98)]
    agree(defined(tmp_path, VECTOR, *levels), *((np.arange(3), x) for x in (0, 50, 200)))


def test_deeper_nesting_is_refused(tmp_path):
    kernel = lm.kernel(defined(tmp_path, SCALAR, f"    return {' < '.join('x' * 900)}"))
    with pytest.raises(lm.CompileError, match=r"kernel.py:6: .* nest more than 110 deep"):
        lm.compile(kernel)


def test_rounds_of_index_arithmetic(tmp_path):
    rounds = [f"        k = (k * {n + 2} + k // 3 + i) % len(a)" for n in range(60)]
    lines = "    for i in range(len(a)):", "        k = i", *rounds, "        a[k] += i"
    agree(defined(tmp_path, VECTOR, *lines), (np.arange(101), 0))


def test_rounds_of_index_arithmetic_in_a_compute():
    def scrambled(i):
        for n in range(60):
            i = (i * i + i // 2 + n) % 101
        return i

    @lm.graph
    def shuffle(x: lm.i64[101]):
        return lm.compute(101, lambda i: x[scrambled(i)])

    x = np.arange(101) * 2
    np.testing.assert_array_equal(lm.compile(shuffle)(x), x[scrambled(np.arange(101))])


def test_slices_of_slices_with_bounds_from_data(tmp_path):
    cuts = [f"    v = v[x : {300 - n} - x][:: x * 2 - 1]" for n in range(12)]
    kernel = defined(tmp_path, VECTOR, "    v = a", *cuts, "    v[:] += v[::-1]")
    agree(kernel, *((np.arange(310), x) for x in (0, 1, 2, -5)))
