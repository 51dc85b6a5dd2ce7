"""A file from which a pass's crash can be had again: the IR that it was given, and its name."""

from __future__ import annotations

import os
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ..dialects.modules import module_text, standalone
from ..support.errors import CompileError
from ..support.files import replacing

_HEADER = "// RUN: lamina-opt %s -p "


def write_reproducer(module: ModuleOp, passes: str, path: str | None) -> Path:
    """With no path, it is a new file in the temporary folder, which only its owner can read."""
    with standalone(module):
        text = f"{_HEADER}{shlex.quote(passes)}\n{module_text(module, locations=True)}"
    if path is None:
        handle, path = tempfile.mkstemp(prefix="lamina-reproducer-", suffix=".mlir")
        os.close(handle)
    with replacing(Path(path)) as file:
        file.write(text.encode())
    return Path(path)


def recorded_passes(text: str, name: str) -> str:
    first = text.partition("\n")[0]
    with suppress(ValueError):
        if first.startswith(_HEADER) and len(words := shlex.split(first[len(_HEADER) :])) == 1:
            return words[0]
    raise CompileError(f"a reproducer starts with {_HEADER}PASSES", name)
