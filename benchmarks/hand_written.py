"""Hand-written kernels beside Numba's, and an operator in a kernel beside itself in a graph."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from models import Model
from turns import THREADS, median_seconds

import lamina as lm
from lamina import f32, i64, ops

M, N = lm.dim("M"), lm.dim("N")
QUARTER = np.float32(0.25)


def stencil(a: f32[M, N], out: f32[M, N]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = QUARTER * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def gather(table: f32[N], at: i64[M], out: f32[M]) -> None:
    for i in range(len(at)):
        out[i] = table[at[i]]


def _floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _stencil_arguments(size: int) -> tuple[np.ndarray, ...]:
    return _floats(size, size), _floats(size, size)


def _gather_arguments(size: int) -> tuple[np.ndarray, ...]:
    return _floats(size), np.random.default_rng(0).integers(0, size, 1 << 20), _floats(1 << 20)


_LOOPS = {
    "stencil, 512 by 512": (stencil, partial(_stencil_arguments, 512)),
    "stencil, 2048 by 2048": (stencil, partial(_stencil_arguments, 2048)),
    "gather of 2^20 from 2^12": (gather, partial(_gather_arguments, 1 << 12)),
    "gather of 2^20 from 2^22": (gather, partial(_gather_arguments, 1 << 22)),
}


def _loop(name: str, *, ours: bool) -> Callable[[], object]:
    import numba

    function, arguments = _LOOPS[name]
    compiled: Any = lm.compile(lm.kernel(function), threads=1) if ours else numba.njit(function)
    return partial(compiled, *arguments())


def _matmul_in_kernel() -> Callable[[], object]:
    @lm.kernel
    def product(a: f32[M, N], b: f32[M, N], out: f32[512, 512]) -> None:
        ops.matmul(a[64:576, 64:576], b[32:544, 16:528], out=out)

    program = lm.compile(product, threads=THREADS, sizes={"M": 640, "N": 640})
    return partial(program, _floats(640, 640), _floats(640, 640), _floats(512, 512))


def _matmul_in_graph() -> Callable[[], object]:
    @lm.graph
    def product(a: f32[512, 512], b: f32[512, 512]) -> Any:
        return a @ b

    return partial(lm.compile(product, threads=THREADS), _floats(512, 512), _floats(512, 512))


def hand_written(_: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """The loops are the same Python for both, on one thread. Only Lamina checks its indices."""
    yield "Kernel", "Peer", "Lamina, ms", "Peer, ms", "Ratio"
    cases = [
        (name, "Numba", partial(_loop, name, ours=True), partial(_loop, name, ours=False))
        for name in _LOOPS
    ]
    cases.append(
        ("`ops.matmul` on 512 by 512 views", "a graph", _matmul_in_kernel, _matmul_in_graph)
    )
    for name, peer, *setups in cases:
        ours, theirs = median_seconds(*setups)
        yield name, peer, f"{1e3 * ours:.3f}", f"{1e3 * theirs:.3f}", f"{ours / theirs:.2f}"
