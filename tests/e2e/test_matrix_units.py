"""Products on AMX's tiles. Without the real unit, `amx.c` runs its machine code."""

import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from c_programs import HOST
from graphs import K, M, N, as_graph
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import lamina as lm
from lamina import bf16, f32, i8, i32, ops, u8
from lamina.authoring import TileInstruction, ir_type
from lamina.passes.tile_instructions import AMX

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="it is for x86-64 Linux"
)
WITH_AMX = lm.LLVMOptions(features="+amx-tile,+amx-int8,+amx-bf16")
EMULATOR = Path(__file__).parents[1] / "helpers" / "amx.c"
RUNNER = """
import ctypes, os, pickle, sys
emulator = ctypes.CDLL(os.environ["LD_PRELOAD"])
program, calls, is_refused = pickle.load(sys.stdin.buffer)
ctypes.c_int.in_dll(emulator, "amx_is_refused").value = is_refused
products, answers = ctypes.c_long.in_dll(emulator, "amx_products"), []
for arguments in calls:
    products.value = 0
    results = program(*arguments)
    answers.append((results, products.value or ctypes.c_int.in_dll(emulator, "amx_is_real").value))
pickle.dump(answers, sys.stdout.buffer)
"""


def integers(shape, dtype=i8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype.numpy)


def wide(x):
    return x.astype(np.int32)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Checks calls on the unit, and where Linux refuses it. Returns whether each used the unit."""
    HOST.require()
    library = tmp_path_factory.mktemp("amx") / "amx.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", EMULATOR, "-o", library, "-lm"], check=True)

    def check(program, expected, calls):
        for is_refused in (True, False):
            printed = subprocess.check_output(
                [sys.executable, "-c", RUNNER],
                input=pickle.dumps((program, calls, is_refused)),
                env=os.environ | {"LD_PRELOAD": str(library)},
            )
            results, products = zip(*pickle.loads(printed), strict=True)
            for actual, arguments in zip(results, calls, strict=True):
                assert_array_equal(actual, expected(*arguments), strict=True)
            assert not (is_refused and any(products))
        return [*map(bool, products)]

    return check


@pytest.mark.parametrize(("left", "right"), [(u8, i8), (i8, u8)], ids=str)
def test_rows_of_any_number_by_a_weight(left, right, check):
    weight = integers((150, 215), right)
    source = as_graph(lambda x: ops.matmul_integer(x, weight) + 1, left[M, 150])
    calls = [(integers((rows, 150), left, rows),) for rows in (1, 16, 17, 32, 141, 0)]
    program = lm.compile(source, threads=2, llvm=WITH_AMX)
    assert check(program, lambda x: wide(x) @ weight + 1, calls) == [True] * 5 + [False]


def test_a_kernels_own_loops_with_symbolic_sizes(check):
    @lm.kernel
    def product(a: i8[M, K], b: i8[N, K]) -> i32[M, N]:
        c = ops.zeros((M, N), i32)
        for i, j, k in lm.grid(M, N, K):
            c[i, j] += i32(a[i, k]) * i32(b[j, k])
        return c

    shapes = [(33, 70, 200), (8, 32, 8), (150, 129, 17), (3, 64, 64), (40, 5, 40), (40, 0, 40)]
    calls = [(integers((m, k)), integers((n, k), seed=1)) for m, k, n in shapes]
    program = lm.compile(product, threads=2, llvm=WITH_AMX)
    assert check(program, lambda a, b: wide(a) @ b.T, calls) == [True] * 3 + [False] * 3


def test_a_padded_convolution_with_a_zero_point(check):
    weight, zero = integers((24, 40, 3, 3)), np.uint8(7)

    def expected(x):
        padded = np.pad(wide(x) - zero, ((0, 0), (0, 0), (1, 1), (1, 1)))
        windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
        return np.einsum("nchwij,ocij->nohw", windows, wide(weight))

    source = as_graph(
        lambda x: ops.conv_integer(x, weight, ops.asarray(zero), stride=2, padding=1),
        u8[N, 40, M, 13],
    )
    calls = [(integers((2, 40, 11, 13), u8),), (integers((1, 40, 1, 13), u8),)]
    assert all(check(lm.compile(source, threads=2, llvm=WITH_AMX), expected, calls))


def test_bfloat16_keeps_infinities_and_nans_to_their_own_rows(check):
    """Small whole numbers, so every sum is exact. What pads a tile must be zero on both sides."""
    weight, x = np.float32(integers((71, 40)) % 8 + 1), np.float32(integers((37, 71)) // 4)
    x[3, 70], x[20, 0], x[36, 5] = np.inf, np.nan, -np.inf
    source = as_graph(lambda x: x @ weight, f32[M, 71])
    program = lm.compile(source, threads=1, precision="bf16", llvm=WITH_AMX)
    with np.errstate(invalid="ignore"):
        assert all(check(program, lambda x: (x[..., None] * weight).sum(1), [(x,), (x[:5],)]))


def test_an_authors_instruction(check):
    def signed(code, *registers):
        code.intrinsic("x86.tdpbssd", [code.number(x, ir_type(i8)) for x in registers], None)

    row = TileInstruction("tdpbssd", i8, i8, AMX, lambda target: True, signed)
    weight = integers((64, 16))
    program = lm.compile(
        as_graph(lambda x: ops.matmul_integer(x, weight), i8[20, 64]),
        extensions=[lm.Extension(name="signed", instructions=[row])],
        llvm=WITH_AMX,
    )
    assert all(check(program, lambda x: wide(x) @ weight, [(integers((20, 64), seed=1),)]))
    assert "tdpbssd" in program.ir("asm")
    with pytest.raises(lm.CompileError, match="operands of the instruction odd are one of"):
        TileInstruction("odd", i8, bf16, AMX, lambda target: True, signed)


MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "f.h"
long syscall(long number, ...);
extern long amx_products, amx_configurations, amx_releases;
extern int amx_is_real;
static uint8_t x[40][64];
static int32_t y[40][32];
int main(void) {
  for (int n = 0; n < 40 * 64; n++) x[n / 64][n % 64] = n * 7;
  if (ASKS) syscall(158, 0x1023, 18);
  if (f(40, *x, *y, malloc(f_workspace_size(40)))) return 1;
  printf("%d %ld", amx_products || amx_is_real, amx_configurations - amx_releases);
  for (int n = 0; n < 40 * 32; n++) printf(" %d", y[n / 32][n % 32]);
}
"""


def test_an_export_uses_the_unit_only_if_its_caller_has_asked(tmp_path):
    HOST.require()
    weight, x = integers((64, 32)), np.arange(40 * 64).reshape(40, 64) * 7 % 256
    source = as_graph(lambda x: ops.matmul_integer(x, weight), u8[M, 64])
    lm.compile(source, threads=1, llvm=WITH_AMX).export(tmp_path, "f")
    for asks in (0, 1):
        printed = HOST.run(tmp_path, MAIN, "f.o", EMULATOR, f"-DASKS={asks}", "-lm").split()
        assert [*map(int, printed)] == [asks, 0, *(x @ weight).flat]


def test_sapphire_rapids_gets_tiles_only_where_they_are_allowed():
    weight = np.ones((64, 64), np.float32)
    source, target = as_graph(lambda x: x @ weight, f32[M, 64]), "x86_64-linux-gnu:sapphirerapids"
    assert "multiply_tiles" not in lm.compile(source, target=target).ir("loop")
    assembly = lm.compile(source, target=target, precision="bf16").ir("asm")
    assert assembly.count("ldtilecfg") == assembly.count("tilerelease") == 1
    assert "tdpbf16ps\t%tmm7, %tmm5, %tmm3" in assembly
