"""Source locations: a model's node name, or a file and line."""

from __future__ import annotations

from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Operation


def node_location(name: str) -> LocationAttr:
    return NameLoc(StringAttr(name), NoneAttr())


def file_location(file: str, line: int, column: int = 0) -> LocationAttr:
    return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))


def describe(location: LocationAttr | None) -> str | None:
    if isinstance(location, NameLoc):
        return f"node {location.desc.data!r}"
    if isinstance(location, FileLineColLoc):
        return f"{location.filename.data}:{location.line.data}"
    return None


def place_of(op: Operation | None) -> str | None:
    """Where an op came from, or else the nearest op around it."""
    while op is not None:
        if place := describe(op.location):
            return place
        op = op.parent_op()
    return None
