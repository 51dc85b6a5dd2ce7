"""MLIR's own tools as an oracle: `mlir-opt-22` lowers a function, and `mlir-runner-22` runs it."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lamina as lm
from lamina.backends.linalg.convert import ConvertToLinalgPass
from lamina.dialects.modules import module_text, verify
from lamina.driver.sources import load_source
from lamina.driver.toolchain import Toolchain

needs_mlir = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="it needs mlir-22-tools")

DTYPES = {
    "i1": np.bool_,
    **{f"i{bits}": np.dtype(f"i{bits // 8}").type for bits in (8, 16, 32, 64)},
    "index": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}

_BUFFERIZE = "bufferize-function-boundaries allow-return-allocs-from-loops"
_TO_DENSE_BUFFERS = (
    "--convert-elementwise-to-linalg",
    f"--one-shot-bufferize={_BUFFERIZE} function-boundary-type-conversion=identity-layout-map",
)
ON_TENSORS = {
    "tensors": (),
    "generic-syntax": ("--mlir-print-op-generic", "--mlir-print-debuginfo"),
    "generalized": ("--convert-elementwise-to-linalg", "--linalg-generalize-named-ops"),
    "fused": (
        "--convert-elementwise-to-linalg",
        "--linalg-generalize-named-ops",
        "--linalg-fuse-elementwise-ops",
        "--canonicalize",
    ),
}
"""By the name of a form, the flags of `mlir-opt` that take a program on tensors to it."""

_TO_LLVM = """
    --convert-bufferization-to-memref --convert-linalg-to-loops --scf-forall-to-for
    --memref-expand --expand-strided-metadata --lower-affine --convert-scf-to-cf --arith-expand
    --convert-math-to-funcs --convert-math-to-llvm --convert-math-to-libm --convert-scf-to-cf
    --convert-to-llvm --reconcile-unrealized-casts
""".split()


QUICK = {"pipeline": lm.Pipeline.default().without("loop-schedule", "loop-vectorize")}
"""Options for a test of what a source means, and not of how it is scheduled."""


def _tool(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stderr[:3000]}"
    return done.stdout


def mlir_opt(text, *flags):
    return _tool("mlir-opt-22", *flags, text=text)


def compile_text(text, **options):
    """`lm.compile` of a file that holds this."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "source.mlir")).write_text(text)
        return lm.compile(path, **options)


def lamina_results(text, inputs, **options):
    """A list of them. The inputs are copied, since a function on memrefs may write to them."""
    results = compile_text(text, **options)(*(np.array(each) for each in inputs))
    return [*map(np.asarray, results if isinstance(results, tuple) else [results])]


def as_linalg(source):
    """The text that `convert-graph-to-linalg` makes of anything that `lm.compile` takes."""
    module = load_source(source, toolchain=(toolchain := Toolchain()))
    ConvertToLinalgPass().apply(toolchain.context, module)
    verify(module)
    return module_text(module)


def signature(text):
    """The types of the arguments and of the results of @main."""
    arguments, results = re.search(r"@main\((.*?)\)\s*->\s*([^{]*)\{", text, re.DOTALL).groups()
    types = r"tensor<[^>]*>|\b(?:i\d+|b?f\d+|index)\b"
    return re.findall(rf":\s*({types})", arguments), re.findall(types, results)


def _parts(type):
    """Its rank, and the type of its elements."""
    shape, element = re.fullmatch(r"(?:tensor<)?((?:[\d?]+x)*)(\w+)>?", type).groups()
    return shape.count("x"), element


def _constant(name, array, type):
    element = _parts(type)[1]
    static = f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"
    if element == "i1":
        literal = str(array.tolist()).lower()
    else:
        literal = f'"0x{array.astype(DTYPES[element]).tobytes().hex()}"'
    yield f"{name}_all = arith.constant dense<{literal if array.size else ''}> : {static}"
    if type.startswith("tensor"):
        yield f"{name}_own = bufferization.alloc_tensor() copy({name}_all) : {static}"
        yield f"{name} = tensor.cast {name}_own : {static} to {type}"
    else:
        yield f"{name} = tensor.extract {name}_all[] : {static}"


def _printing(n, type):
    """Ops that print the sizes of result `n`, and then each element's bits."""
    (rank, element), value = _parts(type), f"%result#{n}"

    def printed(value, type):
        if "f" in type:
            yield f"%bits{n} = arith.bitcast {value} : {type} to i{type[-2:]}"
            value, type = f"%bits{n}", f"i{type[-2:]}"
        if type != "i64":
            cast = "index_cast" if type == "index" else "extui"
            wide = f"%wide{n}_{re.sub('[%#]', '', value)}"
            yield f"{wide} = arith.{cast} {value} : {type} to i64"
            value = wide
        yield f"func.call @printI64({value}) : (i64) -> ()\nfunc.call @printNewline() : () -> ()"

    for axis in range(rank):
        yield f"%size{n}_{axis} = tensor.dim {value}, %c{axis} : {type}"
        yield from printed(f"%size{n}_{axis}", "index")
    yield from (f"scf.for %i{axis} = %c0 to %size{n}_{axis} step %c1 {{" for axis in range(rank))
    if type.startswith("tensor"):
        position = ", ".join(f"%i{axis}" for axis in range(rank))
        yield f"%element{n} = tensor.extract {value}[{position}] : {type}"
        value = f"%element{n}"
    yield from printed(value, element)
    yield "}" * rank


def mlir_results(text, inputs):
    """What `mlir-runner-22` gives for @main, which takes and returns tensors and scalars."""
    arguments, results = signature(text)
    lines = [f"%c{n} = arith.constant {n} : index" for n in range(8)]
    for n, (array, type) in enumerate(zip(inputs, arguments, strict=True)):
        lines += _constant(f"%input{n}", np.asarray(array), type)
    lines.append(
        f"%result:{len(results)} = func.call @tested("
        f"{', '.join(f'%input{n}' for n in range(len(inputs)))})"
        f" : ({', '.join(arguments)}) -> ({', '.join(results)})"
    )
    lines += (line for n, type in enumerate(results) for line in _printing(n, type))
    driver = "\n".join(
        [
            "func.func private @printI64(i64)\nfunc.func private @printNewline()",
            *("func.func @main() {", *lines, "return\n}"),
            "func.func @tested",
        ]
    )
    lowered = mlir_opt(text.replace("func.func @main", driver), *_TO_DENSE_BUFFERS, *_TO_LLVM)
    runner = Path(shutil.which("mlir-runner-22")).resolve()
    libraries = [
        max((runner.parents[1] / "lib").glob(f"libmlir_{name}_utils.so*"))
        for name in ("c_runner", "float16")
    ]
    flags = ("-entry-point-result=void", *(f"-shared-libs={each}" for each in libraries))
    numbers = map(int, _tool(runner, *flags, text=lowered).split())
    arrays = []
    for rank, element in map(_parts, results):
        shape, dtype = [next(numbers) for _ in range(rank)], np.dtype(DTYPES[element])
        bits = np.array([next(numbers) for _ in range(int(np.prod(shape)))], np.int64)
        arrays.append(bits.astype(f"u{dtype.itemsize}").view(dtype).reshape(shape))
    return arrays


def assert_same(found, expected, rtol=0.0, atol=0.0):
    """Compares two lists of results. Only floats get the tolerances."""
    assert len(found) == len(expected)
    for n, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"result {n}"
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, f"result {n}")
        else:
            wide = (x.astype(np.float64) for x in (ours, theirs))
            np.testing.assert_allclose(*wide, rtol, atol, err_msg=f"result {n}")


def assert_agrees(text, *inputs, rtol=0.0, atol=0.0):
    """Lamina and MLIR give the same results for @main."""
    assert_same(lamina_results(text, inputs, **QUICK), mlir_results(text, inputs), rtol, atol)
