"""Functions of a batch of sequences."""

from __future__ import annotations

from ..lang.compute import compute, reduce
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor
from ..support.errors import CompileError
from .arguments import library_function, require_shape
from .elementwise import where
from .shapes import normalize_axes, replaced


@library_function
def reverse_sequence(x: Tensor, lengths: Tensor, time_axis: int = 0, batch_axis: int = 1) -> Tensor:
    """Reverses the first `lengths[n]` steps of each sequence `n`, and leaves the rest in place."""
    time, batch = normalize_axes((time_axis, batch_axis), x.ndim)
    require_shape("reverse_sequence's lengths", lengths, "batch")

    def body(*at: Scalar) -> Scalar:
        length, step = lengths[at[batch]], at[time]
        return x[replaced(at, time, where(step < length, length - 1 - step, step))]

    return compute(x.shape, body)


@library_function
def count_ngrams(tokens: Tensor, ngrams: Tensor, max_skip: int = 0) -> Tensor:
    """How often each row of `ngrams` occurs in each row of `tokens`, as `[batch, count]`.

    An occurrence may skip the same number of tokens, up to `max_skip`, between all its items.
    """
    require_shape("count_ngrams's tokens", tokens, "batch", "length")
    require_shape("count_ngrams's ngrams", ngrams, "count", "n")
    if not isinstance(size := ngrams.shape[1], int) or size < 1:
        raise CompileError(f"count_ngrams needs n-grams of a fixed, positive length, not {ngrams}")

    def body(row: Scalar, ngram: Scalar) -> Scalar:
        def matches(skip: Scalar, start: Scalar) -> Scalar:
            places = [start + k * (skip + 1) for k in range(size)]
            found = places[-1] < tokens.shape[1]
            for k, place in enumerate(places):
                found &= tokens.get((row, place), 0) == ngrams[ngram, k]
            return found

        return reduce("sum", (max_skip + 1 if size > 1 else 1, tokens.shape[1]), matches)

    return compute((tokens.shape[0], ngrams.shape[0]), body)
