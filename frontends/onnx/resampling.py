"""Converters for the nodes that read between a tensor's elements: Resize and GridSample."""

from __future__ import annotations

from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from .node import Node, Table

table = Table()


def _size_or_scale(node: Node) -> dict[str, Any]:
    """A Resize has either sizes or scales. The other is left out, or is an empty tensor."""
    fit = node.attribute("keep_aspect_ratio_policy", "stretch")
    if node.optional(3) is not None and node[3].size != 0:
        return {"size": node.extents(3) if fit == "stretch" else node[3], "fit": fit}
    position = 1 if node.opset < 11 else 2
    if node.opset >= 9 and node.known(position) is None:
        node.scope.model.ask_for(node[position], f"the scales of {node.kind}")
        return {"scale": node[position]}
    return {"scale": node.listed("scales", position, since=9)}


@table.converts("Resize", "Upsample")
def resize(node: Node) -> Tensor:
    coordinates, rounding = "half_pixel", "round_prefer_floor"
    if node.opset < 11:
        coordinates, rounding = "asymmetric", "floor_unless_shrinking"
    coordinates = node.attribute("coordinate_transformation_mode", coordinates)
    crops = coordinates == "tf_crop_and_resize"
    return ops.resample(
        node[0],
        mode=node.attribute("mode", "nearest").replace("bilinear", "linear"),
        axes=node.attribute("axes", range(node[0].ndim)),
        rounding=node.attribute("nearest_mode", rounding),
        cubic_coefficient=node.attribute("cubic_coeff_a", -0.75),
        antialias=bool(node.attribute("antialias", 0)),
        exclude_outside=bool(node.attribute("exclude_outside", 0)),
        fill=node.attribute("extrapolation_value", 0.0),
        **({"region": node[1]} if crops else {"coordinates": coordinates}),
        **_size_or_scale(node),
    )


@table.converts("AffineGrid")
def affine_grid(node: Node) -> Tensor:
    return ops.affine_grid(node[0], node.extents(1), bool(node.attribute("align_corners", 0)))


@table.converts("GridSample")
def grid_sample(node: Node) -> Tensor:
    mode, padding = node.attribute("mode", "linear"), node.attribute("padding_mode", "zeros")
    return ops.grid_sample(
        node[0], node[1], mode, padding, bool(node.attribute("align_corners", 0))
    )
