"""The compile cache: saved programs on disk, named by a digest of all that decides their code."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs
from xdsl.dialects.builtin import ModuleOp

from ..dialects.modules import module_text
from ..runtime.image import Image
from ..support.errors import InputError

_COMPILER = ("backends", "dialects", "driver", "lang", "ops", "passes", "runtime", "support")


def cache_folder() -> Path:
    return Path(os.environ.get("LAMINA_CACHE_DIR") or platformdirs.user_cache_dir("lamina"))


def weights_folder() -> Path:
    """Holds the side files of IR that was printed to no file."""
    folder = cache_folder() / "weights"
    with suppress(OSError):  # writing there will say what is wrong
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _compiler_digest() -> bytes:
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(path for folder in _COMPILER for path in (root / folder).rglob("*.py")):
        digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    digest.update(" ".join(map(version, ("xdsl", "llvmlite", "numpy"))).encode())
    return digest.digest()


def entry_for(module: ModuleOp, settings: str) -> Path:
    """A module's text holds its target and threads, and a digest of each weight.

    Locations count too, since they go into the program's error messages.
    """
    text = module_text(module, locations=True) + settings
    name = hashlib.sha256(_compiler_digest() + text.encode(errors="surrogatepass")).hexdigest()
    return cache_folder() / "programs" / f"{name[:32]}.lam"


def fetch(entry: Path) -> Image | None:
    """A missing or damaged entry is a miss."""
    try:
        return Image.read(entry)
    except InputError:
        return None


def store(entry: Path, image: Image) -> None:
    """A cache that cannot be written only costs time, so that is no error."""
    with suppress(OSError, InputError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        image.save(entry)
