"""The fast Fourier transform, for any length, which may be known only as the program runs.

It is Stockham's form, whose passes go between two buffers and leave the result in order. Several
signals are interleaved in each buffer, so that every pass has neighbours to fill its vectors. A
length with a large prime factor becomes a convolution of a power of two, by Bluestein's method.
"""

# A kernel's types are values, which a type checker cannot follow.
# pyright: reportInvalidTypeForm=false, reportIndexIssue=false, reportGeneralTypeIssues=false

from __future__ import annotations

from functools import cache
from typing import Any

from ..lang.dim import dim
from ..lang.kernel.definitions import kernel
from ..lang.kernel.iteration import grid, parallel
from ..support.dtypes import DType
from .creation import empty

i64 = DType.i64
R, S, M, N, K = map(dim, "RSMNK")
P, Q = (dim(name, min=1, max=2) for name in "PQ")
"""The parts of each sample, and of each frequency."""

_MAX_RADIX = 47
_MAX_SIGNALS = 16
_MAX_POINTS = 1 << 17
"""The most signals that are interleaved, and the most points that they may have together."""


@kernel
def working_length(length: Any) -> Any:
    """The length itself if its prime factors are small, and otherwise room for the convolution."""
    rest, factor = length, 2
    while rest > 1 and factor <= _MAX_RADIX:
        if rest % factor == 0:
            rest //= factor
        else:
            factor += 1
    if rest <= 1:
        return length
    size = 1
    while size < 2 * length - 1:
        size *= 2
    return size


@kernel
def _sample(signals: Any, s: Any, n: Any) -> Any:
    return signals[s, n, 0], signals[s, n, 1] if signals.shape[2] > 1 else signals.dtype(0)


@kernel
def _store(signals: Any, spectra: Any, s: Any, k: Any, value: Any) -> None:
    """A real signal's first and middle frequencies are exactly real."""
    spectra[s, k, 0] = value[0]
    if spectra.shape[2] > 1:
        is_real = signals.shape[2] == 1 and (k == 0 or 2 * k == signals.shape[1])
        spectra[s, k, 1] = 0 if is_real else value[1]


@kernel
def _times(a: Any, b: Any) -> Any:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@kernel
def _sum_and_difference(a: Any, b: Any) -> Any:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@cache
def _interleaved_transformer(dtype: DType) -> Any:
    @kernel(inline=False)
    def split_in_four(x: dtype[2, 4, M, S], y: dtype[2, M, 4, S], roots: dtype[2, 4 * M]) -> None:
        """Turns `S` transforms of length `4 * M` into `4 * S` of length `M`."""
        for p in range(M):
            w1, w2, w3 = [(roots[0, k * p], roots[1, k * p]) for k in (1, 2, 3)]
            for s in parallel(S):
                a, b, c, d = [(x[0, j, p, s], x[1, j, p, s]) for j in (0, 1, 2, 3)]
                (even, first), (odd, second) = _sum_and_difference(a, c), _sum_and_difference(b, d)
                y0, y2 = _sum_and_difference(even, odd)
                y1, y3 = _sum_and_difference(first, (second[1], -second[0]))
                for k, value in enumerate((y0, _times(y1, w1), _times(y2, w2), _times(y3, w3))):
                    y[0, p, k, s], y[1, p, k, s] = value

    @kernel(inline=False)
    def split_in_any(x: dtype[2, R, M, S], y: dtype[2, M, R, S], roots: dtype[2, R * M]) -> None:
        """The same for any small radix `R`, with a plain sum for each result."""
        assert R <= _MAX_RADIX
        factors = empty((2, _MAX_RADIX), dtype)
        for p, k in grid(M, R):
            turn = k * p
            for j in range(R):
                factors[0, j], factors[1, j] = roots[0, turn], roots[1, turn]
                turn += k * M - R * M * int(turn + k * M >= R * M)
            for s in parallel(S):
                real, imaginary = dtype(0), dtype(0)
                for j in range(R):
                    term = _times((x[0, j, p, s], x[1, j, p, s]), (factors[0, j], factors[1, j]))
                    real, imaginary = real + term[0], imaginary + term[1]
                y[0, p, k, s], y[1, p, k, s] = real, imaginary

    @kernel(inline=False)
    def transform(work: dtype[2, 2, N, S], side: i64, roots: dtype[2, N]) -> i64:
        """Transforms the `S` signals of `work[side]`, and returns the side that has the results."""
        left, step = N, 1
        while left > 1:
            radix = 4 if left % 4 == 0 else 2
            while left % radix != 0:
                radix += 1
            left //= radix
            x = work[side & 1].reshape(2, radix, left, step * S)
            y = work[1 - (side & 1)].reshape(2, left, radix, step * S)
            if radix == 4:
                split_in_four(x, y, roots[:, ::step])
            else:
                split_in_any(x, y, roots[:, ::step])
            side, step = 1 - side, step * radix
        return side

    return transform


@cache
def transformer(dtype: DType, roots_of_unity: Any, *, inverse: bool, may_convolve: bool) -> Any:
    """A kernel that gives the first `K` frequencies of each signal, with no scaling."""
    transform = _interleaved_transformer(dtype)
    swap = int(inverse)  # swapping the real and imaginary parts, before and after, inverts it

    @kernel(inline=False)
    def directly(signals: dtype[S, N, P], spectra: dtype[S, K, Q], roots: dtype[2, N]) -> None:
        work = empty((2, 2, N, S), dtype)
        for n, s in grid(N, S):
            work[0, swap, n, s], work[0, 1 - swap, n, s] = _sample(signals, s, n)
        result = work[transform(work, 0, roots)]
        for s, k in grid(S, min(K, N)):  # the one frequency of an empty real signal stays 0
            _store(signals, spectra, s, k, (result[swap, k, s], result[1 - swap, k, s]))

    @kernel(inline=False)
    def by_convolving(
        signals: dtype[S, N, P], spectra: dtype[S, K, Q], roots: dtype[2, M], chirp: dtype[2, N]
    ) -> None:
        """The filter is transformed along with the signals, as one more of them."""
        assert K <= N <= M and K <= M
        work = empty((2, 2, M, S + 1), dtype)
        for part, n, s in grid(2, M, S + 1):
            work[0, part, n, s] = 0
        for n in range(N):
            factor = chirp[0, n], chirp[1, n]
            for place in (n, M - n if n > 0 else 0):
                work[0, 0, place, S], work[0, 1, place, S] = factor[0] / M, -factor[1] / M
            for s in range(S):
                given = _sample(signals, s, n)
                product = _times((given[swap], given[1 - swap]), factor)
                work[0, 0, n, s], work[0, 1, n, s] = product
        side = transform(work, 0, roots)
        both = work[side]
        for n, s in grid(M, S):
            response = both[0, n, S], both[1, n, S]
            both[1, n, s], both[0, n, s] = _times((both[0, n, s], both[1, n, s]), response)
        result = work[transform(work, side, roots)]
        for s, k in grid(S, K):
            found = _times((result[1, k, s], result[0, k, s]), (chirp[0, k], chirp[1, k]))
            _store(signals, spectra, s, k, (found[swap], found[1 - swap]))

    @kernel
    def fourier(x: dtype[R, N, P], out: dtype[R, K, Q]) -> None:
        size = min(max(working_length(N), N), 4 * N) if may_convolve else N
        roots = roots_of_unity(size, size, dtype)
        fitting = min(_MAX_SIGNALS, _MAX_POINTS // max(size, 1))
        if may_convolve and size > N:
            chirp = roots_of_unity(N, 2 * N, dtype, power=2)
            _in_groups(by_convolving, fitting - 1, x, out, (roots, chirp))
        else:
            _in_groups(directly, fitting, x, out, (roots[:, :N],))

    return fourier


@kernel
def _in_groups(function: Any, most: Any, x: Any, out: Any, tables: Any) -> None:
    count = min(max(most, 1), _MAX_SIGNALS)
    for group in parallel((len(x) + count - 1) // count, independent=True):
        first = max(group * count, 0)
        function(x[first:][:count], out[first:][:count], *tables)
