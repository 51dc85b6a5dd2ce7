"""Converters for the nodes of detection models, and those that put patches back into images."""

from __future__ import annotations

from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from .node import Node, Table
from .windows import conv_options, window_options

table = Table()


@table.converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> Tensor:
    def number(position: int, default: int | None) -> Any:
        return default if node.optional(position) is None else node[position].reshape(())

    return ops.non_max_suppression(
        node[0],
        node[1],
        max_per_class=number(2, 0),
        iou_threshold=number(3, 0),
        score_threshold=number(4, None),
        box_format="center" if node.attribute("center_point_box", 0) else "corners",
    )


@table.converts("RoiAlign")
def roi_align(node: Node) -> Tensor:
    coordinates = node.attribute(
        "coordinate_transformation_mode", "half_pixel" if node.opset >= 16 else "output_half_pixel"
    )
    return ops.roi_align(
        *node.inputs,
        output_size=(node.attribute("output_height", 1), node.attribute("output_width", 1)),
        spatial_scale=node.attribute("spatial_scale", 1.0),
        sampling_ratio=node.attribute("sampling_ratio", 0),
        aligned={"half_pixel": True, "output_half_pixel": False}[coordinates],
        mode=node.attribute("mode", "avg"),
    )


@table.converts("DeformConv")
def deform_conv(node: Node) -> Tensor:
    options = conv_options(node, node[1]) | {"offset_groups": node.attribute("offset_group", 1)}
    bias, mask = node.optional(3), node.optional(4)
    return ops.deform_conv(node[0], node[2], node[1], bias, mask=mask, **options)


@table.converts("Col2Im")
def col2im(node: Node) -> Tensor:
    image, taps = node.extents(1), node.values(2)
    return ops.col2im(node[0], image, taps, **window_options(node, taps))


@table.converts("MaxUnpool")
def max_unpool(node: Node) -> Tensor:
    taps = node.attribute("kernel_shape")
    shape = None if node.optional(2) is None else node.extents(2)
    return ops.max_unpool(node[0], node[1], taps, output_shape=shape, **window_options(node, taps))
