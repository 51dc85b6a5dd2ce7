"""Products on AMX's tiles. Without the real unit, `amx.c` runs its machine code."""

import os
import pickle
import platform
import subprocess
import sys
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest
from c_programs import HOST, thorough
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
FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "1")))
EMULATOR = Path(__file__).parents[1] / "helpers" / "amx.c"
RUNNER = """
import ctypes, os, pickle, sys
emulator = ctypes.CDLL(os.environ["LD_PRELOAD"])
products = ctypes.c_long.in_dll(emulator, "amx_products")
is_refused, is_real = (ctypes.c_int.in_dll(emulator, f"amx_is_{x}") for x in ("refused", "real"))
given, answers = sys.stdin.buffer.read(), {True: [], False: []}
for is_refused.value, answered in answers.items():
    program, calls = pickle.loads(given)  # a copy of the code, which has not asked Linux yet
    for arguments in calls:
        products.value = 0
        answered.append((program(*arguments), None if is_real else products.value > 0))
pickle.dump(answers, sys.stdout.buffer)
"""


def integers(shape, dtype=i8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype.numpy)


def wide(x):
    return x.astype(np.int32)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Checks calls on the unit and where Linux refuses it, and that the first `tiled` use it."""
    HOST.require()
    library = tmp_path_factory.mktemp("amx") / "amx.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", EMULATOR, "-o", library, "-lm"], check=True)

    def check(program, expected, calls, tiled=None):
        printed = subprocess.check_output(
            [sys.executable, "-c", RUNNER],
            input=pickle.dumps((program, calls)),
            env=os.environ | {"LD_PRELOAD": str(library)},
        )
        for is_refused, answers in pickle.loads(printed).items():
            for n, (actual, used_unit) in enumerate(answers):
                assert_array_equal(actual, expected(*calls[n]), strict=True)
                if tiled is not None and used_unit is not None:
                    assert used_unit == (n < tiled and not is_refused)

    return check


@pytest.mark.parametrize(
    ("left", "right"), [(u8, i8), pytest.param(i8, u8, marks=thorough)], ids=str
)
def test_rows_of_any_number_by_a_weight(left, right, check):
    weight = integers((150, 215), right)
    source = as_graph(lambda x: ops.matmul_integer(x, weight) + 1, left[M, 150])
    calls = [(integers((rows, 150), left, rows),) for rows in (1, 16, 17, 32, 141, 0)]
    program = lm.compile(source, threads=2, llvm=WITH_AMX)
    check(program, lambda x: wide(x) @ weight + 1, calls, tiled=5)


@thorough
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
    check(program, lambda a, b: wide(a) @ b.T, calls, tiled=3)


@thorough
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
    check(lm.compile(source, threads=2, llvm=WITH_AMX), expected, calls, tiled=2)


def test_bfloat16_keeps_infinities_and_nans_to_their_own_rows(check):
    """Small whole numbers, so every sum is exact. What pads a tile must be zero on both sides."""
    weight, x = np.float32(integers((71, 40)) % 8 + 1), np.float32(integers((37, 71)) // 4)
    x[3, 70], x[20, 0], x[36, 5] = np.inf, np.nan, -np.inf
    source = as_graph(lambda x: x @ weight, f32[M, 71])
    program = lm.compile(source, threads=1, precision="bf16", llvm=WITH_AMX)
    with np.errstate(invalid="ignore"):
        check(program, lambda x: (x[..., None] * weight).sum(1), [(x,), (x[:5],)], tiled=2)


@thorough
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
    check(program, lambda x: wide(x) @ weight, [(integers((20, 64), seed=1),)], tiled=1)
    assert "tdpbssd" in program.ir("asm")
    with pytest.raises(lm.CompileError, match="operands of the instruction odd are one of"):
        TileInstruction("odd", i8, bf16, AMX, lambda target: True, signed)


def random_product(random):
    """A function of `ops` or NumPy, and the shapes of its two operands."""
    m, n = (random.choice([1, 7, 8, 16, 17, 33, 64, 100, 200]) for _ in range(2))
    k, batch = (
        random.choice([15, 32, 33, 64, 70, 128, 200, 1100]),
        random.choice([(), (2,), (3, 2)]),
    )
    flips = [random.random() < 0.3 for _ in range(3)]
    shapes = (
        (*batch, *(m, k)[:: 1 - 2 * flips[0]]),
        (*random.choice([(), batch]), *(k, n)[:: 1 - 2 * flips[1]]),
    )

    def product(xp, *operands):
        a, b = (
            xp.swapaxes(x, -1, -2) if flip else x for x, flip in zip(operands, flips, strict=False)
        )
        return xp.swapaxes(a @ b, -1, -2) if flips[2] else a @ b

    return product, shapes


def random_convolution(random):
    groups, channels, filters = (
        random.choice([1, 1, 2]),
        random.choice([16, 36, 64]),
        random.choice([9, 32, 70]),
    )
    taps, stride, padding, dilation = (random.choice(x) for x in ([1, 3], [1, 2], [0, 1], [1, 2]))

    def convolution(xp, x, weight):
        if xp is ops:
            return ops.conv(
                x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups
            )
        padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2)
        windows = sliding_window_view(padded, [dilation * (taps - 1) + 1] * 2, (2, 3))
        windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
        parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
        return np.concatenate([np.einsum("nchwij,ocij->nohw", *each) for each in parts], 1)

    image = random.choice([1, 2]), groups * channels, random.randint(5, 12), random.randint(5, 20)
    return convolution, (image, (groups * filters, channels, taps, taps))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_products(seed, check):
    """The floats are small whole numbers, so that their sums are exact too."""
    random = Random(seed)
    function, shapes = random.choice([random_product] * 2 + [random_convolution])(random)
    total, dtypes = random.choice([(f32, (bf16, bf16)), (i32, random.choices([u8, i8], k=2))])
    arrays = [
        integers(x, i8 if total is f32 else dtype, seed).astype(dtype.numpy)
        for x, dtype in zip(shapes, dtypes, strict=True)
    ]
    zeros = [random.choice([0, 0, 5]) * (total is i32) for _ in arrays]
    arrays = [(x / 8).astype(int).astype(x.dtype) if total is f32 else x for x in arrays]
    given = random.choice([[0], [0], [0, 1], [1]])
    names = {n: lm.dim(f"S{n}") for shape in shapes for n in shape if random.random() < 0.3}
    if function.__name__ == "convolution":
        names = {n: x for n, x in names.items() if n not in (*shapes[1], shapes[0][1])}

    def apply(xp, *inputs):
        operands = dict(enumerate(map(xp.asarray, arrays))) | dict(zip(given, inputs, strict=True))
        widened = (operands[n].astype(total.numpy) for n in range(2))
        return function(
            xp, *(x - zero if zero else x for x, zero in zip(widened, zeros, strict=True))
        )

    specs = (dtypes[n][tuple(names.get(x, x) for x in shapes[n])] for n in given)
    source, threads = as_graph(partial(apply, ops), *specs), random.choice([1, 2, 8])
    program = lm.compile(source, threads=threads, precision="bf16", llvm=WITH_AMX)
    check(program, partial(apply, np), [[arrays[n] for n in given]])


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


@thorough
def test_an_export_uses_the_unit_only_if_its_caller_has_asked(tmp_path):
    HOST.require()
    weight, x = integers((64, 32)), np.arange(40 * 64).reshape(40, 64) * 7 % 256
    source = as_graph(lambda x: ops.matmul_integer(x, weight), u8[M, 64])
    lm.compile(source, threads=1, llvm=WITH_AMX).export(tmp_path, "f")
    for asks in (0, 1):
        printed = HOST.run(tmp_path, MAIN, "f.o", EMULATOR, f"-DASKS={asks}", "-lm").split()
        assert [*map(int, printed)] == [asks, 0, *(x @ weight).flat]


@thorough
def test_sapphire_rapids_gets_tiles_only_where_they_are_allowed():
    weight = np.ones((64, 64), np.float32)
    source, target = as_graph(lambda x: x @ weight, f32[M, 64]), "x86_64-linux-gnu:sapphirerapids"
    assert "multiply_tiles" not in lm.compile(source, target=target).ir("loop")
    assembly = lm.compile(source, target=target, precision="bf16").ir("asm")
    assert assembly.count("ldtilecfg") == assembly.count("tilerelease") == 1
    assert "tdpbf16ps\t%tmm7, %tmm5, %tmm3" in assembly
