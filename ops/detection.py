"""The functions of object detectors: non-maximum suppression, and pooling over regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..lang.kernel.definitions import call
from ..lang.measure import measure
from ..lang.scalar import promote
from ..lang.tensor import Tensor, as_tensor
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from . import detection_kernels
from .arguments import check_choice, check_floats, for_each_axis, library_function, require_shape
from .detection_kernels import list_kept, suppressor
from .elementwise import maximum
from .interpolation import require_pixels
from .movement import concatenate
from .ordering import descending_key
from .precision import as_dtype, in_single, rounding_once
from .views import moveaxis


@library_function
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Any,
    score_threshold: Any = None,
    max_per_class: Any = None,
    box_format: str = "corners",
) -> Tensor:
    """Keeps each box unless a kept one with a better score overlaps it by over `iou_threshold`.

    `boxes` is `[batch, count, 4]`: two opposite "corners", or a "center" and a size. `scores` is
    `[batch, classes, count]`, and must be above `score_threshold`. Each image and class is taken
    on its own. The result has a row of (image, class, box) for each box kept, best first.
    """
    check_choice("non_max_suppression's box_format", box_format, ("corners", "center"))
    require_shape("non_max_suppression's boxes", boxes, "batch", "count", 4)
    batch, count, _ = boxes.shape
    require_shape("non_max_suppression's scores", scores, batch, "classes", count)
    if (boxes := in_single(boxes)).dtype is not DType.f32:
        raise CompileError(f"non_max_suppression takes boxes of floats up to f32, not {boxes}")
    floor = 0 if score_threshold is None else score_threshold
    dtype = promote(scores.dtype(0), floor.dtype(0) if isinstance(floor, Tensor) else floor)[
        0
    ].dtype
    scores, floor = (in_single(as_tensor(x, dtype)) for x in (scores, floor))
    suppress = suppressor(
        scores.dtype,
        descending_key,
        is_centered=box_format == "center",
        has_floor=score_threshold is not None,
    )
    pairs, room = scores.shape[:2], count if max_per_class is None else _up_to(max_per_class, count)
    types = DType.i64[(*pairs, room)], DType.i64[pairs]
    kept, counts = call(suppress, boxes, scores, floor, iou_threshold, out=types)
    (total,) = measure(counts.sum(), [kept.size])
    return call(list_kept, kept, counts, out=DType.i64[total, 3])


def _up_to(number: Any, limit: Size) -> Size:
    """A size, or a tensor of one integer, as a size from 0 to `limit`."""
    if not isinstance(number, Size):
        (number,) = measure(as_tensor(number), signed=True)
    number = min(number, sizes.LIMIT) if isinstance(number, int) else number
    return sizes.minimum(sizes.maximum(number, 0), limit)


@library_function
@rounding_once
def roi_align(
    x: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = False,
    mode: str = "avg",
) -> Tensor:
    """Cuts each box of `x` into `output_size` bins, and averages bilinear samples in each bin.

    `boxes` has a row of (x1, y1, x2, y2) for each box, in pixels once multiplied by
    `spatial_scale`, and `batch_indices` says which image each is in. `aligned` moves them by half a
    pixel. A bin has `sampling_ratio` samples along each axis, or with 0 about one for each pixel.
    The `mode` "max" takes the largest weighted pixel of any sample.
    """
    check_choice("roi_align's mode", mode, ("avg", "max"))
    check_floats("roi_align", x, boxes)
    require_shape("roi_align's images", x, "batch", "channels", "height", "width")
    require_shape("roi_align's boxes", boxes, "count", 4)
    require_shape("roi_align's batch_indices", batch_indices, boxes.shape[0])
    require_pixels(x)
    shape = for_each_axis("roi_align's output_size", output_size, 2)
    boxes = as_dtype(boxes, x.dtype) * spatial_scale
    boxes = boxes - 0.5 if aligned else boxes
    corner, extent = boxes[:, 1::-1], boxes[:, :1:-1] - boxes[:, 1::-1]
    extent = (extent if aligned else maximum(extent, 1)) / np.array(shape, x.dtype.numpy)
    align = detection_kernels.region_aligner(x.dtype, averages=mode == "avg", ratio=sampling_ratio)
    bins, result = concatenate([corner, extent], 1), x.dtype[(boxes.shape[0], *shape, x.shape[1])]
    return moveaxis(call(align, moveaxis(x, 1, -1), bins, batch_indices, out=result), -1, 1)
