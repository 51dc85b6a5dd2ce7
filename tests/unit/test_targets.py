import pytest

import lamina as lm
from lamina.support.targets import resolve_target


@pytest.mark.parametrize(
    ("name", "vector_bytes", "registers"),
    [
        ("x86_64-linux-gnu", 16, 16),
        ("x86_64-linux-gnu:haswell", 32, 16),
        ("x86_64-linux-gnu:skylake-avx512", 64, 32),
        ("aarch64-linux-gnu:cortex-a72", 16, 32),
        ("armv7-linux-gnueabihf", 16, 16),
        ("riscv64-linux-gnu", 4, 32),
        ("x86_64-linux-gnu:znver2", 32, 16),
    ],
)
def test_a_named_cpu_has_its_vector_unit(name, vector_bytes, registers):
    target = resolve_target(name)
    assert (target.vector_bytes, target.registers) == (vector_bytes, registers)


@pytest.mark.parametrize(
    ("name", "threads", "message"),
    [
        ("vax-linux", 1, "unknown target 'vax-linux'"),
        ("x86_64-linux-gnu:abacus", 1, "unknown CPU 'abacus'"),
        ("host", 0, "threads must be a number from 1"),
        ("host", 1.5, "threads must be a number from 1"),
    ],
)
def test_a_wrong_target_is_refused(name, threads, message):
    with pytest.raises(lm.CompileError, match=message):
        resolve_target(name, threads)
