"""The names under which a program calls its users' C functions."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Sequence
from ctypes.util import find_library

from ...dialects import loop
from ...dialects.functions import Function
from ...dialects.locations import place_of
from ...runtime.messages import PRINT
from ...support.errors import CompileError

_C_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|System)[.-]")
_DEFAULT = "the C library"


def extern_names(externs: Sequence[loop.ExternOp], *, is_export: bool) -> dict[Function, str]:
    """A distinct name for each extern, which the loader binds to its symbol in its library.

    An export is linked by the system, which knows only one function for each symbol.
    """
    if not is_export:
        return {each: f"lamina-extern.{n}.{each.symbol}" for n, each in enumerate(externs)}
    libraries: dict[str, str | None] = {}
    for each in externs:
        if each.symbol == PRINT:
            raise CompileError("an export cannot print, since Python does that", place_of(each))
        library = _own_library(each)
        is_taken = library and _is_standard(each.symbol)
        first = libraries.setdefault(each.symbol, None if is_taken else library)
        if first != library:
            raise CompileError(
                f"an export cannot tell the C function {each.symbol!r} of {library or _DEFAULT} "
                f"from that of {first or _DEFAULT}; rename one of them",
                place_of(each),
            )
    return {each: each.symbol for each in externs}


def _own_library(extern: loop.ExternOp) -> str | None:
    """An extern's library, or None if it is one that every program links."""
    library = extern.library
    return None if not library or _C_LIBRARY.match(os.path.basename(library)) else library


def _is_standard(symbol: str) -> bool:
    """Whether the C library has it. This machine's stands in for the target's."""
    return hasattr(ctypes.CDLL(find_library("m")), symbol)
