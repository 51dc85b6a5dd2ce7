"""The attributes that the nodes which slide a window share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ops
from ...lang.tensor import Tensor
from ...ops.shapes import require_equal
from ...ops.windows import same_padding, windows_over
from ...support.errors import CompileError
from ...support.sizes import Size
from .node import Converter, Node


def window_options(node: Node, taps: Sequence[Size]) -> dict[str, Any]:
    """The stride, padding and dilation of a node that slides a window."""
    rank = len(taps)
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads, mode = node.attribute("pads", [0] * 2 * rank), node.attribute("auto_pad", "NOTSET")
    if mode in ("NOTSET", ""):
        padding = list(zip(pads[:rank], pads[rank:], strict=True))
    elif mode == "VALID":
        padding = [(0, 0)] * rank
    elif mode in ("SAME_UPPER", "SAME_LOWER"):
        halves = map(same_padding, windows_over(node[0], taps, strides, 0, dilations))
        padding = [pair if mode == "SAME_UPPER" else pair[::-1] for pair in halves]
    else:
        raise CompileError(f"auto_pad cannot be {mode!r}")
    return {"stride": strides, "padding": padding, "dilation": dilations}


def conv_options(node: Node, weight: Tensor) -> dict[str, Any]:
    taps = weight.shape[2:]
    for given, size in zip(node.attribute("kernel_shape", taps), taps, strict=True):
        require_equal(given, size, f"kernel_shape must match the weight, {weight}")
    return {"groups": node.attribute("group", 1), **window_options(node, taps)}


def in_either_layout(converter: Converter, *, channels_last: bool = False) -> Converter:
    """Lets a converter of images take a node whose channels are last, in its input and result."""

    def convert(node: Node) -> Any:
        if not node.attribute("channels_last", channels_last):
            return converter(node)
        node.operands = [ops.moveaxis(node[0], -1, 1), *node.operands[1:]]
        result = converter(node)
        return ops.moveaxis(result if isinstance(result, Tensor) else result[0], 1, -1)

    return convert
