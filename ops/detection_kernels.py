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
from ..support.dtypes import DType

f32, i64, bool_ = DType.f32, DType.i64, DType.bool
B, C, N, H, W, P, Q = map(dim, "BCNHWPQ")


@kernel(inline=True)
def _overlap(a: f32[4], b: f32[4]) -> f32:
    """The intersection over the union."""
    common = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common
    return common / union if common > 0 else f32(0)


@kernel
def suppress(
    boxes: f32[B, N, 4], order: i64[B, C, N], most: i64, threshold: f32, kept: bool_[B, C, N]
) -> None:
    """Clears `kept` for each box that overlaps a better one, or that comes after `most` others.

    `order` has the best box first. `kept` is in that order, and starts as the boxes that qualify.
    """
    for b, c in parallel(B, C):
        count = 0
        for n in range(N):
            if count >= most:
                kept[b, c, n] = False
            elif kept[b, c, n]:
                count += 1
                box = boxes[b, order[b, c, n]]
                for other in range(n + 1, N):
                    if (
                        kept[b, c, other]
                        and _overlap(box, boxes[b, order[b, c, other]]) > threshold
                    ):
                        kept[b, c, other] = False


@cache
def region_aligner(dtype: DType, *, averages: bool, ratio: int) -> Any:
    """The kernel of `roi_align`. `ratio` is a bin's samples along each axis, or 0 to adapt."""

    @kernel(inline=True)
    def sample(image: dtype[H, W], row: dtype, column: dtype) -> dtype:
        if not (-1 <= row <= H and -1 <= column <= W):
            return dtype(0)
        y, x = min(max(row, 0), H - 1), min(max(column, 0), W - 1)
        top, left = int(y), int(x)
        bottom = min(top + 1, H - 1)
        right = min(left + 1, W - 1)
        down = y - dtype(top)
        across = x - dtype(left)
        a, b = (1 - down) * (1 - across) * image[top, left], (1 - down) * across * image[top, right]
        c, d = down * (1 - across) * image[bottom, left], down * across * image[bottom, right]
        return a + b + c + d if averages else max(a, b, c, d)

    @kernel
    def align(
        images: dtype[B, C, H, W], bins: dtype[N, 4], owners: i64[N], out: dtype[N, C, P, Q]
    ) -> None:
        """`bins` has the corner of each region, and the height and width of its bins."""
        for n, c in parallel(N, C):
            image, height, width = images[owners[n], c], bins[n, 2], bins[n, 3]
            rows = ratio if ratio > 0 else math.ceil(height)
            columns = ratio if ratio > 0 else math.ceil(width)
            for p, q in grid(P, Q):
                total = dtype(0 if averages or rows <= 0 or columns <= 0 else -math.inf)
                for i, j in grid(rows, columns):
                    y = bins[n, 0] + dtype(p) * height + (dtype(i) + 0.5) * height / dtype(rows)
                    x = bins[n, 1] + dtype(q) * width + (dtype(j) + 0.5) * width / dtype(columns)
                    value = sample(image, y, x)
                    total = total + value if averages else max(total, value)
                out[n, c, p, q] = total / dtype(max(rows * columns, 1)) if averages else total

    return align
