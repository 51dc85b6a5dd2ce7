"""`--verify-diagnostics`: holds the errors of a file to its `expected-error` comments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..support.errors import CompileError, LaminaError

_COMMENT = re.compile(
    r"//.*?\bexpected-error(?P<is_regex>-re)?\s*(?:@(?P<where>[-+]\d+|above|below|unknown))?"
    r"\s*(?:\{\{(?P<text>.*)\}\})?"
)
_FILECHECK = re.compile(r"//\s*CHECK[-\w]*:")


@dataclass(frozen=True)
class Expectation:
    """`// expected-error @+1 {{text}}`: an error on a line, whose message holds the text."""

    comment: str
    """The place of the comment."""
    place: str | None
    """None for `@unknown`, which is met by an error that has no line in the file."""
    pattern: str

    def is_met_by(self, error: LaminaError, name: str) -> bool:
        has_line = (error.place or "").startswith(f"{name}:")
        is_there = error.place == self.place if self.place else not has_line
        return is_there and re.search(self.pattern, error.message) is not None


def _expectations(text: str, name: str, first_line: int) -> Iterator[Expectation]:
    lines = dict(enumerate(text.split("\n"), first_line))
    comments = {n: match for n, line in lines.items() if (match := _COMMENT.search(line))}
    for number, match in comments.items():
        comment, where = f"{name}:{number}", match["where"] or "+0"
        if match["text"] is None:
            raise CompileError("expected-error needs its text, as in {{text}}", comment)
        if where in ("above", "below"):
            line, step = number, 1 if where == "below" else -1
            while line in comments:
                line += step
        else:
            line = None if where == "unknown" else number + int(where)
        parts = re.split(r"\{\{(.*?)\}\}", match["text"]) if match["is_regex"] else [match["text"]]
        pattern = "".join(f"(?:{x})" if n % 2 else re.escape(x) for n, x in enumerate(parts))
        try:
            re.compile(pattern)
        except re.error as error:
            raise CompileError(f"in the regular expression: {error}", comment) from None
        yield Expectation(comment, None if line is None else f"{name}:{line}", pattern)


def mismatches(text: str, name: str, first_line: int, error: LaminaError | None) -> list[str]:
    """What is wrong with the outcome of one part of a file.

    A part that has `CHECK` lines and expects no error leaves its error to FileCheck.
    """
    expected = list(_expectations(text, name, first_line))
    met = next((each for each in expected if error and each.is_met_by(error, name)), None)
    found = [f"{x.comment}: the expected error was not produced" for x in expected if x is not met]
    if error and not met and (expected or not _FILECHECK.search(text)):
        found.insert(0, f"unexpected error: {error}")
    return found
