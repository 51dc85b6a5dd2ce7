"""The loops behind `non_max_suppression` and `roi_align`."""

# A kernel's types are values, which a type checker cannot follow.
# pyright: reportInvalidTypeForm=false, reportIndexIssue=false, reportGeneralTypeIssues=false

from __future__ import annotations

import math
from functools import cache
from typing import Any

from ..lang.dim import dim
from ..lang.kernel.definitions import kernel
from ..lang.kernel.iteration import grid, parallel
from ..lang.operator import Operator
from ..support.dtypes import DType
from .creation import empty
from .sorting_kernels import selector

f32, i32, i64 = DType.f32, DType.i32, DType.i64
B, C, N, K, H, W, P, Q = map(dim, "BCNKHWPQ")


_LANES = 16
"""The kept boxes that one box is compared with at once."""
_RUN = 64


@kernel
def _corners(box: Any, *, is_centered: bool) -> Any:
    """The least and the greatest coordinate along each axis."""
    a, b, c, d = box[0], box[1], box[2], box[3]
    if is_centered:
        a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return min(a, c), min(b, d), max(a, c), max(b, d)


@kernel
def _overlap(a: Any, b: Any) -> Any:
    """The intersection over the union."""
    common = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common
    return common / union if common > 0 else f32(0)


@kernel
def _is_suppressed(box: Any, blocks: Any, count: Any, threshold: Any) -> Any:
    """Whether a box overlaps one of the first `count`. An empty box fills each lane past those."""
    for start, block in enumerate(blocks):
        if start * _LANES >= count:
            break
        hits = i32(0)
        for n in range(_LANES):
            other = block[0, n], block[1, n], block[2, n], block[3, n]
            hits += i32(_overlap(other, box) > threshold)
        if hits > 0:
            return True
    return False


@cache
def suppressor(score: DType, key_of: Operator, *, is_centered: bool, has_floor: bool) -> Any:
    """The kernel of `non_max_suppression`. `key_of` orders the scores, from the best."""
    select = selector(score, key_of)

    @kernel(inline=False)
    def gather(scores: score[N], floor: score, values: score[N], boxes: i64[N]) -> i64:
        """Lists the scores above the floor, and counts them. Most runs of scores have none."""
        count = 0
        for start in range(0, N, _RUN):
            if has_floor and start + _RUN <= N:
                hits = i32(0)
                for n in range(_RUN):
                    hits |= i32(scores[start + n] > floor)
                if hits == 0:
                    continue
            for n in range(start, min(start + _RUN, N)):
                values[count], boxes[count] = scores[n], n
                count += int(not has_floor or scores[n] > floor)
        return count

    @kernel
    def suppress(
        boxes: f32[B, N, 4],
        scores: score[B, C, N],
        floor: score,
        threshold: f32,
        kept: i64[B, C, K],
        counts: i64[B, C],
    ) -> None:
        """Keeps up to `K` boxes of each class, and ranks no more candidates than that needs."""
        for b, c in parallel(B, C):
            values, owners, order = empty((N,), score), empty((N,), i64), empty((N,), i64)
            blocks = empty((K // _LANES + 1, 4, _LANES), f32)
            candidates, seen, count = gather(scores[b, c], floor, values, owners), 0, 0
            while seen < candidates and count < K:
                ranked = min(candidates, max(4 * seen, 4 * K))
                select(values[:candidates], order[:ranked])
                while seen < ranked and count < K:
                    owner = owners[order[seen]]
                    box = _corners(boxes[b, owner], is_centered=is_centered)
                    if not _is_suppressed(box, blocks, count, threshold):
                        block, lane = blocks[count // _LANES], count % _LANES
                        for side, n in grid(4, _LANES if lane == 0 else 0):
                            block[side, n] = 0
                        block[0, lane], block[1, lane], block[2, lane], block[3, lane] = box
                        kept[b, c, count] = owner
                        count += 1
                    seen += 1
            counts[b, c] = count

    return suppress


@kernel
def list_kept(kept: i64[B, C, K], counts: i64[B, C], rows: i64[N, 3]) -> None:
    """Writes a row of (image, class, box) for each box that `suppress` has kept."""
    row = 0
    for b, c in grid(B, C):
        for box in kept[b, c, : counts[b, c]]:
            rows[row, 0], rows[row, 1], rows[row, 2] = b, c, box
            row += 1


@cache
def region_aligner(dtype: DType, *, averages: bool, ratio: int) -> Any:
    """The kernel of `roi_align`. `ratio` is a bin's samples along each axis, or 0 to adapt.

    Channels come last, so that they share the work of finding each sample's neighbours.
    """

    @kernel(inline=True)
    def add_sample(image: dtype[H, W, C], row: dtype, column: dtype, total: dtype[C]) -> None:
        if not (-1 <= row <= H and -1 <= column <= W):
            for k in range(0 if averages else C):
                total[k] = max(total[k], 0)
            return
        y, x = min(max(row, 0), H - 1), min(max(column, 0), W - 1)
        top, left = int(y), int(x)
        bottom = min(top + 1, H - 1)
        right = min(left + 1, W - 1)
        down = y - dtype(top)
        across = x - dtype(left)
        upper_left, upper_right = image[top, left], image[top, right]
        lower_left, lower_right = image[bottom, left], image[bottom, right]
        for k in parallel(C):
            a, b = (1 - down) * (1 - across) * upper_left[k], (1 - down) * across * upper_right[k]
            c, d = down * (1 - across) * lower_left[k], down * across * lower_right[k]
            total[k] = total[k] + (a + b + c + d) if averages else max(total[k], a, b, c, d)

    @kernel
    def align(
        images: dtype[B, H, W, C], bins: dtype[N, 4], owners: i64[N], out: dtype[N, P, Q, C]
    ) -> None:
        """`bins` has the corner of each region, and the height and width of its bins."""
        for n, p, q in parallel(N, P, Q):
            image, height, width, total = images[owners[n]], bins[n, 2], bins[n, 3], out[n, p, q]
            rows = ratio if ratio > 0 else math.ceil(height)
            columns = ratio if ratio > 0 else math.ceil(width)
            total[:] = dtype(0 if averages or rows <= 0 or columns <= 0 else -math.inf)
            for i, j in grid(rows, columns):
                y = bins[n, 0] + dtype(p) * height + (dtype(i) + 0.5) * height / dtype(rows)
                x = bins[n, 1] + dtype(q) * width + (dtype(j) + 0.5) * width / dtype(columns)
                add_sample(image, y, x, total)
            if averages:
                total /= dtype(max(rows * columns, 1))

    return align
