"""The packages in `examples`, which use only Lamina's public names, beside NumPy."""

import ast
import platform
import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import gpus
import numpy as np
import pytest
from graphs import as_graph
from numpy.testing import assert_allclose, assert_array_equal

import lamina as lm
from lamina import f32, i16, i32, ops

PACKAGES = sorted((Path(__file__).parents[2] / "examples").glob("*/lamina_*.py"))
M, N = lm.dim("M"), lm.dim("N")
RANDOM = np.random.default_rng(0)


def load(name):
    (path,) = (each for each in PACKAGES if each.stem == name)
    return SimpleNamespace(**runpy.run_path(str(path), run_name=name))


fixed, smoothing, pairs = map(load, ("lamina_fixed", "lamina_smoothing", "lamina_pairs"))


def options_for(where):
    if where == "opencl":
        gpus.driver_for(where)
    return {"host": {}, "opencl": {"target": "opencl"}}[where]


@pytest.mark.parametrize("path", PACKAGES, ids=lambda path: path.stem)
def test_it_imports_nothing_private_and_publishes_its_extension(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lamina"):
            public = {"lamina": lm, "lamina.authoring": lm.authoring}[node.module].__all__
            assert {each.name for each in node.names} <= set(public)
    project = tomllib.loads(path.with_name("pyproject.toml").read_text())["project"]
    assert [*project["entry-points"]["lamina.extensions"].values()] == [f"{path.stem}:EXTENSION"]


@pytest.mark.parametrize("where", ["host", "opencl"])
def test_fixed_point_arithmetic_rounds_and_saturates(where, tmp_path):
    @lm.graph
    def polynomial(x: f32[N]):
        q = fixed.encode(x, 8)
        return fixed.decode(fixed.add(fixed.mul(q, q), q))

    x = np.float32([0.3, -1.7, 11.3, 11.4, 300, -300])
    q = np.clip(np.rint(x * 256), -32768, 32767).astype(np.int64)
    expected = np.clip(np.clip((q * q + 128) >> 8, -32768, 32767) + q, -32768, 32767) / 256
    program = lm.compile(polynomial, extensions=[fixed.EXTENSION], **options_for(where))
    assert_array_equal(program(x), expected)
    (path := tmp_path / "a.mlir").write_text(text := program.ir("graph"))
    assert "fixed.mul" in text
    assert_array_equal(lm.compile(path, extensions=[fixed.EXTENSION])(x), expected)


def test_a_fixed_point_tensor_keeps_its_type_through_control_flow():
    @lm.graph
    def powers(x: f32[N]):
        def step(t, q):
            return lm.cond(t == 1, lambda: fixed.mul(q, q), lambda: fixed.add(q, q))

        return fixed.decode(lm.loop(step, fixed.encode(x, 8), count=3))

    program = lm.compile(powers, extensions=[fixed.EXTENSION])
    assert program(np.float32([0.25, 1.5])).tolist() == [0.5, 18]


def test_a_library_operator_refuses_a_fixed_point_tensor():
    with pytest.raises(lm.CompileError, match=r"graph\.apply.*fixed\.tensor"):
        lm.compile(as_graph(lambda x: fixed.encode(x, 8) + 1, f32[4]))


def test_an_ops_result_folds_when_its_operand_is_constant():
    weights = np.float32([0.5, 0.25, -1, 2])
    graph = as_graph(
        lambda x: fixed.decode(fixed.mul(fixed.encode(x, 8), fixed.encode(weights, 8))), f32[4]
    )
    program = lm.compile(graph, extensions=[fixed.EXTENSION])
    assert "i16[4] [128, 64, -256, 512]" in program.ir("loop")
    assert_array_equal(program(np.float32([1, 2, 3, 4])), weights * [1, 2, 3, 4])


def smoothed(x, rate):
    state, rows = np.zeros(len(x)), []
    for column in x.T:
        rows.append(state := state + rate * (column - state))
    return np.transpose(rows)


@lm.graph
def envelope(x: f32[M, N]):
    return ops.exp(-smoothing.average(ops.sqrt(abs(x)), 0.25)) * 2


@pytest.mark.parametrize("where", ["host", "opencl"])
def test_an_op_builds_its_loops_between_two_fused_kernels(where):
    program = lm.compile(envelope, extensions=[smoothing.EXTENSION], **options_for(where))
    x = RANDOM.standard_normal((37, 501), np.float32)
    assert_allclose(program(x), 2 * np.exp(-smoothed(np.sqrt(abs(x)), 0.25)), rtol=1e-5)
    assert len(program.schedules) == 2


def test_a_kernel_reaches_the_op_through_a_graph():
    @lm.kernel
    def columns(x: f32[M, N], y: f32[N, M]):
        y[:] = envelope(x.T)

    x, y = RANDOM.standard_normal((5, 3), np.float32), np.zeros((3, 5), np.float32)
    lm.compile(columns, extensions=[smoothing.EXTENSION])(x, y)
    assert_allclose(y, 2 * np.exp(-smoothed(np.sqrt(abs(x.T)), 0.25)), rtol=1e-5)


def shorts(*shape):
    return RANDOM.integers(-(2**15), 2**15, shape, np.int16)


WEIGHTS = shorts(33, 40)
CONTRACTIONS = {
    "product": (lambda a, b: a.astype(i32) @ b.astype(i32), (M, N), (N, 24), (13, 37), (37, 24)),
    "weights": (lambda a: a.astype(i32) @ WEIGHTS.astype(np.int32), (M, 33), (5, 33)),
    "transposed": (
        lambda a, b: a.astype(i32) @ b.astype(i32).T,
        (8, 16),
        (32, 16),
        (8, 16),
        (32, 16),
    ),
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_the_default_schedules_use_the_instruction(name):
    function, *shapes = CONTRACTIONS[name]
    declared, actual = shapes[: len(shapes) // 2], shapes[len(shapes) // 2 :]
    graph, arrays = as_graph(function, *(i16[x] for x in declared)), [shorts(*x) for x in actual]
    program = lm.compile(graph, extensions=[pairs.EXTENSION])
    assert_array_equal(program(*arrays), lm.compile(graph)(*arrays))
    wide = [*(x.astype(np.int32) for x in arrays), WEIGHTS.astype(np.int32)][:2]
    assert_array_equal(program(*arrays), wide[0] @ (wide[1].T if name == "transposed" else wide[1]))
    on_x86 = lm.compile(graph, extensions=[pairs.EXTENSION], target="x86_64-linux-gnu:haswell")
    assert "llvm.x86.avx2.pmadd.wd" in on_x86.ir("llvm")
    on_arm = lm.compile(graph, extensions=[pairs.EXTENSION], target="aarch64-linux-gnu")
    assert "loop.dot" not in on_arm.ir("loop")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction is x86's")
def test_a_users_padded_convolution_gets_the_instruction():
    @lm.graph
    def filtered(x: i16[7, 20], w: i16[16, 7, 3]):
        def element(f, t):
            return lm.reduce(
                "sum",
                (7, 3),
                lambda c, k: x.get((c, t + k - 1), 0).astype(i32) * w[f, c, k].astype(i32),
            )

        return lm.compute((16, 20), element)

    x, w = shorts(7, 20), shorts(16, 7, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (1, 1))), 3, 1)
    program = lm.compile(filtered, extensions=[pairs.EXTENSION])
    assert_array_equal(program(x, w), np.einsum("ctk,fck->ft", windows, w, dtype=np.int32))
    assert "pmadd" in program.ir("llvm")


def test_a_factor_that_is_more_than_a_load_is_not_packed():
    @lm.graph
    def shifted(a: i16[8, 7], b: i16[7, 8]):
        def term(i, j, k):
            return (a[i, k] + j.astype(i16) + 1).astype(i32) * b[k, j].astype(i32)

        return lm.compute((8, 8), lambda i, j: lm.reduce("sum", 7, lambda k: term(i, j, k)))

    a, b = shorts(8, 7), shorts(7, 8)
    terms = (a[:, :, None] + np.arange(1, 9, dtype=np.int16)).astype(np.int32) * b
    found = lm.compile(shifted, extensions=[pairs.EXTENSION])(a, b)
    assert_array_equal(found, terms.sum(1, dtype=np.int32))


def test_an_unsigned_factor_is_read_with_its_sign_bit_flipped():
    graph = as_graph(lambda a, b: a.astype(i32) @ b.astype(i32), lm.u16[8, 8], i16[8, 8])
    a, b = shorts(8, 8).view(np.uint16), shorts(8, 8)
    found = lm.compile(graph, extensions=[pairs.EXTENSION])(a, b)
    assert_array_equal(found, a.astype(np.int32) @ b.astype(np.int32))
