"""A progress bar for work that takes long enough to need one."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 0.5
_FORCING = frozenset({"FORCE_COLOR", "TTY_COMPATIBLE"})
"""The variables that can make `rich` take any stream for a terminal."""


@contextmanager
def progress_bar(label: str = "compiling") -> Iterator[Callable[[str, float], None]]:
    """Drawn on standard error, only on a terminal, and erased at the end."""
    if not (sys.stderr and sys.stderr.isatty()) and _FORCING.isdisjoint(os.environ):
        yield lambda step, done: None
        return
    from rich.console import Console  # only a terminal waits for this import
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (TextColumn(label), BarColumn(), TimeElapsedColumn(), "{task.description}")
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("", total=1)
    timer = threading.Timer(_PATIENCE_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda step, done: bar.update(task, description=step, completed=done)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
