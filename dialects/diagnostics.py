"""Errors that name the op at fault."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from ..support.errors import CompileError, LaminaError, blaming, located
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


@contextmanager
def blaming_op(op: Operation) -> Iterator[None]:
    """Adds an op's name and place to whatever an author's code raises while it lowers that op."""
    try:
        with located(place_of(op)), blaming(op.name):
            yield
    except LaminaError as error:
        error.culprit = type(op)
        raise
