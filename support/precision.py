"""The choices of `precision=` and `weights=`."""

from __future__ import annotations

from .errors import CompileError

PRECISIONS = ("bf16",)
WEIGHT_FORMATS = ("f16", "bf16", "int8", "int4")


def check_choice(option: str, choice: object, known: tuple[str, ...]) -> str | None:
    """Refuses all but one of the known choices, or None, which keeps the source's own types."""
    if choice is not None and not (isinstance(choice, str) and choice in known):
        raise CompileError(f"{option} cannot be {choice!r}; use {', '.join(map(repr, known))}")
    return choice
