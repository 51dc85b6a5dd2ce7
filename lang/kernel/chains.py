"""Long chains of `elif`, `and`, `or` and operators.

Python's syntax tree nests a chain as deep as it is long. Here a long one becomes a balanced tree
or a loop, so that neither the translator nor the IR is that deep.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ...support.sizes.facts import Condition
from ..scalar import as_scalar, where
from .emitter import as_conditions

if TYPE_CHECKING:
    from .expressions import Evaluator

Thunk = Callable[[], Any]
EmitBranch = Callable[[Any, Thunk, Thunk], Any]
"""Takes a condition, and translates what follows if it holds and what follows if it does not."""

_SHORT = 8
"""Up to this length a chain stays nested, and each link knows that the earlier tests failed."""
_EAGER = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Attribute, ast.Subscript, ast.Slice)
"""Expressions that evaluate all their operands, in order."""


def evaluation_order(root: ast.expr) -> list[ast.expr]:
    """An expression after its operands, and theirs, but for those that it may not evaluate."""
    order, stack = [], [root]
    while stack:
        order.append(node := stack.pop())
        stack += _eager_operands(node)
    return order[::-1]


def _eager_operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Compare):
        return [node.left, node.comparators[0]]
    children = (
        ast.iter_child_nodes(node) if isinstance(node, (*_EAGER, ast.Tuple, ast.List)) else ()
    )
    values = (x.value if isinstance(x, ast.Starred | ast.keyword) else x for x in children)
    return [value for value in values if isinstance(value, ast.expr)]


def tests_and_bodies(node: ast.If | ast.IfExp) -> tuple[list[ast.expr], list[Any]]:
    """The tests of an `if` and its `elif`s, and their bodies followed by that of the `else`."""
    tests, bodies = [], []
    while True:
        tests.append(node.test)
        bodies.append(node.body)
        rest = node.orelse if isinstance(node.orelse, list) else [node.orelse]
        if len(rest) != 1 or not isinstance(rest[0], ast.If | ast.IfExp):
            return tests, [*bodies, node.orelse]
        node = rest[0]


def short_circuit(evaluate: Evaluator, values: Sequence[Thunk], *, is_and: bool) -> Any:
    """`a and b and ...`, or `a or b or ...`."""
    if len(values) == 1:
        return values[0]()
    middle = 1 if len(values) <= _SHORT else len(values) // 2
    first = short_circuit(evaluate, values[:middle], is_and=is_and)
    rest = partial(short_circuit, evaluate, values[middle:], is_and=is_and)
    return evaluate.logical(first, rest, is_and=is_and)


def select_first(
    evaluate: Evaluator, tests: Sequence[ast.expr], options: Sequence[Thunk], branch: EmitBranch
) -> Any:
    """The option of the first test that holds, or else the last option."""
    if len(tests) > _SHORT:
        return _by_number(evaluate, tests, options, branch)
    if not tests:
        return options[0]()
    with evaluate.at(tests[0]):
        rest = partial(select_first, evaluate, tests[1:], options[1:], branch)
        return branch(evaluate(tests[0]), options[0], rest)


def _by_number(
    evaluate: Evaluator, tests: Sequence[ast.expr], options: Sequence[Thunk], branch: EmitBranch
) -> Any:
    """Finds the option's number first, counting from 1, and then searches for it by halves."""
    emitter, last = evaluate.emitter, len(options)
    possible: dict[int, tuple[Condition, ...] | None] = {}
    """What each option may assume. None is for one whose test surely holds."""

    def attempt(number: int) -> Any:
        if possible and possible[next(reversed(possible))] is None:
            return 0
        with evaluate.at(tests[min(number, last - 1) - 1]):
            test = number == last or evaluate.truth(evaluate(tests[number - 1]))
        if test is False:
            return 0
        possible[number] = None if test is True else as_conditions(test.expr) or ()
        return number if test is True else where(test, number, 0)

    def search(numbers: Sequence[int]) -> Any:
        if len(numbers) == 1:
            known = possible[numbers[0]] or ()
            emitter.scope.assume(*(x for x in known if emitter.can_name(x.variables)))
            return options[numbers[0] - 1]()
        low, high = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
        return branch(as_scalar(chosen) < high[0], partial(search, low), partial(search, high))

    attempts = [partial(attempt, number) for number in range(1, last + 1)]
    chosen = short_circuit(evaluate, attempts, is_and=False)
    return search(list(possible))
