"""Finds the bytes of a model's large initializers in its file, so that they can be read apart.

Protobuf would copy them twice more. This walks the wire format only as far as those bytes, and
leaves the rest of the file for protobuf to parse.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

from google.protobuf.message import DecodeError

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_GRAPH, _INITIALIZER, _RAW_DATA = (number << 3 | _DELIMITED for number in (7, 5, 9))
"""The tags of a model's graph, of a graph's initializers, and of a tensor's bytes."""
_MIN_BYTES = 4096


class _Field(NamedTuple):
    tag: int
    start: int
    contents: int
    """Where its value starts, after the tag and any length."""
    end: int


def split_model(file: BufferedIOBase) -> tuple[bytes, dict[int, range]]:
    """The model without those bytes, and where they are, by their initializer's position."""
    size = file.seek(0, os.SEEK_END)
    places, count = dict[int, range](), 0

    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    def message(start: int, end: int, path: tuple[int, ...]) -> bytes:
        nonlocal count
        parts, copied = list[bytes](), start
        for field in _fields(file, start, end):
            if field.tag != path[0]:
                continue
            count += field.tag == _INITIALIZER
            if field.tag == _INITIALIZER and field.end - field.contents < _MIN_BYTES:
                continue
            if field.tag == _RAW_DATA:
                places[count - 1] = range(field.contents, field.end)
            kept = message(field.contents, field.end, path[1:]) if path[1:] else b""
            parts += (read(copied, field.start), _encoded(field.tag), _encoded(len(kept)), kept)
            copied = field.end
        return b"".join((*parts, read(copied, end)))

    try:
        return message(0, size, (_GRAPH, _INITIALIZER, _RAW_DATA)), places
    except DecodeError:  # protobuf has the last word on what is valid
        return read(0, size), {}


def _fields(file: BufferedIOBase, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        tag, length = _varint(file), 0
        if tag & 7 == _VARINT:
            _varint(file)
        elif tag & 7 == _DELIMITED:
            length = _varint(file)
        elif (length := _FIXED_BYTES.get(tag & 7)) is None:
            raise DecodeError
        field = _Field(tag, start, contents := file.tell(), contents + length)
        if field.end > end:
            raise DecodeError
        yield field
        start = field.end


def _varint(file: BufferedIOBase) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
