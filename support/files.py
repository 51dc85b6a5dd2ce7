"""Writing a file so that a reader sees the old one or the new one, and never a part."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import InputError


def is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, which can only be written through."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path`, or of what it links to, once it is whole."""
    final = Path(os.path.realpath(path))
    draft = None if is_stream(path) else final.parent / f".{secrets.token_hex(8)}.partial"
    try:
        with (draft or path).open("wb") as file:
            yield file
        if draft:
            os.replace(draft, final)
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", str(path)) from None
    finally:
        if draft:
            with suppress(OSError):
                draft.unlink()
