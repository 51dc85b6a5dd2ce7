"""How the command lines end when something goes wrong: one message, and no traceback."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import TextIO

from ..support.errors import InputError, LaminaError


class _StandardOutput(io.TextIOBase):
    """Passes text on at once, so that a failure to write it is known as such."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        if self._stream is None:
            raise InputError("cannot write to standard output, since it is closed")
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except OSError as error:
            with suppress(OSError):  # or Python would try to write the rest as it exits
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise InputError(f"cannot write to standard output: {error.strerror}") from None
        return len(text)


def run_reporting(tool: str, action: Callable[[], None]) -> int:
    """Returns the exit status. `LAMINA_TRACEBACK=1` lets a fault in Lamina itself through."""

    def report(kind: str, message: object) -> None:
        print(f"{tool}: {kind}: {message}", file=sys.stderr)

    try:
        with redirect_stdout(_StandardOutput(sys.stdout)), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report("warning", message)
            action()
    except LaminaError as error:
        report("error", error)
        return 1
    except MemoryError as error:
        report("error", f"out of memory. {error}".strip())
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 141
    except Exception as error:
        if os.environ.get("LAMINA_TRACEBACK"):
            raise
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        report("internal error", f"{cause} (LAMINA_TRACEBACK=1 shows where)")
        return 70
    return 0
