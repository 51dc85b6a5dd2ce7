"""Sizes and conditions as text: one grammar for the IR and for saved programs.

An index is written after a `#`, and a signed variable with a `$`: `N`, `#i`, `#n$`, `a$0`.
"""

from __future__ import annotations

import json
import re

from . import algebra, choices
from .algebra import Function, Notation, Size
from .facts import Condition, at_most, equal, less
from .unknowns import Variable

_NAME = r"#[A-Za-z0-9_.$]+|[A-Za-z_][A-Za-z0-9_.$]*"
_TOKEN = re.compile(rf'\s*(\d+|{_NAME}|"(?:[^"\\]|\\.)*"|[<>=]=|\S|$)')
_FUNCTIONS = {function.value: function for function in Function}
_RELATIONS = {
    "==": equal,
    "<=": at_most,
    "<": less,
    ">=": lambda left, right: at_most(right, left),
    ">": lambda left, right: less(right, left),
}


def _spell(variable: Variable) -> str:
    """A name that is no identifier goes in quotes, with the escapes that JSON and MLIR share.

    A `#` or `$` that belongs to the name, and says nothing of the variable, is escaped too.
    """
    text = str(variable)
    if _read_variable(text, text) == variable:
        bare = re.fullmatch(_NAME, text) and text not in _FUNCTIONS
        return text if bare else json.dumps(text, ensure_ascii=False)
    quoted = json.dumps(text, ensure_ascii=False)
    if variable.is_symbol:
        quoted = quoted.replace("#", r"\u0023")
    return quoted if variable.is_signed else quoted.replace("$", r"\u0024")


def _read_variable(written: str, unescaped: str) -> Variable:
    is_index, is_signed = written.startswith("#"), "$" in written
    name = unescaped[is_index:]
    return Variable(not is_index, name.removesuffix("$") if is_signed else name, is_signed)


IR = Notation(_spell, "floordiv", "mod")
"""`//` would start a comment."""


class SizeSyntaxError(ValueError):
    def __init__(self, expected: str, position: int) -> None:
        super().__init__(f"expected {expected}")
        self.position = position


class SizeReader:
    """Reads from `position` on, and leaves it just after what was read."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text = text
        self.position = position

    def size(self) -> Size:
        total = self._product()
        while sign := self._take("+", "-"):
            total = total + self._product() if sign == "+" else total - self._product()
        return total

    def condition(self) -> Condition:
        left = self.size()
        if relation := self._take(*_RELATIONS):
            return _RELATIONS[relation](left, self.size())
        raise self._error("a comparison")

    def _product(self) -> Size:
        value = self._operand()
        while sign := self._take("*", "floordiv", "mod"):
            right = self._operand()
            value = value * right if sign == "*" else choices.call(_FUNCTIONS[sign], (value, right))
        return value

    def _operand(self) -> Size:
        if self._take("-"):
            return -self._operand()
        if self._take("("):
            return self._closed(self.size())
        if function := self._take("min", "max", "broadcast"):
            if not self._take("("):
                raise self._error("'('")
            arguments = [self.size()]
            while self._take(","):
                arguments.append(self.size())
            return self._closed(choices.call(_FUNCTIONS[function], arguments))
        token = self._peek()[1]
        if token.isascii() and token.isdigit():
            value = int(token)
        elif re.fullmatch(_NAME, token) and token not in _FUNCTIONS:
            value = algebra.variable(_read_variable(token, token))
        else:
            try:
                value = algebra.variable(_read_variable(token[1:], json.loads(token)))
            except ValueError:
                raise self._error("a size") from None
        self._take(token)
        return value

    def _closed(self, value: Size) -> Size:
        if not self._take(")"):
            raise self._error("')'")
        return value

    def _peek(self) -> re.Match[str]:
        match = _TOKEN.match(self.text, self.position)
        assert match, "the last alternative matches at the end"
        return match

    def _take(self, *choices: str) -> str | None:
        match = self._peek()
        if match[1] not in choices or self.text.startswith("->", match.start(1)):
            return None
        self.position = match.end()
        return match[1]

    def _error(self, expected: str) -> SizeSyntaxError:
        return SizeSyntaxError(expected, self._peek().start(1))
