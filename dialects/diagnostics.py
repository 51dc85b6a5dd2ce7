"""A verifier's error about an op other than the one that is being verified."""

from __future__ import annotations

from typing import NoReturn

from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException


class OpError(VerifyException):
    """Names the op at fault, so that the report can give that op's place."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.op = op


def refuse(op: Operation, message: str) -> NoReturn:
    """Raises an `OpError`. Stock `xdsl-opt` points at the op too."""
    op.emit_error(message, OpError(op, message))
