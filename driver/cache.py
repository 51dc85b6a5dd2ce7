"""The compile cache: saved programs on disk, named by a digest of all that decides their code."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

import platformdirs
from xdsl.dialects.builtin import ModuleOp

from ..runtime.image import Image
from ..support.errors import CompileError, InputError
from .cache_key import cache_key
from .toolchain import Toolchain

_DEFAULT_MB = 8192
_DRAFT_SECONDS = 3600


def cache_folder() -> Path:
    return Path(os.environ.get("LAMINA_CACHE_DIR") or platformdirs.user_cache_dir("lamina"))


def make_cache_folder() -> None:
    """It holds weights, so it is for its owner alone. One that the user chose keeps its mode."""
    cache_folder().mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
    if not os.environ.get("LAMINA_CACHE_DIR"):
        _make_private(cache_folder())


def entry_for(module: ModuleOp, toolchain: Toolchain) -> Path | None:
    """The file for the module's program, or None if the toolchain does not allow caching."""
    key = cache_key(module, toolchain)
    return None if key is None else cache_folder() / "programs" / f"{key}.lam"


def fetch(entry: Path) -> Image | None:
    """A missing or damaged entry is a miss."""
    try:
        with suppress(OSError):
            os.utime(
                entry, (time.time(), entry.stat().st_mtime)
            )  # whatever the mount says of reads
        return Image.read(entry, mmap=True)
    except InputError:
        return None


def store(entry: Path, image: Image) -> None:
    """A cache that cannot be written only costs time, so that is no error."""
    limit = _limit()
    with suppress(OSError, InputError):
        make_cache_folder()
        entry.parent.mkdir(stat.S_IRWXU, exist_ok=True)
        _make_private(entry.parent)
        if sum(array.nbytes for array in image.weights.values()) < limit:
            image.save(entry)
            _make_private(entry)
    with suppress(OSError):
        _evict(entry.parent, limit)


def _make_private(path: Path) -> None:
    with suppress(OSError):  # some file systems have no modes
        path.chmod(path.stat().st_mode & stat.S_IRWXU)


def _limit() -> int:
    text = os.environ.get("LAMINA_CACHE_MB") or str(_DEFAULT_MB)
    if not (text.isascii() and text.isdigit()):
        raise CompileError(f"LAMINA_CACHE_MB must be a whole number, and not {text!r}")
    return int(text) << 20


def _evict(folder: Path, limit: int) -> None:
    """Removes the entries that were used longest ago, and drafts that a killed process left."""
    files: list[tuple[os.stat_result, Path]] = []
    for path in (*folder.glob("*.lam"), *folder.glob(".*.partial")):
        with suppress(FileNotFoundError):  # another process may be at the same work
            files.append((path.stat(), path))
    total = 0
    for status, path in sorted(files, key=lambda pair: -pair[0].st_atime_ns):
        is_entry = path.suffix == ".lam"
        total += status.st_size * is_entry
        if total > limit if is_entry else status.st_mtime < time.time() - _DRAFT_SECONDS:
            path.unlink(missing_ok=True)
