"""The caches of keys and values that a decoder keeps, for a batch whose rows differ in length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..dialects.compute.expressions import Check
from ..lang import scalar
from ..lang.compute import compute
from ..lang.measure import measure
from ..lang.scalar import Scalar
from ..lang.tensor import Tensor, as_tensor
from ..lang.tracer import require
from ..support import sizes
from ..support.dtypes import DType
from ..support.sizes import Size
from ..support.sizes.facts import at_most
from .arguments import require_shape
from .creation import arange
from .elementwise import maximum, minimum, where
from .movement import concatenate
from .views import narrow


def in_range(x: Tensor, least: Size, most: Size, message: str) -> Tensor:
    """`x` as `i64`. A call fails with the message unless all of it lies in this range."""

    def body(*at: Scalar) -> Scalar:
        value = x[at].astype(DType.i64)
        is_valid = (value >= least) & (value <= most)
        return Scalar(Check(DType.i64, is_valid.expr, value.expr, message), DType.i64)

    return compute(x.shape, body)


@dataclass(frozen=True, eq=False)
class DecoderStep:
    """Where one call's tokens go among the earlier ones. A short row has padding at its end."""

    total: Size
    """The number of tokens in the longest row, with the new ones."""
    lasts: Tensor
    """For each row, the position of its last token that is not padding."""
    starts: Tensor
    """For each row, the position of its first new token."""
    positions: Tensor
    """The position of each new token, as `[batch, length]`."""
    kept: Size
    """The least of the starts. No cache changes before it."""

    @staticmethod
    def of(lasts: Tensor, total: Tensor, batch: Size, length: Size, room: Size) -> DecoderStep:
        """For `length` new tokens in each row, and past caches of `room` rows."""
        (count,), lasts = measure(total.reshape(1)), lasts.reshape(-1)
        require_shape("the rows' lengths", lasts, batch)
        require(at_most(length, count), "the total length must count the new tokens")
        most = sizes.minimum(count, room + length) - 1
        lasts = in_range(lasts, 0, most, "a row's length does not fit the total and the caches")
        # Padding among the new tokens of a later prompt would put them in the place of old ones.
        is_later = sizes.minimum(length - 1, count - length, 1)
        least = length - 1 + sizes.minimum(batch - 1, 1) * (count - length)
        reason = "only the first prompt may have padding; after it, give one token for each row"
        lasts = in_range(lasts, sizes.maximum(is_later, 0) * least, most, reason)
        starts = maximum(lasts + 1 - length, 0)
        (kept,) = measure(starts.min(), [sizes.minimum(room, count - length)])
        return DecoderStep(count, lasts, starts, starts[:, None] + arange(length), kept)

    def given_positions(self, positions: Tensor) -> Tensor:
        """Positions that a model names. A first prompt counts on from the very first of them."""
        is_first = as_tensor(np.array(self.total - self.positions.shape[1], object)) == 0
        return where(is_first, positions[:1, :1] + self.positions, positions)

    def continued(self, past: Tensor, new: Tensor) -> Tensor:
        """A cache of `[batch, heads, tokens, size]` with the new tokens, and zeros after them.

        What is kept is one part of a concatenation, so that a session leaves it where it is.
        """
        batch, heads, _, size = new.shape
        require_shape("a cache", past, batch, heads, "length", size)

        def body(n: Scalar, h: Scalar, row: Scalar, d: Scalar) -> Scalar:
            t, start = row + self.kept, self.starts[n]
            old, fresh = past.get((n, h, t, d), 0), new.get((n, h, t - start, d), 0)
            return scalar.where(t < start, old, fresh.astype(past.dtype))

        rows = sizes.maximum(self.total, past.shape[2]) - self.kept
        return concatenate(
            [narrow(past, 2, 0, self.kept), compute((batch, heads, rows, size), body)], 2
        )

    def visible_keys(self, window: int) -> tuple[Size, Tensor]:
        """The first key that any new token sees, and from there on, a mask for `attention`.

        A token sees itself and those before it: `window` in all, unless that is negative.
        """
        first = sizes.maximum(self.kept + 1 - window, 0) if window >= 0 else 0
        keys = arange(self.total - first) + first
        own = minimum(self.positions, self.lasts[:, None])[:, None, :, None]
        return first, (keys <= own) & (keys > own - window) if window >= 0 else keys <= own
