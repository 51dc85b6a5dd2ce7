"""The thread's floating-point mode: its direction of rounding, and whether it flushes denormals."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_libm = ctypes.CDLL(None)
_Environment = ctypes.c_uint64 * 16
"""Room for any system's `fenv_t`."""


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Sets the default mode, so that what a compile computes does not depend on its caller's."""
    is_linux = sys.platform == "linux"
    name = "_FE_DFL_ENV" if sys.platform == "darwin" else "__fe_dfl_env"
    default = ctypes.c_void_p(-1) if is_linux else ctypes.byref(ctypes.c_char.in_dll(_libm, name))
    _libm.fegetenv(callers := _Environment())
    _libm.fesetenv(default)
    try:
        yield
    finally:
        _libm.fesetenv(callers)
