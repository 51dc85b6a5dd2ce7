"""How a compile's time and memory grow along chains whose sizes and indices could swell.

`python growth.py FAMILY LENGTH` compiles one, and prints its CPU seconds and peak MiB.
"""

from __future__ import annotations

import inspect
import os
import resource
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

import lamina as lm
from lamina import f32, ops

N, H, W = lm.dim("N"), lm.dim("H"), lm.dim("W")
_FILTER = np.full((4, 4, 3, 3), 0.03, np.float32)

Family = Callable[[int], Any]


def _graph(function: Callable[..., Any], specs: Sequence[Any]) -> Any:
    def body(**tensors: Any) -> Any:
        return function(*tensors.values())

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    body.__annotations__ = {f"x{n}": spec for n, spec in enumerate(specs)}
    parameters = [inspect.Parameter(k, kind, annotation=v) for k, v in body.__annotations__.items()]
    vars(body)["__signature__"] = inspect.Signature(parameters)
    return lm.graph(body)


def _chain(step: Callable[[Any], Any], spec: Any) -> Family:
    return lambda length: _graph(lambda x: reduce(lambda y, _: step(y), range(length), x), [spec])


def _nest(level: Callable[[Any, Callable[[Any], Any]], Any]) -> Family:
    def nested(depth: int) -> Callable[[Any], Any]:
        return (lambda x: level(x, nested(depth - 1))) if depth else ops.tanh

    return lambda depth: _graph(nested(depth), [f32[N]])


def _sum_of_unnamed(rank: int) -> Family:
    def family(count: int) -> Any:
        shapes = (tuple(lm.dim(f"n{n}_{axis}") for axis in range(rank)) for n in range(count))
        return _graph(lambda *xs: reduce(ops.add, xs), [f32[shape] for shape in shapes])

    return family


_KERNEL_HEAD = """import lamina as lm
N = lm.dim("N")
@lm.kernel
def kernel(a: lm.i64[N], at: lm.i64[8], n: lm.i64):
"""


def _kernel(
    step: Callable[[int], Sequence[str]], first: Sequence[str] = (), last: Sequence[str] = ()
) -> Family:
    """Its source is written to the working folder, since a kernel is read from its file."""

    def family(count: int) -> Any:
        lines = (*first, *(line for k in range(count) for line in step(k)), *last)
        path = Path("source.py").absolute()
        path.write_text(_KERNEL_HEAD + "".join(f"    {line}\n" for line in lines))
        return runpy.run_path(str(path))["kernel"]

    return family


def _arm(k: int, test: str) -> str:
    return f"{'el' * bool(k)}if {test}:"


def _pairs(view: str) -> list[str]:
    return [f"    p = {view}[:, None] * {view}[None, :]", f"    {view}[:] = lm.ops.sum(p, axis=1)"]


def _shuffle(x: Any) -> Any:
    return x.reshape((-1, 4, 6)).transpose(0, 2, 1).reshape((-1, 24))


def _while_rows(x: Any, inner: Callable[[Any], Any]) -> Any:
    last, rows = lm.loop(lambda _, y: (inner(y) / 2, y[0]), x, condition=lambda y: y[0] > 1)
    return last + ops.sum(rows)


FAMILIES: dict[str, tuple[Family, int]] = {
    "Channel shuffles": (_chain(_shuffle, f32[N, 24]), 16),
    "Transposed reshapes": (_chain(lambda x: x.T.reshape((H, W)), f32[H, W]), 8),
    "Slices of slices": (_chain(lambda x: x[1:-1][::-1], f32[N]), 10),
    "Slices by length": (_chain(lambda x: x[x.shape[0] // 8 :], f32[N]), 10),
    "Pads and strides": (_chain(lambda x: ops.pad(x, ((1, 2),))[::2], f32[N]), 10),
    "Strided convolutions": (
        _chain(lambda x: ops.conv2d(x, _FILTER, stride=2, padding=1), f32[1, 4, H, W]),
        2,
    ),
    "Strided pools": (_chain(lambda x: ops.max_pool1d(x, 3, 2, 1), f32[1, 4, W]), 3),
    "Broadcasts of vectors": (_sum_of_unnamed(1), 12),
    "Broadcasts of rank 4": (_sum_of_unnamed(4), 12),
    "Nested branches": (_nest(lambda x, inner: lm.cond(x[0] > 0, inner, lambda y: y[1:], x)), 4),
    "Branches in a row": (
        _chain(lambda x: lm.cond(ops.sum(x) > 0, lambda: x[1:], lambda: x[::2]), f32[N]),
        4,
    ),
    "Nested loops that stack": (_nest(_while_rows), 2),
    "Branches with buffers": (_kernel(lambda k: [_arm(k, f"N < {k + 8}"), *_pairs("a")]), 4),
    "Loops over tiles": (
        _kernel(lambda _: ["for i in range(0, N, 64):", "    t = a[i : i + 64]", *_pairs("t")]),
        4,
    ),
    "Rounds of index arithmetic": (
        _kernel(
            lambda k: [f"    x = (x * {3 + k} + {k}) % N"],
            ["for i in range(N):", "    x = i"],
            ["    a[i] = x"],
        ),
        30,
    ),
    "Rounds of arithmetic on data": (
        _kernel(lambda k: [f"x = (x * x + at[{k % 8}]) % N"], ["x = n"], ["a[x] = 1"]),
        30,
    ),
    "Slices with bounds from data": (
        _kernel(lambda k: [f"v = v[at[{k % 8}] : n - {k}]"], ["v = a"], ["v[:] += 1"]),
        10,
    ),
    "Arms of an elif chain": (
        _kernel(
            lambda k: [f"{_arm(k, f'n == {k}')} y = at[{k % 8}] + {k}"], ["y = 0"], ["a[0] = y"]
        ),
        20,
    ),
    "Products with variants": (_chain(lambda x: ops.tanh(x @ x.T @ x), f32[H, W]), 10),
}
"""Each with the length of its shorter chain."""


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _compile(name: str, length: int) -> None:
    """The seconds leave out the imports, and the MiB do not."""
    lm.compile(_graph(ops.tanh, [f32[N]]))
    source, start = FAMILIES[name][0](length), _cpu_seconds()
    lm.compile(source)
    kinds = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    print(_cpu_seconds() - start, max(resource.getrusage(x).ru_maxrss for x in kinds) / 1024)


def _cost(name: str, length: int) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, os.path.abspath(__file__), name, str(length)]
        environment = os.environ | {"LAMINA_CACHE_DIR": folder}
        printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        return tuple(map(float, printed.split()))


def growth(_: Iterable[Any]) -> Iterator[tuple[str, ...]]:
    """Each family at one length, and at ten times that."""
    yield "", "Lengths", "CPU seconds", "Ratio", "Peak MiB", "Ratio"
    for name, (_family, length) in FAMILIES.items():
        seconds, memory = zip(_cost(name, length), _cost(name, 10 * length), strict=True)
        yield (
            name,
            f"{length}, {10 * length}",
            *(f"{seconds[0]:.2f}, {seconds[1]:.1f}", f"{seconds[1] / seconds[0]:.1f}"),
            *(f"{memory[0]:.0f}, {memory[1]:.0f}", f"{memory[1] / memory[0]:.1f}"),
        )


if __name__ == "__main__":
    _compile(sys.argv[1], int(sys.argv[2]))
