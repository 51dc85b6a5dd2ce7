"""From an image or a saved file to the kind of program that runs it."""

from __future__ import annotations

import os
from pathlib import Path

from ..support.process.forks import importing
from .image import Image
from .program import Origin, Program


def program_of(image: Image, origin: Origin | None = None) -> Program:
    if image.gpu is None:
        return Program(image, origin)
    with importing():
        from .gpu.program import GpuProgram

    return GpuProgram(image, origin)


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Program:
    """Loads a program that `Program.save` wrote. It is machine code, so trust it as a library.

    With `mmap`, the weights stay in the file's pages, which processes share. The file must then not
    be written over while the program lives, though renaming another over it is safe.
    """
    return program_of(Image.read(Path(path), mmap=mmap))
