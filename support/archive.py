"""The container behind saved programs and side files of weights. `docs/formats.md` describes it."""

from __future__ import annotations

import json
import mmap
import os
import secrets
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from .errors import InputError

ALIGNMENT = 64
"""Arrays start on a cache line, in files and in memory."""

_MAGIC = b"\x89LAMINA\n"
_VERSION = 1
_PREFIX = struct.Struct("<8sIIQ")  # magic, version, the header's checksum and length


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    size = int(np.prod(shape, dtype=object)) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned(array: np.ndarray) -> np.ndarray:
    """The array itself if it is dense and starts on a cache line, or else a copy that does."""
    if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
        return array
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def raw_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file() and not path.is_dir():
        draft = path  # a pipe or a device, such as /dev/stdout, can only be written through
    else:
        draft = path.parent / f".{secrets.token_hex(8)}.partial"
    try:
        with draft.open("wb") as file:
            yield file
        if draft != path:
            os.replace(draft, path)
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", str(path)) from None
    finally:
        if draft != path and draft.exists():
            draft.unlink()


def write_archive(path: Path, kind: str, content: Any, arrays: Mapping[str, np.ndarray]) -> None:
    table, end = {}, 0
    for name, array in arrays.items():
        table[name] = {"dtype": array.dtype.name, "shape": array.shape, "offset": end}
        end += _round_up(array.nbytes)
    header = json.dumps({"kind": kind, "content": content, "arrays": table}).encode()
    header = header.ljust(_round_up(_PREFIX.size + len(header)) - _PREFIX.size)
    with replacing(path) as file:
        file.write(_PREFIX.pack(_MAGIC, _VERSION, zlib.crc32(header), len(header)) + header)
        for array in arrays.values():
            file.write(raw_bytes(array))
            file.write(bytes(_round_up(array.nbytes) - array.nbytes))


def is_archive(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC
    return False


def read_archive(path: Path, kind: str) -> tuple[Any, dict[str, np.ndarray]]:
    """Returns the content, and the arrays as read-only views of the mapped file."""

    def refusal(cause: str) -> InputError:
        return InputError(cause, str(path))

    try:
        with path.open("rb") as file:
            prefix = file.read(_PREFIX.size)
            if len(prefix) < _PREFIX.size or not prefix.startswith(_MAGIC):
                raise refusal(f"not a Lamina {kind} file")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise refusal(f"cannot read the file: {error.strerror}") from None
    _, version, checksum, length = _PREFIX.unpack(prefix)
    if version != _VERSION:
        raise refusal(f"the file has format version {version}; this Lamina reads {_VERSION}")
    start = _PREFIX.size + length
    if start > len(data) or zlib.crc32(text := data[_PREFIX.size : start]) != checksum:
        raise refusal("the file is damaged or cut short")
    header = json.loads(text)
    if header["kind"] != kind:
        raise refusal(f"not a Lamina {kind} file, but a {header['kind']} file")
    try:
        return header["content"], {
            name: np.ndarray(entry["shape"], entry["dtype"], data, start + entry["offset"])
            for name, entry in header["arrays"].items()
        }
    except (TypeError, ValueError):
        raise refusal("the file is cut short") from None


def _round_up(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
