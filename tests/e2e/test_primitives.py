"""Each primitive's record: its forms for LLVM, C and OpenCL agree with NumPy on edge values."""

import itertools
import shutil

import gpus
import numpy as np
import pytest
from graphs import as_graph
from numpy.testing import assert_allclose, assert_array_equal
from xdsl.dialects import arith, math

import lamina as lm
from lamina.dialects.compute.expressions import Apply
from lamina.dialects.primitives.builtin import BUILTIN
from lamina.lang.scalar import Scalar

DTYPES = (lm.bool_, lm.i8, lm.i32, lm.i64, lm.f32, lm.f64)
TERNARY = {"fma", "dot", "select"}
UNARY = set(
    """absi ctpop ctlz cttz negf absf sqrt rsqrt ceil floor trunc round roundeven exp exp2 expm1 log
    log2 log10 log1p cbrt erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh""".split()
)


def edges(dtype):
    if dtype is lm.bool_:
        return np.array([False, True])
    if dtype.kind == "f":
        values = [0, -0.0, 0.5, -1.5, 2.5, 1, -3, 300, 1e20, np.inf, -np.inf, np.nan]
        return np.array(values, dtype.numpy)
    limits = np.iinfo(dtype.numpy)
    return np.array([0, 1, -1, 2, -7, 5, dtype.bits, 100, limits.min, limits.max], dtype.numpy)


def uses(dtype):
    """Each primitive that takes this dtype, with its operands' numbers and its result's dtype."""
    for each in BUILTIN:
        count = 1 if each.is_conversion or each.name in UNARY else 2 + (each.name in TERNARY)
        inputs = (
            (2, 0, 1) if each.name == "select" else (0, 3) if each.name == "fpowi" else (0, 1, 0)
        )
        types = [(dtype, dtype, lm.bool_, lm.i32)[n] for n in inputs[:count]]
        yield from ((each, inputs[:count], result) for result in each.types.results(*types))


@pytest.mark.parametrize("where", ["llvm", "c", "opencl"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_form_gives_what_the_evaluator_does(dtype, where):
    if where == "opencl":
        gpus.driver_for(where)
    elif where == "c" and not shutil.which("cc"):
        pytest.skip("it needs a C compiler")
    a, b = np.array([*itertools.product(edges(dtype), repeat=2)], dtype.numpy).T.copy()
    arrays = a, b, np.arange(a.size) % 3 == 0, np.arange(a.size, dtype=np.int32) % 7 - 3
    cases = list(uses(dtype))

    @lm.operator
    def every(*tensors):
        def one(primitive, inputs, result):
            def body(i):
                return Scalar(
                    Apply(result, primitive, tuple(tensors[n][i].expr for n in inputs)), result
                )

            return lm.compute(a.size, body)

        return [one(*case) for case in cases]

    options = {"llvm": {}, "c": {"backends": ["c"]}, "opencl": {"target": "opencl"}}[where]
    specs = (each[a.size] for each in (dtype, dtype, lm.bool_, lm.i32))
    results = lm.compile(as_graph(lambda a, b, c, d: every(a, b, c, d), *specs), **options)(*arrays)
    for (primitive, inputs, result), found in zip(cases, results, strict=True):
        expected = primitive.evaluate([arrays[n] for n in inputs], result)
        if result.kind == "f":
            tolerance = 8 * np.finfo(result.numpy).eps
            assert_allclose(found, expected, rtol=tolerance, err_msg=primitive.name)
        else:
            assert_array_equal(found, expected, err_msg=primitive.name)


def test_every_upstream_op_has_a_record():
    spelled = {x.op for each in BUILTIN for x in (each.spelling, *each.also_spelled)}
    missing = {*arith.Arith.operations, *math.Math.operations} - spelled
    assert {op.name for op in missing} == {"arith.constant", "arith.index_cast"}


def compiled(text, tmp_path, **options):
    (path := tmp_path / "a.mlir").write_text(text)
    return lm.compile(path, **options)


def test_upstreams_ops_in_a_body_with_scalars_from_outside(tmp_path):
    program = compiled(
        """
graph.func @main(%x: !graph.tensor<i32[N]>, %limit: !graph.tensor<f32[]>) {
  %two = arith.constant 2.0 : f32
  %loaded = loop.load %limit[] : f32
  %bound = arith.mulf %loaded, %two : f32
  %y = graph.compute [#i] : !graph.tensor<f32[N]> {
    %v = loop.load %x[#i] : i32
    %low, %high = arith.mulsi_extended %v, %v : i32
    %f = arith.sitofp %high : i32 to f32
    %over = arith.cmpf ogt, %f, %bound : f32
    %r = arith.select %over, %two, %f : f32
    loop.yield %r : f32
  }
  graph.return %y
}""",
        tmp_path,
    )
    assert program(np.int32([3 << 16, 1 << 20, -5]), np.float32(5)).tolist() == [9, 2, 0]


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_a_group_uses_scalars_of_its_function(target, tmp_path):
    """Two equal groups share a kernel, so it must not hold either's scalar."""
    if target != "host":
        gpus.driver_for(target)
    group = """
  %{0}s = loop.load %x[{1}] : f32
  loop.group {{
    loop.compute %{0}[#i] {{
      %v = loop.load %x[#i] : f32
      %p = arith.mulf %v, %{0}s : f32
      %q = arith.addf %p, %one : f32
      loop.yield %q : f32
    }}
  }}"""
    text = f"""
loop.func @main(%x: !loop.buffer<f32[4]>, %y: !loop.buffer<f32[4]>, %z: !loop.buffer<f32[4]>)
    attributes {{inputs = ["x"], outputs = ["y", "z"]}} {{
  %one = arith.constant 1.0 : f32 {group.format("y", 0)} {group.format("z", 1)}
}}"""
    x = np.float32([2, 3, 4, 5])
    assert_array_equal(compiled(text, tmp_path, target=target)(x), [2 * x + 1, 3 * x + 1])


def test_a_type_that_lamina_lacks_is_refused_at_its_line(tmp_path):
    text = """loop.func @main() {
  %a = arith.constant 1 : i32
  %b = arith.index_cast %a : i32 to index
}"""
    with pytest.raises(lm.CompileError, match=r"a\.mlir:3: arith\.index_cast: Lamina has no"):
        compiled(text, tmp_path)
