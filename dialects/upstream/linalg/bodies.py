"""The scalar functions of which the named ops' bodies are made."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects import arith, builtin
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IndexType, IntegerType
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..elementwise import OPS

UNARY: Mapping[str, str] = {
    **{x: f"math.{x}" for x in "exp log ceil floor round sqrt rsqrt tanh erf".split()},
    "abs": "math.absf",
    "negf": "arith.negf",
}
BINARY: Mapping[str, tuple[str, str, str]] = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", "arith.divsi"),
    "div_unsigned": ("arith.divui", "arith.divui", "arith.divui"),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui"),
    "powf": ("math.powf", "math.powf", "math.powf"),
}
"""The op for floats, for integers, and for `i1`."""

ARITIES: Mapping[str, int] = {
    **dict.fromkeys((*UNARY, "reciprocal", "square"), 1),
    **dict.fromkeys(BINARY, 2),
    "select": 3,
}


class Body:
    """Appends scalar ops to a block whose last argument is the output's element."""

    def __init__(self, block: Block, *, is_unsigned: bool) -> None:
        """`is_unsigned` says how its casts read an integer."""
        self._block, self._is_unsigned = block, is_unsigned
        self._type = block.args[-1].type

    def _add(self, name: str, *operands: SSAValue, type: Attribute | None = None) -> SSAValue:
        op = OPS[name].create(operands=operands, result_types=[type or operands[-1].type])
        self._block.add_op(op)
        return op.results[0]

    def call(self, function: str, *operands: SSAValue) -> SSAValue:
        """Applies one of the functions in `ARITIES`."""
        x = operands[-1]
        if function in BINARY:
            kind = 0 if isinstance(x.type, AnyFloat) else 2 if x.type == builtin.i1 else 1
            return self._add(BINARY[function][kind], *operands)
        if function == "square":
            return self.call("mul", x, x)
        if function == "reciprocal":
            if not isinstance(x.type, AnyFloat):
                raise VerifyException(f"a reciprocal takes floats, and not {x.type}")
            self._block.add_op(one := arith.ConstantOp(FloatAttr(1.0, x.type)))
            return self.call("div", one.result, x)
        return self._add("arith.select" if function == "select" else UNARY[function], *operands)

    def cast(self, x: SSAValue) -> SSAValue:
        """To the type of the output's elements."""
        source, result, sign = x.type, self._type, "ui" if self._is_unsigned else "si"
        if source == result:
            return x
        if isinstance(source, AnyFloat) and isinstance(result, AnyFloat):
            if source.bitwidth == result.bitwidth:
                x, source = self._add("arith.extf", x, type=builtin.f32), builtin.f32
            name = "extf" if source.bitwidth < result.bitwidth else "truncf"
        elif isinstance(source, IntegerType) and isinstance(result, IntegerType):
            name = f"ext{sign}" if source.bitwidth < result.bitwidth else "trunci"
        elif isinstance(source, IndexType) or isinstance(result, IndexType):
            name = "index_cast"
        else:
            name = f"fpto{sign}" if isinstance(source, AnyFloat) else f"{sign}tofp"
        return self._add(f"arith.{name}", x, type=result)
