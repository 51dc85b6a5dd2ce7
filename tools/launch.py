"""Starts `lamina-opt` as a process of its own."""

from __future__ import annotations

import atexit
import gc

from ..support.process.collector import collector_paused


def opt() -> int:
    """Spares the collector the imports' objects, which took a third of a short run to scan."""
    with collector_paused():
        from .opt import main

        gc.freeze()
    atexit.register(gc.freeze)
    return main()
