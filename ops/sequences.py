"""Functions of a batch of sequences."""

from __future__ import annotations

from ..lang.compute import compute
from ..lang.kernel.definitions import call
from ..lang.scalar import Scalar, promote
from ..lang.tensor import Tensor
from ..support.dtypes import DType
from ..support.errors import CompileError
from . import kernels
from .arguments import library_function, require_shape
from .elementwise import where
from .precision import as_dtype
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
    dtype = promote(tokens.dtype(0), ngrams.dtype(0))[0].dtype
    rows, count, i64 = tokens.shape[0], ngrams.shape[0], DType.i64
    counter = kernels.ngram_counter(dtype, size, max_skip if size > 1 else 0)
    types = i64[rows, count], i64[4 * count + 1], i64[count]
    return call(counter, as_dtype(tokens, dtype), as_dtype(ngrams, dtype), out=types)[0]
