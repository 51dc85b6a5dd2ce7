"""The loops behind the operators that no expression of indices can state."""

# A kernel's types are values, which a type checker cannot follow.
# pyright: reportInvalidTypeForm=false, reportIndexIssue=false, reportGeneralTypeIssues=false

from __future__ import annotations

import math
from functools import cache, lru_cache
from typing import Any

from ..lang.dim import dim
from ..lang.kernel.definitions import kernel
from ..lang.kernel.iteration import grid, parallel
from ..lang.operator import Operator
from ..support.dtypes import DType

f32, i64, u64, bool_ = DType.f32, DType.i64, DType.u64, DType.bool
R, N, K, L = map(dim, "RNKL")


@cache
def accumulator(dtype: DType, combine: Operator) -> Any:
    """A kernel that turns `x` into its running totals along the middle axis, by `combine`."""

    @kernel
    def accumulate(x: dtype[R, N, L]) -> None:
        for r in parallel(R):
            for n, j in grid(range(1, N), L):
                x[r, n, j] = combine(x[r, n - 1, j], x[r, n, j])

    return accumulate


SUM_BLOCK = 1024
"""The terms that a running sum of floats adds one by one, before it carries them into a total."""


@kernel
def running_sum(x: f32[R, N, L], total: f32[R, L], recent: f32[R, L]) -> None:
    """What a carry rounds off stays in `recent`, so the error does not grow with `N`."""
    for r in parallel(R):
        for start in range(0, N, SUM_BLOCK):
            for n, j in grid(range(start, min(start + SUM_BLOCK, N)), L):
                recent[r, j] += x[r, n, j]
                x[r, n, j] = total[r, j] + recent[r, j]
            for j in range(L if start + SUM_BLOCK < N else 0):
                joined = total[r, j] + recent[r, j]
                lost = recent[r, j] - (joined - total[r, j])
                total[r, j] = joined
                recent[r, j] = lost if abs(lost) < math.inf else 0


@lru_cache
def scatterer(dtype: DType, combine: Operator | None) -> Any:
    """A kernel that puts each row of `updates` into `x`, or combines it with the row there.

    It leaves out an update whose row is negative.
    """

    @kernel
    def scatter(rows: i64[N], updates: dtype[N, L], x: dtype[R, L]) -> None:
        """In order, so that the last of equal rows wins, and sums are the same on every run."""
        for n in range(N):
            row = rows[n]
            if 0 <= row < R:
                for j in range(L):
                    new = updates[n, j]
                    x[row, j] = new if combine is None else combine(x[row, j], new)

    return scatter


@kernel
def list_points(mask: bool_[R, N], outer: i64[L], points: i64[L + 1, K]) -> None:
    """Lists the coordinates of the `K` true elements. `outer` is the shape of the rows' axes."""
    found = 0
    for r in range(R):
        first, rest = found, r
        for n in range(N):
            if found == K:
                break
            points[L, found] = n  # with no branch on the mask, which would often be mispredicted
            found += int(mask[r, n])
        for axis in reversed(range(L if found > first else 0)):
            rest, coordinate = divmod(rest, outer[axis])
            run = points[axis, first:found]
            for k in range(len(run)):
                run[k] = coordinate


_GOLDEN = 0x61C8864680B583EB
"""An odd number whose multiples spread evenly over the high bits."""


@kernel
def _bucket(items: Any, buckets: Any) -> Any:
    mixed = u64(0)
    for item in items:
        mixed = (mixed + u64(item)) * _GOLDEN
    return i64((mixed >> 32) * u64(buckets) >> 32)


@cache
def ngram_counter(dtype: DType, size: int, skips: int) -> Any:
    """A kernel that counts n-grams of this size, which it looks up in a hash table."""
    steps = tuple(range(size))

    @kernel
    def count(
        tokens: dtype[R, N], ngrams: dtype[K, size], counts: i64[R, K], heads: i64[L], links: i64[K]
    ) -> None:
        """`heads` starts a list for each bucket, and `links` goes on with it. 0 ends a list."""
        for k in range(K):
            bucket = _bucket([ngrams[k, j] for j in steps], L)
            links[k], heads[bucket] = heads[bucket], k + 1
        for r in parallel(R):
            for gap in range(1, skips + 2):
                for start in range(N - gap * (size - 1)):
                    items = [tokens[r, start + gap * j] for j in steps]
                    entry = heads[_bucket(items, L)]
                    while entry > 0:
                        matches = [items[j] == ngrams[entry - 1, j] for j in steps]
                        counts[r, entry - 1] += int(all(matches))
                        entry = links[entry - 1]

    return count


@cache
def searcher(key: DType, after_equals: bool) -> Any:
    """A kernel that finds where each of `wanted` belongs in the sorted `keys`."""

    @kernel
    def bisect(keys: key[N], wanted: key[K], places: i64[K]) -> None:
        for k in parallel(K):
            low, high = 0, N
            while low < high:
                middle = (low + high) // 2
                if keys[middle] <= wanted[k] if after_equals else keys[middle] < wanted[k]:
                    low = middle + 1
                else:
                    high = middle
            places[k] = low

    return bisect


@cache
def eliminator(dtype: DType) -> Any:
    """A kernel that gives the determinants of `matrices`, and overwrites those."""

    @kernel
    def eliminate(matrices: dtype[R, N, N], determinants: dtype[R]) -> None:
        """Gaussian elimination, with partial pivoting."""
        for r in parallel(R):
            a, result = matrices[r], dtype(1)
            for k in range(N):
                pivot = k
                for i in range(k + 1, N):
                    if abs(a[i, k]) > abs(a[pivot, k]):
                        pivot = i
                for j in range(k, N):
                    a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
                result *= a[k, k] if pivot == k else -a[k, k]
                if a[k, k] != 0:
                    for i, j in grid(range(k + 1, N), range(k + 1, N)):
                        a[i, j] -= a[i, k] / a[k, k] * a[k, j]
            determinants[r] = result

    return eliminate
