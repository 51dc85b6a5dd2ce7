"""The `smoothing` dialect: a recurrence, which no stage can express, so it builds its own loops."""

import hashlib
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
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

import lamina as lm
from lamina import authoring, f32
from lamina.authoring import Bufferizable, TensorType, spec_of


@irdl_op_definition
class AverageOp(IRDLOperation, Bufferizable):
    """The exponential moving average along each row: `y[t] = y[t - 1] + rate * (x[t] - y[t - 1])`.

    It starts from 0.
    """

    name = "smoothing.average"

    T: ClassVar = VarConstraint("T", base(TensorType))
    x = operand_def(T)
    rate = prop_def(FloatAttr)
    result = result_def(T)
    traits = traits_def(Pure())

    assembly_format = "$x `rate` `(` $rate `)` attr-dict `:` type($result)"

    def verify_(self):
        spec = spec_of(self.x)
        if spec.dtype is not f32 or len(spec.shape) != 2:
            raise VerifyException("it takes a matrix of f32")

    def bufferize(self, builder, inputs, outputs):
        (x,), (y,) = inputs, outputs
        rows, steps = spec_of(x).shape
        with builder.loop(rows, "parallel") as row:
            state = builder.allocate(f32[()])
            builder.store(0, state)
            with builder.loop(steps) as t:
                last = builder.load(state)
                builder.store(last + self.rate.value.data * (builder.load(x, row, t) - last), state)
                builder.store(builder.load(state), y, row, t)


def average(x, rate):
    """For use in a graph."""

    def build(value):
        properties = {"rate": FloatAttr(rate, 32)}
        return AverageOp.create(operands=[value], result_types=[value.type], properties=properties)

    return authoring.apply_op(build, x)


EXTENSION = lm.Extension(
    name="smoothing",
    dialects=[Dialect("smoothing", [AverageOp])],
    fingerprint=hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
)
