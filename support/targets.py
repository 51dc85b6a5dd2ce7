"""Descriptions of the machines that Lamina compiles for. Tile sizes follow from these."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from .errors import CompileError

KIB = 1024
MAX_THREADS = 1024


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    """LLVM's list of features beyond the CPU's own: `+avx2,-sse4a`."""
    vector_bytes: int
    registers: int
    """The number of vector registers."""
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    threads: int = 1

    @property
    def architecture(self) -> str:
        return _architecture(self.triple)

    @property
    def gnu_triple(self) -> str:
        """As cross compilers are named."""
        return re.sub(r"^armv7\w*", "arm", re.sub(r"-(unknown|pc)-", "-", self.triple))

    @property
    def enabled_features(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))


_AVX2 = "+avx,+avx2,+fma,+bmi2"
_AVX512 = f"{_AVX2},+avx512f,+avx512vl,+avx512bw,+avx512dq"

_CPUS = {
    "x86_64": {
        "x86-64": "+sse2",
        "x86-64-v2": "+sse4.2",
        **dict.fromkeys(("x86-64-v3", "haswell", "skylake"), _AVX2),
        **dict.fromkeys(("x86-64-v4", "skylake-avx512"), _AVX512),
    },
    "aarch64": dict.fromkeys(
        ("generic", "cortex-a53", "cortex-a72", "cortex-a76", "neoverse-n1"), "+neon"
    ),
}
"""For each architecture, the CPUs that can be named and what they need. The first is default."""


def resolve_target(name: str = "host", threads: int | None = None) -> Target:
    """Reads `"host"`, or a triple with an optional CPU: `"aarch64-linux-gnu:cortex-a72"`."""
    if threads is None:
        threads = min(usable_cores(), MAX_THREADS)
    if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
        raise CompileError(f"threads must be a number from 1 to {MAX_THREADS}, not {threads!r}")
    if name == "host":
        triple, cpu, features = host_cpu()
        return _describe(triple, cpu, features, threads, _cache_bytes(1), _cache_bytes(2))
    triple, _, cpu = str(name).partition(":")
    cpus = _CPUS.get(_architecture(triple))
    if cpus is None:
        raise CompileError(
            f"unknown target {name!r}; use 'host' or a triple for {' or '.join(_CPUS)}, "
            "such as 'aarch64-linux-gnu:cortex-a72'"
        )
    cpu = cpu or next(iter(cpus))
    if cpu not in cpus:
        raise CompileError(f"unknown CPU {cpu!r} for {triple}; use one of {', '.join(cpus)}")
    if triple.count("-") == 2 and "-linux-" in triple:
        triple = triple.replace("-linux-", "-unknown-linux-")
    return _describe(triple, cpu, cpus[cpu], threads)


@cache
def host_cpu() -> tuple[str, str, str]:
    """This machine's triple, CPU and features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    return "aarch64" if name == "arm64" else name


def _describe(
    triple: str, cpu: str, features: str, threads: int, l1: int | None = None, l2: int | None = None
) -> Target:
    enabled = features.split(",")
    if "+avx512vl" in enabled:
        vector_bytes, registers = 64, 32
    elif "+avx" in enabled:
        vector_bytes, registers = 32, 16
    else:
        vector_bytes, registers = 16, 32 if _architecture(triple) == "aarch64" else 16
    l1, l2 = l1 or Target.l1_bytes, l2 or Target.l2_bytes
    return Target(triple, cpu, features, vector_bytes, registers, l1, l2, threads)


def _cache_bytes(level: int) -> int | None:
    """The size of a data cache, where Linux reports it."""
    for entry in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            found, kind, size = ((entry / f).read_text().strip() for f in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return int(size.removesuffix("K")) * KIB
        except (OSError, ValueError):
            return None
    return None
