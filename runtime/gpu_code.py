"""A program's GPU kernels as data, and the requests through which its host code reaches them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any

from ..support import sizes
from ..support.sizes import Size
from ..support.sizes.text import IR, SizeReader

REQUEST = "lamina_gpu_request"
"""`void lamina_gpu_request(int64_t *words, int64_t count)`, which the runtime defines.

The words are an answer, a verb, and the verb's arguments. The answer starts as 0, which means that
the request failed, so one that is cut short in any way cannot pass for done.
"""
VERSION = 1
MAX_GROUP = "LAMINA_MAX_GROUP"
"""A macro for building OpenCL C: the most work-items in a group, among which a block is shared."""


class RequestKind(IntEnum):
    ALLOCATE = 1
    """(bytes): an address."""
    RELEASE = 2
    """(address)"""
    UPLOAD = 3
    """(to, from, bytes)"""
    DOWNLOAD = 4
    """(to, from, bytes)"""
    RESIDENT = 5
    """(slot, from, bytes): the address of a weight, which is uploaded only once."""
    LAUNCH = 6
    """(kernel, blocks, sizes..., addresses...)"""
    WAIT = 7


@dataclass(frozen=True)
class GpuKernel:
    """One kernel, which takes the address of the status word, its sizes, and then its buffers."""

    name: str
    threads: int
    sizes: int
    place: str
    """Where it came from, for errors."""
    uses_f64: bool


@dataclass(frozen=True)
class GpuCode:
    kernels: tuple[GpuKernel, ...]
    can_fail: bool
    """Whether any kernel has a check, and so may set the status word."""
    arguments: tuple[int, ...]
    """The positions, among the inputs and then the outputs, that the entry takes in GPU memory."""
    workspace_bytes: Size
    text: str = ""
    """OpenCL C, or PTX."""

    def to_json(self) -> dict[str, Any]:
        workspace = sizes.format_size(self.workspace_bytes, IR)
        kernels = [*map(asdict, self.kernels)]
        return {"version": VERSION, **vars(self), "kernels": kernels, "workspace_bytes": workspace}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> GpuCode:
        if data["version"] != VERSION:
            raise ValueError(f"its GPU code has version {data['version']}, and not {VERSION}")
        return GpuCode(
            tuple(GpuKernel(**each) for each in data["kernels"]),
            data["can_fail"],
            tuple(data["arguments"]),
            SizeReader(data["workspace_bytes"]).size(),
            data["text"],
        )
