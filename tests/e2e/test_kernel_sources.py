"""What is compiled is the function that Python has: with its decorators, and as it was imported."""

import functools
import runpy

import numpy as np
import pytest
from graphs import N

import lamina as lm
from lamina import f32, i64


def tripled(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return 3 * function(*arguments)

    return wrapper


@pytest.mark.parametrize("define", [lm.kernel, lm.kernel(inline=True), lm.extern(symbol="llabs")])
@pytest.mark.parametrize("decorator", [tripled, functools.cache])
def test_a_decorator_under_a_kernel_or_an_extern_is_refused(define, decorator):
    def same(x: i64) -> i64:
        return x

    with pytest.raises(lm.CompileError, match=r"same is wrapped by the decorator (tripled|_lru)"):
        define(decorator(same))


def test_a_decorator_over_a_kernel_is_refused():
    @tripled
    @lm.kernel
    def same(x: i64) -> i64:
        return x

    @lm.kernel
    def caller(x: i64) -> i64:
        return same(x)

    for source in (same, caller):
        with pytest.raises(lm.CompileError):
            lm.compile(source)


def test_a_decorator_under_a_graph_or_an_operator_takes_effect():
    @lm.operator
    @tripled
    def successor(x):
        return x + 1

    @lm.graph
    @tripled
    def outer(x: "f32[N]"):
        return successor(x)

    @lm.kernel
    def caller(x: f32[N]):
        x[:] = outer(x) + successor(x)

    assert lm.compile(outer)(np.float32([1, 2])).tolist() == [18, 27]
    lm.compile(caller)(x := np.float32([1, 2]))
    assert x.tolist() == [24, 36]


FIRST = "    @lm.kernel\n    def first(x: lm.i64) -> lm.i64:\n        return x + 1\n"
SECOND = "    @lm.kernel\n    def second(x: lm.i64) -> lm.i64:\n        return x - 20\n"


def edited_after_import(folder, before, after):
    """The first kernel of a function that runs once its file has changed."""
    path, text = folder / "user.py", "import lamina as lm\ndef make():\n{}    return first\n"
    path.write_text(text.format(before))
    make = runpy.run_path(str(path))["make"]
    path.write_text(text.format(after))
    return make()


@pytest.mark.parametrize("after", [SECOND + FIRST, "    # a note\n\n" + FIRST + SECOND])
def test_a_kernel_that_has_moved_in_its_file_is_found(after, tmp_path):
    assert lm.compile(edited_after_import(tmp_path, FIRST + SECOND, after))(5) == 6


@pytest.mark.parametrize(
    "after",
    [
        FIRST.replace("+ 1", "+ 2"),
        FIRST.replace("+ 1", "- 1"),
        FIRST.replace("x + 1", "1 + x + x"),
        SECOND.replace("second", "first"),
        SECOND,
        FIRST + "    (",
    ],
)
def test_a_kernel_whose_source_has_changed_is_refused(after, tmp_path):
    with pytest.raises(lm.CompileError, match="the source of first is not what Python imported"):
        lm.compile(edited_after_import(tmp_path, FIRST, after))


def test_an_edit_after_the_definition_does_not_matter(tmp_path):
    kernel = edited_after_import(tmp_path, FIRST, FIRST)
    (tmp_path / "user.py").write_text("")
    assert lm.compile(kernel)(5) == 6


def test_a_kernel_whose_assertion_pytest_has_rewritten():
    @lm.kernel
    def positive(x: i64) -> i64:
        for i in range(2):
            assert x > i  # a comment
        return x

    program = lm.compile(positive)
    assert program(2) == 2
    with pytest.raises(lm.InputError, match=r"an assertion fails \(x > i\)"):
        program(1)
