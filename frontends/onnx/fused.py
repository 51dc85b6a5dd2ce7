"""Converters for the nodes that ONNX Runtime's optimizer makes of several standard ones."""

from __future__ import annotations

from ... import ops
from ...lang.tensor import Tensor
from . import layers
from .activations import named_activation
from .node import MICROSOFT, Node, Table

table = Table()


@table.converts(*(MICROSOFT + kind for kind in ("Gelu", "BiasGelu", "FastGelu")))
def gelu(node: Node) -> Tensor:
    x = node[0] if node.optional(1) is None else node[0] + node[1]
    return ops.gelu(x, "tanh" if node.kind == "FastGelu" else "none")


@table.converts(MICROSOFT + "QuickGelu")
def quick_gelu(node: Node) -> Tensor:
    x, alpha = node[0], node.attribute("alpha", 1.702)
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@table.converts(MICROSOFT + "FusedMatMul", MICROSOFT + "TransposeMatMul")
def fused_matmul(node: Node) -> Tensor:
    def factor(x: Tensor, name: str) -> Tensor:
        x = ops.moveaxis(x, 0, -2) if node.attribute(f"transBatch{name}", 0) else x
        return x.mT if node.attribute(f"trans{name}", 0) and x.ndim > 1 else x

    product, alpha = factor(node[0], "A") @ factor(node[1], "B"), node.attribute("alpha", 1.0)
    return product if alpha == 1 else product * alpha


@table.converts(MICROSOFT + "FusedGemm")
def fused_gemm(node: Node) -> Tensor:
    name = node.attribute("activation", None)
    alpha, beta, gamma = (
        node.attribute(f"activation_{x}", None) for x in ("alpha", "beta", "gamma")
    )
    given = (iter([] if x is None else [x]) for x in (alpha, gamma if name == "Selu" else beta))
    return named_activation(name, *given)(layers.gemm(node)) if name else layers.gemm(node)


@table.converts(MICROSOFT + "FusedConv")
def fused_conv(node: Node) -> Tensor:
    """Its last input is added before the activation, as in a residual block."""
    name, given = node.attribute("activation", None), iter(node.attribute("activation_params", []))
    total = layers.conv(node) if node.optional(3) is None else layers.conv(node) + node[3]
    return named_activation(name, given, given)(total) if name else total
