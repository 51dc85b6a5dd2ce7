"""What a running program tells Python: the lines that it prints, and a failed check's values."""

from __future__ import annotations

import ctypes
import json
import math
import threading
from collections import defaultdict
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np

from ..support.dtypes import DType

PRINT = "lamina_print"
"""`void lamina_print(const char *piece, const void *data, const int64_t *shape)`."""
REPORT = "lamina_report"
"""`void lamina_report(int status, const char *labels, const int64_t *values)`.

A check calls it just before it fails. `labels` has a line for each value.
"""

_WORDS = ctypes.POINTER(ctypes.c_int64)
_CONVERSIONS = {"": lambda value: value, "s": str, "r": repr, "a": ascii}


@dataclass(frozen=True)
class Piece:
    """Some text, and how to write the value after it. One with no value ends the `print`."""

    text: str = ""
    kind: str | None = None
    """The value is an "array", one of NumPy's scalars, or a Python "number"."""
    dtype: str = "u8"
    rank: int = 0
    conversion: str = ""
    spec: str = ""

    def encoded(self) -> bytes:
        return json.dumps(astuple(self)).encode() + b"\0"

    def formatted(self, value: Any) -> str:
        return format(_CONVERSIONS[self.conversion](value), self.spec)

    def showing(self, array: np.ndarray) -> str:
        value = (
            array if self.kind == "array" else array.item() if self.kind == "number" else array[()]
        )
        return self.text + self.formatted(value)


class Messages:
    """The functions that one linked program calls, on any of its threads."""

    def __init__(self) -> None:
        self._lines = defaultdict[int, str](str)
        """By thread, so that their lines do not mix."""
        self._reports: dict[int, str] = {}
        self._callbacks = {
            PRINT: ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, _WORDS)(
                partial(_print, self._lines)
            ),
            REPORT: ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, _WORDS)(
                partial(_report, self._reports)
            ),
        }

    def address_of(self, symbol: str) -> int:
        return ctypes.cast(self._callbacks[symbol], ctypes.c_void_p).value or 0

    def details(self, status: int) -> str:
        """What to add to the message of the check that has failed."""
        return self._reports.pop(status, "")


def _print(lines: dict[int, str], encoded: bytes, data: int, extents: Any) -> None:
    piece, thread = Piece(*json.loads(encoded)), threading.get_ident()
    if piece.kind is None:
        print(lines.pop(thread, "") + piece.text, end="", flush=True)
        return
    shape, dtype = extents[: piece.rank], DType[piece.dtype].numpy
    content = ctypes.string_at(data, math.prod(shape) * dtype.itemsize)
    lines[thread] += piece.showing(np.frombuffer(content, dtype).reshape(shape))


def _report(reports: dict[int, str], status: int, labels: bytes, values: Any) -> None:
    pairs = (f"{label} = {values[n]}" for n, label in enumerate(labels.decode().split("\n")))
    reports[status] = f"\n  where {', '.join(pairs)}"
