"""Finds the extensions that are installed, without importing them."""

from __future__ import annotations

from functools import cache
from importlib.metadata import EntryPoint, entry_points

_GROUP = "lamina.extensions"


@cache
def extension_points() -> tuple[EntryPoint, ...]:
    return tuple(sorted(entry_points(group=_GROUP), key=lambda point: point.name))
