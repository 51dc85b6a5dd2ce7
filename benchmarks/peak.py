"""The machine's rate of float32 multiply-adds, from a loop that does nothing else."""

from __future__ import annotations

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
from turns import THREADS

from lamina.support.targets import resolve_target

_SUMS, _STEPS = 12, 1 << 24


def _loop(lanes: int) -> str:
    vector, sums = f"<{lanes} x float>", range(_SUMS)
    lines = [
        f'define void @run(ptr %p) "min-legal-vector-width"="{32 * lanes}" {{',
        "entry:",
        *(f"%x{n} = load volatile {vector}, ptr %p, align 4" for n in sums),
        "br label %loop\nloop:",
        "%n = phi i64 [0, %entry], [%next, %loop]",
        *(f"%s{n} = phi {vector} [%x{n}, %entry], [%t{n}, %loop]" for n in sums),
        *(
            f"%t{n} = call {vector} @llvm.fmuladd({vector} %x0, {vector} %x1, {vector} %s{n})"
            for n in sums
        ),
        f"%next = add i64 %n, 1\n%more = icmp ult i64 %next, {_STEPS}",
        "br i1 %more, label %loop, label %end\nend:",
        *(f"store volatile {vector} %t{n}, ptr %p, align 4" for n in sums),
        "ret void\n}",
    ]
    return "\n".join(lines)


def peak_flops() -> float:
    """On all the benchmark's threads at once, as the best of five."""
    target = resolve_target()
    lanes = target.vector_bytes // 4
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(target.cpu, target.features)
    builder = llvm.JITLibraryBuilder().export_symbol("run")
    builder.add_object_img(machine.emit_object(llvm.parse_assembly(_loop(lanes))))
    jit = llvm.create_lljit_compiler()
    library = builder.link(jit, "peak")
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["run"])

    def seconds(_: int) -> float:
        start = time.perf_counter()
        run((ctypes.c_float * lanes)())
        return time.perf_counter() - start

    with ThreadPoolExecutor(THREADS) as pool:
        best = min(max(pool.map(seconds, range(THREADS))) for _ in range(5))
    return THREADS * _STEPS * _SUMS * lanes * 2 / best
