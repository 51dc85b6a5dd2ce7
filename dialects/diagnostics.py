"""Errors that name the op at fault."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from ..support.errors import CompileError, LaminaError, blaming, failing_line, located
from .locations import place_of


class OpError(VerifyException):
    """Names the op at fault, so that the report can give that op's place."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.op = op


def refuse(op: Operation, message: str) -> NoReturn:
    """Raises an `OpError` for an op, in a way that stock `xdsl-opt` also reports at that op."""
    op.emit_error(message, OpError(op, message))


class NotLoweredError(CompileError):
    """A pass has met an op that an earlier one should have replaced."""

    def __init__(self, op: Operation, problem: str) -> None:
        super().__init__(f"{op.name} {problem}", place_of(op))
        self.culprit = type(op)


def is_foreign(kind: type) -> bool:
    """Whether a class is an author's, and not Lamina's or xDSL's."""
    return kind.__module__.partition(".")[0] not in ("lamina", "xdsl")


@contextmanager
def blaming_op(op: Operation) -> Iterator[None]:
    """Around an author's code for an op: an error names the op, its place and the line."""
    try:
        with located(place_of(op)), blaming(op.name):
            yield
    except LaminaError as error:
        if error.culprit is None and (line := failing_line(error.__cause__ or error)):
            error.message += f" (raised at {line})"
        error.culprit = error.culprit or type(op)
        raise


def blame_if_foreign(op: Operation) -> None:
    """In an `except` clause: if the op is an author's, raises an error that names it."""
    if is_foreign(type(op)):
        with blaming_op(op):
            raise
