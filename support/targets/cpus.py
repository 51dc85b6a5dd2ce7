"""Descriptions of the machines that Lamina compiles for. Tile sizes follow from these."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ..errors import CompileError
from ..llvm.jobs import Job, run_in_subprocess
from .features import optional_features, reported_by_aarch64_system
from .gpus import Gpu, is_gpu

KIB = 1024
MAX_THREADS = 1024


@dataclass(frozen=True)
class Target:
    """The machine that a program is compiled for: its CPU, vectors, caches, threads and GPU."""

    triple: str
    """LLVM's name for the architecture and the system, such as `x86_64-unknown-linux-gnu`."""
    cpu: str
    """LLVM's name for the CPU, such as `skylake`."""
    features: str
    """LLVM's list of features, which overrides the CPU's own: `+avx2,-sse4a`."""
    vector_bytes: int
    """The size of one vector register."""
    registers: int
    """The number of vector registers."""
    l1_bytes: int = 32 * KIB
    """The size of the first level of the data cache."""
    l2_bytes: int = 512 * KIB
    """The size of the second level."""
    threads: int = 1
    """The most threads that a call uses."""
    gpu: str = ""
    """The GPU that runs the kernels, such as `opencl` or `cuda:sm_90`, or empty if there is none.

    The other fields describe the host.
    """

    @property
    def architecture(self) -> str:
        """The CPU's architecture: `x86_64`, `aarch64`, `armv7` or `riscv64`."""
        return _architecture(self.triple)

    def is_a(self, kind: str) -> bool:
        """Whether it is a "cpu", a "gpu", "opencl" or "cuda" target, or has an architecture.

        A GPU's target has the architecture of its host.
        """
        api = self.gpu.partition(":")[0]
        return kind in ("gpu" if api else "cpu", api, self.architecture)

    @property
    def abi(self) -> str:
        """LLVM's name for the ABI where the triple does not decide it, and otherwise empty."""
        return "lp64d" if self.architecture == "riscv64" else ""

    @property
    def pointer_bits(self) -> int:
        """The width of an address."""
        return 32 if self.architecture == "armv7" else 64

    @property
    def gnu_triple(self) -> str:
        """The triple as GNU cross compilers spell it, such as `aarch64-linux-gnu`."""
        return re.sub(r"^armv7\w*", "arm", re.sub(r"-(unknown|pc)-", "-", self.triple))

    @property
    def enabled_features(self) -> frozenset[str]:
        """The names of the features that it has, such as `avx512vnni` or `dotprod`."""
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    @property
    def tuned_features(self) -> str:
        """The features, with LLVM's switches for instructions that this CPU is better without."""
        slow = ("+prefer-no-gather", "+prefer-no-scatter") if self.cpu.startswith("znver") else ()
        return ",".join(filter(None, (*slow, self.features)))

    @property
    def needed_features(self) -> frozenset[str]:
        """The enabled features that compiled code may use, and so a machine must have to run it."""
        return frozenset(
            name
            for name in self.enabled_features - _SYSTEM_FEATURES
            if not name.startswith("amx-")  # which code asks the system for as it runs
        )


_SYSTEM_FEATURES = frozenset(
    """cldemote clflushopt clwb clzero enqcmd fsgsbase hreset invpcid lwp mwaitx pconfig pku ptwrite
    rdpid rdpru rtm serialize sgx shstk tsxldtrk uintr waitpkg wbnoinvd xsave xsavec xsaveopt
    xsaves""".split()
)
"""Features for operating systems, which no arithmetic uses and virtual machines often hide."""

_SSE4 = "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
_AVX2 = f"{_SSE4},+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
_AVX512 = f"{_AVX2},+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512cd"

_CPUS = {
    "x86_64": {
        "x86-64": "+sse2",
        "x86-64-v2": _SSE4,
        **dict.fromkeys(("x86-64-v3", "haswell", "skylake"), _AVX2),
        **dict.fromkeys(("x86-64-v4", "skylake-avx512"), _AVX512),
    },
    "aarch64": dict.fromkeys(("generic", "cortex-a53", "cortex-a72"), "+neon"),
    "armv7": dict.fromkeys(("generic", "cortex-a8", "cortex-a9"), "+neon,+vfp3"),
    "riscv64": {"generic-rv64": "+m,+a,+f,+d,+c"},
}
"""For each architecture, CPUs with all that they need listed. The first is the default.

LLVM is asked about any other.
"""
TARGET_KINDS = ("cpu", "gpu", "opencl", "cuda", *_CPUS)
_ALIASES = {
    "arm64": "aarch64",
    "amd64": "x86_64",
    "arm": "armv7",
    "armv7a": "armv7",
    "armv7l": "armv7",
}
_SYSTEM = re.compile(
    r"(-\w+)?-(linux(-(gnu|musl|android)(eabi(hf)?)?)?|darwin[\d.]*|macosx[\d.]*|freebsd[\d.]*)"
)

_UNITS = {
    "x86_64": (("zmm", 64, 32), ("ymm", 32, 16), ("", 16, 16)),
    "aarch64": (("", 16, 32),),
    "armv7": ((r"f32\s+q", 16, 16), ("", 4, 16)),
    "riscv64": (("vfadd", 16, 32), ("", 4, 32)),
}
"""What a vector sum's assembly may hold, and then the bytes in a vector and the registers."""
_PROBE = """
define void @probe(ptr %p) "min-legal-vector-width"="512" {
  %x = load <16 x float>, ptr %p
  %y = fadd <16 x float> %x, %x
  store <16 x float> %y, ptr %p
  ret void
}"""
_FEATURE_PROBE = """
define available_externally void @with{n}(ptr %p) "target-features"="{features}" {{
  store i32 0, ptr %p
  ret void
}}
define void @probe{n}(ptr %p) {{
  call void @with{n}(ptr %p)
  ret void
}}"""
"""LLVM does not list a CPU's features, but it inlines only a function that needs no others."""


def resolve_target(
    name: str = "host",
    threads: int | None = None,
    cpu: str | None = None,
    features: str | None = None,
) -> Target:
    """Reads `"host"`, a GPU, or a triple with an optional CPU: `"aarch64-linux-gnu:cortex-a72"`.

    `cpu` takes the place of that CPU, and `features` adds to its own or takes from them.
    """
    if is_gpu(str(name)):
        Gpu.named(name)
        return replace(resolve_target("host", threads, cpu, features), gpu=name)
    if threads is None:
        threads = min(usable_cores(), MAX_THREADS)
    if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
        raise CompileError(f"threads must be a number from 1 to {MAX_THREADS}, not {threads!r}")
    if name == "host":
        triple, named, own = host_cpu()
        caches = _cache_bytes(1) or Target.l1_bytes, _cache_bytes(2) or Target.l2_bytes
    else:
        triple, _, named = str(name).partition(":")
        triple, own, caches = _normalized(triple), None, (Target.l1_bytes, Target.l2_bytes)
    cpus = _CPUS.get(_architecture(triple), {"generic": ""})
    default = next(iter(cpus))
    cpu = cpu or named or default
    if own is None or cpu != named:
        own = cpus.get(cpu, cpus[default])
        is_known = cpu in cpus
    else:
        is_known = _names_every_feature(_architecture(triple), own)
    if is_known and not features:
        unit = _listed_unit(_architecture(triple), own)
    else:
        own, unit = _probed(triple, cpu, _changed(own, features or ""))
    return Target(triple, cpu, own, *unit, *caches, threads)


def is_described(target: Target) -> bool:
    """Whether a target's features list all that its code may need.

    They do not for an unlisted CPU in an earlier release's file, or for one of a 32-bit ARM or of
    RISC-V.
    """
    if target.cpu in _CPUS.get(target.architecture, ()):
        return True
    is_tracked = bool(optional_features(target.architecture))
    return is_tracked and _names_every_feature(target.architecture, target.features)


def missing_features(target: Target, host: Target) -> frozenset[str] | None:
    """The features that a target's code may need and a host lacks, or None if that is unknown."""
    if not is_described(target):
        if optional_features(target.architecture):
            target = replace(
                target, features=_probed(target.triple, target.cpu, target.features)[0]
            )
        elif target.cpu != host.cpu:
            return None
    return target.needed_features - host.enabled_features if host.features else frozenset()


def _names_every_feature(architecture: str, features: str) -> bool:
    return {word[1:] for word in features.split(",")}.issuperset(optional_features(architecture))


def _spelled(features: Mapping[str, bool]) -> str:
    return ",".join(f"{'+' if is_on else '-'}{name}" for name, is_on in features.items())


def _normalized(triple: str) -> str:
    architecture, system = _architecture(triple), triple[len(triple.partition("-")[0]) :]
    if architecture not in _CPUS or not (match := _SYSTEM.fullmatch(system)):
        raise CompileError(
            f"unknown target {triple!r}; use 'host', 'opencl', 'cuda', or a triple for "
            f"{', '.join(_CPUS)}, such as 'aarch64-linux-gnu:cortex-a72'"
        )
    return f"{architecture}{match[1] or '-unknown'}-{match[2]}"


def _changed(own: str, changes: str) -> str:
    words = [word.strip() for word in changes.split(",") if word.strip()]
    if odd := [word for word in words if not re.fullmatch(r"[+-][\w.-]+", word)]:
        raise CompileError(f"unknown feature {odd[0]!r}; write a feature as in '+avx2,-fma'")
    names = {word[1:] for word in words}
    return ",".join([*(word for word in own.split(",") if word and word[1:] not in names), *words])


def _listed_unit(architecture: str, features: str) -> tuple[int, int]:
    marks = {"+avx512vl": "zmm", "+avx": "ymm", "+neon": "f32 q"}
    return _unit(architecture, " ".join(marks.get(word, "") for word in features.split(",")))


def _unit(architecture: str, assembly: str) -> tuple[int, int]:
    units = _UNITS.get(architecture, (("", 16, 16),))
    return next((size, count) for mark, size, count in units if re.search(mark, assembly))


@cache
def _probed(triple: str, cpu: str, features: str) -> tuple[str, tuple[int, int]]:
    """Asks LLVM about a CPU. Returns its features, with each optional one named, and its unit."""
    target = Target(triple, cpu, features, 1, 1)
    names = optional_features(target.architecture)
    probes = (
        _FEATURE_PROBE.format(n=n, features=f"{features},+{name}".lstrip(","))
        for n, name in enumerate(names)
    )
    job = Job(["".join((_PROBE, *probes))], triple, cpu, features, target.abi, ["ll", "asm"])
    results = run_in_subprocess(job)
    found = {name: b"call void @with%d(" % n not in results["ll"] for n, name in enumerate(names)}
    return _changed(features, _spelled(found)), _unit(target.architecture, results["asm"].decode())


@cache
def host_cpu() -> tuple[str, str, str]:
    """This machine's triple, CPU and features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
        features = ""
    if _architecture(triple := llvm.get_process_triple()) == "aarch64":
        features = _changed(features, _spelled(reported_by_aarch64_system()))
    return triple, llvm.get_host_cpu_name(), features


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    return _ALIASES.get(name, name)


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
