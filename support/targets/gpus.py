"""Descriptions of the GPUs that Lamina compiles for: what a launch may ask of each."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import CompileError

ARCHITECTURES = (70, 75, 80, 86, 87, 89, 90, 100, 120)
"""NVIDIA's architectures. The driver compiles PTX for one of them to any later one."""
MAX_THREADS = 1024
MAX_BLOCKS = 2**31 - 1
"""A grid is laid along one axis of the hardware's, since the others stop at 65,535."""


@dataclass(frozen=True)
class Gpu:
    api: str
    architecture: str
    shared_bytes: int
    argument_words: int
    """The most 8-byte words that a launch passes. A size takes one, and a buffer at most two."""

    @staticmethod
    def named(name: str) -> Gpu:
        """The GPU `opencl`, or as in `cuda:sm_90`. OpenCL's limits are those of every device."""
        api, _, architecture = name.partition(":")
        known = [f"sm_{number}" for number in ARCHITECTURES]
        if name == "opencl":
            return Gpu(api, "", 32 * 1024, 126)
        if name == "cuda" or (api == "cuda" and architecture in known):
            return Gpu(api, architecture or "sm_75", 48 * 1024, 510)
        raise CompileError(
            f"unknown GPU target {name!r}; use 'opencl', 'cuda', or 'cuda:' and one of "
            f"{', '.join(known)}"
        )

    def takes(self, sizes: int, buffers: int) -> bool:
        return sizes + 2 * buffers <= self.argument_words


def is_gpu(target: str) -> bool:
    return target.partition(":")[0] in ("opencl", "cuda")
