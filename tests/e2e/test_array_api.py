"""Runs the same expressions on traced tensors and with `array-api-strict`.

Each case runs for one of the dtypes that the standard allows it: a few with symbolic sizes, and the
rest on constants, which compile faster. `make array-api` runs each both ways, for all its dtypes.
"""

import functools
import inspect
import itertools
import os
import re
import warnings
import zlib

import array_api_strict as strict
import numpy as np
import pytest
from graphs import K, M, N, as_graph, check, random_array, special_values

import lamina as lm
from lamina import array_api, f32, i32, i64
from lamina.ops.library import LIBRARY
from lamina.support.dtypes import DType

EVERY_DTYPE = bool(os.environ.get("LAMINA_EVERY_DTYPE"))
DTYPES = [dtype for dtype in DType if not (dtype.is_half or dtype.is_nibble)]
TRIED = DTYPES if EVERY_DTYPE else [DType.bool, DType.i16, DType.f32]

UNARY = """
abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor isfinite
isinf isnan log log1p log2 log10 logical_not negative positive real reciprocal round sign signbit
sin sinh sqrt square tan tanh trunc
""".split()
BINARY = """
add atan2 bitwise_and bitwise_or bitwise_xor copysign divide equal floor_divide greater
greater_equal hypot less less_equal logaddexp logical_and logical_or logical_xor maximum minimum
multiply nextafter not_equal remainder subtract
""".split()
OPERATORS = "+ - * / // % & | ^ < <= > >= == !=".split()

# The names are those of `inputs`, with `dtype`, and `number`: a Python number of that kind.
OTHERS = """
xp.pow(x, k); xp.pow(x, xp.asarray(y / 1)); x ** 2; number ** k; xp.pow(x / 1, 0.5)
xp.bitwise_left_shift(x, k); xp.bitwise_right_shift(x, k); x << 2; number << k; x >> k; number >> k
-x; +x; abs(x); ~x; xp.add(m, v); xp.maximum(number, m); xp.atan2(m, number)
xp.clip(x, 1, 5); xp.clip(x, max=y); xp.clip(m, min=v); xp.clip(m); xp.clip(m, -300, 300)
xp.where(mask, m, v); xp.where(mask, number, m)
xp.asarray(m); xp.asarray([[1, 0], [0, 1]], dtype=dtype, device=m.device); xp.asarray(number)
xp.asarray([2**63 + 1, 5], dtype=xp.uint64); xp.asarray(m.shape); xp.from_dlpack(np.eye(2))
xp.astype(x, xp.bool); xp.astype(x, xp.float32); xp.astype(k, xp.int8); xp.astype(mask, dtype)
xp.arange(m.shape[0]); xp.arange(9, 2, -3, dtype=xp.int16); xp.arange(0, 2.5); xp.arange(1, 2, 0.3)
xp.linspace(-1, 2, m.shape[1]); xp.linspace(1, 2, 3, dtype=xp.float32, endpoint=False)
xp.eye(m.shape[0]); xp.eye(2, 4, k=1, dtype=dtype); xp.empty((2, 0), dtype=dtype)
xp.empty_like(m[:0, :]); xp.full(m.shape, number); xp.full(2, 2**64 - 1, dtype=xp.uint64)
xp.full_like(m, number); xp.ones(3); xp.ones_like(m, dtype=xp.int8); xp.zeros(()); xp.zeros_like(s)
xp.meshgrid(v, m[:, 0]); xp.meshgrid(v, indexing="ij"); xp.tril(t, k=-1); xp.triu(m)
xp.broadcast_arrays(v, t[:, :, :1]); xp.broadcast_to(v, xp.broadcast_shapes(m.shape, (2, 1, 1)))
xp.concat([m, m[:1, :]]); xp.concat((t, v), axis=None); xp.stack([m, m], axis=-1); xp.unstack(t)
xp.expand_dims(m, axis=(0, -1)); xp.squeeze(t[:1, ...], axis=0); xp.flip(t); xp.flip(m, axis=-1)
xp.moveaxis(t, (0, 1), (2, 0)); xp.permute_dims(t, (1, 0, 2)); xp.matrix_transpose(t); m.T; t.mT
xp.reshape(t, (-1, 2), copy=True); xp.tile(m, (2, 1, 3)); xp.roll(m, 4)
xp.roll(t, (1, -2), axis=(0, 2))
xp.repeat(m, 2); xp.repeat(m, 3, axis=0); xp.repeat(m, xp.abs(i), axis=1); xp.repeat(v, i[:1] ** 2)
xp.take(v, i); xp.take(t, i, axis=-1); xp.take_along_axis(m, xp.argsort(m, axis=0), axis=0)
xp.matmul(t, m.T); m @ v; v @ v; xp.vecdot(t, v); xp.vecdot(t, m, axis=-2)
xp.tensordot(t, m); xp.tensordot(v, m, axes=0); xp.tensordot(t, m, axes=([-1], [1]))
xp.sum(m); xp.sum(t, axis=(0, 2), keepdims=True); xp.sum(m, axis=(), dtype=dtype); xp.sum(m[:0, :])
xp.prod(m, axis=1); xp.prod(v, dtype=xp.float32); xp.max(t, axis=-1); xp.max(x)
xp.min(t, keepdims=True)
xp.mean(t, axis=1); xp.mean(m[:0, :]); xp.var(m); xp.var(t, axis=0, correction=1)
xp.std(t, correction=0.5, keepdims=True)
xp.all(m, axis=0); xp.all(m[:0, :]); xp.any(t, axis=(1, 2), keepdims=True); xp.count_nonzero(x)
xp.count_nonzero(t, axis=1)
xp.cumulative_sum(v); xp.cumulative_sum(t, axis=-2, dtype=dtype, include_initial=True)
xp.cumulative_prod(m, axis=0); xp.cumulative_prod(v, include_initial=True)
xp.diff(m); xp.diff(t, axis=1, n=2, append=t); xp.diff(v, prepend=v[:1]); xp.diff(v, n=0)
xp.argmax(x); xp.argmax(t, axis=1, keepdims=True); xp.argmin(m, axis=0); xp.nonzero(m)
xp.argsort(x, descending=True); xp.sort(x); xp.sort(m, axis=0, descending=True, stable=False)
xp.searchsorted(xp.sort(x), y); xp.searchsorted(v, m, side="right", sorter=xp.argsort(v))
xp.searchsorted(xp.sort(v), number); xp.isin(m, v[::2]); xp.isin(number, m); xp.isin(m, v[:0])
xp.unique_all(x); xp.unique_counts(m); xp.unique_inverse(m); xp.unique_values(t)
m[-1, ::-2]; t[..., xp.newaxis, 1:]; s[()]; m[mask]; t[xp.asarray([True, False])]; v[xp.any(mask)]
v[i]; m[0, i]; t[i[:, None] % 2, 0, i]; v[i[0]]; m.to_device(m.device)
xp.full(m.size, m.ndim)
xp.asarray([xp.e, xp.pi, xp.inf, xp.nan])
"""

CASES = [
    *(f"xp.{name}(x)" for name in UNARY),
    *(f"xp.{name}(x, y)" for name in BINARY),
    *(f"number {sign} x {sign} y" for sign in OPERATORS[:9]),
    *(f"x {sign} number" for sign in OPERATORS[9:]),
    *re.split(r"; |\n", OTHERS.strip()),
]
SYMBOLIC = CASES if EVERY_DTYPE else CASES[::10]
CONSTANT = [case for case in CASES if EVERY_DTYPE or case not in SYMBOLIC]
ABOUT_DTYPES = {"can_cast", "finfo", "iinfo", "isdtype", "result_type", "__array_namespace_info__"}
OF_COMPLEX_NUMBERS = {"imag"}

EITHER_ZERO = ("xp.maximum(", "xp.minimum(", "xp.clip(", "xp.sign(", "xp.sort(", "xp.tensordot(")
"""Where the standard leaves the sign of a zero open."""


def edge_values(dtype):
    if dtype is DType.bool:
        return np.array([False, True])
    if dtype.kind != "f":
        return special_values(dtype)
    info = np.finfo(dtype.numpy)
    extremes = [info.max, -info.max / 4, info.smallest_normal, info.smallest_subnormal, info.eps]
    return np.append(special_values(dtype), np.array([*extremes, 1.5, 100], dtype.numpy))


def inputs(dtype, rows, columns):
    """By name, each input's shape and contents. A matrix holds halves, so its sums are exact."""

    def matrix(*shape):
        whole = random_array(shape, np.int8 if dtype.kind == "f" else dtype.numpy, len(shape))
        return (whole / 2 if dtype.kind == "f" else whole).astype(dtype.numpy)

    x, y = (each.ravel() for each in np.meshgrid(*[edge_values(dtype)] * 2))
    return {
        "x": ((K,), x),
        "y": ((K,), y),
        "k": ((K,), np.resize([0, 1, 2, 3, 7, 31, 100], x.size).astype(dtype.numpy)),
        "s": ((), matrix()),
        "v": ((N,), matrix(columns)),
        "m": ((M, N), matrix(rows, columns)),
        "t": ((2, M, N), matrix(2, rows, columns)),
        "mask": ((M, N), random_array((rows, columns), bool)),
        "i": ((N,), (random_array(columns, np.uint8) % (2 * columns)).astype(np.int32) - columns),
    }


def evaluate(case, arrays):
    """The tuple of a case's results, in the namespace that its inputs name."""
    xp, dtype = arrays["x"].__array_namespace__(), arrays["x"].dtype
    kinds = {"bool": True, "integral": 3, "real floating": -1.5}
    (number,) = (value for kind, value in kinds.items() if xp.isdtype(dtype, kind))
    results = eval(case, {"xp": xp, "np": np, "dtype": dtype, "number": number, **arrays})
    return results if isinstance(results, tuple) else (results,)


def expected(case, arrays):
    """The standard's results, or None if it does not define the case for these dtypes."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return evaluate(case, {name: strict.asarray(x) for name, (_, x) in arrays.items()})
        except TypeError:
            return None


@functools.cache
def dtypes_to_try(case):
    allowed = [dtype for dtype in TRIED if expected(case, inputs(dtype, 2, 2)) is not None]
    assert allowed, f"the standard allows {case} no dtype"
    numeric = [dtype for dtype in allowed if dtype is not DType.bool] or allowed
    return allowed if EVERY_DTYPE else [numeric[zlib.crc32(case.encode()) % len(numeric)]]


def graph_of(function, arrays):
    specs = [DType.of(x.dtype)[shape] for shape, x in arrays.values()]
    return as_graph(lambda *tensors: function(dict(zip(arrays, tensors, strict=True))), *specs)


def difference(case, actual, wanted):
    if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
        return f"{actual.dtype}{actual.shape} for {wanted.dtype}{wanted.shape}"
    same = actual == wanted
    if wanted.dtype.kind == "f":
        same = np.isclose(actual, wanted, 8 * np.finfo(wanted.dtype).eps, 0, equal_nan=True)
        if not case.startswith(EITHER_ZERO):
            same &= (np.signbit(actual) == np.signbit(wanted)) | np.isnan(wanted)
    wrong = np.flatnonzero(~same)[:5]
    return f"{actual.flat[wrong]} for {wanted.flat[wrong]} at {wrong}" if wrong.size else None


def check_cases(cases, run, *each_inputs):
    """`run(results)` compiles a function of named tensors, and gives a function of `inputs`."""
    fields, differences = {}, []

    def results(tensors):
        found = {case: evaluate(case, tensors) for case in cases}
        fields.update({case: (len(x), getattr(x, "_fields", None)) for case, x in found.items()})
        return (tensors["s"], *itertools.chain(*found.values()))

    program = run(results)
    for arrays in each_inputs:
        actual = iter(program(arrays)[1:] if cases else ())
        for case in cases:
            wanted = expected(case, arrays)
            assert fields[case] == (len(wanted), getattr(wanted, "_fields", None)), case
            found = [difference(case, next(actual), np.from_dlpack(x)) for x in wanted]
            differences += [f"{case}: {each}" for each in found if each]
    assert not differences, "\n".join(dict.fromkeys(differences))


@pytest.mark.parametrize("dtype", TRIED, ids=str)
def test_with_symbolic_sizes(dtype):
    def run(results):
        program = lm.compile(graph_of(results, inputs(dtype, 1, 1)))
        return lambda arrays: program(*(x for _, x in arrays.values()))

    cases = [case for case in SYMBOLIC if dtype in dtypes_to_try(case)]
    check_cases(cases, run, inputs(dtype, 3, 5), inputs(dtype, 1, 1), inputs(dtype, 18, 4))


@pytest.mark.parametrize("dtype", TRIED, ids=str)
def test_on_constants(dtype):
    def run(results):
        def on_constants(arrays):
            return results({name: array_api.asarray(x) for name, (_, x) in arrays.items()})

        return lambda arrays: lm.compile(as_graph(lambda: on_constants(arrays)))()

    check_cases([x for x in CONSTANT if dtype in dtypes_to_try(x)], run, inputs(dtype, 3, 5))


def test_each_function_of_the_standard_has_a_case():
    functions = {name for name in strict.__all__ if inspect.isfunction(getattr(strict, name))}
    functions = {name for name in functions if "array_api_strict" not in name}
    tried = set(re.findall(r"xp\.(\w+)\(", " ".join(CASES))) | ABOUT_DTYPES
    assert functions - tried == OF_COMPLEX_NUMBERS
    assert array_api.__array_api_version__ == strict.__array_api_version__


def test_each_function_takes_the_standards_keywords():
    for name in strict.__all__:
        if inspect.isfunction(function := getattr(strict, name)) and hasattr(array_api, name):
            ours = inspect.signature(getattr(array_api, name)).parameters
            for each in inspect.signature(function).parameters.values():
                if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
                    assert each.name in ours, f"{name} lacks {each.name}"


def test_two_dtypes_promote_as_the_standard_says():
    cases = [f"xp.{name}(x, y)" for name in [*BINARY, "pow", "bitwise_left_shift", "vecdot"]]
    cases += ["xp.concat([x, y])", "xp.where(x == y, x, y)", "xp.clip(x, y)", "x @ y"]
    pairs = list(itertools.combinations(DTYPES, 2))
    for a, b in pairs[:: 1 if EVERY_DTYPE else 3]:
        arrays = {"x": ((K,), np.ones(1, a.numpy)), "y": ((K,), np.ones(1, b.numpy))}

        def compare(tensors, arrays=arrays):
            for case in cases:
                if wanted := expected(case, arrays):
                    dtype = evaluate(case, tensors)[0].dtype
                    assert dtype.numpy == np.from_dlpack(wanted[0]).dtype, (case, tensors)
            return tensors["x"]

        graph_of(compare, arrays).module(LIBRARY)


def test_questions_about_dtypes():
    def answers(xp):
        info, kinds = xp.__array_namespace_info__(), ["bool", "numeric", "complex floating"]
        kinds += ["signed integer", "unsigned integer", "integral", ("bool", "real floating")]
        dtypes = {dtype.value: getattr(xp, dtype.value) for dtype in DTYPES}
        names = {dtype: name for name, dtype in dtypes.items()}
        for name, dtype in dtypes.items():
            yield [xp.isdtype(dtype, kind) for kind in (*kinds, *dtypes.values())]
            yield [name in info.dtypes(kind=kind) for kind in (None, *kinds)]
            yield [xp.can_cast(dtype, other) for other in dtypes.values()]
            yield names[xp.result_type(dtype, True if name == "bool" else 1)]
            if name != "bool":
                limits = (xp.finfo if "float" in name else xp.iinfo)(dtype)
                yield vars(limits) | {"dtype": names[limits.dtype]}
        yield names[xp.result_type(xp.uint16, xp.int8)], names[xp.result_type(xp.float32, 0.5)]
        yield [names[info.default_dtypes()[x]] for x in ("real floating", "integral", "indexing")]
        yield sorted(info.capabilities()), info.default_device() in info.devices()

    assert list(answers(array_api)) == list(answers(strict))


def test_numpys_indexing_beyond_the_standard():
    def function(np, x, i):
        rows, mask = i % 2, x[0] > 0
        return (
            *(x[rows, :, 0], x[0, :, i], x[:, i, 0], x[:, [0, -1], i[:, None] % 3], x[[]]),
            *(x[:, i, ..., 0], x[None, rows, None, i % 1], x[:, mask], x[1, mask[:, 0], ::-1]),
        )

    arrays = random_array((2, 4, 4)), np.int32([3, -4, 1])
    check(function, [f32[2, M, N], i32[K]], arrays)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("xp.ones(2, device='cuda')", "cannot move to the device 'cuda'"),
        ("x.to_device('cuda')", "cannot move to the device 'cuda'"),
        ("x.__array_namespace__(api_version='2019.01')", "version is one of 2021.12"),
        ("xp.unstack(x)", "needs a fixed axis 0"),
        ("xp.cumulative_sum(x)", "needs an axis"),
        ("xp.isdtype(dtype, 'whole')", "a kind of dtype is one of bool"),
        ("xp.iinfo(x)", "iinfo takes integers, not f32"),
        ("xp.finfo(xp.int8)", "finfo takes floats, not i8"),
        ("xp.result_type(1)", "needs a tensor or a dtype"),
        ("x[x[:, :2] > 0]", "the mask .* must fit"),
        ("x[0, x > 0]", "too many indices"),
        ("x[x[0], x[0]]", "an index must be an integer"),
        ("xp.repeat(x, x)", "must be integers"),
        ("bool(xp.any(x))", "known only at run time"),
    ],
)
def test_bad_input(case, message):
    with pytest.raises(lm.CompileError, match=message):
        as_graph(lambda x: evaluate(case, {"x": x}), f32[M, 3]).module(LIBRARY)


def test_bad_data_is_refused_as_the_program_runs():
    def function(x, counts, i):
        return array_api.repeat(x, counts), x[None][0, i[:, None]], x[None][i * 0, i]

    program, x = lm.compile(as_graph(function, f32[N], i64[N], i64[K])), np.ones(2, np.float32)
    with pytest.raises(lm.InputError, match="negative"):
        program(x, np.array([5, -1]), np.array([0]))
    with pytest.raises(lm.InputError, match="out of range"):
        program(x, np.array([1, 1]), np.array([2]))
