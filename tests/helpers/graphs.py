"""Runs one Python function both as a graph and with NumPy, and compares the results."""

import inspect
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp

import lamina as lm
from lamina import ops
from lamina.dialects.device import set_target
from lamina.driver.sources import load_source
from lamina.support.sizes import evaluate
from lamina.support.targets import resolve_target

M, N, K, B = map(lm.dim, "MNKB")

VECTOR_UNITS = {"sse": (16, 16), "neon": (16, 32), "avx2": (32, 16), "avx512": (64, 32)}
"""Bytes in a vector, and registers. LLVM runs any width on any CPU, so each schedule is tested."""


def random_array(shape, dtype=np.float32, seed=0):
    """Floats are normal, and integers are small."""
    generator, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(generator.standard_normal(shape), dtype)
    low, high = {"b": (0, 2), "u": (0, 8), "i": (-7, 8)}[kind]
    return np.asarray(generator.integers(low, high, shape), dtype)


def special_values(dtype):
    if dtype.kind == "f":
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, np.inf, -np.inf, np.nan], dtype.numpy)
    limits = np.iinfo(dtype.numpy)
    values = [0, 1, 2, 3, 7, 100, limits.max, limits.min, -1, -2, -7]
    return np.array([x for x in values if x >= limits.min], dtype.numpy)


def all_pairs(a, b):
    return [x.ravel() for x in np.meshgrid(special_values(a), special_values(b))]


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def spec_of(array):
    return type(lm.f32).of(array.dtype)[array.shape]


def as_graph(function, *specs):
    """The graph of `function(*tensors)`, with inputs named x0, x1, ..."""

    def body(**tensors):
        return function(*tensors.values())

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    body.__signature__ = inspect.Signature(
        [inspect.Parameter(f"x{n}", kind, annotation=spec) for n, spec in enumerate(specs)]
    )
    return lm.graph(body)


def for_unit(source, unit) -> ModuleOp:
    """The source as a module, scheduled for a vector unit and for small caches."""
    module, (width, registers) = load_source(source), VECTOR_UNITS[unit]
    host = resolve_target(threads=2)
    set_target(module, replace(host, vector_bytes=width, registers=registers, l2_bytes=1 << 17))
    return module


def run(function, *arrays):
    """Compiles for the arrays' own shapes."""
    return lm.compile(as_graph(function, *map(spec_of, arrays)))(*arrays)


def make_inputs(specs, sizes):
    return [
        random_array([evaluate(size, sizes) for size in spec.shape], spec.dtype.numpy, seed)
        for seed, spec in enumerate(specs)
    ]


def check(function, specs, *cases, reference=None, unit=None, target="host"):
    """Compiles `function(ops, ...)` once, and compares it with `function(np, ...)` in each case.

    A case gives the symbolic sizes, or the arrays themselves.
    """
    source = as_graph(lambda *tensors: function(ops, *tensors), *specs)
    program = lm.compile(for_unit(source, unit) if unit else source, threads=2, target=target)
    for case in cases or [{}]:
        inputs = make_inputs(specs, case) if isinstance(case, dict) else case
        with np.errstate(all="ignore"):
            expected = reference(*inputs) if reference else function(np, *inputs)
        pairs = zip(as_tuple(program(*inputs)), as_tuple(expected), strict=True)
        for position, (actual, wanted) in enumerate(pairs):
            assert_same(actual, np.asarray(wanted), f"result {position} with {case}")
    return program


def assert_same(actual, expected, label=""):
    """The dtype and shape exactly, and floats to within the rounding of the largest."""
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=label, strict=True)
        return
    tolerance = 1e-5 if expected.dtype == np.float32 else 1e-12
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(
        actual, expected, tolerance, tolerance * scale, err_msg=label, strict=True
    )
