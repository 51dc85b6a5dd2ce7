"""Turns the bytes of a user's text file into text."""

from __future__ import annotations

from io import BytesIO, TextIOWrapper

from .errors import LaminaError

_NOT_UTF_8 = "the file is not text in UTF-8: {}; save it as UTF-8"


def decode_text(data: bytes, name: str | None, error: type[LaminaError]) -> str:
    """Reads UTF-8, with or without a byte order mark, and with any system's line ends.

    Other bytes raise `error`, with the file's `name` as its place.
    """
    try:
        text = TextIOWrapper(BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as cause:
        line = cause.object.count(b"\n", 0, cause.start) + 1
        reason = f"line {line} has the byte {cause.object[cause.start]:#04x}"
        raise error(_NOT_UTF_8.format(reason), name) from None
    if "\0" in text:  # valid UTF-8, but no format allows it, and no parser would say why
        raise error(_NOT_UTF_8.format("it has zero bytes, as UTF-16 does"), name)
    return text
