"""Single kernels, with every operand given at run time, beside NumPy's and PyTorch's."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from models import Model
from turns import THREADS, contest

import lamina as lm
from lamina import f32, ops

M, K, N = lm.dim("M"), lm.dim("K"), lm.dim("N")
SHAPES = {
    "square": [(n, n, n) for n in (64, 128, 256, 512, 1024, 2048)],
    "odd": [(67, 131, 93), (255, 257, 251), (1001, 999, 1003)],
    "skinny": [(8, 1024, 1024), (1024, 1024, 8), (2048, 64, 2048), (64, 2048, 64)],
    "one row": [(1, 64, 64), (1, 512, 512), (1, 2048, 2048)],
}


def floats(**shapes: tuple[int, ...]) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def matmul(a: f32[M, K], b: f32[K, N]) -> Any:
    return a @ b


def transposed(a: f32[K, M], b: f32[N, K]) -> Any:
    return lm.compute(
        (M, N), lambda i, j: ops.maximum(lm.reduce("sum", K, lambda k: a[k, i] * b[j, k]), 0)
    )


def softmax(a: f32[M, K]) -> Any:
    return ops.softmax(a)


def layer_norm(a: f32[M, K]) -> Any:
    return ops.layer_norm(a, [K])


def gelu(a: f32[M, K]) -> Any:
    return ops.gelu(a, approximate="tanh")


def column_sums(a: f32[M, K]) -> Any:
    return ops.sum(a, axis=0)


def _lamina(function: Callable[..., Any]) -> Callable[..., Any]:
    return lm.compile(lm.graph(function), threads=THREADS)


def _numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    def normalized(a: np.ndarray) -> np.ndarray:
        return a / a.sum(-1, keepdims=True)

    return {
        matmul: lambda a, b: a @ b,
        softmax: lambda a: normalized(np.exp(a - a.max(-1, keepdims=True))),
        layer_norm: lambda a: (
            (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + 1e-5)
        ),
        gelu: lambda a: 0.5 * a * (1 + np.tanh(0.7978846 * (a + 0.044715 * a * a * a))),
        column_sums: lambda a: a.sum(0),
    }[function]


def _torch(function: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    chosen = {
        matmul: torch.matmul,
        softmax: lambda a: torch.softmax(a, -1),
        layer_norm: lambda a: torch.nn.functional.layer_norm(a, a.shape[1:]),
        gelu: partial(torch.nn.functional.gelu, approximate="tanh"),
        column_sums: lambda a: a.sum(0),
    }[function]
    return lambda **arrays: chosen(*map(torch.from_numpy, arrays.values()))


_LIBRARIES = {"Lamina": _lamina, "NumPy": _numpy, "PyTorch": _torch}


def single_kernels(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """Median milliseconds (and spread), and Lamina's ratio to each peer. Each is one compile."""
    yield "Kernel", *_LIBRARIES, "To NumPy", "To PyTorch"
    products = {
        f"matmul {m} x {k} x {n}": partial(floats, a=(m, k), b=(k, n))
        for shapes in SHAPES.values()
        for m, k, n in shapes
    }
    rows = {
        function: {f"{function.__name__} 1024 x 768": partial(floats, a=(1024, 768))}
        for function in (softmax, layer_norm, gelu, column_sums)
    }
    for function, cases in ({matmul: products} | rows).items():
        setups, ratios = {name: partial(x, function) for name, x in _LIBRARIES.items()}, []
        for timings, name in zip(contest(setups, cases.values()), cases, strict=True):
            ours, *peers = (timing.median for timing in timings.values())
            ratios.append([ours / peer for peer in peers])
            yield name, *map(str, timings.values()), *(f"{x:.2f}" for x in ratios[-1])
        if len(ratios) > 1:
            means = map(geometric_mean, zip(*ratios, strict=True))
            yield "geometric mean", "", "", "", *(f"{mean:.2f}" for mean in means)


def _contraction(function: Callable[..., Any]) -> Callable[..., Any]:
    program = _lamina(function)
    return lambda a, b, at, bt: program(a, b) if function is matmul else program(at, bt)


def contraction(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """A user's `relu(sum(a[k, i] * b[j, k]))` beside `ops.matmul`, in milliseconds."""
    yield "Size", "The user's", "`ops.matmul`", "Ratio"
    shapes = [(128, 128, 128), (255, 257, 251), (512, 512, 512), (1024, 1024, 1024)]
    cases = (partial(floats, a=(m, k), b=(k, n), at=(k, m), bt=(n, k)) for m, k, n in shapes)
    setups = {
        function.__name__: partial(_contraction, function) for function in (transposed, matmul)
    }
    for timings, shape in zip(contest(setups, cases), shapes, strict=True):
        ours, theirs = timings.values()
        yield (
            " x ".join(map(str, shape)),
            str(ours),
            str(theirs),
            f"{ours.median / theirs.median:.2f}",
        )
