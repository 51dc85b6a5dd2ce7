"""`lm.Backend`: what the author of a code generator writes."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..runtime.regions import Region
from ..support.sizes import Size
from .patterns import Pattern


@dataclass(frozen=True)
class Code:
    """A region's C, for a back end that has more to say than its text."""

    text: str
    errors: Sequence[str] = ()
    """The message for each code that the function may return, from 1 on."""
    workspace_bytes: Size | None = None
    """If it plans its own memory, in place of the region's temporaries."""


class Backend(ABC):
    """Declares the patterns that it takes, and turns each region into a C function."""

    patterns: Mapping[str, Pattern] = {}
    """By name. At each node, they are tried in order."""
    support = ""
    """C that goes once, before the regions."""
    flags: Sequence[str] = ()
    """For the C compiler."""
    libraries: Sequence[str] = ()
    """Shared libraries that the code calls."""
    has_memory = False
    """Whether its buffers live on a device. `support` then defines the device's four functions."""
    translates_kernels = False
    """Whether it writes a kernel's C from `region.lowered()`. It is then given none that calls an
    extern from a library, since only the host binds a symbol to its library."""
    fingerprint: str | None = None
    """Text that changes whenever its code would. Without one, its programs are not cached."""

    @property
    def name(self) -> str:
        """A C identifier, which starts the names of its functions."""
        return re.sub(r"(?<=.)Backend$", "", type(self).__name__).lower()

    @abstractmethod
    def generate(self, region: Region) -> str | Code:
        """C that defines `region.declaration`, as `region.function(statements)` does."""
