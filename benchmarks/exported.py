"""Exported models, called from a C program, beside the same program called from Python."""

from __future__ import annotations

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from models import Model
from turns import THREADS

import lamina as lm
from lamina.runtime.arguments import solve_sizes
from lamina.runtime.program import signature_of

_ROUNDS, _CALLS = 20, 10

# For each line that it reads, it prints the seconds of some calls. It saves the result at the end.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include "net.h"
static void *room(size_t bytes) {  /* in huge pages, as NumPy asks for */
  void *data = aligned_alloc(1 << 21, (bytes >> 21) + 1 << 21);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}
static void *load(const char *name, size_t bytes) {
  void *data = room(bytes);
  return fread(data, 1, bytes, fopen(name, "rb")) == bytes ? data : NULL;
}
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + 1e-9 * t.tv_nsec;
}
int main(void) {
  void *in[] = {LOADS}, *out = room(BYTES), *workspace = room(net_workspace_size(SIZES));
  while (getchar() == '\\n') {
    for (int call = 0; call <= CALLS; call++) {
      double start = now();
      if (net(SIZES, INPUTS, out, workspace)) return 1;
      if (call) printf("%g ", now() - start);
    }
    puts(""), fflush(stdout);
  }
  return fwrite(out, 1, BYTES, fopen("result", "wb")) != BYTES;
}
"""


def _build(program: lm.Program, arrays: list[np.ndarray], result: np.ndarray, folder: Path) -> None:
    program.export(folder, "net")
    signature = signature_of(program)
    values = solve_sizes(signature, [array.shape for array in arrays])
    for n, array in enumerate(arrays):
        array.tofile(folder / f"in{n}")
    macros = {
        "SIZES": ",".join(str(values[name]) for name in signature.symbols),
        "LOADS": ",".join(f'load("in{n}",{array.nbytes})' for n, array in enumerate(arrays)),
        "INPUTS": ",".join(f"in[{n}]" for n in range(len(arrays))),
        "BYTES": result.nbytes,
        "CALLS": _CALLS,
    }
    (folder / "main.c").write_text(_MAIN)
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    subprocess.run(
        ["cc", *flags, "main.c", "net.o", "-lm", "-pthread", "-o", "main"], cwd=folder, check=True
    )


def exported(models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """At batch 1, and length 128 or 224 by 224."""
    yield "Model", "From C, ms", "From Python, ms", "Ratio", "Same bits"
    for model in models:
        program, inputs = lm.compile(model.path(), threads=THREADS), model.inputs(1, 128)
        arrays, expected = [inputs[x] for x in signature_of(program).input_names], program(**inputs)
        in_c, in_python = list[float](), list[float]()
        with tempfile.TemporaryDirectory() as folder:
            _build(program, arrays, expected, Path(folder))
            pipe = subprocess.PIPE
            with subprocess.Popen(["./main"], cwd=folder, stdin=pipe, stdout=pipe, text=True) as c:
                for _ in range(_ROUNDS):
                    time.sleep(0.05)
                    print(file=c.stdin, flush=True)
                    in_c += map(float, c.stdout.readline().split())
                    time.sleep(0.05)
                    program(*arrays)
                    for _ in range(_CALLS):
                        start = time.perf_counter()
                        program(*arrays)
                        in_python.append(time.perf_counter() - start)
            same = Path(folder, "result").read_bytes() == expected.tobytes()
        ours, theirs = map(statistics.median, (in_c, in_python))
        yield (
            model.name,
            f"{1e3 * ours:.2f}",
            f"{1e3 * theirs:.2f}",
            f"{ours / theirs:.2f}",
            "yes" if same else "no",
        )
