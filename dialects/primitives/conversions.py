"""Conversions between dtypes. A float saturates as an integer, and NaN gives 0."""

from __future__ import annotations

from collections.abc import Callable
from enum import auto
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Operation, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, prop_def, result_def
from xdsl.utils.str_enum import StrEnum

from ...support.dtypes import DType
from ..directives import DIRECTIVES
from ..scalars import unpack_type
from .forms import LLVMBuilder, c_expression, c_function, intrinsic, unary
from .ops import PrimitiveOp
from .record import FLOAT_DTYPES, INTEGER_DTYPES, Primitive, Signedness, Spelling, TypeRule


class Conversion(StrEnum):
    """A kind of conversion, under the name of the cast in `arith`."""

    EXTSI, EXTUI, TRUNCI = auto(), auto(), auto()
    EXTF, TRUNCF = auto(), auto()
    SITOFP, UITOFP, FPTOSI, FPTOUI = auto(), auto(), auto(), auto()
    BITCAST = auto()


@irdl_attr_definition
class ConversionAttr(EnumAttribute[Conversion], SpacedOpaqueSyntaxAttribute):
    """The kind of a `loop.convert`, under the name of the cast in `arith`.

    It is one of `extsi`, `extui`, `trunci`, `extf`, `truncf`, `sitofp`, `uitofp`, `fptosi`,
    `fptoui` and `bitcast`.
    """

    name = "loop.conversion"


@irdl_op_definition
class ConvertOp(PrimitiveOp):
    """Converts a scalar or a vector to another type.

    `%y = loop.convert sitofp %x : f32`

    It means what the cast of that name in `arith` does, and also takes vectors. A float that is out
    of an integer's range saturates, and NaN gives 0.
    """

    name = "loop.convert"

    kind = prop_def(ConversionAttr)
    operand = operand_def()
    result = result_def()

    assembly_format = "$kind custom<Known>($operand, type($operand)) attr-dict `:` type($result)"
    custom_directives = DIRECTIVES

    @property
    def primitive(self) -> Primitive:
        return _CONVERSIONS[self.kind.data]


def _conversion(
    upstream: type[Operation], types: TypeRule, evaluator: Callable[..., Any], **rest: Any
) -> Primitive:
    name = upstream.name.removeprefix("arith.")
    spelling = Spelling(ConvertOp, {"kind": ConversionAttr(Conversion(name))})
    also = (Spelling(upstream),)
    return Primitive(
        name, spelling, types, evaluator, also_spelled=also, is_conversion=True, **rest
    )


def _between(
    description: str,
    sources: tuple[DType, ...],
    results: tuple[DType, ...],
    widths: Callable[[int, int], bool] = lambda source, result: True,
) -> TypeRule:
    return TypeRule(
        description, lambda a: [x for x in results if a in sources and widths(a.bits, x.bits)]
    )


_ALL = INTEGER_DTYPES + FLOAT_DTYPES
_WIDER_INTEGER = _between("an integer to a wider one", INTEGER_DTYPES, INTEGER_DTYPES, int.__lt__)
_TO_FLOAT = _between("an integer to a float", INTEGER_DTYPES, FLOAT_DTYPES)
_TO_INTEGER = _between("a float to an integer wider than i1", FLOAT_DTYPES, INTEGER_DTYPES[1:])


def _same_value(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """The evaluator of a conversion that `Primitive.evaluate` does by casting the result."""
    return array


def _saturate(array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    limits = np.iinfo(dtype)
    low, high = array <= float(limits.min), array >= float(limits.max + 1)
    inside = np.where(low | high | np.isnan(array), 0, array).astype(dtype)
    return np.where(low, dtype.type(limits.min), np.where(high, dtype.type(limits.max), inside))


EXTSI = _conversion(
    arith.ExtSIOp,
    _WIDER_INTEGER,
    _same_value,
    signedness=Signedness.SIGNED,
    llvm=unary("sext"),
    c=c_expression("({R}){0}"),
    on_sizes=lambda facts, a: a,
)
EXTUI = _conversion(
    arith.ExtUIOp,
    _WIDER_INTEGER,
    _same_value,
    signedness=Signedness.UNSIGNED,
    llvm=unary("zext"),
    c=c_expression("({R})({U}){0}"),
    on_sizes=lambda facts, a: a if a in (0, 1) else None,
)
TRUNCI = _conversion(
    arith.TruncIOp,
    _between("an integer to a narrower one", INTEGER_DTYPES, INTEGER_DTYPES, int.__gt__),
    _same_value,
    llvm=unary("trunc"),
    c=lambda c: c.expression("({R})({0} & 1)" if c.result is DType.bool else "({R}){0}"),
    on_sizes=lambda facts, a: a,  # a size is required to fit in the type that holds it
)
EXTF = _conversion(
    arith.ExtFOp,
    _between("a float to a wider one", FLOAT_DTYPES, FLOAT_DTYPES, int.__lt__),
    _same_value,
    llvm=unary("fpext"),
    c=c_expression("({R}){0}"),
)
TRUNCF = _conversion(
    arith.TruncFOp,
    _between("a float to a narrower one", FLOAT_DTYPES, FLOAT_DTYPES, int.__gt__),
    _same_value,
    llvm=unary("fptrunc"),
    c=c_expression("({R}){0}"),
)
SITOFP = _conversion(
    arith.SIToFPOp,
    _TO_FLOAT,
    _same_value,
    signedness=Signedness.SIGNED,
    llvm=unary("sitofp"),
    c=c_expression("({R}){0}"),
)
UITOFP = _conversion(
    arith.UIToFPOp,
    _TO_FLOAT,
    _same_value,
    signedness=Signedness.UNSIGNED,
    llvm=unary("uitofp"),
    c=c_expression("({R})({U}){0}"),
)


def _llvm_to_signed(code: LLVMBuilder, type: Attribute, x: SSAValue) -> SSAValue:
    """On x86-64, LLVM would saturate the lanes of a vector one by one."""
    dtype, lanes = unpack_type(type)
    if not lanes or code.target.architecture != "x86_64" or dtype is DType.bool:
        return code.intrinsic("fptosi.sat", [x], type)
    limit = 2 ** (dtype.bits - 1)
    low, high = (code.number(float(bound), x.type) for bound in (-limit, limit))
    whole = code.select(code.compare("ogt", x, low), code.unary("fptosi", x, type), -limit)
    whole = code.select(code.compare("oge", x, high), limit - 1, whole)
    return code.select(code.compare("uno", x, x), 0, whole)


FPTOSI = _conversion(
    arith.FPToSIOp,
    _TO_INTEGER,
    _saturate,
    llvm=_llvm_to_signed,
    c=c_function(
        "a != a ? 0 : 2 * a <= -0x1p{result_bits}f ? INT{result_bits}_MIN"
        " : 2 * a >= 0x1p{result_bits}f ? INT{result_bits}_MAX : ({R})a"
    ),
    is_steep=True,
)
FPTOUI = _conversion(
    arith.FPToUIOp,
    _TO_INTEGER,
    lambda array, dtype: _saturate(array, np.dtype(f"u{dtype.itemsize}")),
    llvm=intrinsic("fptoui.sat"),
    c=c_function(
        "({R})(!(a > 0) ? 0"
        " : a >= 0x1p{result_bits}f ? UINT{result_bits}_MAX : (uint{result_bits}_t)a)"
    ),
    is_steep=True,
)
BITCAST = _conversion(
    arith.BitcastOp,
    _between("a value to another type of its width", _ALL, _ALL, int.__eq__),
    np.ndarray.view,
    llvm=unary("bitcast"),
    c=c_function("((union {{ {T} from; {R} to; }}){{a}}).to"),
    is_steep=True,
)

_CONVERSIONS = {
    x.name: x for x in (EXTSI, EXTUI, TRUNCI, EXTF, TRUNCF, SITOFP, UITOFP, FPTOSI, FPTOUI, BITCAST)
}
