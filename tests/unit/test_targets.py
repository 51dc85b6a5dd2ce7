import pytest

import lamina as lm
from lamina.support.targets import Target, missing_features, resolve_target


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


DOTS = {"f16c", "avxvnni", "avx512vnni", "avx512bf16", "amx-int8", "dotprod", "i8mm", "bf16"}


@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("x86_64-linux-gnu:sapphirerapids", None, "f16c avxvnni avx512vnni avx512bf16 amx-int8"),
        ("x86_64-linux-gnu:znver4", "-avx512f", "f16c"),
        ("x86_64-linux-gnu", "+avx512vnni", "f16c avx512vnni"),
        ("aarch64-linux-gnu:cortex-a76", None, "dotprod"),
        ("aarch64-linux-gnu:neoverse-v1", None, "dotprod i8mm bf16"),
    ],
)
def test_features_follow_from_the_cpu_and_from_each_other(name, features, expected):
    assert resolve_target(name, features=features).enabled_features & DOTS == set(expected.split())


def test_an_earlier_releases_target_needs_what_its_cpu_implies():
    """A virtual machine may hide features, and keep the CPU's name."""
    stored = Target("x86_64-unknown-linux-gnu", "znver4", "+sse2", 64, 32)
    host = resolve_target("x86_64-linux-gnu:znver4", features="-avx512f")
    assert "avx512vnni" in missing_features(stored, host)
