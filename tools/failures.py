"""How the command lines end when something goes wrong: one message, and no traceback."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from ..support.errors import LaminaError


def run_reporting(tool: str, action: Callable[[], None]) -> int:
    """Returns the exit status. `LAMINA_TRACEBACK=1` lets a fault in Lamina itself through."""
    try:
        action()
        sys.stdout.flush()
    except LaminaError as error:
        print(f"{tool}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("LAMINA_TRACEBACK"):
            raise
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        print(f"{tool}: internal error: {cause} (LAMINA_TRACEBACK=1 shows where)", file=sys.stderr)
        return 70
    return 0
