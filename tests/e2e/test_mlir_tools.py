"""Each phase of several programs goes through MLIR's own tools, and back into Lamina."""

import ctypes
import shutil
import subprocess

import gpus
import llvmlite.binding as llvm
import numpy as np
import pytest
from commands import status
from numpy.testing import assert_allclose

import lamina as lm
from lamina import f32, i64, ops, u8, u32

pytestmark = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="it needs mlir-22-tools")

M, ODD = lm.dim("M", min=1), lm.dim('a <b> "#c"\\')
RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((6, 40), np.float32)
X = RANDOM.standard_normal((5, 6), np.float32)
popcount = lm.primitive(
    "popcount", [u32], u32, evaluate=np.bitwise_count, llvm="llvm.ctpop", c="{0} < 1"
)


@lm.graph
def layers(x: f32[M, 6], rows: i64[ODD]):
    return ops.softmax(ops.pad(x[rows] @ W, ((0, 0), (1, 0))) + np.ones(41, np.float32))


@lm.graph
def scalars(x: f32[M, 6], counts: u32[M, 6], data: u8[2, 8]):
    mixed = ops.where(x < 0, ops.fmod(x, 0.75), popcount(counts).astype(f32)) + ops.sin(x)
    return mixed, ops.matmul_integer(data, np.arange(-32, 32, dtype=np.int8).reshape(8, 8))


@lm.graph
def control(x: f32[M, 6]):
    total = lm.cond(x.sum() > 0, lambda: x * 2, lambda: x - np.float32("inf"))
    return total, *ops.nonzero(x > 0)


@lm.extern
def cbrtf(x: f32) -> f32: ...


@lm.kernel(inline=False)
def fibonacci(n: i64) -> i64:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@lm.kernel
def kernels(a: f32[M, 6], n: i64) -> f32:
    for i in lm.parallel(M):
        a[i, n] += 1
    return cbrtf(a[0, n]) + f32(fibonacci(n + 5))


PROGRAMS = {
    "layers": (layers, {}, X, np.int64([4, 0, -1])),
    "opencl": (layers, {"target": "opencl"}, X, np.int64([4, 0, -1])),
    "c": (layers, {"backends": ["c"]}, X, np.int64([4, 0, -1])),
    "scalars": (
        scalars,
        {},
        X,
        np.arange(30, dtype=np.uint32).reshape(5, 6),
        np.ones((2, 8), np.uint8),
    ),
    "control": (control, {}, abs(X)),
    "kernels": (kernels, {}, X, 2),
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[:1000]
    return done.stdout


def results(program, arguments):
    found = program(*map(np.copy, arguments))
    return found if isinstance(found, tuple) else (found,)


@pytest.mark.parametrize("phase", ["graph", "loop", "device", "llvm"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_mlir_opt_reads_it_and_lamina_reads_that(name, phase, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("LAMINA_VERIFY_EACH")
    source, options, *arguments = PROGRAMS[name]
    if name == "opencl":
        gpus.driver_for(name)
    program = lm.compile(source, **options)
    (path := tmp_path / "a.mlir").write_text(program.ir(phase))
    assert status(f"lamina-opt {path} --mlir-print-op-generic --mlir-print-debuginfo") == 0
    generic = capsys.readouterr().out
    for flags in ([], ["--mlir-print-op-generic", "--mlir-print-debuginfo"]):
        path.write_text(run("mlir-opt-22", "--allow-unregistered-dialect", *flags, input=generic))
        again = lm.compile(path, **options)
        for found, expected in zip(*(results(x, arguments) for x in (again, program)), strict=True):
            assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "opencl"])
def test_mlir_translate_takes_a_cpus_last_phase_as_it_is(name):
    source, options, *_ = PROGRAMS[name]
    text = lm.compile(source, **options).ir("llvm")
    assert "@lamina_main(" in run("mlir-translate-22", "--mlir-to-llvmir", input=text)


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_what_mlir_translate_gives_computes_the_same(tmp_path):
    @lm.graph
    def layer(x: f32[5, 6]):
        return ops.relu(x @ W)

    text = lm.compile(layer, threads=1).ir("llvm")
    module = llvm.parse_assembly(run("mlir-translate-22", "--mlir-to-llvmir", input=text))
    machine = llvm.Target.from_default_triple().create_target_machine(
        reloc="pic", codemodel="small"
    )
    (tmp_path / "a.o").write_bytes(machine.emit_object(module))
    run("cc", "-shared", "a.o", "-lm", "-o", "a.so", cwd=tmp_path)
    arrays = X, np.zeros((5, 40), np.float32), np.zeros(1 << 16, np.uint8)
    main = ctypes.CDLL(tmp_path / "a.so").lamina_main
    assert main(*(ctypes.c_void_p(each.ctypes.data) for each in arrays)) == 0
    assert_allclose(arrays[1], np.maximum(X @ W, 0), atol=1e-5)
