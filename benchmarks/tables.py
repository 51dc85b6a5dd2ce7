"""Prints a benchmark's rows as a Markdown table."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence


def print_table(
    name: str, rows: Callable[..., Iterable[Sequence[str]]], *arguments: object
) -> None:
    """The function's docstring is the caption, and its first row the header."""
    print(f"\n{name}: {inspect.getdoc(rows)}\n")
    for number, row in enumerate(rows(*arguments)):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")
