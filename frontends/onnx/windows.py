"""The attributes that the nodes which slide a window share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...lang.tensor import Tensor
from ...lang.tracer import known_facts
from ...ops.shapes import require_equal
from ...support import sizes
from ...support.errors import CompileError
from ...support.sizes import Size
from .node import Node


def window_options(node: Node, taps: Sequence[Size]) -> dict[str, Any]:
    """The stride, padding and dilation of a node that slides a window."""
    extents, rank = node[0].shape[2:], len(taps)
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads, mode = node.attribute("pads", [0] * 2 * rank), node.attribute("auto_pad", "NOTSET")
    if mode in ("NOTSET", ""):
        padding = list(zip(pads[:rank], pads[rank:], strict=True))
    elif mode == "VALID":
        padding = [(0, 0)] * rank
    elif mode in ("SAME_UPPER", "SAME_LOWER"):
        padding = []
        for extent, size, stride, dilation in zip(extents, taps, strides, dilations, strict=True):
            covered = (sizes.ceildiv(extent, stride) - 1) * stride + (size - 1) * dilation + 1
            total = known_facts().simplify(sizes.maximum(covered - extent, 0))
            halves = (total // 2, total - total // 2)
            padding.append(halves if mode == "SAME_UPPER" else halves[::-1])
    else:
        raise CompileError(f"auto_pad cannot be {mode!r}")
    return {"stride": strides, "padding": padding, "dilation": dilations}


def conv_options(node: Node, weight: Tensor) -> dict[str, Any]:
    taps = weight.shape[2:]
    for given, size in zip(node.attribute("kernel_shape", taps), taps, strict=True):
        require_equal(given, size, f"kernel_shape must match the weight, {weight}")
    return {"groups": node.attribute("group", 1), **window_options(node, taps)}
