"""An LLVM option changes its own compile, and no other."""

import re
from dataclasses import replace

import numpy as np
import pytest
from graphs import N, as_graph, assert_same, random_array

import lamina as lm
from lamina import f32, ops
from lamina.runtime import image
from lamina.support.targets import resolve_target

HASWELL = "x86_64-linux-gnu:haswell"


@lm.kernel
def scale(a: f32[N], b: f32[N]):
    for i in range(N):
        b[i] = 3 * a[i]
    for i in range(1, N):
        a[i] += a[i - 1] * a[i]


def assembly(**options):
    return lm.compile(scale, target=HASWELL, llvm=lm.LLVMOptions(**options)).ir("asm")


def test_a_forced_width_changes_only_its_own_compile():
    before, narrow, after = assembly(), assembly(vector_width=4), assembly()
    assert re.search("vmulps.*ymm", before)
    assert re.search("vmulps.*xmm", narrow)
    assert "ymm" not in narrow
    assert after == before


@pytest.mark.parametrize(
    "options",
    [
        *({"opt_level": 0}, {"loop_vectorize": False}, {"unroll": 3}, {"features": "-avx"}),
        *({"fast_math": True}, {"cpu": "znver4"}, {"raw": ["-force-vector-interleave=1"]}),
    ],
    ids=str,
)
def test_each_option_changes_the_code(options):
    assert assembly(**options) != assembly()


@pytest.mark.parametrize(
    "options",
    [
        {"opt_level": 0},
        {"opt_level": 3, "unroll": True, "slp_vectorize": True},
        {"fast_math": True},
        {"vector_width": 2},
    ],
    ids=str,
)
def test_results_stay_right(options):
    x = random_array((9, 9))
    source = as_graph(lambda x: ops.exp(x @ x / 9) + ops.log(abs(x)) + ops.tanh(x), f32[N, N])
    program = lm.compile(source, llvm=lm.LLVMOptions(**options))
    assert_same(program(x), np.exp(x @ x / 9) + np.log(abs(x)) + np.tanh(x))


def test_remarks_say_which_loops_were_vectorized(tmp_path):
    first = scale.__wrapped__.__code__.co_firstlineno
    options = lm.LLVMOptions(remarks=True, vector_width=4)
    lm.compile(scale, llvm=options).save(tmp_path / "a.lam")
    for program in (lm.compile(scale, llvm=options), lm.load(tmp_path / "a.lam")):
        text = "\n".join(map(str, program.remarks))
        assert f"test_llvm_options.py:{first + 2}: vectorized loop (vectorization width: 4" in text
        assert f"test_llvm_options.py:{first + 4}: loop not vectorized" in text
    assert lm.compile(scale).remarks == ()


def test_a_program_reports_what_was_used():
    host, options = resolve_target(), lm.LLVMOptions(opt_level=1)
    used = lm.compile(scale, llvm=options).llvm_options
    assert used == replace(options, cpu=host.cpu, features=host.features)
    assert lm.compile(scale).llvm_options.opt_level == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vector_widht": 4}, "no LLVM option named 'vector_widht'; did you mean 'vector_width'"),
        ({"opt_level": 7}, "opt_level must be from 0 to 3"),
        ({"vector_width": 3}, "must be a power of two"),
        ({"raw": ["-force-vector-wdth=4"]}, "no LLVM option named 'force-vector-wdth'"),
        ({"raw": ["-unroll-count=many"]}, "'many' value invalid"),
        ({"raw": ["-start-after=no-such-pass"]}, "LLVM stopped.*no-such-pass"),
        ({"cpu": "abacus"}, "unknown CPU 'abacus'"),
        ({"features": "+warp"}, r"unknown feature '\+warp'"),
        ({"features": "avx2"}, "write a feature as in"),
    ],
)
def test_a_wrong_option_is_an_error_that_the_process_survives(options, message):
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(scale, llvm=lm.LLVMOptions(**options))


def test_a_saved_program_refuses_a_cpu_that_lacks_its_features(tmp_path, monkeypatch):
    x = np.ones(3, np.float32)
    monkeypatch.setattr(image, "resolve_target", lambda: resolve_target(HASWELL))
    for cpu, message in (
        ("skylake-avx512", "this CPU lacks avx512bw"),
        ("znver4", "this CPU lacks avx512bf16"),
    ):
        lm.compile(scale, target=f"x86_64-linux-gnu:{cpu}").save(tmp_path / "a.lam")
        with pytest.raises(lm.InputError, match=message):
            lm.load(tmp_path / "a.lam")(x, x.copy())
