"""A C function is the one in its own library, whatever else has its name."""

import re
import subprocess

import numpy as np
import pytest
from c_programs import HOST

import lamina as lm
from lamina import f32, i32, i64, ops, u32

N = lm.dim("N")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    HOST.require()
    paths = [tmp_path_factory.mktemp("library") / f"lib{n}.so" for n in (1, 2)]
    for n, path in enumerate(paths, 1):
        source = f"""
            int f(int x) {{ return x + {n}; }}
            float sinf(float x) {{ return x + {n}00; }}
            long free(long x) {{ return x * 7; }}
            int lamina_main(int x) {{ return -x; }}"""
        command = ["cc", "-shared", "-fPIC", "-w", "-fno-builtin", "-o", path, "-xc", "-"]
        subprocess.run(command, input=source.encode(), check=True)
    return paths


def test_one_symbol_in_two_libraries(libraries, tmp_path):
    @lm.extern(library=libraries[0], symbol="f")
    def first(x: i32) -> i32: ...

    @lm.extern(library=libraries[1], symbol="f")
    def second(x: i32) -> i32: ...

    @lm.kernel
    def both(x: i32) -> tuple[i32, i32]:
        return first(x), second(x)

    (program := lm.compile(both)).save(tmp_path / "both.lam")
    assert program(10) == lm.load(tmp_path / "both.lam")(10) == (11, 12)
    with pytest.raises(lm.CompileError, match=r"cannot tell .* 'f' of .*lib2.so from .*lib1.so"):
        program.export(tmp_path / "out")


def test_the_name_of_a_function_in_the_c_library(libraries, tmp_path):
    @lm.extern(library=libraries[0])
    def sinf(x: f32) -> f32: ...

    @lm.kernel
    def three(x: f32) -> tuple[f32, f32, f32]:
        return sinf(x), sinf(0.0), ops.sin(x)

    program = lm.compile(three)
    np.testing.assert_allclose(program(1.0), [101, 100, np.sin(1)], rtol=1e-6)
    with pytest.raises(lm.CompileError, match=r"'sinf' of .*lib1.so from that of the C library"):
        program.export(tmp_path / "out")


def test_names_that_the_program_itself_uses(libraries):
    @lm.extern(library=libraries[0])
    def free(x: i64) -> i64: ...

    @lm.extern(library=libraries[0])
    def lamina_main(x: i32) -> i32: ...

    @lm.kernel
    def main(x: f32[N], n: i64) -> tuple[f32, i64, i32]:
        on_the_heap = ops.zeros((n,), f32)
        on_the_heap[:] = x[0]
        return on_the_heap.sum(), free(n), lamina_main(4)

    assert lm.compile(main)(np.ones(1, np.float32), 6) == (6, 42, -4)


def test_risc_v_gets_32_bits_sign_extended():
    @lm.extern
    def take(x: u32): ...

    @lm.kernel
    def main(x: i64[1]):
        take((x[0] >> 16).astype(u32) | (x[0] >> 40).astype(u32))

    text = lm.compile(main, target="riscv64-linux-gnu").ir("ll")
    assert re.search(r"declare void @\S*take\S*\(i32 signext\)", text)
