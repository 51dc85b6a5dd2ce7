"""The flags of `mlir-opt` that `lamina-opt` takes, in terms of its own."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

_ALIASES = {
    "--mlir-print-op-generic": "--print-op-generic",
    "--mlir-print-debuginfo": "--print-debuginfo",
    "--mlir-print-ir-after-all": "--print-after-all",
    "--mlir-timing": "--time-passes",
    "--mlir-pass-pipeline-crash-reproducer": "--reproducer",
}
_NESTING = re.compile(r"""\s*(?:builtin\.module|any)\((.*)\)\s*""", re.DOTALL)


def translated(arguments: Sequence[str], passes: Container[str]) -> list[str]:
    """A long flag may have one dash, and `--name` or `--name="options"` adds a pass."""
    found, pipeline = list[str](), list[str]()
    words = iter(arguments)
    for word in words:
        flag, has_value, value = word.partition("=")
        name = flag.lstrip("-") if flag.startswith("-") else ""
        if name in ("p", "passes", "pass-pipeline"):
            pipeline.append(_unnested(value if has_value else next(words, "")))
        elif name in passes:
            pipeline.append(f"{name}{{{value}}}" if has_value else name)
        elif re.fullmatch(r"[a-z]+(-[a-z]+)+|version|help", name):
            found.append(_ALIASES.get(f"--{name}", f"--{name}") + has_value + value)
        else:
            found.append(word)
    return [*found, "--passes", ",".join(filter(None, pipeline))] if pipeline else found


def _unnested(text: str) -> str:
    """`builtin.module(a, b)` is `a,b`. Each of Lamina's passes runs on the whole module."""
    while match := _NESTING.fullmatch(text):
        text = match[1]
    return re.sub(r'("(?:[^"\\]|\\.)*")|\s*,\s*', lambda x: x[1] or ",", text.strip())
