"""The `norms` dialect: one op, the pattern that lowers it, and the extension that bundles them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.utils.exceptions import VerifyException

import lamina as lm
from lamina import ops
from lamina.authoring import TensorType, replace_with, spec_of


@irdl_op_definition
class RmsOp(IRDLOperation):
    """Divides each row by its root mean square."""

    name = "norms.rms"

    T: ClassVar = VarConstraint("T", base(TensorType))
    x = operand_def(T)
    epsilon = prop_def(FloatAttr)
    result = result_def(T)
    assembly_format = "$x `epsilon` `(` $epsilon `)` attr-dict `:` type($result)"

    def verify_(self):
        spec = spec_of(self.x)
        if spec.dtype not in (lm.f32, lm.f64) or not spec.shape:
            raise VerifyException("it takes rows of floats")


@lm.operator
def rms_norm(x, epsilon=1e-6):
    return x * ops.rsqrt((x * x).mean(axis=-1, keepdims=True) + epsilon)


class LowerRms(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: RmsOp, rewriter):
        replace_with(op, lambda x: rms_norm(x, op.epsilon.value.data), rewriter)


@dataclass(frozen=True)
class LowerNormsPass(ModulePass):
    """Lowers the `norms` dialect to `graph`."""

    name = "norms-lower"

    def apply(self, ctx, op):
        PatternRewriteWalker(LowerRms()).rewrite_module(op)


def convert_rms_norm(node):
    return rms_norm(node[0], node.attribute("epsilon", 1e-6))


EXTENSION = lm.Extension(
    dialects=[Dialect("norms", [RmsOp])],
    passes=[lm.PipelineStep(LowerNormsPass(), before="graph-simplify")],
    operators=[rms_norm],
    onnx_converters={"example.norms.RmsNorm": convert_rms_norm},
    fingerprint=hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
)
