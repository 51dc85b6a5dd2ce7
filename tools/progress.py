"""A progress bar for work that takes long enough to need one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar(label: str = "compiling") -> Iterator[Callable[[str, float], None]]:
    """Drawn on standard error, only on a terminal, and erased at the end."""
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
