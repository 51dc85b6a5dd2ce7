"""The loops behind sorting. They order integer keys, in linear time, and keep ties in order."""

# A kernel's types are values, which a type checker cannot follow.
# pyright: reportInvalidTypeForm=false, reportIndexIssue=false, reportGeneralTypeIssues=false

from __future__ import annotations

from functools import cache
from typing import Any

from ..lang.dim import dim
from ..lang.kernel.definitions import kernel
from ..lang.kernel.iteration import parallel
from ..lang.operator import Operator
from ..support.dtypes import DType
from .creation import empty

u8, i32, i64, bool_ = DType.u8, DType.i32, DType.i64, DType.bool
R, N, K, L, S = map(dim, "RNKLS")

_DIGIT_BITS = u8.bits
_DIGITS = 1 << _DIGIT_BITS
_MAX_COMPARED = 160
"""Up to this many keys, comparing all pairs in vectors is faster than counting digits."""
_MAX_ROUNDS, _MAX_RESCANNED = 16, 6000
"""Up to this many results, and elements read in all, a pass for each result is fastest."""
_LARGEST = 2**63 - 1
_LANES = 16
_SORTING_COST = 3
"""How many elements can be tested in the time that sorting takes for one."""


def key_dtype(dtype: DType) -> DType:
    """The integers that are wide enough to order the values of a dtype."""
    return i64 if dtype.bits > 32 else i32


@kernel
def _whole_vectors(count: Any) -> Any:
    return (count + _LANES - 1) // _LANES * _LANES


@cache
def _pair_sorter(key: DType) -> Any:
    @kernel(inline=True)
    def by_comparing(keys: key[N], places: i64[N]) -> None:
        """Each key goes after all that are smaller, and after its equals that came before it."""
        assert _whole_vectors(N) <= _MAX_COMPARED
        old_keys, old_places = empty((_MAX_COMPARED,), key), empty((_MAX_COMPARED,), i64)
        smaller, slots = empty((_MAX_COMPARED,), key), empty((_MAX_COMPARED,), i64)
        for n in range(N):
            old_keys[n], old_places[n], slots[n] = keys[n], places[n], n
        for n in range(N, _whole_vectors(N)):
            old_keys[n] = 0
        for n in parallel(_whole_vectors(N)):
            count = key(0)
            for other in range(N):
                count += key(keys[other] < old_keys[n])
            smaller[n] = count
        for n in range(N):
            slot = slots[smaller[n]]
            keys[slot], places[slot], slots[smaller[n]] = old_keys[n], old_places[n], slot + 1

    @kernel(inline=True)
    def by_digit(keys: key[2, N], places: i64[2, N], least: key, shift: key) -> None:
        slots = empty((_DIGITS,), i64)
        for digit in range(_DIGITS):
            slots[digit] = 0
        for n in range(N):
            slots[u8((keys[0, n] - least) >> shift)] += 1
            keys[1, n], places[1, n] = keys[0, n], places[0, n]
        total = 0
        for digit in range(_DIGITS):
            slots[digit], total = total, total + slots[digit]
        for n in range(N):
            digit = u8((keys[1, n] - least) >> shift)
            slot = slots[digit]
            keys[0, slot], places[0, slot], slots[digit] = keys[1, n], places[1, n], slot + 1

    @kernel(inline=False)
    def sort_pairs(keys: key[2, N], places: i64[2, N]) -> None:
        """Sorts the first row of `keys`, and moves `places` with it. The second rows are spare."""
        if _whole_vectors(N) <= _MAX_COMPARED:
            by_comparing(keys[0], places[0])
            return
        least, varying = keys[0, 0], key(0)
        for each in keys[0]:
            least = min(least, each)
        for each in keys[0]:
            varying |= each - least
        for shift in range(0, key.bits, _DIGIT_BITS):
            if u8(varying >> key(shift)) != 0:
                by_digit(keys, places, least, shift)

    return sort_pairs


@cache
def selector(dtype: DType, key_of: Operator, *, takes_all: bool = False) -> Any:
    """A kernel that finds the positions of a row's `K` smallest keys, in order."""
    key = key_dtype(dtype)
    sort_pairs = _pair_sorter(key)

    @kernel(inline=False)
    def shortlist(
        x: dtype[N], wanted: i64, best: key[S], keys: key[2, N], places: i64[2, N]
    ) -> i64:
        """Lists elements among which are the `wanted` smallest, and counts them.

        Element `n` is in stripe `n % S`. The best key of the `wanted`-th best stripe is a limit, so
        only the stripes that reach it are read again.
        """
        assert 0 < 2 * S <= N
        for s in parallel(S):
            best[s] = key_of(x[s])
        for row in range(1, N // S):
            for s in parallel(S):
                best[s] = keys[0, s] = min(best[s], key_of(x[row * S + s]))
        sort_pairs(keys[:, :S], places[:, :S])
        limit, chosen, reaching = keys[0, wanted - 1], places[1], 0
        for s in range(S):
            chosen[reaching] = s
            reaching += int(best[s] <= limit)
        count, ties = 0, 0
        for row in range(N // S + 1):
            is_whole = row < N // S
            for m in range(reaching if is_whole else N % S):
                n = row * S + (chosen[m] if is_whole else m)
                found = key_of(x[n])
                if found <= limit and (found < limit or ties < wanted):
                    keys[0, count], places[0, count] = found, n
                    count, ties = count + 1, ties + int(found == limit)
        return count

    @kernel(inline=True)
    def one_by_one(x: dtype[N], order: i64[K], pairs: i64[N]) -> None:
        """Packs each key of 32 bits above its position, and finds the next smallest `K` times."""
        for n in parallel(N):
            pairs[n] = i64(key_of(x[n])) << 32 | n
        floor = i64(~_LARGEST)
        for k in range(K):
            least = i64(_LARGEST)
            for pair in pairs:
                least = min(least, pair if pair >= floor else _LARGEST)
            order[k], floor = i64(i32(least)), least + 1

    @kernel(inline=False)
    def select(x: dtype[N], order: i64[K]) -> None:
        assert K <= N
        keys, places, best, count = empty((2, N), key), empty((2, N), i64), empty((N,), key), N
        if not takes_all and key is i32 and K <= _MAX_ROUNDS and N * K <= _MAX_RESCANNED:
            one_by_one(x, order, places[0])
            return
        stripes = _whole_vectors(2 * K)
        while not takes_all and _SORTING_COST * stripes * stripes < N * K:
            stripes += _LANES  # until sorting the stripes costs as much as reading some again
        if not takes_all and 0 < 2 * stripes <= N:
            count = shortlist(x, K, best[:stripes], keys, places)
        else:
            for n in range(N):
                keys[0, n], places[0, n] = key_of(x[n]), n
        sort_pairs(keys[:, :count], places[:, :count])
        for k in range(K):
            order[k] = places[0, k]

    return select


@cache
def ranker(dtype: DType, key_of: Operator, *, takes_all: bool) -> Any:
    """A kernel that runs `selector`'s on each row."""
    select = selector(dtype, key_of, takes_all=takes_all)

    @kernel
    def rank(x: dtype[R, N], order: i64[R, K]) -> None:
        for r in parallel(R):
            select(x[r], order[r])

    return rank


@cache
def tuple_ranker(key: DType) -> Any:
    """A kernel that sorts tuples of `L` keys, and marks where each run of equal ones starts."""
    sort_pairs = _pair_sorter(key)

    @kernel(inline=False)
    def refine(
        column: key[N], order: i64[K], is_first: bool_[K], keys: key[2, N], places: i64[2, N]
    ) -> None:
        """Sorts one run of tied tuples by one more column, and cuts it where they differ."""
        assert K <= N
        for k in range(K):
            keys[0, k], places[0, k] = column[order[k]], order[k]
        sort_pairs(keys[:, :K], places[:, :K])
        for k in range(K):
            order[k] = places[0, k]
        for k in range(1, K):
            is_first[k] = keys[0, k] != keys[0, k - 1]

    @kernel
    def rank_tuples(keys: key[R, N, L], order: i64[R, N], is_first: bool_[R, N]) -> None:
        """Each column sorts only the runs that the columns before it have left tied."""
        for r in parallel(R):
            scratch = empty((2, N), key), empty((2, N), i64)
            for n in range(N):
                order[r, n], is_first[r, n] = n, n == 0
            for j in range(L):
                start, has_ties = 0, False
                for end in range(1, N + 1):
                    if end == N or is_first[r, end]:
                        if end - start > 1:
                            has_ties = True
                            refine(
                                keys[r, :, j], order[r, start:end], is_first[r, start:end], *scratch
                            )
                        start = end
                if not has_ties:
                    break

    return rank_tuples
