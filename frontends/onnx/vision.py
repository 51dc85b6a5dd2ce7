"""Converters for the nodes of detection models, and those that put patches back into images."""

from __future__ import annotations

import math

import numpy as np

from ... import ops
from ...lang.compute import compute, reduce
from ...lang.kernel.definitions import call
from ...lang.scalar import Scalar
from ...lang.tensor import Tensor
from ...ops.shapes import flat_position
from ...ops.windows import Window, check_groups, window_counts, windows_over
from ...support.dtypes import DType
from ...support.sizes.layouts import row_major
from . import kernels
from .node import Node, Table
from .resampling import interpolated, require_pixels
from .windows import conv_options, window_options

table = Table()


@table.converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> Tensor:
    first, second, scores = node[0][..., :2], node[0][..., 2:], node[1]
    if node.attribute("center_point_box", 0):
        first, second = first - second / 2, first + second / 2
    boxes = ops.concatenate([ops.minimum(first, second), ops.maximum(first, second)], -1)
    most, threshold = (0 if node.optional(n) is None else node[n].reshape(()) for n in (2, 3))
    order = ops.argsort(scores, descending=True)
    qualifies = ops.ones(scores.shape, DType.bool)
    if node.optional(4) is not None:
        qualifies = ops.take_along_axis(scores, order) > node[4].reshape(())
    kept = ops.flatnonzero(call(kernels.suppress, boxes, order, most, threshold, out=qualifies))
    _, classes, count = scores.shape
    return ops.stack([kept // (classes * count), kept // count % classes, ops.take(order, kept)], 1)


@table.converts("RoiAlign")
def roi_align(node: Node) -> Tensor:
    x, regions = node[0], node[1] * node.attribute("spatial_scale", 1.0)
    require_pixels(x)
    shape = node.attribute("output_height", 1), node.attribute("output_width", 1)
    mode = node.attribute(
        "coordinate_transformation_mode", "half_pixel" if node.opset >= 16 else "output_half_pixel"
    )
    is_centred = {"half_pixel": True, "output_half_pixel": False}[mode]
    regions = regions - 0.5 if is_centred else regions
    corner, extent = regions[:, 1::-1], regions[:, :1:-1] - regions[:, 1::-1]
    extent = (extent if is_centred else ops.maximum(extent, 1)) / np.array(shape, x.dtype.numpy)
    averages = {"avg": True, "max": False}[node.attribute("mode", "avg")]
    aligner = kernels.region_aligner(
        x.dtype, averages=averages, ratio=node.attribute("sampling_ratio", 0)
    )
    bins = ops.concatenate([corner, extent], 1)
    return call(aligner, x, bins, node[2], out=x.dtype[(bins.shape[0], x.shape[1], *shape)])


@table.converts("DeformConv")
def deform_conv(node: Node) -> Tensor:
    x, weight, offsets, bias, mask = node[0], node[1], node[2], node.optional(3), node.optional(4)
    options, taps, rank = conv_options(node, weight), weight.shape[2:], x.ndim - 2
    check_groups(x, weight, groups := options.pop("groups"))
    require_pixels(x)
    windows = windows_over(x, taps, **options)
    share = x.shape[1] // node.attribute("offset_group", 1)
    counts = window_counts(x, windows)
    (batch, channels) = x.shape[:2]
    (filters, depth) = weight.shape[:2]

    def sample(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        tap, place = at[:rank], at[rank:]
        row = channel // share * math.prod(taps) + flat_position(tap, row_major(taps))
        starts = map(Window.position, windows, place, tap)
        moved = [offsets[(n, row * rank + k, *place)] + start for k, start in enumerate(starts)]
        value = interpolated(x, (n, channel), moved)
        return value if mask is None else value * mask[(n, row, *place)]

    columns = compute((batch, channels, *taps, *counts), sample)
    columns = columns.reshape(batch, groups, depth * math.prod(taps), math.prod(counts))
    result = (weight.reshape(groups, filters // groups, -1) @ columns).reshape(
        batch, filters, *counts
    )
    return result if bias is None else result + bias.reshape((filters, *[1] * rank))


@table.converts("Col2Im")
def col2im(node: Node) -> Tensor:
    x, image, taps = node[0], node.extents(1), node.values(2)
    shape = (x.shape[0], x.shape[1] // math.prod(taps), *image)
    windows = windows_over(ops.empty(shape), tuple(taps), **window_options(node, taps))
    columns = x.reshape((*shape[:2], *taps, *(window.count(ceil_mode=False) for window in windows)))

    def body(n: Scalar, channel: Scalar, *at: Scalar) -> Scalar:
        def term(*tap: Scalar) -> Scalar:
            starts = [
                (i - w.position(0, k), w.stride) for i, k, w in zip(at, tap, windows, strict=True)
            ]
            value = columns.get((n, channel, *tap, *(start // step for start, step in starts)), 0)
            for start, step in starts:
                value = ops.where(start % step == 0, value, value.dtype(0))
            return value

        return reduce("sum", taps, term).astype(x.dtype)

    return compute(shape, body)


@table.converts("MaxUnpool")
def max_unpool(node: Node) -> Tensor:
    x, taps = node[0], node.attribute("kernel_shape")
    windows = windows_over(x, tuple(taps), **window_options(node, taps))
    shape = (
        *x.shape[:2],
        *((w.extent - 1) * w.stride + w.span - w.before - w.after for w in windows),
    )
    shape = shape if node.optional(2) is None else node.extents(2)
    flat = ops.zeros(math.prod(shape), x.dtype)
    return ops.scatter(flat, 0, node[1].reshape(-1), x.reshape(-1)).reshape(shape)
