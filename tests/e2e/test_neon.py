"""AArch64's instructions for narrow numbers, run under qemu."""

from dataclasses import replace

import numpy as np
import pytest
from c_programs import MACHINES, thorough
from graphs import K, M, N, as_graph
from numpy.testing import assert_array_equal

import lamina as lm
from lamina import bf16, f16, f32, i8, i32, ops, u8

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "f.h"
static char memory[{total}] __attribute__((aligned(16)));
int main(void) {{
  FILE *file = fopen("memory", "r+b");
  if (!fread(memory, sizeof memory, 1, file)) return 1;
  if (f({sizes}, {arrays}, malloc(f_workspace_size({sizes})))) return 2;
  rewind(file);
  return !fwrite(memory, sizeof memory, 1, file) || fclose(file);
}}
"""


def check(folder, source, cpu, instructions, sizes, inputs, expected, file="f.o", **options):
    """Exports for a CPU, and runs on it if qemu has that one. Every bit must be as expected."""
    emulated = cpu if cpu == "cortex-a76" else "max"
    machine = replace(MACHINES["aarch64"], emulator=("qemu-aarch64", "-cpu", emulated))
    machine.require()
    lm.compile(source, target=f"aarch64-linux-gnu:{cpu}", threads=1, **options).export(folder, "f")
    assert [x for x in instructions if f"\t{x}\t" not in (folder / "f.s").read_text()] == []
    blocks = [x.tobytes() + bytes(-x.nbytes % 16) for x in (*inputs, *map(np.zeros_like, expected))]
    *starts, total = np.cumsum([0, *map(len, blocks)])
    (folder / "memory").write_bytes(b"".join(blocks))
    arrays = ", ".join(f"(void *)(memory + {start})" for start in starts)
    machine.run(folder, MAIN.format(total=total, sizes=str(sizes)[1:-1], arrays=arrays), file)
    memory = (folder / "memory").read_bytes()
    for start, wanted in zip(starts[len(inputs) :], expected, strict=True):
        actual = np.frombuffer(memory, wanted.dtype, wanted.size, start).reshape(wanted.shape)
        assert_array_equal(actual.view(f"u{actual.itemsize}"), wanted.view(f"u{actual.itemsize}"))


def integers(shape, dtype):
    """The first row is the lowest value throughout, and the second the highest."""
    values = np.random.default_rng(shape).integers(0, 256, shape).astype(dtype.numpy)
    values[0], values[1] = dtype.limits
    return values


@thorough
def test_a_kernels_own_loops_use_sdot(tmp_path):
    @lm.kernel
    def product(a: i8[M, K], b: i8[K, N]) -> i32[M, N]:
        c = ops.zeros((M, N), i32)
        for i, j, k in lm.grid(M, N, K):
            c[i, j] += i32(a[i, k]) * i32(b[k, j])
        return c

    a, b = integers((19, 70), i8), integers((37, 70), i8).T.copy()
    check(tmp_path, product, "cortex-a76", ["sdot"], [19, 70, 37], [a, b], [np.int32(a) @ b])


@pytest.mark.parametrize(
    ("cpu", "instructions", "file"),
    [
        ("cortex-a76", ["udot", "sdot"], "f.s"),
        pytest.param("neoverse-v1", ["usdot"], "f.o", marks=thorough),
    ],
)
def test_bytes_of_either_sign_with_a_zero_point(cpu, instructions, file, tmp_path):
    x, weights = integers((11, 48), u8), [integers((21, 48), each).T for each in (u8, i8)]
    source = as_graph(
        lambda x: tuple(ops.matmul_integer(x, w, ops.asarray(np.uint8(9))) for w in weights),
        u8[M, 48],
    )
    expected = [(np.int32(x) - 9) @ w for w in weights]
    check(tmp_path, source, cpu, instructions, [11], [x], expected, file)


@thorough
def test_bfloat16_products(tmp_path):
    """Whole numbers that bfloat16 holds, so every sum is exact."""
    x, weight = np.float32(integers((11, 45), i8)), np.float32(integers((45, 21), i8))
    source, instructions = as_graph(lambda x: x @ weight, f32[M, 45]), ["bfdot", "bfcvtn"]
    check(
        tmp_path,
        source,
        "neoverse-v1",
        instructions,
        [11],
        [x],
        [x @ weight],
        "f.s",
        precision="bf16",
    )


@thorough
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_float16_widens_and_every_tie_rounds_to_even(tmp_path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    wide = np.float32(halves)
    ties = np.append(wide[:-1] / 2 + wide[1:] / 2, np.float32(65520))
    source = as_graph(lambda a, b: (a.astype(f32), b.astype(f16), b.astype(bf16)), f16[N], f32[N])
    expected = [wide, ties.astype(np.float16), ties.astype(bf16.numpy)]
    check(tmp_path, source, "cortex-a76", ["fcvtl", "fcvtn"], [len(wide)], [halves, ties], expected)
