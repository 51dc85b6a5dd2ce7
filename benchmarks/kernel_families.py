"""Kernels that come in any size, to show how their compile time grows."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

_HEAD = """import lamina as lm
N = lm.dim("N")
@lm.kernel
def kernel(a: lm.i64[N], at: lm.i64[8], n: lm.i64):
"""


def _index_rounds(count: int) -> list[str]:
    rounds = (f"    x = (x * {3 + k} + {k}) % N" for k in range(count))
    return ["for i in range(N):", "    x = i", *rounds, "    a[i] = x"]


def _data_rounds(count: int) -> list[str]:
    return ["x = n", *(f"x = (x * x + at[{k % 8}]) % N" for k in range(count)), "a[x] = 1"]


def _slices(count: int) -> list[str]:
    cuts = (f"v = v[at[{k % 8}] : n - {k}]" for k in range(count))
    return ["v = a", *cuts, "v[:] += 1"]


def _elifs(count: int) -> list[str]:
    arms = (f"{'el' * bool(k)}if n == {k}: y = at[{k % 8}] + {k}" for k in range(count))
    return [*arms, "else: y = -1", "a[0] = y"]


KERNEL_FAMILIES: Mapping[str, Callable[[int], list[str]]] = {
    "Rounds of index arithmetic": _index_rounds,
    "Rounds of arithmetic on data": _data_rounds,
    "Slices of slices, with bounds from data": _slices,
    "Arms of an elif chain": _elifs,
}


def kernel_of(family: str, count: int, folder: Path) -> Any:
    """Its source goes in the folder, since a kernel needs a file."""
    path = folder / f"kernel{count}.py"
    path.write_text(_HEAD + "".join(f"    {line}\n" for line in KERNEL_FAMILIES[family](count)))
    return runpy.run_path(str(path))["kernel"]
