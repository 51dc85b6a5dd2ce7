"""`lm.primitive`: on tensors, in a compute and in a kernel; in text, in C and on a GPU."""

import shutil
import subprocess
import sys

import gpus
import numpy as np
import pytest
from graphs import as_graph
from numpy.testing import assert_array_equal

import lamina as lm
from lamina import f32, i32, u32
from lamina.driver.cache_key import cache_key
from lamina.driver.compile import prepare
from lamina.driver.options import CompileOptions

N = lm.dim("N")
X = np.random.default_rng(0).integers(0, 2**32, 1003, np.uint32)
popcount = lm.primitive(
    "popcount",
    [u32],
    u32,
    evaluate=np.bitwise_count,
    llvm="llvm.ctpop",
    c="__builtin_popcount({0})",
)
hamming = as_graph(lambda a, b: popcount(a ^ b) + 1, u32[N], u32[N])
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")


def halving(shift, **options):
    return lm.primitive(
        "halved",
        [u32],
        u32,
        evaluate=lambda x: x >> shift,
        llvm=lambda code, type, x: code.binary("lshr", x, shift),
        c=f"{{0}} >> {shift}",
        **options,
    )


def test_it_fuses_and_vectorizes():
    program = lm.compile(hamming)
    assert_array_equal(program(X, X[::-1]), np.bitwise_count(X ^ X[::-1]) + 1)
    assert program.stats(N=9).kernels == 1
    assert "llvm.ctpop.v" in program.ir("ll")


def test_in_a_compute_and_in_a_kernel():
    @lm.graph
    def total(x: u32[N]):
        return lm.compute((), lambda: lm.reduce("sum", N, lambda i: popcount(x[i])))

    @lm.kernel
    def counts(x: u32[N], y: u32[N], z: u32[N]):
        for i in range(N):
            y[i] = popcount(x[i]) + popcount(i)
        z[:] = popcount(x)

    assert lm.compile(total)(X) == np.bitwise_count(X).sum()
    lm.compile(counts)(X, y := np.zeros_like(X), z := np.zeros_like(X))
    assert_array_equal(y, np.bitwise_count(X) + np.bitwise_count(np.arange(X.size)))
    assert_array_equal(z, np.bitwise_count(X))


@pytest.mark.parametrize("count", [3, 1003])
def test_it_folds(count):
    program = lm.compile(as_graph(lambda y: y + popcount(X[:count]), u32[count]))
    assert "ctpop" not in program.ir("loop")
    assert_array_equal(program(X[:count]), X[:count] + np.bitwise_count(X[:count]))


@pytest.mark.parametrize("phase", ["graph", "loop", "device", "llvm"])
def test_its_text_compiles_again(phase, tmp_path):
    (path := tmp_path / "a.mlir").write_text(lm.compile(hamming).ir(phase))
    assert_array_equal(lm.compile(path)(X, X // 3), np.bitwise_count(X ^ X // 3) + 1)


def test_another_process_compiles_text_forms_and_asks_for_functions(tmp_path):
    halved = halving(1)
    for name, graph in (("text", hamming), ("function", as_graph(lambda x: halved(x), u32[N]))):
        (tmp_path / f"{name}.mlir").write_text(lm.compile(graph).ir("graph"))
    code = "import lamina, numpy as np; print(lamina.compile('text.mlir')(*np.uint32([[7], [0]])))"
    code += "; lamina.compile('function.mlir')"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "[4]\n"
    assert "test_new_primitives.halving.<locals>.<lambda>; import its module" in done.stderr


@pytest.mark.parametrize("where", ["llvm", pytest.param("c", marks=needs_cc), "opencl"])
def test_namesakes_stay_apart_and_keep_their_signs(where):
    if where == "opencl":
        gpus.driver_for(where)
    once, twice = halving(1), halving(2)
    options = {"llvm": {}, "c": {"backends": ["c"]}, "opencl": {"target": "opencl"}}[where]
    program = lm.compile(as_graph(lambda x: (once(x), twice(x)), u32[N]), **options)
    assert_array_equal(program(X), [X >> 1, X >> 2])


def test_python_forms_are_cached_only_with_a_fingerprint():
    def key(primitive):
        options = CompileOptions()
        return cache_key(
            prepare(as_graph(lambda x: primitive(x), u32[N]), options), options.toolchain
        )

    assert key(halving(1)) is None
    assert None is not key(halving(1, fingerprint="a")) != key(halving(1, fingerprint="b"))
    assert key(popcount) is not None


def test_an_intrinsic_for_scalars_alone_stays_scalar():
    name = "llvm.x86.sse42.crc32.32.32"
    crc = lm.primitive("crc", [u32, u32], u32, evaluate=np.add, llvm=name)
    graph = as_graph(lambda x: crc(x, 1), u32[N])
    assert "crc32" in lm.compile(graph, target="x86_64-linux-gnu:haswell").ir("asm")
    with pytest.raises(lm.CompileError, match=r"'crc'.*no form for aarch64"):
        lm.compile(graph, target="aarch64-linux-gnu")
    with pytest.raises(lm.CompileError, match=r'LLVM stopped.*check the LLVM form of "crc"'):
        lm.compile(graph, target="x86_64-linux-gnu:x86-64")


@pytest.mark.parametrize(
    ("forms", "options", "message"),
    [
        ({"c": "{0}"}, {}, "'same' has no form for LLVM"),
        pytest.param(
            {"llvm": "llvm.bswap"}, {"backends": ["c"]}, "'same' has no form for C", marks=needs_cc
        ),
        ({"llvm": "llvm.bswap"}, {"target": "opencl"}, "'same' has no form for OpenCL"),
        ({"llvm": "llvm.nothing"}, {}, "LLVM has no intrinsic 'llvm.nothing' from \\(i32\\)"),
        ({"llvm": "llvm.ctlz"}, {}, "takes flags too"),
        ({"c": "{1}"}, {}, "an operand's number, from 0 to 0"),
        ({"llvm": lambda code, type, x: None}, {}, "'same': its LLVM form must return a value"),
        ({"llvm": lambda code, type, x: 1 / 0}, {}, "'same' raised ZeroDivisionError"),
    ],
)
def test_a_missing_or_wrong_form(forms, options, message):
    with pytest.raises(lm.CompileError, match=message):
        same = lm.primitive("same", [i32], i32, evaluate=np.positive, **forms)
        lm.compile(as_graph(lambda x: same(x), i32[N]), **options)


@pytest.mark.parametrize("dtype", [i32, f32])
def test_it_converts_no_tensor_silently(dtype):
    with pytest.raises(lm.CompileError, match=f"popcount takes u32, and not {dtype}"):
        lm.compile(as_graph(lambda x: popcount(x), dtype[N]))
